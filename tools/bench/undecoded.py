"""Samples as bytes, one at a time, on one pinned core. Both loaders read the same shards."""

from collections.abc import Callable, Iterable
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import wdsload
from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare
from tools.bench.loaders import BUFFER
from tools.bench.slices import rates_in_slices


def run(setup: Setup) -> list[Row]:
    small, photos = data.small_count(setup), data.photo_count(setup)
    cases = [
        ("1 kB samples, shuffled, our shards", data.small_shards(setup), small, 15),
        ("110 kB samples, shuffled", data.photo_shards(setup), photos, 4),
    ]
    factory, rows = "tools.bench.undecoded:reader", []
    readers = {name: Contender(factory, one_core=True, name=name) for name in ("ours", "theirs")}
    with started(readers):
        for name, folder, count, bound in cases:
            order = {"folder": str(data.warmed(folder)), "count": count}
            rates = rates_in_slices(readers, setup.rounds, seconds=setup.sized(2, 0), **order)
            name = f"{name}, against webdataset"
            rows.append(compare(name, rates["ours"], rates["theirs"], "samples/s", at_least(bound)))
    return rows


def reader(name: str) -> Callable[..., dict[str, float]]:
    def read(folder: str, count: int, seconds: float) -> dict[str, float]:
        """Whole epochs, for at least `seconds` of CPU time."""
        began, until, samples = perf_counter(), process_time() + seconds, 0
        while not samples or process_time() < until:
            # A new one each time, or small data would have all its sidecars in memory.
            dataset = (_ours if name == "ours" else _theirs)(folder)
            if (found := sum(1 for _ in dataset)) != count:
                raise RuntimeError(f"{name} gave {found} of {count} samples.")
            samples += count
        return {"samples": samples, "began": began, "seconds": perf_counter() - began}

    return read


def _ours(folder: str) -> Iterable[Any]:
    return wdsload.Dataset(folder).shuffle(BUFFER)


def _theirs(folder: str) -> Iterable[Any]:
    from tools.bench.loaders import wds

    dataset: Iterable[Any] = wds.samples(data.tars_in(Path(folder)))
    return dataset
