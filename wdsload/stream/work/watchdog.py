"""Warns when a stage has been stuck on one sample, and says where."""

import logging
import math
import sys
import threading
import traceback
from collections.abc import Sequence
from time import monotonic

from wdsload.format import Record
from wdsload.stream.work.blame import place_of
from wdsload.threads import Pool

STUCK_SECONDS = 20.0
_FRAMES_SHOWN = 8


class Watched:
    """A thread's work in one stage. The thread keeps `row` up to date."""

    row = 0
    seen: tuple[int, float] | None = None  # the watchdog's: a row, and since when it has been there

    def __init__(self, stage: str, records: Sequence[Record]) -> None:
        self.stage, self.records = stage, records

    def __enter__(self) -> "Watched":
        _by_thread[threading.get_ident()] = self
        return self

    def __exit__(self, *_: object) -> None:
        _by_thread.pop(threading.get_ident(), None)


_by_thread: dict[int, Watched] = {}


def start_watchdog() -> Pool:
    """It runs until the pool is closed, and reports each stage once."""
    pool = Pool(1, "watchdog")
    pool.submit(_watch, pool.closing)
    return pool


def _watch(closing: threading.Event) -> None:
    reported = set()
    while not closing.wait(STUCK_SECONDS / 10):
        for thread, work in list(_by_thread.items()):
            if work.seen is None or work.seen[0] != work.row:
                work.seen = work.row, monotonic()
            seconds, frame = monotonic() - work.seen[1], sys._current_frames().get(thread)
            if seconds > STUCK_SECONDS and frame and work.stage not in reported:
                reported.add(work.stage)
                work.seen = work.row, math.inf  # for the watchdogs of other loops
                logging.getLogger("wdsload").warning(
                    "%s has been in %s for %.0f s, and the loader is waiting for it. If it is "
                    "stuck, this is where:\n%s",
                    *(place_of(work.records[work.row]), work.stage, seconds),
                    "".join(traceback.format_stack(frame, _FRAMES_SHOWN)).rstrip(),
                )
