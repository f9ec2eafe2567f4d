"""B: the wait for the first batch of one small tensor."""

import multiprocessing
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from examples import overfit_one_tensor as example
from tools.bench.harness import Row, Setup, at_least, compare, interleave, skipped

_NAME = "B. First batch of one tensor, sooner"


class OneTensor(Dataset[Any]):
    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: int) -> Any:
        return torch.load(self.path, weights_only=True)


def run(setup: Setup) -> list[Row]:
    if "fork" not in multiprocessing.get_all_start_methods():
        return [skipped(_NAME, "needs fork", at_least(5))]

    def make(folder: Path) -> None:
        example.make_tensors(folder / "tensors")
        example.pack(folder / "tensors", folder / "shards")

    folder = setup.cached("one-tensor", make)
    dataset = OneTensor(folder / "tensors/tensor0.pt")
    makers: dict[str, Callable[[], Iterable[Any]]] = {
        "ours": partial(example.make_loader, folder / "shards", steps=200),
        "plain": partial(DataLoader, dataset, 8, num_workers=1, multiprocessing_context="fork"),
    }
    tries = setup.sized(15, 1)
    waits = interleave({n: partial(_wait, make, tries) for n, make in makers.items()}, setup.rounds)
    return [compare(_NAME, waits["ours"], waits["plain"], "ms", at_least(5), lower_is_better=True)]


def _wait(make: Callable[[], Iterable[Any]], tries: int) -> float:
    """Milliseconds from nothing to the first batch, making the loader included."""
    waits = []
    for _ in range(tries):
        began = perf_counter()
        batches = iter(make())
        next(batches)
        waits.append(perf_counter() - began)
        del batches  # stops its threads or worker, off the clock
    return median(waits) * 1000
