"""What the workloads share."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import psutil
from torch.utils.data import DataLoader

from tools.bench.harness import rate_of
from wdsload.stream.work.cores import share_of_cores


def plain_loader(dataset: Any, batch_size: int, **options: Any) -> DataLoader[Any]:
    """A persistent worker on each core. They stop when the loader is dropped."""
    return DataLoader(
        dataset,
        batch_size,
        shuffle=True,
        num_workers=share_of_cores(),
        persistent_workers=True,
        **options,
    )


def samples_in(loader: Iterable[Any], epochs: int = 1) -> int:
    return sum(len(batch[0]) for _ in range(epochs) for batch in loader)


def speed_of(loader: Iterable[Any], epochs: int = 1) -> Callable[[], float]:
    return rate_of(lambda: samples_in(loader, epochs))


def over_processes(figure: Callable[[Any], int]) -> int:
    """The sum of `figure` over this process and its workers."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            total += figure(process)
    return total
