"""wdsload with its defaults, checksums included."""

from typing import Any

from tools.bench.loaders import BATCH, SIDE
from wdsload import Dataset, Loader
from wdsload import transforms as T


def build(
    source: str,
    workers: int = 0,
    threads: int | None = None,
    batch: int = BATCH,
    storage_options: dict[str, Any] | None = None,
    floats: bool = False,
) -> Loader:
    dataset = Dataset(source, storage_options=storage_options).shuffle()
    dataset = dataset.transform("jpg", T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip())
    if floats:
        dataset = dataset.map_dict(jpg=T.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    dataset = dataset.decode().to_tuple("jpg", "cls")
    return Loader(dataset, batch, num_workers=workers, threads=threads)
