"""A model, not a measurement: an epoch's recorded reads, replayed on an imaginary spinning disk."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from tools.bench import data
from tools.bench.harness import Row, Setup, at_least
from tools.bench.loaders import BATCH
from tools.bench.reads import Read, bytes_in, recorded
from wdsload import Dataset, Loader

SEEK = 0.010  # seconds
BANDWIDTH = 180e6  # bytes a second


def seconds_on_disk(reads: Iterable[Read]) -> float:
    """Files are contiguous, and nothing is cached. A read that does not follow the last seeks."""
    seconds, file, head = 0.0, None, 0
    for read in reads:
        follows = read.file == file and read.start >= head
        seconds += min(SEEK, (read.start - head) / BANDWIDTH) if follows else SEEK
        seconds += (read.stop - read.start) / BANDWIDTH
        file, head = read.file, read.stop
    return seconds


def run(setup: Setup) -> list[Row]:
    rows = []
    for name, shuffle in (("shuffled when packed", True), ("sorted by class", False)):
        packed = data.packed_photos(setup, "shuffled" if shuffle else "sorted", shuffle=shuffle)
        source = data.tenfold(setup, packed)
        size = sum(Path(tar).stat().st_size for tar in data.tars_in(source))
        reads = _reads_of_an_epoch(source)
        detail = f"of the disk's rate; {len(reads):,} reads, {bytes_in(reads) / size:.3f}x the data"
        rows.append(Row(f"Disk model, {name}", [_percent(size, reads)], "%", at_least(80), detail))
    files = data.labelled(data.photo_files(setup))
    reads = [Read(str(path), 0, path.stat().st_size) for path, _ in files]
    share = _percent(bytes_in(reads), reads)
    return [*rows, Row("Disk model, one file a sample", [share], "%", detail="one seek a file")]


def _percent(size: int, reads: list[Read]) -> float:
    return 100 * size / BANDWIDTH / seconds_on_disk(reads)


def _reads_of_an_epoch(source: Path) -> list[Read]:
    with recorded() as reads:
        dataset = Dataset(source).shuffle().to_tuple("__key__")
        with closing(Loader(dataset, BATCH)) as loader:
            sum(1 for _ in loader)
    return reads
