"""A: one random patch of a pickled volume."""

import pickle
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import psutil
import torch

from examples import volume_patches as example
from tools.bench.harness import Row, Setup, at_least, compare, interleave, skipped
from tools.bench.workloads.measuring import over_processes, plain_loader, samples_in, speed_of


class PickledVolumes:
    def __init__(self, paths: list[Path], size: int) -> None:
        self.paths, self.size = paths, size

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        with self.paths[index].open("rb") as file:
            case = pickle.load(file)
        corner = [random.randint(0, length - self.size) for length in case["image"].shape]
        box = tuple(slice(start, start + self.size) for start in corner)
        return tuple(torch.from_numpy(case[name][box].copy()) for name in ("image", "mask"))


def run(setup: Setup) -> list[Row]:
    count, shape, size = setup.sized((24, example.SHAPE, 64), (4, (48, 64, 96), 16))

    def make(folder: Path) -> None:
        example.make_volumes(folder / "volumes", count, shape)
        example.pack(folder / "volumes", folder / "shards")

    folder = setup.cached("volumes", make)
    # Each volume is listed several times, so that an epoch is long enough to time.
    plain = plain_loader(PickledVolumes(sorted(folder.glob("volumes/*")) * 4, size), 4)
    dataset = example.mapped(folder / "shards", size)
    mapped = plain_loader(torch.utils.data.Subset(dataset, list(range(count)) * 16), 4)
    with example.streamed(folder / "shards", size) as echoed:
        loaders: dict[str, Any] = {"echo": echoed, "mapped": mapped, "plain": plain}
        rates = interleave({name: speed_of(it, 3) for name, it in loaders.items()}, setup.rounds)
        return [
            compare(
                "A. Patches, echo(16)", rates["echo"], rates["plain"], "patches/s", at_least(3)
            ),
            _bytes_row(echoed, plain),
            compare("A. Patches, MapDataset", rates["mapped"], rates["plain"], "patches/s"),
        ]


def _bytes_row(ours: Iterable[Any], plain: Iterable[Any]) -> Row:
    name = "A. Fewer bytes read a patch, echo(16)"
    if not psutil.LINUX:
        return skipped(name, "needs Linux's counters", at_least(16))
    ours_mb, plain_mb = _read_a_patch(ours), _read_a_patch(plain)
    # 16 is also the most there can be, so the tar's headers must not count as a miss.
    ratio = round(plain_mb / ours_mb, 1)
    return Row(name, [ratio], "x", at_least(16), f"{ours_mb:.3f} against {plain_mb:.3f} MB")


def _read_a_patch(loader: Iterable[Any]) -> float:
    """MB that read calls returned in an epoch, from the disk or the page cache, for each patch."""
    before = over_processes(lambda process: process.io_counters().read_chars)
    patches = samples_in(loader)
    after = over_processes(lambda process: process.io_counters().read_chars)
    return (after - before) / patches / 1e6
