"""Threads that stop when their consumer does.

`ThreadPoolExecutor` is joined at exit, so one stalled read would hold up Ctrl-C. These threads
are daemons, and closing waits for them only so long.
"""

import atexit
import os
import queue
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
R = TypeVar("R")
C = TypeVar("C", bound="Closeable")

_open_pools: "weakref.WeakSet[Pool]" = weakref.WeakSet()
_LONGEST_CLOSE = 0.5  # seconds; a call that takes longer is waited for only at exit
_still_running: "weakref.WeakKeyDictionary[threading.Thread, float]" = weakref.WeakKeyDictionary()
_open_loops: "weakref.WeakKeyDictionary[Generator[Any, None, None], int]" = (
    weakref.WeakKeyDictionary()
)


class Pool:
    """Runs calls on up to `size` threads, started on demand. Size 0 runs them in the caller."""

    def __init__(
        self,
        size: int,
        name: str,
        *,
        prepare: Callable[[], None] | None = None,
        join_timeout: float = 0.5,
    ) -> None:
        self.size = size
        self.closing = threading.Event()  # long calls should watch this
        self._name = name
        self._prepare = prepare
        self._join_timeout = join_timeout
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.RLock()  # the garbage collector may close us inside `submit`
        self._pid = os.getpid()
        _open_pools.add(self)

    def submit(self, function: Callable[..., R], *args: Any) -> "Future[R]":
        future: Future[R] = Future()
        if not self.size:
            _run(future, function, args, Exception)
            return future
        with self._lock:
            if self.closing.is_set():
                future.cancel()
                return future
            self._tasks.put((future, function, args))
            if len(self._threads) < self.size:
                name = f"wdsload-{self._name}-{len(self._threads)}"
                thread = threading.Thread(target=self._work, name=name, daemon=True)
                thread.start()
                self._threads.append(thread)
        return future

    def map(
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        ahead: int,
        wait: "Callable[[Future[R]], R]" = Future.result,
    ) -> Generator[R, None, None]:
        """Results in order, with at most `ahead` calls submitted beyond the one awaited."""
        futures: deque[Future[R]] = deque()
        try:
            for item in items:
                futures.append(self.submit(function, item))
                if len(futures) > (ahead if self.size else 0):
                    yield wait(futures.popleft())
            while futures:
                yield wait(futures.popleft())
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """Cancels the calls that have not started, and waits a while for the others."""
        if self._pid != os.getpid():  # a forked child has none of the threads
            return
        with self._lock:
            self.closing.set()
            threads, self._threads = self._threads, []
        for _ in threads:
            self._tasks.put(None)
        deadline = time.monotonic() + min(self._join_timeout, _LONGEST_CLOSE)
        for thread in threads:
            if thread is not threading.current_thread():
                _join(thread, deadline)
        if not isinstance(sys.exc_info()[1], KeyboardInterrupt):
            _still_running.update({t: self._join_timeout for t in threads if t.is_alive()})

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _work(self) -> None:
        if self._prepare:
            self._prepare()
        while task := self._tasks.get():
            if self.closing.is_set():
                task[0].cancel()
            elif task[0].set_running_or_notify_cancel():
                _run(task[0], task[1], task[2], BaseException)
            del task  # do not pin the result while idle


class Closeable(Protocol):
    def close(self) -> None: ...


class Resources:
    """What one thread opens, and another may close at any moment."""

    def __init__(self) -> None:
        self._open: list[Closeable] = []
        self._closed = False

    def add(self, resource: C) -> C:
        self._open.append(resource)
        if self._closed:  # so nothing else will close it
            self.close()
            raise CancelledError
        return resource

    def release(self, resource: Closeable) -> bool:
        """Leaves a resource to the caller. False if it has been closed."""
        with suppress(ValueError):
            self._open.remove(resource)
            return True
        return False

    def close(self) -> None:
        self._closed = True
        for resource in list(self._open):
            if self.release(resource):
                resource.close()


def _join(thread: threading.Thread, deadline: float) -> None:
    """`join` returns while OpenSSL still cleans up under a lock, which a fork would inherit."""
    thread.join(max(0.0, deadline - time.monotonic()))
    while os.path.exists(f"/proc/self/task/{thread.native_id}") and time.monotonic() < deadline:
        time.sleep(1e-4)


def _run(
    future: "Future[R]", function: Callable[..., R], args: Any, catch: type[BaseException]
) -> None:
    try:
        future.set_result(function(*args))
    except catch as error:
        future.set_exception(error)
        del future  # the error's traceback holds this frame, and a cycle would hold its buffers


def closed_at_exit(loop: Generator[T, None, None]) -> Generator[T, None, None]:
    """Left to the garbage collector, it could be closed when the modules it needs are gone."""
    _open_loops[loop] = os.getpid()
    return loop


@atexit.register
def _close_all() -> None:
    # A daemon thread that is inside torch when the interpreter ends aborts the process.
    pools = list(_open_pools)
    for pool in pools:
        pool.closing.set()
    for loop, pid in list(_open_loops.items()):
        if pid == os.getpid():
            close_generator(loop)
    for pool in pools:
        pool.close()
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        began = time.monotonic()
        for thread, join_timeout in list(_still_running.items()):
            _join(thread, began + join_timeout)


def close_generator(generator: Generator[Any, None, None]) -> None:
    """One that is still running in a stalled thread is closed when that thread lets go of it."""
    with suppress(ValueError):
        generator.close()
