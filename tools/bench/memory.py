"""Peak memory against the shuffle buffer, and what grows over 50 epochs."""

import os
from collections.abc import Callable
from contextlib import closing
from statistics import median
from typing import Any

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_most
from tools.bench.race import photo_loader
from tools.bench.usage import MB, PeakMemory, resident_bytes, summed

CONSTANT_MB = 200  # blocks read ahead, and a few batches of 15 MB, both encoded and decoded
_DRIFT_MB = 30  # two batches, which may or may not be alive at a look


def run(setup: Setup) -> list[Row]:
    shards = data.warmed(data.photo_shards(setup))
    source = data.tenfold(setup, shards)
    buffers = setup.sized((64, 256), (8,))
    loaders = {f"{mb}": photo_loader("ours:build", source=source, buffer=mb * MB) for mb in buffers}
    looper = Contender("tools.bench.memory:looper", source=shards, first=setup.sized(200, 20))
    rows = []
    with started({**loaders, "looper": looper}):
        for mb, loader in zip(buffers, loaders.values(), strict=True):
            before = resident_bytes(loader.pid)
            with PeakMemory(loader.pid) as peak:
                loader(limit=max(1000, 35 * mb))  # about four times what the buffer holds
            name, target = f"Peak memory, buffer of {mb} MB", at_most(1.3 * mb + CONSTANT_MB)
            detail = f"above {before / MB:.0f} MB of imports; allowed: 1.3x + {CONSTANT_MB} MB"
            rows.append(Row(name, [(peak.bytes - before) / MB], "MB", target, detail))
        for name, workers in (("threads", 0), ("num_workers=2", 2)):
            rows += _growth(name, looper(workers=workers, epochs=setup.sized(50, 10)))
    return rows


def _growth(name: str, looks: list[list[float]]) -> list[Row]:
    """The last fifth of the epochs against the second fifth."""
    fifth, rows = len(looks) // 5, []
    kinds = [("memory", "MB", _DRIFT_MB), ("threads", "", 0), ("descriptors", "", 0)]
    for (kind, unit, allowed), values in zip(kinds, zip(*looks, strict=True), strict=True):
        early, late = median(values[fifth : 2 * fifth]), median(values[-fifth:])
        title = f"Growth of {kind} over {len(looks)} epochs, {name}"
        rows.append(
            Row(title, [late - early], unit, at_most(allowed), f"{early:.0f} to {late:.0f}")
        )
    return rows


def looper(source: str, first: int) -> Callable[[int, int], list[list[float]]]:
    from tools.bench.loaders import ours

    def loop(workers: int, epochs: int) -> list[list[float]]:
        looks, pid = [], os.getpid()
        with closing(ours.build(source, workers, first=first)) as loader:
            for _ in range(epochs):
                sum(1 for _ in loader)
                threads = summed(pid, lambda process: process.num_threads())
                looks.append([resident_bytes(pid) / MB, threads, summed(pid, _descriptors)])
        return looks

    return loop


def _descriptors(process: Any) -> int:
    return int(process.num_handles() if os.name == "nt" else process.num_fds())
