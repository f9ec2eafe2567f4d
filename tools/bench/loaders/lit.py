"""litData in its own format, holding the JPEG bytes untouched."""

from collections.abc import Callable
from pathlib import Path

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming.cache import Cache

from tools.bench.loaders import by_hand


def writer(dest: str) -> Callable[[list[tuple[str, int]]], None]:
    def write(files: list[tuple[str, int]]) -> None:
        cache = Cache(dest, chunk_bytes="64MB")
        for number, (path, label) in enumerate(files):
            cache[number] = {"jpg": Path(path).read_bytes(), "cls": label}
        cache.done()
        cache.merge()

    return write


def build(source: str, workers: int) -> by_hand.ChannelsFirst:
    dataset = StreamingDataset(source, shuffle=True, drop_last=False, transform=by_hand.labelled)
    return by_hand.ChannelsFirst(StreamingDataLoader(dataset, **by_hand.loader_options(workers)))
