"""Reads a source whose items are groups of samples: packed rows, or whole batches."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import groupby, tee
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np

from wdsload.format import Record
from wdsload.plan.buffer import Piece
from wdsload.plan.groups import Groups
from wdsload.plan.hashing import Ints
from wdsload.stream.batch.batch import take_records
from wdsload.stream.read.blocks import Prefetcher
from wdsload.stream.read.buffer import Buffer
from wdsload.stream.stages.token_rows import MEMBER_ITEMS, MEMBERS

_FIELDS = ("__key__", "__padding__", MEMBERS, MEMBER_ITEMS)


class SampleReads(Protocol):
    """The `ReadAhead` of the recipe that the groups are made from."""

    def prefetchers(self, arrivals: Callable[[], Iterator[Piece]]) -> list[Prefetcher]: ...

    def as_parts(self, records: Sequence[Any], items: Sequence[int]) -> Sequence[Any]: ...


class _Run(NamedTuple):
    """Neighbouring groups of one window. Their samples are read together, in the line's order."""

    positions: list[int]
    groups: list[Ints]  # the rows of each among `items`
    items: Ints
    first: int  # how many samples the runs before it had

    @property
    def piece(self) -> Piece:
        return self.first + np.arange(len(self.items)), self.items


class GroupPrefetcher:
    """The next window is read as fast as this one is used up, so about one is in memory."""

    def __init__(self, groups: Groups, pieces: Iterator[Piece], reads: SampleReads) -> None:
        (self._runs,) = tee(_runs(groups, pieces), 1)
        self._reads = reads
        self._samples = reads.prefetchers(lambda: (run.piece for run in copy(self._runs)))
        self._read = Buffer()
        self._run: _Run | None = None

    def read_ahead(self) -> None:
        for prefetcher in self._samples:
            prefetcher.read_ahead()

    def fill(self, buffer: Buffer, last: int) -> None:
        while not self._run or self._run.positions[-1] < last:
            run = next(copy(self._runs), None)
            if run is None or run.positions[0] > last:
                break
            self._run = next(self._runs)
            self._read_to(run.first + len(run.items) - 1)
            records = self._reads.as_parts(self._read.take(run.piece[0]), run.items.tolist())
            groups = []
            for rows in run.groups:
                members = take_records(records, rows.tolist())
                keys = [members[0].get("__key__")] if type(members[0]) is Record else []
                groups.append(Record(_FIELDS, (keys, False, members, run.items[rows].tolist())))
            buffer.put(np.array(run.positions), groups)
        if run := self._run:
            used = 1 - buffer.count_held(run.positions) / len(run.positions)
            self._read_to(run.first + int(len(run.items) * (1 + used)) - 1)

    def close(self) -> None:
        for prefetcher in self._samples:
            prefetcher.close()

    def _read_to(self, last: int) -> None:
        self.read_ahead()
        for prefetcher in self._samples:
            prefetcher.fill(self._read, last)


def _runs(groups: Groups, pieces: Iterator[Piece]) -> Iterator[_Run]:
    entries = (
        entry
        for positions, items in pieces
        for entry in zip(
            groups.windows_of(items).tolist(), positions.tolist(), items.tolist(), strict=True
        )
    )
    first = 0
    for _, run in groupby(entries, itemgetter(0)):
        _, positions, items = zip(*run, strict=True)
        members = list(map(groups.places_of, items))
        places = np.unique(np.concatenate(members))
        rows = list(map(places.searchsorted, members))
        yield _Run(list(positions), rows, groups.items_at(places), first)
        first += len(places)
