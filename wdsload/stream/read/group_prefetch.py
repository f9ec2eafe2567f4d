"""Reads a source whose items are groups of samples: packed rows, or batches of varying size."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from wdsload.format import Record
from wdsload.plan.buffer import Piece
from wdsload.plan.groups import Groups
from wdsload.plan.hashing import Ints
from wdsload.stream.batch.batch import take_records
from wdsload.stream.read.blocks import Prefetcher
from wdsload.stream.read.buffer import Buffer
from wdsload.stream.stages.token_rows import MEMBERS

NUMBERS = "__numbers__"  # of a group's samples
_FIELDS = ("__key__", "__padding__", MEMBERS, NUMBERS)


class _Run(NamedTuple):
    """Neighbouring groups of one window. Their samples are read together, in stored order."""

    positions: list[int]
    groups: list[Ints]
    samples: Ints
    first: int  # how many samples the runs before it had


class GroupPrefetcher:
    """The next window is read as fast as this one is used up, so about one is in memory."""

    def __init__(
        self,
        groups: Groups,
        pieces: Iterator[Piece],
        read_samples: Callable[[Iterator[Piece]], Prefetcher],
    ) -> None:
        self._runs = _Shared(_runs(groups, pieces))
        ahead = iter(self._runs.next_to_read, None)
        self._samples = read_samples(
            (r.first + np.arange(len(r.samples)), r.samples) for r in ahead
        )
        self._read = Buffer()
        self._run: _Run | None = None

    def read_ahead(self) -> None:
        self._samples.read_ahead()

    def fill(self, buffer: Buffer, last: int) -> None:
        while not self._run or self._run.positions[-1] < last:
            if (run := self._runs.next_to_deliver(last)) is None:
                break
            self._run = run
            self._samples.fill(self._read, run.first + len(run.samples) - 1)
            records = self._read.take(run.first + np.arange(len(run.samples)))
            groups = []
            for numbers in run.groups:
                members = take_records(records, run.samples.searchsorted(numbers).tolist())
                keys = [members[0].get("__key__")] if members and type(members[0]) is Record else []
                groups.append(Record(_FIELDS, (keys, False, members, numbers)))
            buffer.put(np.array(run.positions), groups)
        if run := self._run:
            used = 1 - buffer.count_held(run.positions) / len(run.positions)
            self._samples.fill(self._read, run.first + int(len(run.samples) * (1 + used)) - 1)

    def close(self) -> None:
        self._samples.close()


class _Shared:
    """The runs, for two readers: one fetches their samples, and the other follows it."""

    def __init__(self, runs: Iterator[_Run]) -> None:
        self._runs = runs
        self._to_read: deque[_Run] = deque()
        self._to_deliver: deque[_Run] = deque()

    def next_to_read(self) -> _Run | None:
        return self._to_read.popleft() if self._to_read or self._advance() else None

    def next_to_deliver(self, last: int) -> _Run | None:
        """The next run, if it starts by position `last`."""
        if (self._to_deliver or self._advance()) and self._to_deliver[0].positions[0] <= last:
            return self._to_deliver.popleft()
        return None

    def _advance(self) -> bool:
        if run := next(self._runs, None):
            self._to_read.append(run)
            self._to_deliver.append(run)
        return run is not None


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
        members = list(map(groups.samples_of, items))
        samples = np.unique(np.concatenate(members))
        yield _Run(list(positions), members, samples, first)
        first += len(samples)
