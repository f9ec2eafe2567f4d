"""A lane that learns its length only by reading: no index, a pipe, select() or compose()."""

from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from itertools import count, islice
from time import perf_counter
from typing import Any

from wdsload.errors import UsageError, WdsloadError
from wdsload.plan.epoch import Leg, Position
from wdsload.plan.hashing import derive
from wdsload.plan.schedule import Layout
from wdsload.stream.budget import check_budget, check_skippable
from wdsload.stream.lanes.filters import Filters
from wdsload.stream.lanes.planned import PlannedLane
from wdsload.stream.lanes.reading import Group, Reading, chunk_length
from wdsload.stream.lanes.scanning import Scans
from wdsload.stream.planning import items_per_pass, plan_of
from wdsload.stream.seeding import Generators
from wdsload.stream.stats import READING, add_seconds
from wdsload.threads import Pool, close_generator

_FEWEST_EMPTY_PASSES = 8  # before a lane gives up; shuffled passes differ


class UncountedLane:
    """Pass `epoch` over its share of the data; or, given no epoch, every pass from the first.

    It closes `reading` and `pool`: with `epoch_size`, it lives on from one epoch to the next.
    """

    def __init__(
        self,
        reading: Reading,
        pool: Pool,
        lane: int,
        lanes: int,
        epoch: int | None,
        seeds_globals: bool,
    ) -> None:
        recipe = self._recipe = reading.recipe
        self._reading, self._pool = reading, pool
        self._lane, self._lanes = lane, lanes
        self._scans = Scans(recipe.sources[0], reading.readers[0], lane, lanes)
        self._filters = Filters(recipe, pool, self._drop)
        self._dropped: list[WdsloadError] = []
        self._first_item = derive("uncounted", recipe.seed, epoch or 0, lane) >> 2
        self._generators = Generators(self._first_item) if seeds_globals else nullcontext()
        self._to_pass_over = 0
        self._values = self._endless() if epoch is None else self._one_pass(epoch)
        self.taken = 0

    def take(self, wanted: int) -> Group:
        """The next `wanted` values; fewer only at the lane's end."""
        started = perf_counter()
        with self._generators:
            records = list(islice(self._values, wanted))
        seconds, self._filters.seconds = self._filters.seconds, {}
        if not self._recipe.filters:
            seconds[READING] = perf_counter() - started
        first = self._first_item + self.taken
        self.taken += len(records)
        dropped, self._dropped = self._dropped, []
        items = list(range(first, first + len(records)))
        return Group(self._lane, records, items, dropped=dropped, seconds=seconds)

    def pass_over(self, wanted: int) -> int:
        """Replays the next `wanted` values without delivering them; returns how many there were."""
        self._to_pass_over = wanted  # `_endless` takes whole passes off it where it can
        with self._generators:
            while self._to_pass_over and next(self._values, self) is not self:
                self._to_pass_over -= 1
        done, self._to_pass_over = wanted - self._to_pass_over, 0
        self.taken += done
        return done

    def close(self) -> None:
        self._reading.close()
        self._pool.close()
        close_generator(self._values)

    def _endless(self) -> Generator[Any, None, None]:
        empty_passes = 0
        for number in count():
            if self._to_pass_over and not self._recipe.filters:
                length = self._scans.known_length(number)
                if length and length < self._to_pass_over:
                    self._to_pass_over -= length
                    empty_passes = 0
                    continue
            empty_passes += 1
            with closing(self._one_pass(number)) as values:
                for value in values:
                    empty_passes = 0
                    yield value
            if empty_passes >= max(_FEWEST_EMPTY_PASSES, self._lanes):
                cause = f" The last error was: {self._dropped[-1]}" if self._dropped else ""
                raise UsageError(
                    f"Lane {self._lane} went through its data {empty_passes} times and nothing "
                    "came out, so epoch_size cannot be met. Check that the shards hold samples, "
                    f"and that select() and compose() let some through.{cause}"
                )

    def _one_pass(self, number: int) -> Generator[Any, None, None]:
        recipe, filters = self._recipe, self._filters
        read = self._planned if recipe.sources_counted else self._scans.records
        with closing(read(number)) as stream:
            values: Iterator[Any] = self._timed(stream) if recipe.filters else stream
            if recipe.sources_counted:
                values = filters.through_own_stages(values)
            key = derive("filters", recipe.seed, number, self._lane)
            yield from filters.apply(self._sound(values), key)

    def _planned(self, number: int) -> Generator[Group, None, None]:
        layout = Layout(self._lanes, self._lanes, 1, even=False)
        plan = plan_of(self._recipe, Position(number, (Leg(layout),)), items_per_pass(self._recipe))
        place = (self._lane + number) % self._lanes  # so that no lane keeps the short end
        with closing(PlannedLane(self._reading, plan, place)) as lane:
            wanted = 1
            while (group := lane.take(wanted)).records:
                yield group
                wanted = min(2 * wanted, chunk_length(group.records[0]))

    def _timed(self, stream: Iterator[Any]) -> Iterator[Any]:
        started = perf_counter()
        for value in stream:
            add_seconds(self._filters.seconds, {READING: perf_counter() - started})
            yield value
            started = perf_counter()

    def _sound(self, records: Iterator[Any]) -> Iterator[Any]:
        for record in records:
            if isinstance(record, WdsloadError):
                self._drop(record, self._recipe.skips())
            else:
                yield record

    def _drop(self, error: WdsloadError, skips: bool) -> None:
        check_skippable(error, skips)
        if not self._to_pass_over:  # those were counted before the run was stopped
            self._dropped.append(error)
            check_budget(error, len(self._dropped), self._recipe.max_errors)
