"""MosaicML Streaming in its own format, holding the JPEG bytes untouched."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from streaming import MDSWriter, StreamingDataset
from torch.utils.data import DataLoader

from tools.bench.loaders import BATCH, by_hand


class Photos(StreamingDataset):  # type: ignore[misc]
    def __getitem__(self, at: int) -> Any:
        return by_hand.labelled(super().__getitem__(at))


def writer(dest: str) -> Callable[[list[tuple[str, int]]], None]:
    def write(files: list[tuple[str, int]]) -> None:
        with MDSWriter(out=dest, columns={"jpg": "bytes", "cls": "int"}) as shards:
            for path, label in files:
                shards.write({"jpg": Path(path).read_bytes(), "cls": label})

    return write


def build(source: str, workers: int) -> by_hand.ChannelsFirst:
    return by_hand.ChannelsFirst(DataLoader(_opened(source), **by_hand.loader_options(workers)))


@cache
def _opened(source: str) -> Photos:
    """Once, because it claims shared memory for the folder."""
    return Photos(local=source, shuffle=True, batch_size=BATCH)
