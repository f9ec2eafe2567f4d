"""Ways to look at a dataset without a plan: all of it, or a bounded part from all over it."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice

import numpy as np

from wdsload.errors import DamageError
from wdsload.format.catalog import Catalog
from wdsload.format.shard import Sample, Shard, fields_of
from wdsload.format.shard_reader import ShardReader
from wdsload.format.tar.header import BLOCK

_SEEKABLE_RUNS = 32
_SCANNED_RUNS = 8


def scan_all(catalog: Catalog, reader: ShardReader) -> Generator[Sample, None, None]:
    for shard in catalog.shards:
        with closing(reader.scan(shard)) as groups:
            for group in groups:
                yield from group


def list_samples(catalog: Catalog, reader: ShardReader) -> Iterator[tuple[str, dict[str, int]]]:
    """Each key with its fields' sizes. An indexed shard is not read."""
    for shard in catalog.shards:
        if shard.sidecar:
            for key, members in reader.contents(shard):
                yield key, {member.field: member.size for member in members}
        else:
            for sample in scan_all(Catalog.of([shard]), reader):
                yield sample["__key__"], {f: len(data) for f, data in fields_of(sample).items()}


def pick_samples(catalog: Catalog, reader: ShardReader, count: int) -> Iterator[Sample]:
    """Evenly spread where the shards allow that, else the first."""
    if catalog.seekable and catalog.counts is not None:
        for run in _seek_runs(catalog, reader, min(count, int(catalog.counts.sum())), 1):
            yield from run
    else:
        with closing(scan_all(catalog, reader)) as samples:
            yield from islice(samples, count)


class Excerpt:
    """Runs of neighbouring samples from all over a dataset, about `budget` bytes in all."""

    def __init__(self, catalog: Catalog, reader: ShardReader, budget: int | None) -> None:
        self.whole = False  # known once the runs have been read
        self._catalog = catalog
        self._reader = reader
        self._budget = budget

    def runs(self) -> Iterator[Iterator[Sample]]:
        catalog, budget = self._catalog, self._budget
        size = int(catalog.sizes.sum())
        if budget is None or (size <= budget and catalog.sizes.all()):
            self.whole = True
            yield self._scan(catalog, budget)
        elif catalog.seekable and catalog.counts is not None:
            affordable = max(1, int(catalog.counts.sum()) * budget // size)
            runs = max(1, min(_SEEKABLE_RUNS, affordable // 4))
            yield from _seek_runs(catalog, self._reader, runs, affordable // runs)
        else:
            count = len(catalog.shards)
            runs = min(count, _SCANNED_RUNS)
            self.whole = runs == count
            for run in range(runs):
                yield self._scan(Catalog.of([catalog.shards[run * count // runs]]), budget // runs)

    def _scan(self, catalog: Catalog, budget: int | None) -> Iterator[Sample]:
        spent = 0
        with closing(scan_all(catalog, self._reader)) as samples:
            for sample in samples:
                if budget is not None and spent >= budget:
                    self.whole = False
                    return
                spent += sum(BLOCK + len(data) for data in fields_of(sample).values())
                yield sample


def _seek_runs(
    catalog: Catalog, reader: ShardReader, runs: int, length: int
) -> Iterator[Iterator[Sample]]:
    assert catalog.counts is not None
    ends = np.cumsum(catalog.counts)
    for run in range(runs if ends.any() else 0):
        position = run * int(ends[-1]) // runs
        number = int(ends.searchsorted(position, "right"))
        count = int(catalog.counts[number])
        first = position - (int(ends[number]) - count)
        yield _read(reader, catalog.shards[number], first, min(first + length, count))


def _read(reader: ShardReader, shard: Shard, first: int, stop: int) -> Iterator[Sample]:
    for sample in reader.read(shard, np.arange(first, stop)):
        if isinstance(sample, DamageError):
            raise sample
        yield sample
