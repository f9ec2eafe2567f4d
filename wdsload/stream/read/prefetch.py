"""Reads the blocks that a lane will need, ahead of the need, on threads."""

import copy
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, nullcontext
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from wdsload.errors import DamageError
from wdsload.format import Record, ShardReader
from wdsload.plan.buffer import Piece
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import BLOCK_BYTES, by_source
from wdsload.storage import is_local
from wdsload.stream.batch.batch import take_records
from wdsload.stream.read.blocks import Block, Prefetcher, blocks_of
from wdsload.stream.read.buffer import Buffer
from wdsload.stream.read.disk_turns import DiskTurns
from wdsload.stream.read.group_prefetch import GroupPrefetcher
from wdsload.stream.read.scanning import RowScanner
from wdsload.stream.read.windows import WindowPrefetcher
from wdsload.stream.recipe import Grouped, Recipe
from wdsload.stream.source import Source
from wdsload.stream.work.caller import Caller
from wdsload.threads import Pool

RecordOrError = Record | DamageError

_LOCAL_AHEAD = 16 << 20  # for every four stage threads
_THREADS_A_READER = 8
_REMOTE_THREADS, _REMOTE_AHEAD = 16, 96 << 20  # a bucket needs many requests in flight
_OWN_PREFETCHERS = 8  # a source with a smaller share than one in this many is read in windows
_OWN_GROUP_PREFETCHERS = 256  # more, since a few rows lie scattered over a whole window
_WINDOW_BYTES_A_SOURCE, _LARGEST_WINDOW = 64 << 10, 48 << 20
_RESIDENT_BYTES = 1 << 30  # over all the sources of a mix


class ReadCache:
    """What a process keeps from one epoch to the next. Another process starts with nothing."""

    def __init__(self, recipe: Recipe, share: float = 1.0) -> None:
        self.recipe = recipe
        self._share = share  # in an outer mix
        self._callers: dict[int, Caller] = {}
        self._kept: dict[tuple[int, str], dict[Any, Any]] = {}

    def kept(self, kind: str) -> dict[Any, Any]:
        return self._kept.setdefault((os.getpid(), kind), {})

    def source(self, number: int) -> Source:
        source = self.recipe.sources[number]
        assert isinstance(source, Source)
        return source

    def inner(self, number: int) -> "ReadCache":
        """That of the samples of a source that gives groups."""
        caches: dict[int, ReadCache] = self.kept("inner")
        if number not in caches:
            source = self.recipe.sources[number]
            assert isinstance(source, Grouped)
            caches[number] = ReadCache(source.inner, self._share * source.weight)
        return caches[number]

    def shard_reader(self, number: int) -> ShardReader:
        """The reader of a source, which holds its sidecar pages."""
        readers: dict[int, ShardReader] = self.kept("readers")
        if number not in readers:
            source = self.source(number)
            share = min(1.0, _OWN_PREFETCHERS * source.weight * self._share)
            readers[number] = source.shard_reader((*source.stages, *self.recipe.steps), share)
        return readers[number]

    @property
    def caller(self) -> Caller:
        """It is kept, since an uncounted lane's filters go on from one epoch to the next."""
        if os.getpid() not in self._callers:
            self._callers[os.getpid()] = Caller()
        return self._callers[os.getpid()]

    def clear(self) -> None:
        self._kept.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadCache, (self.recipe,)


