"""Lets several threads read local shards at once, unless that would make a disk seek."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from time import perf_counter, thread_time

_BUSY_SHARE = 0.25  # of a read's time; a spinning disk leaves its reader far less busy than this


class DiskTurns:
    """From the page cache or a fast SSD, a read is mostly copying and checksums, which threads do
    faster together. A spinning disk is fastest with one reader. The last read tells which this is.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waits_for_disk = True

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock if self._waits_for_disk else nullcontext():
            started, busy_before = perf_counter(), thread_time()
            yield
            busy = thread_time() - busy_before
            self._waits_for_disk = busy < _BUSY_SHARE * (perf_counter() - started)
