"""Where a loader's time goes."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from wdsload.stream.advice import COPYING, READING, Timings, judge
from wdsload.stream.stages.base import COLLATION, DECODING

__all__ = ["COPYING", "READING", "Stats", "add_seconds"]

_OWN_ACCOUNTS = (READING, DECODING, COLLATION, COPYING)
_WAITS_KEPT = 10_000


def add_seconds(total: dict[str, float], more: Mapping[str, float]) -> None:
    for account, seconds in more.items():
        total[account] = total.get(account, 0.0) + seconds


@dataclass
class Stats(Timings):
    samples: int = 0
    skipped: int = 0
    paths: Counter[str] = field(default_factory=Counter)  # how images were decoded and changed
    waits: deque[float] = field(default_factory=lambda: deque(maxlen=_WAITS_KEPT))
    _read_so_far: float = 0.0
    _batches_before_loop: int = 0

    def begin_loop(self, steps: int | None) -> None:
        """`steps` is how many the loop has, if that is known."""
        self.loops += 1
        self.planned = self.batches + (steps or 0)
        self._batches_before_loop = self.batches

    def note_skipped(self, samples: int) -> None:
        self.skipped += samples

    def note_wait(self, seconds: float, is_first: bool) -> None:
        self.batches += 1
        self.waits.append(seconds)
        if is_first:
            self.startup += seconds
        else:
            self.waiting += seconds
        read = self.work.get(READING, 0.0)
        if is_first or self.batches - self._batches_before_loop <= self.workers:
            self.first_reading += read - self._read_so_far
        self._read_so_far = read

    def report(self) -> dict[str, Any]:
        work = dict(self.work)
        own = {account: work.pop(account, 0.0) for account in _OWN_ACCOUNTS}
        bottleneck, verdict = judge(self)
        return {
            "batches": self.batches,
            "samples": self.samples,
            "skipped": self.skipped,
            "loops": self.loops,
            "threads": self.threads,
            "workers": self.workers,
            "seconds": {
                "total": self.startup + self.waiting + self.training,
                "startup": self.startup,
                "waiting": self.waiting,
                "training": self.training,
                **own,
            },
            "functions": dict(sorted(work.items(), key=lambda item: -item[1])),
            "paths": dict(self.paths.most_common()),
            "waits": list(self.waits),
            "bottleneck": bottleneck,
            "verdict": verdict,
        }
