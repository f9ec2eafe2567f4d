"""Ways to look at a dataset without a plan: all of it, or a bounded part from all over it."""

import json
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from wdsload.errors import DamageError
from wdsload.format import Catalog, Sample, Shard, ShardReader, ViewFound, open_catalog
from wdsload.format.shard import fields_of
from wdsload.format.tar.header import BLOCK
from wdsload.storage import Storage

if TYPE_CHECKING:
    from wdsload.columns.views import View

_SEEKABLE_RUNS = 32
_SCANNED_RUNS = 8


class Browser:
    """The samples of some shards, in stored order and undecoded. Damage raises."""

    is_view = False

    def __init__(self, catalog: Catalog, reader: ShardReader) -> None:
        self.catalog = catalog
        self.reader = reader
        self.count = None if catalog.counts is None else int(catalog.counts.sum())

    def samples(self) -> Generator[Sample, None, None]:
        return self.scan(self.catalog.shards)

    def scan(self, shards: Sequence[Shard]) -> Generator[Sample, None, None]:
        for shard in shards:
            with closing(self.reader.scan(shard)) as groups:
                for group in groups:
                    yield from group

    def run(self, position: int, length: int) -> Iterator[Sample]:
        """Up to `length` samples from this one on. Only for a seekable catalog."""
        assert self.catalog.counts is not None
        ends = np.cumsum(self.catalog.counts)
        number = int(ends.searchsorted(position, "right"))
        count = int(self.catalog.counts[number])
        first = position - (int(ends[number]) - count)
        rows = np.arange(first, min(first + length, count))
        return _or_raise(self.reader.read(self.catalog.shards[number], rows))

    def listing(self) -> Iterator[tuple[str, dict[str, int]]]:
        """Each key with its fields' sizes. An indexed shard is not read."""
        for shard in self.catalog.shards:
            if shard.sidecar:
                for key, members in self.reader.contents(shard):
                    yield key, {member.field: member.size for member in members}
            else:
                yield from map(_sizes, self.scan([shard]))

    def with_keys(self, keys: Container[str]) -> Iterator[Sample]:
        for shard in self.catalog.shards:
            if shard.seekable:
                for row in (row for row, key in enumerate(self.reader.keys(shard)) if key in keys):
                    yield from _or_raise(self.reader.read(shard, np.array([row])))
            else:
                yield from (sample for sample in self.scan([shard]) if sample["__key__"] in keys)

    def spread(self, runs: int, length: int) -> Iterator[Iterator[Sample]]:
        """Runs of neighbours at even distances. Only for a seekable catalog."""
        count = self.count or 0
        runs = min(runs, count)
        return (self.run(number * count // runs, length) for number in range(runs))

    def pick(self, count: int) -> Iterator[Sample]:
        """Evenly spread where the shards allow that, else the first."""
        if self.catalog.seekable:
            for run in self.spread(count, 1):
                yield from run
        else:
            with closing(self.samples()) as samples:
                yield from islice(samples, count)


class ViewBrowser(Browser):
    """The samples that a saved view keeps, with what it joins to them."""

    is_view = True

    def __init__(self, view: "View", reader: ShardReader) -> None:
        super().__init__(view.catalog, reader)
        self.count = len(view.selection)
        self._view = view

    def samples(self) -> Generator[Sample, None, None]:
        yield from self.run(0, len(self._view.selection))

    def run(self, position: int, length: int) -> Iterator[Sample]:
        stop = min(position + length, len(self._view.selection))
        for sample in _or_raise(self._view.samples(position, stop, self.reader.max_member_size)):
            joined = {f: v for f, v in fields_of(sample).items() if not isinstance(v, bytes)}
            sample |= {field: _as_text(value) for field, value in joined.items()}
            yield sample

    def listing(self) -> Iterator[tuple[str, dict[str, int]]]:
        return map(_sizes, self.samples())

    def with_keys(self, keys: Container[str]) -> Iterator[Sample]:
        for position, key in enumerate(self._view.keys()):
            if key in keys:
                yield from self.run(position, 1)


def open_browser(source: Any, storage: Storage, max_member_size: int) -> Browser:
    reader = ShardReader(storage, max_member_size)
    try:
        return Browser(open_catalog(source, storage, all_splits=True), reader)
    except ViewFound:
        from wdsload.columns.saving import open_view  # slow to import

        return ViewBrowser(open_view(source, storage, max_member_size), reader)


class SampledRuns:
    """Runs of neighbouring samples from all over a dataset, about `budget` bytes in all."""

    def __init__(self, browser: Browser, budget: int | None) -> None:
        self.whole = False  # known once the runs have been read
        self._browser = browser
        self._budget = budget

    def runs(self) -> Iterator[Iterator[Sample]]:
        browser, catalog, budget = self._browser, self._browser.catalog, self._budget
        size = int(catalog.sizes.sum())
        if budget is None or (size <= budget and catalog.sizes.all()):
            self.whole = True
            yield self._within(budget, browser.samples())
        elif catalog.seekable and catalog.counts is not None:
            affordable = max(1, int(catalog.counts.sum()) * budget // size)
            affordable = min(affordable, browser.count or 1)
            runs = max(1, min(_SEEKABLE_RUNS, affordable // 4))
            yield from browser.spread(runs, affordable // runs)
        else:
            count = len(catalog.shards)
            runs = min(count, _SCANNED_RUNS)
            self.whole = runs == count
            for run in range(runs):
                shard = catalog.shards[run * count // runs]
                yield self._within(budget // runs, browser.scan([shard]))

    def _within(
        self, budget: int | None, samples: Generator[Sample, None, None]
    ) -> Iterator[Sample]:
        spent = 0
        with closing(samples):
            for sample in samples:
                if budget is not None and spent >= budget:
                    self.whole = False
                    return
                spent += sum(BLOCK + len(data) for data in fields_of(sample).values())
                yield sample


def _or_raise(records: Iterable[Sample | DamageError]) -> Iterator[Sample]:
    for record in records:
        if isinstance(record, DamageError):
            raise record
        yield record


def _sizes(sample: Sample) -> tuple[str, dict[str, int]]:
    return sample["__key__"], {field: len(data) for field, data in fields_of(sample).items()}


def _as_text(value: Any) -> bytes:
    """A value from a joined table, as it would stand in a file."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    return (value if isinstance(value, str) else json.dumps(value, default=str)).encode()
