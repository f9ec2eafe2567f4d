"""A lane that carries a plan out."""

from collections.abc import Iterator
from time import perf_counter
from typing import Any

import numpy as np

from wdsload.plan.buffer import Piece
from wdsload.plan.epoch import LegPlan
from wdsload.plan.hashing import Ints, derive
from wdsload.stream.lanes.feeds import Feed, ResidentFeed
from wdsload.stream.lanes.reading import Group, Reading
from wdsload.stream.planning import is_resident
from wdsload.stream.stats import READING


class PlannedLane:
    def __init__(self, reading: Reading, plan: LegPlan, lane: int) -> None:
        self._lane = lane
        self._departures = plan.departures(lane)
        self._positions: list[int] = []
        self._items: list[int] = []
        self._taken = 0
        self._held: dict[int, Any] = {}
        sources = len(reading.recipe.sources)
        self._feeds = [
            _feed(reading, number, _only(number, sources, plan.arrivals(lane)))
            for number in range(sources)
        ]

    def take(self, count: int) -> Group:
        """The next `count` samples to leave the buffer; fewer only at the lane's end."""
        while len(self._positions) - self._taken < count and (new := next(self._departures, None)):
            self._positions = self._positions[self._taken :] + new[0].tolist()
            self._items = self._items[self._taken :] + new[1].tolist()
            self._taken = 0
        start = self._taken
        positions = self._positions[start : start + count]
        self._taken += len(positions)

        started = perf_counter()
        for feed in self._feeds:
            feed.read_ahead()
        last = max(positions, default=-1)
        for feed in self._feeds:
            feed.fill(self._held, last)
        return Group(
            self._lane,
            list(map(self._held.pop, positions)),
            self._items[start : self._taken],
            seconds={READING: perf_counter() - started},
        )

    def close(self) -> None:
        for feed in self._feeds:
            feed.close()


def spares(reading: Reading, plan: LegPlan, key: int, most: int) -> Iterator[tuple[Any, int]]:
    """Records and items from a seeded place in the epoch, to pad with. Each costs one read."""
    total, sources = plan.schedule.total, len(reading.recipe.sources)
    first = derive("spare", key) % total
    stride = max(1, total // most)  # damage comes in runs
    for turn in range(min(total, most)):
        position = (first + turn * stride) % total
        item = plan.line.take(position, position + 1)
        feed = _feed(reading, int(item[0]) % sources, iter([(item * 0, item // sources)]))
        yield _read_all(feed, 1)[0], int(item[0])


def _feed(reading: Reading, number: int, pieces: Iterator[Piece]) -> Feed | ResidentFeed:
    recipe = reading.recipe
    source, reader = recipe.sources[number], reading.readers[number]
    if not is_resident(recipe, source):
        share = source.weight / sum(other.weight for other in recipe.sources)
        return Feed(source, reader, pieces, reading.pool, int(reading.ahead * share))
    residents = reading.residents
    if number not in residents:
        samples: Ints = np.arange(source.population.samples)
        everything = iter([(samples, samples * source.echo)])
        feed = Feed(source, reader, everything, reading.pool, reading.ahead)
        residents[number] = _read_all(feed, len(samples))
    return ResidentFeed(source, residents[number], pieces)


def _read_all(feed: Feed | ResidentFeed, count: int) -> list[Any]:
    held: dict[int, Any] = {}
    try:
        feed.fill(held, count - 1)
    finally:
        feed.close()
    return list(held.values())


def _only(number: int, sources: int, pieces: Iterator[Piece]) -> Iterator[Piece]:
    """One source's part of a blend."""
    for positions, items in pieces:
        own_items, origins = np.divmod(items, sources)
        if (chosen := origins == number).any():
            yield positions[chosen], own_items[chosen]
