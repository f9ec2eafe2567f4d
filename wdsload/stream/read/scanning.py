"""Shards that can only be read from their start: those with no index, or compressed."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

from wdsload.errors import DamageError
from wdsload.format import Record, ShardReader
from wdsload.plan.hashing import Ints, derive
from wdsload.plan.unindexed import ShardPart, shard_parts, through_buffer
from wdsload.storage import basename
from wdsload.stream.read.spill import SpillFile, warn_of_spilling
from wdsload.stream.source import Source
from wdsload.threads import close_generator

_LEEWAY, _SMALL = 1.5, 1 << 18  # before a block counts as larger than planned


class RowScanner:
    """Given rows of shards whose counts are known. It keeps its place between reads."""

    def __init__(self, source: Source, reader: ShardReader) -> None:
        self._shards = source.catalog.shards
        self._reader = reader
        self._scan: Generator[list[Record], None, None] | None = None
        self._samples: Iterator[Record] = iter(())
        self._shard = self._row = -1
        self._has_spilled = False
        self._damage: DamageError | None = None

    def read(self, shard: int, rows: Ints, planned_bytes: int) -> list[Any]:
        if shard != self._shard or rows[0] < self._row:
            self.close()
            self._scan = self._reader.scan_records(self._shards[shard])
            self._samples = chain.from_iterable(self._scan)
            self._shard, self._row, self._damage = shard, 0, None
        records: list[Any] = []
        room, spill = self._room(shard, planned_bytes), None
        try:
            for row in [] if self._damage else rows.tolist():
                gap = row - self._row
                sample: Any = next(islice(self._samples, gap, None) if gap else self._samples)
                if room != math.inf and (room := room - (_bytes_of(sample) or 0)) < 0:
                    spill = spill or self._new_spill_file(sample.get("__url__"))
                    sample = spill.store(sample)
                records.append(sample)
                self._row = row + 1
        except DamageError as error:
            self._damage = error.with_traceback(None)
        return records + [self._damage] * (len(rows) - len(records))

    def close(self) -> None:
        if self._scan:
            close_generator(self._scan)

    def _room(self, number: int, planned_bytes: int) -> float:
        """The bytes of a block that may stay in memory."""
        shard = self._shards[number]
        size_is_true = shard.sidecar or basename(shard.url).lower().endswith(".tar")
        return math.inf if size_is_true else _LEEWAY * planned_bytes + _SMALL

    def _new_spill_file(self, url: str) -> SpillFile:
        if not self._has_spilled:
            self._has_spilled = True
            warn_of_spilling(url)
        return SpillFile()


class PassScanner:
    """One lane's part of each pass over shards whose samples nobody has counted."""

    def __init__(self, source: Source, reader: ShardReader, lane: int, lanes: int) -> None:
        self._source = source
        self._reader = reader
        self._lane = lane
        self._lanes = lanes
        self._counts: dict[ShardPart, int] = {}  # of the parts that were read whole

    def records(self, number: int) -> Generator[Any, None, None]:
        """The samples of pass `number`. A DamageError stands for the rest of a damaged shard."""
        source = self._source
        with closing(self._in_stored_order(number)) as stored:
            if source.shuffle:
                key = derive("buffer", source.seed, number, self._lane)
                yield from through_buffer(stored, _bytes_of, source.shuffle, source.echo, key)
            elif source.echo > 1:
                yield from (record for record in stored for _ in range(source.echo))
            else:
                yield from stored

    def known_length(self, number: int) -> int | None:
        """The length of a pass whose shards have all been read before."""
        counts = [self._counts.get(part, -1) for part in self._parts(number)]
        return None if -1 in counts else sum(counts) * self._source.echo

    def _parts(self, number: int) -> list[ShardPart]:
        source = self._source
        seed = source.seed if source.shuffle else None
        return shard_parts(len(source.catalog.shards), seed, number, self._lane, self._lanes)

    def _in_stored_order(self, number: int) -> Generator[Any, None, None]:
        for part in self._parts(number):
            count = 0
            with closing(
                self._reader.scan_records(self._source.catalog.shards[part.shard])
            ) as groups:
                samples = islice(chain.from_iterable(groups), part.first, None, part.stride)
                try:
                    for sample in samples:
                        count += 1
                        yield sample
                except DamageError as error:
                    yield error.with_traceback(None)
            self._counts[part] = count


def _bytes_of(record: Any) -> int | None:
    return record.stored_bytes() if type(record) is Record else None
