"""Runs one function over many shards in parallel."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import TypeVar

from wdsload.errors import WdsloadError
from wdsload.threads import Pool

T = TypeVar("T")
R = TypeVar("R")

WORTH_PROCESSES = 200_000_000  # bytes; for less, starting them takes longer than the work


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 16)


def run_jobs(
    function: Callable[[T], R], items: Sequence[T], jobs: int | None, total_bytes: int
) -> Generator[R, None, None]:
    """Results in order. Parsing holds the GIL, so much data is worth processes."""
    jobs = min(jobs or default_jobs(), len(items))
    if jobs < 2 or total_bytes < WORTH_PROCESSES:
        with Pool(jobs if jobs > 1 else 0, "job") as threads:
            yield from threads.map(function, items, ahead=4 * jobs)
        return
    processes = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _follow_parent)
    futures: deque[Future[R]] = deque()
    try:
        for item in items:
            with _ctrl_c_deferred():
                futures.append(processes.submit(function, item))
            if len(futures) > 4 * jobs:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    except BrokenProcessPool:
        raise WdsloadError(
            "A worker process died, perhaps for lack of memory. Try again with fewer --jobs."
        ) from None
    finally:
        processes.shutdown(cancel_futures=True)


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A worker that is interrupted while it starts, or is left half started, prints a traceback."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed = []
    handler = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    _block_ctrl_c(True)  # workers inherit this, but not the handler
    try:
        yield
    finally:
        _block_ctrl_c(False)
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def _block_ctrl_c(block: bool) -> None:
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if block else signal.SIG_UNBLOCK, [signal.SIGINT])


def _follow_parent() -> None:
    """Makes a worker end quietly on Ctrl-C, and with its parent."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _block_ctrl_c(False)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
