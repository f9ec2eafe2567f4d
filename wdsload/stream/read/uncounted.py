"""The readers for streams whose length is not known: no index, a pipe, select() or compose().

They cannot compute where a position lies, so they resume by *replay*: each lane reads and filters
again from its start, and passes over what was delivered before. All replay is in this file.
"""

import weakref
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import count, islice
from time import perf_counter
from typing import Any

from wdsload.errors import UncountedError, UsageError
from wdsload.plan.epoch import Leg, Position
from wdsload.plan.hashing import derive
from wdsload.plan.planner import SPARES, spare_positions
from wdsload.plan.schedule import Layout, Schedule
from wdsload.plan.unindexed import place_in_pass
from wdsload.stream.bad_samples import Candidates
from wdsload.stream.batch.columns import Column
from wdsload.stream.read.base import Assignment, B, RawBatch, Reader, chunk_length
from wdsload.stream.read.counted import CountedLane
from wdsload.stream.read.filter_chain import Filters
from wdsload.stream.read.prefetch import ReadAhead, ReadCache
from wdsload.stream.read.scanning import PassScanner
from wdsload.stream.recipe import Recipe
from wdsload.stream.stages.collate import Batched
from wdsload.stream.stats import READING
from wdsload.stream.work.seeding import Generators
from wdsload.threads import Resources, close_generator

_FEWEST_EMPTY_PASSES = 8  # before a lane gives up; shuffled passes differ
_SPARE_LANES, _SPARE_LANES_IN_SHARD, _SPARE_LANES_TRIED = 4096, 32, 32


class OnePassReader(Reader):
    """An epoch is one pass, and ends when every lane has ended."""

    @property
    def epoch_items(self) -> int:
        why, remedy = self._why_uncounted()
        raise UncountedError(f"{why}, so it has no length. {remedy}.")

    def layout(self, world_size: int, workers: int) -> Layout:
        steps = self.recipe.steps
        even = self.recipe.even and all(step.even for step in steps if isinstance(step, Batched))
        if even and world_size > 1:
            why, remedy = self._why_uncounted()
            raise UsageError(
                f"{why}, so the {world_size} ranks would take different numbers of steps, and "
                f"training would hang. {remedy}; or pass even=False if the ranks need not keep in "
                "step."
            )
        return super().layout(world_size, workers)

    def start(self, position: Position, layout: Layout, rank: int) -> tuple[Position, None]:
        _check_same_layout(position, layout)
        return Position(position.epoch, position.legs or (Leg(layout),)), None

    def batches(self, part: Assignment, resources: Resources) -> Generator[RawBatch, None, None]:
        layout, size = part.layout, part.layout.batch_size
        numbers = range(part.rank, layout.lanes, layout.world_size)[part.worker :: part.workers]
        epoch = part.position.epoch
        lanes = [resources.add(UncountedLane(self._cache, part, n, epoch)) for n in numbers]
        # Each lane has given this many batches, or ended. `without_replayed` discards the rest.
        if rounds := part.position.legs[-1].done // layout.lanes:
            for lane in lanes:
                full, short = divmod(lane.pass_over(rounds * size), size)
                yield replace(lane.take(0), replayed=full + bool(short and not layout.drop_last))
        together, alive = 1, True
        while alive:
            alive = False
            for lane in lanes:
                raw = lane.take(size * together)
                if layout.drop_last and len(raw.records) < size:
                    raw.records, raw.items = [], []
                together = self._steps_together(raw, part, together)
                alive = alive or bool(raw.records)
                yield raw  # an empty one keeps the lanes in turn, however workers share them

    def without_replayed(self, batches: Iterator[B], part: Assignment) -> Iterator[B]:
        steps = part.position.legs[-1].done // (part.layout.world_size * part.workers)
        for batch in batches:
            steps = max(0, steps - batch.replayed)
            if old := min(steps, len(batch.column)):
                steps -= old
                batch.column = Column(batch.column.values()[old:])
            yield batch

    def _why_uncounted(self) -> tuple[str, str]:
        if self.recipe.filters:
            return (
                "This stream is uncounted (select() or compose() may change the count)",
                "Pass epoch_size=, or choose samples with subset() (see `wdsload index`)",
            )
        return (
            "This stream is uncounted (it has no index)",
            "Add an index with `wdsload index`, or pass epoch_size=",
        )


