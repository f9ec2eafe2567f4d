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
    floats: bool = False,
) -> Loader:
    dataset = Dataset(source, storage_options=storage_options)
    if first:
        dataset = dataset.subset(indices=range(first))
    if validation:
        dataset = dataset.transform("jpg", T.Resize(256), T.CenterCrop(SIDE))
    else:
        dataset = dataset.shuffle(buffer=buffer) if buffer else dataset.shuffle()
        dataset = dataset.transform("jpg", T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip())
    if floats:
        dataset = dataset.map_dict(jpg=T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    dataset = dataset.decode().to_tuple("jpg", "cls")
    return Loader(dataset, batch, num_workers=workers, threads=threads)
