"""One lane's part of one pass over shards whose samples nobody has counted."""

import random
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any

from wdsload.errors import DamageError
from wdsload.format import ShardReader
from wdsload.plan.hashing import derive, permutation
from wdsload.stream.lanes.reading import size_of
from wdsload.stream.recipe import Shuffle, Source


class Scans:
    def __init__(self, source: Source, reader: ShardReader, lane: int, lanes: int) -> None:
        self._source = source
        self._reader = reader
        self._lane = lane
        self._lanes = lanes
        self._counts: dict[tuple[int, int, int], int] = {}  # of the parts that were read whole

    def records(self, number: int) -> Generator[Any, None, None]:
        """The samples of pass `number`. A DamageError stands for the rest of a damaged shard."""
        source = self._source
        with closing(self._in_stored_order(number)) as stored:
            if source.shuffle:
                key = derive("buffer", source.seed, number, self._lane)
                yield from _shuffled(stored, source.shuffle, source.echo, random.Random(key))
            elif source.echo > 1:
                yield from (record for record in stored for _ in range(source.echo))
            else:
                yield from stored

    def known_length(self, number: int) -> int | None:
        """The length of a pass whose shards have all been read before."""
        counts = [self._counts.get(part, -1) for part in self._parts(number)]
        return None if -1 in counts else sum(counts) * self._source.echo

    def _parts(self, number: int) -> list[tuple[int, int, int]]:
        """Each shard that this lane reads, with the first sample that is its own and the stride."""
        shards = list(range(len(self._source.catalog.shards)))
        if self._source.shuffle:
            shards = permutation(len(shards), derive("shards", self._source.seed, number)).tolist()
        place = (self._lane + number) % self._lanes  # so that no lane keeps the short end
        if len(shards) >= self._lanes:
            return [(shard, 0, 1) for shard in shards[place :: self._lanes]]
        turn, which = divmod(place, len(shards))
        return [(shards[which], turn, len(range(which, self._lanes, len(shards))))]

    def _in_stored_order(self, number: int) -> Generator[Any, None, None]:
        for part in self._parts(number):
            shard, first, stride = part
            count = 0
            with closing(self._reader.scan(self._source.catalog.shards[shard])) as groups:
                try:
                    for sample in islice(chain.from_iterable(groups), first, None, stride):
                        count += 1
                        yield sample
                except DamageError as error:
                    yield error.with_traceback(None)
            self._counts[part] = count


def _shuffled(
    records: Iterable[Any], shuffle: Shuffle, echo: int, generator: random.Random
) -> Iterator[Any]:
    held: list[list[Any]] = []  # each entry, [record, size, copies left], stands once a copy
    used = 0
    draw = generator.random  # the one method whose results Python promises to keep

    def pop() -> Any:
        nonlocal used
        place = int(draw() * len(held))
        entry, held[place] = held[place], held[-1]
        held.pop()
        entry[2] -= 1
        if not entry[2]:
            used -= entry[1]
        return entry[0]

    for record in records:
        if type(record) is DamageError:
            yield record
            continue
        size = 1 if shuffle.in_samples else size_of(record)
        held += [[record, size, echo]] * echo
        used += size
        while used > shuffle.amount:
            yield pop()
    while held:
        yield pop()