class CyclingReader(Reader):
    """With `epoch_size`, lanes go round their data, and each epoch takes the next items."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        weakref.finalize(self, _close_paused, self._cache)

    @property
    def epoch_items(self) -> int:
        assert self.recipe.epoch_size
        return self.recipe.epoch_size

    def start(self, position: Position, layout: Layout, rank: int) -> tuple[Position, int | None]:
        _check_same_layout(position, layout)
        return super().start(position, layout, rank)

    def batches(self, part: Assignment, resources: Resources) -> Generator[RawBatch, None, None]:
        schedule = Schedule(self.epoch_items, part.layout)
        starts = part.position.epoch * schedule.emitted(schedule.batches)
        starts += schedule.emitted(part.position.legs[-1].done)
        paused = self._cache.kept("paused lanes")  # where the last epoch left them
        opened = {}

        def open_lane(number: int) -> UncountedLane:
            name, start = (number, part.layout.lanes), int(starts[number])
            if name in paused and paused[name].taken > start:
                paused.pop(name).close()
            lane: UncountedLane = paused.pop(name, None) or UncountedLane(self._cache, part, number)
            opened[name] = resources.add(lane)
            lane.pass_over(start - lane.taken)
            return lane

        yield from self._scheduled(schedule, part, open_lane, partial(_spares, self.recipe))
        for name, lane in opened.items():
            if resources.release(lane) and paused.setdefault(name, lane) is not lane:
                lane.close()

    def close(self) -> None:
        _close_paused(self._cache)
        super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        return CyclingReader, (self.recipe,)


class UncountedLane:
    """Pass `epoch` over a lane's share of the data; or, given no epoch, every pass in turn."""

    def __init__(
        self, cache: ReadCache, part: Assignment, lane: int, epoch: int | None = None
    ) -> None:
        recipe = self._recipe = cache.recipe
        self._lane, self._lanes = lane, part.layout.lanes
        self._reads = ReadAhead(cache, part.lanes_of_rank, part.threads, part.in_caller)
        self._scanner = (
            None
            if recipe.has_counts
            else PassScanner(cache.source(0), cache.shard_reader(0), lane, self._lanes)
        )
        self._filters = Filters(recipe, part, cache.caller)
        self._spares = partial(_spares, recipe)
        self._first_item = derive("uncounted", recipe.seed, epoch or 0, lane) >> 2
        seeds = recipe.filters and not part.functions_on_threads
        self._generators = Generators(self._first_item) if seeds else nullcontext()
        self._to_pass_over = 0
        self._values = self._endless() if epoch is None else self._one_pass(epoch)
        self.taken = 0

    def take(self, count: int) -> RawBatch:
        started, first = perf_counter(), self._first_item + self.taken
        with self._generators:
            records = list(islice(self._values, count))
        self.taken += len(records)
        raw = RawBatch(self._lane, records, list(range(first, first + len(records))), self._spares)
        self._filters.hand_over(raw)
        if not self._recipe.filters:
            raw.seconds[READING] = perf_counter() - started
        return raw

    def pass_over(self, wanted: int) -> int:
        """Replays the next `wanted` values without delivering them; returns how many there were."""
        self._to_pass_over = wanted  # `_endless` takes whole passes off it where it can
        with self._generators, self._filters.uncharged():
            while self._to_pass_over and next(self._values, self) is not self:
                self._to_pass_over -= 1
        done, self._to_pass_over = wanted - self._to_pass_over, 0
        self.taken += done
        return done

    def close(self) -> None:
        self._reads.close()
        self._filters.close()
        close_generator(self._values)

    def _endless(self) -> Generator[Any, None, None]:
        empty_passes = 0
        for number in count():
            if self._to_pass_over and self._scanner and not self._recipe.filters:
                length = self._scanner.known_length(number)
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
                dropped = self._filters.dropped
                cause = f" The last error was: {dropped[-1]}" if dropped else ""
                raise UsageError(
                    f"The data was read through {empty_passes} times and nothing came out, so "
                    "epoch_size cannot be met. Check that the shards hold samples, and that "
                    f"select() and compose() let some through.{cause}"
                )

    def _one_pass(self, number: int) -> Generator[Any, None, None]:
        recipe, filters = self._recipe, self._filters
        read = self._scanner.records if self._scanner else self._planned
        with closing(read(number)) as stream:
            values: Iterator[Any] = filters.timed(stream) if recipe.filters else stream
            if recipe.has_counts:
                values = filters.through_own_stages(values)
            yield from filters.apply(values, derive("filters", recipe.seed, number, self._lane))

    def _planned(self, number: int) -> Generator[RawBatch, None, None]:
        planner, layout = self._recipe.planner, Layout(self._lanes, self._lanes, 1, even=False)
        plan = planner.plan(Position(number, (Leg(layout),)), planner.items_per_pass)
        place = place_in_pass(self._lane, self._lanes, number)
        with closing(CountedLane(self._reads, plan, place, self._spares)) as lane:
            wanted = 1
            while (raw := lane.take(wanted)).records:
                yield raw
                wanted = min(2 * wanted, chunk_length(raw.records[0]))


def _spares(recipe: Recipe, key: int) -> Candidates:
    """Values from seeded places: the data is cut into many lanes, and a few of them are tried."""
    unshuffled = recipe.with_each_source(lambda source: replace(source, shuffle=None))
    cache = ReadCache(unshuffled)
    if recipe.has_counts:
        lanes = min(_SPARE_LANES, max(1, recipe.planner.items_per_pass))
    else:  # a scan starts at the top of its shard, so the places lie near the tops
        lanes = len(recipe.leaves[0].catalog.shards) * _SPARE_LANES_IN_SHARD
    places = [(lane, lanes, 1) for lane in spare_positions(lanes, key)[:_SPARE_LANES_TRIED]]
    for lane, among, tries in [*places, (0, 1, SPARES)]:  # a filter may empty all the small lanes
        part = Assignment(Position(0, (Leg(Layout(among, among, 1)),)), 0, in_caller=True)
        with closing(UncountedLane(cache, part, lane, 0)) as values:
            for _ in range(tries):
                raw = values.take(1)
                yield from zip(raw.records, raw.items, strict=True)


def _check_same_layout(position: Position, layout: Layout) -> None:
    if any(leg.layout != layout for leg in position.legs):
        raise UsageError(
            f"An uncounted stream resumes only on the layout that saved it, "
            f"{position.legs[-1].layout}, not on {layout}. Use that, or call set_epoch() to go "
            "on with the next epoch. With an index and no filters, any layout works."
        )


def _close_paused(cache: ReadCache) -> None:
    paused = cache.kept("paused lanes")
    while paused:
        paused.popitem()[1].close()
