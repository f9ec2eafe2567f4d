"""Warns when a stage has been stuck on one sample, and says where."""

import logging
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from wdsload.stream.stages.base import Context
from wdsload.stream.stages.blame import place_of
from wdsload.threads import Pool

STUCK_SECONDS = 20.0
_FRAMES_SHOWN = 8


@dataclass
class _BusyThread:
    context: Context
    progress: object = None
    since: float = 0.0
    reported: bool = False


_by_thread: dict[int, _BusyThread] = {}


@contextmanager
def watched(context: Context) -> Iterator[None]:
    thread = threading.get_ident()
    _by_thread[thread] = _BusyThread(context)
    try:
        yield
    finally:
        _by_thread.pop(thread, None)


def start_watchdog() -> Pool:
    """It runs until the pool is closed, and reports each stage once."""
    pool = Pool(1, "watchdog")
    pool.submit(_watch, pool.closing)
    return pool


def _watch(closing: threading.Event) -> None:
    reported = set()
    while not closing.wait(STUCK_SECONDS / 10):
        for thread, entry in list(_by_thread.items()):
            stage, row = entry.context.stage, entry.context.row
            name = stage.name if stage else "collation"
            if entry.progress != (stage, row):
                entry.progress, entry.since = (stage, row), monotonic()
            elif monotonic() - entry.since > STUCK_SECONDS and not entry.reported:
                entry.reported = True
                if name not in reported and (frame := sys._current_frames().get(thread)):
                    reported.add(name)
                    logging.getLogger("wdsload").warning(
                        "%s has been in %s for %.0f s, and the loader is waiting for it. If it is "
                        "stuck, this is where:\n%s",
                        place_of(entry.context.records[row]),
                        name,
                        monotonic() - entry.since,
                        "".join(traceback.format_stack(frame, _FRAMES_SHOWN)).rstrip(),
                    )
