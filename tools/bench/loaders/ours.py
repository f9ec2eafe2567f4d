"""wdsload with its defaults, checksums included."""

from typing import Any

from tools.bench.loaders import BATCH, SIDE
from wdsload import Dataset, Loader
from wdsload import transforms as T


def build(
    source: str,
    workers: int = 0,
    validation: bool = False,
    threads: int | None = None,
    batch: int = BATCH,
    buffer: int | None = None,
    first: int | None = None,
    storage_options: dict[str, Any] | None = None,
) -> Loader:
    dataset = Dataset(source, storage_options=storage_options)
    if first:
        dataset = dataset.subset(indices=range(first))
    if validation:
        dataset = dataset.transform("jpg", T.Resize(256), T.CenterCrop(SIDE))
    else:
        dataset = dataset.shuffle(buffer=buffer) if buffer else dataset.shuffle()
        dataset = dataset.transform("jpg", T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip())
    dataset = dataset.decode().to_tuple("jpg", "cls")
    return Loader(dataset, batch, num_workers=workers, threads=threads)
