"""Samples as bytes, one at a time, on one pinned core. Both loaders read the same shards."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import wdsload
from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare, interleave
from tools.bench.loaders import BUFFER


def run(setup: Setup) -> list[Row]:
    small, photos = data.small_count(setup), data.photo_count(setup)
    cases = [
        ("1 kB samples, shuffled, our shards", data.small_shards(setup), small, True, 15),
        ("1 kB samples, shuffled, PAX shards", data.small_pax_shards(setup), small, True, 10),
        ("110 kB samples, in order", data.photo_shards(setup), photos, False, 4),
        ("110 kB samples, shuffled", data.photo_shards(setup), photos, True, 4),
    ]
    factory, rows = "tools.bench.undecoded:reader", []
    readers = {name: Contender(factory, one_core=True, name=name) for name in ("ours", "theirs")}
    with started(readers):
        for name, folder, count, shuffle, bound in cases:
            order = {"folder": str(data.warmed(folder)), "count": count, "shuffle": shuffle}
            order["seconds"] = setup.sized(0.5, 0)
            rates = interleave({n: partial(r, **order) for n, r in readers.items()}, setup.rounds)
            name = f"{name}, against webdataset"
            rows.append(compare(name, rates["ours"], rates["theirs"], "samples/s", at_least(bound)))
    return rows


def reader(name: str) -> Callable[..., float]:
    def rate(folder: str, count: int, shuffle: bool, seconds: float) -> float:
        """Over whole epochs, for at least `seconds`."""
        began, samples = perf_counter(), 0
        while not samples or perf_counter() - began < seconds:
            # A new one each time, or small data would have all its sidecars in memory.
            dataset = (_ours if name == "ours" else _theirs)(folder, shuffle)
            if (found := sum(1 for _ in dataset)) != count:
                raise RuntimeError(f"{name} gave {found} of {count} samples.")
            samples += count
        return samples / (perf_counter() - began)

    return rate


def _ours(folder: str, shuffle: bool) -> Iterable[Any]:
    dataset = wdsload.Dataset(folder)
    return dataset.shuffle(BUFFER) if shuffle else dataset


def _theirs(folder: str, shuffle: bool) -> Iterable[Any]:
    from tools.bench.loaders import wds

    dataset: Iterable[Any] = wds.samples(data.tars_in(Path(folder)), shuffle)
    return dataset
