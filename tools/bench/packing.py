"""Packing class folders of photos, shuffled, beside webdataset's ShardWriter. Imports aside."""

import os
import random
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from time import perf_counter

from tools.bench import data
from tools.bench.contender import Contender, started
from tools.bench.harness import Row, Setup, at_least, compare, interleave
from wdsload import pack


def run(setup: Setup) -> list[Row]:
    rounds = setup.rounds * setup.sized(2, 1)  # short, and so noisy
    rates = rates_of(_PACKERS, data.photo_files(setup), setup.scratch / "packed", rounds)
    name = "Packing photos {} entry points, against webdataset's ShardWriter"
    return [
        compare(name.format(kind), rates[kind], rates["theirs"], "files/s", at_least(target))
        for kind, target in {"without": 3, "with": 1.2}.items()
    ]


def rates_of(names: Iterable[str], source: Path, dest: Path, rounds: int) -> dict[str, list[float]]:
    """Files a second, for each of these packers in each round."""
    factory = "tools.bench.packing:packer"
    packers = {name: Contender(factory, name=name, source=source, dest=dest) for name in names}
    with started(packers):
        return interleave(packers, rounds)


def packer(name: str, source: str, dest: str) -> Callable[[], float]:
    files = len(data.labelled(Path(source)))
    size = sum(path.stat().st_size for path, _ in data.labelled(Path(source)))

    def rate() -> float:
        shutil.rmtree(dest, ignore_errors=True)
        os.makedirs(dest)
        data.warmed(Path(source))
        began = perf_counter()
        _PACKERS[name](source, dest)
        seconds = perf_counter() - began
        if sum(map(os.path.getsize, data.tars_in(Path(dest)))) < size:
            raise RuntimeError(f"{name} wrote less than it was given.")
        shutil.rmtree(dest)  # before the system writes it out, during another's round
        return files / seconds

    return rate


def _shard_writer(source: str, dest: str) -> None:
    from webdataset import ShardWriter

    classes = enumerate(sorted(os.listdir(source)))
    files = [(f"{c}/{name}", n) for n, c in classes for name in os.listdir(f"{source}/{c}")]
    random.shuffle(files)
    pattern = f"file:{Path(dest).as_posix()}/%06d.tar"  # or it takes a drive letter for a scheme
    with ShardWriter(pattern, maxsize=256e6, verbose=0) as writer:
        for name, label in files:
            key, _, extension = name.rpartition(".")
            with open(f"{source}/{name}", "rb") as file:
                writer.write({"__key__": key, extension: file.read(), "cls": label})


_PACKERS: dict[str, Callable[[str, str], object]] = {
    "with": pack,
    "without": partial(pack, entry_points=False),
    "theirs": _shard_writer,
}
