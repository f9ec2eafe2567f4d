"""Where a loader's time goes, and what to do about it."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from wdsload.stream.stages.base import COLLATION, DECODING

READING = "reading"
COPYING = "copying"

_OWN_ACCOUNTS = (READING, DECODING, COLLATION, COPYING)
_NOTICEABLE = 0.1  # of the time
_GAPS_KEPT = 10_000


def add_seconds(total: dict[str, float], more: Mapping[str, float]) -> None:
    for account, seconds in more.items():
        total[account] = total.get(account, 0.0) + seconds


@dataclass
class Stats:
    threads: int
    workers: int
    loops: int = 0
    batches: int = 0
    samples: int = 0
    skipped: int = 0
    startup: float = 0.0  # waiting for the first batch of each loop
    waiting: float = 0.0  # waiting for the others
    training: float = 0.0  # between handing a batch over and being asked for the next
    work: dict[str, float] = field(default_factory=dict)  # summed over threads and workers
    waits: deque[float] = field(default_factory=lambda: deque(maxlen=_GAPS_KEPT))

    def note_wait(self, seconds: float, is_first: bool) -> None:
        self.batches += 1
        self.waits.append(seconds)
        if is_first:
            self.startup += seconds
        else:
            self.waiting += seconds

    def report(self) -> dict[str, Any]:
        work = dict(self.work)
        own = {account: work.pop(account, 0.0) for account in _OWN_ACCOUNTS}
        bottleneck, verdict = self._verdict()
        return {
            "batches": self.batches,
            "samples": self.samples,
            "skipped": self.skipped,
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
            "waits": list(self.waits),
            "bottleneck": bottleneck,
            "verdict": verdict,
        }

    def _verdict(self) -> tuple[str | None, str]:
        total = self.startup + self.waiting + self.training
        if self.batches < 2:
            return None, "Too few batches have been loaded to tell. Run the loop for longer."
        waited = f"The loop waits for data {(self.startup + self.waiting) / total:.0%} of the time"
        if self.startup + self.waiting < _NOTICEABLE * total or (
            self.waiting < _NOTICEABLE * total and self.startup < self.training
        ):
            return "training", (
                f"The loader is not the bottleneck: the training step takes "
                f"{self.training / total:.0%} of the time. No loader setting will make it faster."
            )
        if self.startup > self.waiting + self.training and self.batches > 4 * self.loops:
            return "startup", (
                f"{waited}, mostly in start-up, for each epoch's first batch. Use threads "
                "(num_workers=0), longer epochs (epoch_size=), or data that wds-pack shuffled, "
                "which does not wait for the shuffle buffer to fill."
            )
        work = {name: seconds for name, seconds in self.work.items() if name != READING}
        # Reads are waited for in one thread of each process; the other work is shared by all.
        if self.work.get(READING, 0.0) > sum(work.values()) / max(1, self.threads) or not work:
            return READING, (
                f"{waited}, because of reading: the storage is too slow. For a bucket, set "
                "cache_dir= to a local disk. Otherwise read less: shrink images when packing, or "
                "use each sample several times with .echo(n)."
            )
        name = max(work, key=work.__getitem__)
        share = f"{work[name] / sum(work.values()):.0%} of the loader's work"
        if name not in _ADVICE:
            return name, (
                f"{waited}, because of your function {name}, {share}. Move it after .batched() "
                "and vectorise it, or run it once when packing (wds-pack --map). If it is plain "
                "Python, which threads cannot share, set num_workers= to the number of cores."
            )
        return name, f"{waited}, because of {name}, {share}. {_ADVICE[name]}"


_ADVICE = {
    DECODING: "Crop with .transform(), not after .decode(), so that only the crop is decoded; pack "
    "with --tile or with smaller images; or give the loader more cores (threads=).",
    COLLATION: "Keep images uint8 until they are on the device (T.Normalize with device=), and "
    "leave unused fields out with .to_tuple().",
    COPYING: "Send fewer bytes to the device: keep images uint8, and let T.Normalize make floats.",
}
