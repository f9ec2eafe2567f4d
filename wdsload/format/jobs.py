"""Runs one function over many shards in parallel."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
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


def _follow_parent() -> None:
    """Makes a worker end quietly on Ctrl-C, and with its parent."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
