"""Runs users' functions in the thread that loops over the Loader, one at a time.

They are written for a DataLoader, where a function is never called twice at once and the global
generators are its own. Only this thread can borrow those safely, since the trainer draws from
them too. So the other threads post their calls, and it makes them while it waits for a batch.
"""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from typing import Any, TypeVar

R = TypeVar("R")

_POLL_SECONDS = 0.1


class Caller:
    def __init__(self) -> None:
        self._thread: int | None = None
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def serving(self, values: Iterator[R]) -> Generator[R, None, None]:
        """The thread that asks for the next value is the caller."""
        self._thread = threading.get_ident()
        for value in values:
            yield value
            self._thread = threading.get_ident()

    def run(self, function: Callable[[], R], closing: threading.Event) -> R:
        """From any thread. It gives up once `closing` is set."""
        if self._thread in (None, threading.get_ident()):
            return function()
        future: Future[R] = Future()
        self._inbox.put((future, function, closing))
        while wait([future], _POLL_SECONDS).not_done:
            if closing.is_set():
                raise CancelledError
        return future.result()

    def result(self, awaited: "Future[R]") -> R:
        """The caller also makes the calls that are waiting, so that later batches get on."""
        if threading.get_ident() == self._thread:
            awaited.add_done_callback(lambda _: self._inbox.put(None))
            while not (awaited.done() and self._inbox.empty()):
                with suppress(queue.Empty):  # `clear` may have taken what was there
                    if posted := self._inbox.get(timeout=_POLL_SECONDS):
                        _make_call(*posted)
        return awaited.result()

    def clear(self) -> None:
        """Lets go of the calls of threads that have stopped. The caller may be taking some too."""
        with suppress(queue.Empty):
            for _ in range(self._inbox.qsize()):
                posted = self._inbox.get_nowait()
                if posted is None or not posted[2].is_set():
                    self._inbox.put(posted)


def _make_call(future: "Future[R]", function: Callable[[], R], closing: threading.Event) -> None:
    if not closing.is_set():
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
            del future  # the error's traceback holds this frame
