"""Feeds put one source's samples into a lane's buffer, reading ahead of the need."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from typing import Any

import numpy as np

from wdsload.errors import DamageError
from wdsload.format import Sample, ShardReader
from wdsload.plan.buffer import Piece
from wdsload.plan.hashing import Ints
from wdsload.stream.lanes.blocks import Block, blocks_of
from wdsload.stream.recipe import Source
from wdsload.threads import Pool, close_generator

Record = Sample | DamageError


class Feed:
    def __init__(
        self, source: Source, reader: ShardReader, pieces: Iterator[Piece], pool: Pool, ahead: int
    ) -> None:
        """`ahead` is in bytes. The pool is shared, unless the shards must be scanned."""
        self._shards = source.catalog.shards
        self._reader = reader
        self._scanner = None if source.catalog.seekable else _Scanner(source, reader)
        self._pool = Pool(min(1, pool.size), "scan") if self._scanner else pool
        self._ahead = ahead
        self._blocks = blocks_of(source, pieces)
        self._pending: deque[tuple[Block, Future[list[Record]] | None]] = deque()
        self._pending_bytes = 0

    def read_ahead(self) -> None:
        while self._pending_bytes < self._ahead or len(self._pending) < 2:
            if (block := next(self._blocks, None)) is None:
                return
            future = self._pool.submit(self._read, block) if self._pool.size else None
            self._pending.append((block, future))
            self._pending_bytes += block.bytes

    def fill(self, held: dict[int, Any], last: int) -> None:
        """Adds every sample up to position `last`, and the rest of its block."""
        self.read_ahead()
        while self._pending and self._pending[0][0].positions[0] <= last:
            block, future = self._pending.popleft()
            records = future.result() if future else self._read(block)
            held.update(zip(block.positions.tolist(), records, strict=True))
            self._pending_bytes -= block.bytes
            self.read_ahead()

    def close(self) -> None:
        for _, future in list(self._pending):
            if future:
                future.cancel()
        if self._scanner:
            self._pool.close()
            self._scanner.close()

    def _read(self, block: Block) -> list[Record]:
        is_new = np.diff(block.rows, prepend=-1) != 0
        rows = block.rows[is_new]
        if self._scanner:
            records = self._scanner.read(block.shard, rows)
        else:
            records = self._reader.read(self._shards[block.shard], rows, self._pool.closing)
        if len(rows) == len(block.rows):
            return records
        return [records[number] for number in (np.cumsum(is_new) - 1).tolist()]


class ResidentFeed:
    """Serves a source that is in memory."""

    def __init__(self, source: Source, records: list[Record], pieces: Iterator[Piece]) -> None:
        self._population = source.population
        self._records = records
        self._pieces = pieces
        self._filled_to = -1

    def read_ahead(self) -> None:
        """There is nothing to read."""

    def fill(self, held: dict[int, Any], last: int) -> None:
        while self._filled_to < last and (piece := next(self._pieces, None)):
            positions, items = piece
            records = map(self._records.__getitem__, self._population.sample_of(items).tolist())
            held.update(zip(positions.tolist(), records, strict=True))
            self._filled_to = int(positions[-1])

    def close(self) -> None:
        """There is nothing to stop."""


class _Scanner:
    """Rows of shards that can only be read from their start. It keeps its place between reads."""

    def __init__(self, source: Source, reader: ShardReader) -> None:
        self._shards = source.catalog.shards
        self._reader = reader
        self._scan: Generator[list[Sample], None, None] | None = None
        self._samples: Iterator[Sample] = iter(())
        self._shard = self._row = -1
        self._damage: DamageError | None = None

    def read(self, shard: int, rows: Ints) -> list[Record]:
        if shard != self._shard or rows[0] < self._row:
            self.close()
            self._scan = self._reader.scan(self._shards[shard])
            self._samples = chain.from_iterable(self._scan)
            self._shard, self._row, self._damage = shard, 0, None
        records: list[Record] = []
        try:
            for row in [] if self._damage else rows.tolist():
                gap = row - self._row
                records.append(next(islice(self._samples, gap, None) if gap else self._samples))
                self._row = row + 1
        except DamageError as error:
            self._damage = error.with_traceback(None)
        if self._damage:
            records += [self._damage] * (len(rows) - len(records))
        return records

    def close(self) -> None:
        if self._scan:
            close_generator(self._scan)
