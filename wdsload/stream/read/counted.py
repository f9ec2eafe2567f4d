"""The reader for streams whose length is known. It carries out the plan, and can start anywhere."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from wdsload.plan.epoch import Leg, LegPlan, Position, continue_on
from wdsload.plan.lines import Line
from wdsload.plan.planner import spare_positions
from wdsload.plan.schedule import Layout
from wdsload.stream.bad_samples import Candidates
from wdsload.stream.read.base import Assignment, RawBatch, Reader
from wdsload.stream.read.buffer import Buffer
from wdsload.stream.read.exclusion import without_excluded
from wdsload.stream.read.keys import keys_of
from wdsload.stream.read.prefetch import ReadAhead
from wdsload.stream.stats import READING
from wdsload.threads import Resources


class CountedReader(Reader):
    @property
    def epoch_items(self) -> int:
        return self.recipe.epoch_items

    def start(self, position: Position, layout: Layout, rank: int) -> tuple[Position, int | None]:
        _, total = self.recipe.planner.span(replace(position, legs=(Leg(layout),)))
        position, schedule = continue_on(layout, position, total)
        return position, len(schedule.batches_of(rank, position.legs[-1].done))

    def next_epoch(self, position: Position) -> Position:
        return self.recipe.planner.next_epoch(position)

    def batches(self, part: Assignment, resources: Resources) -> Generator[RawBatch, None, None]:
        plan = self.recipe.planner.plan(part.position)
        reads = resources.add(
            ReadAhead(self._cache, part.lanes_of_rank, part.threads, part.in_caller)
        )
        spares = partial(spares_from, reads, partial(_spare_items, plan))

        def open_lane(number: int) -> CountedLane:
            return resources.add(CountedLane(reads, plan, number, spares))

        for raw in self._scheduled(plan.schedule, part, open_lane, spares):
            yield without_excluded(raw, self._cache, self.recipe.excluded)

    def keys(self, position: Position, rank: int) -> list[Any]:
        plan = self.recipe.planner.plan(position)
        lane, items = plan.next_batch(rank)
        if not len(items):
            items = np.array([next(_spare_items(plan, lane))])
        return keys_of(self._cache, items)


class CountedLane:
    """A shuffle buffer: the plan's arrivals are read into it, and its departures taken out."""

    def __init__(
        self, reads: ReadAhead, plan: LegPlan, lane: int, spares: Callable[[int], Candidates]
    ) -> None:
        self._reads = reads
        self._lane = lane
        self._spares = spares
        self._departures = plan.departures(lane)
        self._positions = self._items = np.empty(0, np.int64)  # of the next departures
        self._buffer = Buffer()
        self._prefetchers = reads.prefetchers(partial(plan.arrivals, lane))

    def take(self, count: int) -> RawBatch:
        while len(self._positions) < count and (new := next(self._departures, None)):
            self._positions = np.append(self._positions, new[0])
            self._items = np.append(self._items, new[1])
        positions, self._positions = self._positions[:count], self._positions[count:]
        items, self._items = self._items[:count].tolist(), self._items[count:]

        started = perf_counter()
        for prefetcher in self._prefetchers:
            prefetcher.read_ahead()
        last = int(positions.max(initial=-1))
        for prefetcher in self._prefetchers:
            prefetcher.fill(self._buffer, last)
        records = self._reads.as_parts(self._buffer.take(positions), items)
        seconds = {READING: perf_counter() - started}
        return RawBatch(self._lane, records, items, self._spares, seconds=seconds)

    def close(self) -> None:
        for prefetcher in self._prefetchers:
            prefetcher.close()


def spares_from(reads: ReadAhead, items: Callable[[int], Iterator[int]], key: int) -> Candidates:
    for item in items(key):
        yield reads.read_now(item), item


def _spare_items(plan: LegPlan, key: int) -> Iterator[int]:
    """From seeded places in what is left of the epoch, then in all of it."""
    leg: Line = plan
    while isinstance(leg, LegPlan):
        for position in spare_positions(leg.schedule.total, key):
            yield int(leg.line.take(position, position + 1)[0])
        leg = leg.line
