"""The CPU time and memory of a process, together with its descendants."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

MB = 10**6


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def family(pid: int) -> list[Any]:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []


def summed(pid: int, measure: Callable[[Any], float]) -> float:
    total = 0.0
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            total += measure(process)
    return total


def cpu_seconds(pid: int) -> float:
    return summed(pid, lambda process: sum(process.cpu_times()[:4]))


def resident_bytes(pid: int) -> float:
    return summed(pid, lambda process: process.memory_info().rss)


class PeakMemory:
    """Samples the resident bytes while the `with` block runs. Shared pages count for each."""

    def __init__(self, pid: int, interval: float = 0.02) -> None:
        self.bytes = 0.0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, args=(pid, interval))

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self, pid: int, interval: float) -> None:
        while True:
            self.bytes = max(self.bytes, resident_bytes(pid))
            if self._done.wait(interval):
                return