class ReadAhead:
    """The threads and the memory that the lanes of one process share for reading."""

    def __init__(self, cache: ReadCache, lanes: int, threads: int, in_caller: bool) -> None:
        """`lanes` read at once on this rank, for so many stage `threads`."""
        self._cache = cache
        recipe = cache.recipe
        self._turns: DiskTurns | None = None
        if all(is_local(shard.url) for s in recipe.leaves for shard in s.catalog.shards[:1]):
            # One reader keeps up with a few threads, unless most of each sample goes unused.
            indexed = (source for source in recipe.leaves if source.catalog.seekable)
            are_large = any(s.stored.mean_bytes * s.growth >= BLOCK_BYTES for s in indexed)
            readers = max(1 + are_large, 1 + threads // _THREADS_A_READER)
            self._turns = DiskTurns() if readers > 1 else None
            self._pool = Pool(0 if in_caller else readers, "read")
            self._ahead = _LOCAL_AHEAD * max(1, threads // 4) // lanes
        else:
            self._pool = Pool(_REMOTE_THREADS, "read")
            self._ahead = _REMOTE_AHEAD // lanes

    @property
    def _recipe(self) -> Recipe:
        return self._cache.recipe

    @property
    def sources(self) -> int:
        return len(self._recipe.sources)

    def inner(self, number: int) -> "ReadAhead":
        """For the samples of a source that gives groups. It shares the threads."""
        inner = copy.copy(self)
        inner._cache = self._cache.inner(number)
        inner._ahead = int(self._ahead * self._recipe.planner.shares[number])
        vars(inner).pop("_residents", None)
        return inner

    def prefetchers(self, arrivals: Callable[[], Iterator[Piece]]) -> list[Prefetcher]:
        """For all the sources of one lane."""
        sources = self._recipe.sources
        own = [number for number in range(self.sources) if self._has_own_prefetcher(number)]
        found = [self.prefetcher(n, _of_source(n, self.sources, arrivals())) for n in own]
        if others := self.sources - len(own):
            sizes = np.array([source.spec.population.mean_bytes for source in sources])
            sizes[own] = 0
            window = max(self._ahead // 2, min(_LARGEST_WINDOW, others * _WINDOW_BYTES_A_SOURCE))
            found.append(WindowPrefetcher(arrivals(), sizes, window, self.prefetcher))
        return found

    def prefetcher(self, number: int, pieces: Iterator[Piece]) -> Prefetcher:
        """For the `number`th source, whose items arrive as `pieces` say."""
        source = self._recipe.sources[number]
        if isinstance(source, Grouped):
            return GroupPrefetcher(source.inner.groups, pieces, self.inner(number))
        if number not in self._residents:
            ahead = int(self._ahead * self._recipe.planner.shares[number])
            return self._of_blocks(number, pieces, ahead)
        residents = self._cache.kept("residents")
        if number not in residents:
            samples = _drawn(source)
            everything = iter([(samples, samples * source.echo)])
            records = _drain(self._of_blocks(number, everything, self._ahead), samples)
            residents[number] = dict(zip(samples.tolist(), records, strict=True))
        return ResidentPrefetcher(source, residents[number], pieces)

    @cached_property
    def _residents(self) -> set[int]:
        """The sources that stay in memory: those that the plan expects to, smallest first."""
        sizes = sorted(
            (len(_drawn(source)) * source.spec.population.mean_bytes, number)
            for number, source in enumerate(self._recipe.sources)
            if isinstance(source, Source) and self._recipe.planner.is_resident(number)
        )
        room = max([_RESIDENT_BYTES, *(size for size, _ in sizes)])
        totals = accumulate(size for size, _ in sizes)
        return {number for (_, number), total in zip(sizes, totals, strict=True) if total <= room}

    def read_now(self, item: int) -> Any:
        positions, (own_item, number) = np.arange(1), divmod(item, self.sources)
        prefetcher = self.prefetcher(number, iter([(positions, np.array([own_item]))]))
        return self.as_parts(_drain(prefetcher, positions), [item])[0]

    def as_parts(self, records: Sequence[Any], items: Sequence[int]) -> Sequence[Any]:
        """What these items stand for. Until now, the parts of a sample have shared its record."""
        if not self._recipe.has_parts:
            return records
        records = list(records)
        for number, places, own_items in by_source(np.array(items, np.int64), self.sources):
            source, rows = self._recipe.sources[number], places.tolist()
            if isinstance(source, Source) and source.parts:
                whole = [records[row] for row in rows]
                parts = source.parts.cut(whole, source.population.sample_of(own_items))
                for row, part in zip(rows, parts, strict=True):
                    records[row] = part
        return records

    def close(self) -> None:
        self._pool.close()

    def _has_own_prefetcher(self, number: int) -> bool:
        source, planner = self._recipe.sources[number], self._recipe.planner
        if isinstance(source, Grouped):
            return planner.shares[number] * _OWN_GROUP_PREFETCHERS >= 1
        must_keep_place = not source.catalog.seekable
        return must_keep_place or planner.least_shares[number] * _OWN_PREFETCHERS >= 1

    def _of_blocks(self, number: int, pieces: Iterator[Piece], ahead: int) -> "BlockPrefetcher":
        source, reader = self._cache.source(number), self._cache.shard_reader(number)
        return BlockPrefetcher(source, reader, pieces, self._pool, ahead, self._turns)


class BlockPrefetcher:
    """Reads from the shards, up to `ahead` bytes before they are needed."""

    def __init__(
        self,
        source: Source,
        reader: ShardReader,
        pieces: Iterator[Piece],
        pool: Pool,
        ahead: int,
        turns: DiskTurns | None,
    ) -> None:
        self._turn = turns.turn if turns else nullcontext
        self._view = source.view
        self._reader = reader
        self._scanner = None if source.catalog.seekable else RowScanner(source, reader)
        # A scan keeps its place from block to block, so it cannot share threads.
        self._pool = Pool(min(1, pool.size), "scan") if self._scanner else pool
        self._ahead = ahead
        self._blocks = blocks_of(source, pieces)
        self._pending: deque[tuple[Block, Future[Sequence[RecordOrError]] | None]] = deque()
        self._pending_bytes = 0

    def read_ahead(self) -> None:
        while self._pending_bytes < self._ahead or len(self._pending) < 2:
            if (block := next(self._blocks, None)) is None:
                return
            future = self._pool.submit(self._read, block) if self._pool.size else None
            self._pending.append((block, future))
            self._pending_bytes += block.bytes

    def fill(self, buffer: Buffer, last: int) -> None:
        self.read_ahead()
        while self._pending and self._pending[0][0].positions[0] <= last:
            block, future = self._pending.popleft()
            try:
                records = future.result() if future else self._read(block)
            finally:
                del future  # or it, its error and this frame would keep each other alive
            buffer.put(block.positions, records)
            self._pending_bytes -= block.bytes
            self.read_ahead()

    def close(self) -> None:
        for _, future in list(self._pending):
            if future:
                future.cancel()
        self._pending = deque()  # a cancelled read's traceback leads back here
        if self._scanner:
            self._pool.close()
            self._scanner.close()

    def _read(self, block: Block) -> Sequence[RecordOrError]:
        is_new = np.diff(block.rows, prepend=-1) != 0
        rows = block.rows[is_new]
        records: Sequence[RecordOrError]
        if self._scanner:
            records = self._scanner.read(block.shard, rows, block.bytes)
        else:
            shard = self._view.catalog.shards[block.shard]
            with self._turn():
                records = self._reader.records(shard, rows, self._pool.closing)
        records = self._view.joined(block.shard, rows, records, self._pool.closing)
        if len(rows) == len(block.rows):
            return records
        return take_records(records, (np.cumsum(is_new) - 1).tolist())


class ResidentPrefetcher:
    """Serves a source that is in memory."""

    def __init__(
        self, source: Source, records: dict[int, RecordOrError], pieces: Iterator[Piece]
    ) -> None:
        self._population = source.population
        self._records = records
        self._pieces = pieces
        self._filled_to = -1

    def read_ahead(self) -> None:
        """There is nothing to read."""

    def fill(self, buffer: Buffer, last: int) -> None:
        while self._filled_to < last and (piece := next(self._pieces, None)):
            positions, items = piece
            samples = self._population.sample_of(items).tolist()
            buffer.put(positions, list(map(self._records.__getitem__, samples)))
            self._filled_to = int(positions[-1])

    def close(self) -> None:
        """There is nothing to stop."""


def _drawn(source: Source) -> Ints:
    """The samples that can come up."""
    if source.weights:
        return np.flatnonzero(source.weights.whole)
    return np.arange(source.population.samples)


def _of_source(number: int, sources: int, pieces: Iterator[Piece]) -> Iterator[Piece]:
    """One source's part of a mix."""
    for positions, items in pieces:
        own_items, origins = np.divmod(items, sources)
        if (chosen := origins == number).any():
            yield positions[chosen], own_items[chosen]


def _drain(prefetcher: Prefetcher, positions: Ints) -> Sequence[Any]:
    buffer = Buffer()
    with closing(prefetcher):
        prefetcher.fill(buffer, int(positions[-1]))
    return buffer.take(positions)
