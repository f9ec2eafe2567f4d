"""E: an epoch of scans from a cold disk, in spawned workers."""

import csv
import multiprocessing
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import wdsload
from examples import scans_from_csv as example
from tools.bench.harness import Row, Setup, at_least, at_most, compare, interleave, skipped
from tools.bench.workloads.measuring import over_processes, plain_loader
from wdsload.stream.work.cores import share_of_cores

_STEADY = "E. Cold epoch, speed of the last tenth over the first"


class ScansFromCsv:
    def __init__(self, path: Path) -> None:
        self.root = path.parent
        with path.open(encoding="utf-8-sig", newline="") as file:
            self.rows = list(csv.DictReader(file))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        paths = [self.rows[index][name].replace("\\", "/") for name in ("t1", "t2", "mask")]
        t1, t2, mask = (np.load(self.root / path) for path in paths)
        return np.stack([t1, t2]), mask


class Epoch(NamedTuple):
    speed: float  # batches/s
    first_tenth: float
    last_tenth: float
    memory: list[int]  # after each tenth but the last, when the buffers are empty


def run(setup: Setup) -> list[Row]:
    if not hasattr(os, "posix_fadvise"):
        return [skipped(_STEADY, "needs posix_fadvise to empty the cache", at_least(0.9))]
    count, shape = setup.sized((800, example.SHAPE), (40, (4, 8, 8)))

    def make(folder: Path) -> None:
        wdsload.pack(example.make_scans(folder, count, shape), folder / "shards")

    folder = setup.cached("scans", make)
    with _spawning(), example.make_loader(folder / "shards", share_of_cores()) as loader:
        contenders = {
            "ours": partial(_cold_epoch, loader, folder / "shards"),
            "plain": partial(
                _cold_epoch, plain_loader(ScansFromCsv(folder / "scans.csv"), 2), folder / "scans"
            ),
        }
        epochs = interleave(contenders, setup.rounds)
        del contenders  # the plain loader's workers are not to count in our memory
        memory = _cold_epoch(loader, folder / "shards", watch_memory=True).memory

    ours, plain = epochs["ours"], epochs["plain"]
    theirs = np.median([epoch.last_tenth / epoch.first_tenth for epoch in plain])
    early, late = max(memory[:4]), max(memory[4:])
    return [
        Row(
            _STEADY,
            [epoch.last_tenth / epoch.first_tenth for epoch in ours],
            target=at_least(0.9),
            detail=f"the plain Dataset: {theirs:.2f}x",
        ),
        Row(
            "E. Cold epoch, late memory over early",
            [late / early],
            target=at_most(1.05),
            detail=f"{late / 1e6:,.0f} against {early / 1e6:,.0f} MB",
        ),
        compare("E. Cold epoch", [e.speed for e in ours], [e.speed for e in plain], "batches/s"),
    ]


@contextmanager
def _spawning() -> Iterator[None]:
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(before, force=True)


def _cold_epoch(loader: Iterable[Any], files: Path, watch_memory: bool = False) -> Epoch:
    for path in filter(Path.is_file, files.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())  # pages that are not written yet would stay
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    tenth = len(loader) // 10  # type: ignore[arg-type]
    times, memory = [perf_counter()], []
    for number, _ in enumerate(loader, 1):
        times.append(perf_counter())
        if watch_memory and number % tenth == 0:
            memory.append(over_processes(lambda process: process.memory_full_info().uss))
    # Buffers fill at the very start and drain at the very end, which would flatter the last tenth.
    edge = tenth // 2
    first, last = times[edge + tenth] - times[edge], times[-1 - edge] - times[-1 - edge - tenth]
    return Epoch((len(times) - 1) / (times[-1] - times[0]), tenth / first, tenth / last, memory[:9])
