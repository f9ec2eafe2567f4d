"""Deals one process its batches of an epoch, lane by lane, still encoded."""

from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from wdsload.plan.epoch import Position
from wdsload.plan.schedule import Schedule
from wdsload.stream.lanes.planned import PlannedLane, spares
from wdsload.stream.lanes.reading import Carried, Group, Reading, chunk_length
from wdsload.stream.lanes.uncounted import UncountedLane
from wdsload.stream.planning import plan_of
from wdsload.stream.recipe import Recipe
from wdsload.stream.run.cores import stage_pool
from wdsload.stream.seeding import Seeding

_SPARES_TRIED = 97

Lane = TypeVar("Lane", PlannedLane, UncountedLane)


@dataclass(frozen=True)
class Assignment:
    """One process's part of an epoch: each `workers`th step of a rank, from `position` on."""

    position: Position
    rank: int
    worker: int = 0
    workers: int = 1
    threads: int = 0
    in_caller: bool = False  # no threads at all, not even to read ahead from a disk
    single_steps: bool = False  # an unbatched stream must not take several steps together
    seeding: Seeding = "leave"  # applies only with no threads


class Dealer:
    def __init__(self, recipe: Recipe, part: Assignment, carried: Carried) -> None:
        self._recipe = recipe
        self._part = part
        self._carried = carried
        self._leg = part.position.legs[-1]
        layout = self._leg.layout
        self._own_lanes = layout.lanes // (layout.world_size * part.workers)
        self._reading = self._new_reading(recipe)
        self._lanes: dict[int, PlannedLane | UncountedLane] = {}
        self._plan = None
        if recipe.counted:
            self._plan = plan_of(recipe, part.position, recipe.epoch_items or 0)
        self._finished = self._closed = False

    def groups(self) -> Generator[Group, None, None]:
        if self._plan:
            yield from self._scheduled(self._plan.schedule)
        elif self._recipe.epoch_size:
            yield from self._scheduled(Schedule(self._recipe.epoch_size, self._leg.layout))
        else:
            yield from self._until_lanes_end()
        self._finished = True

    def spares(self, key: int) -> Generator[tuple[Any, int], None, None]:
        if self._plan:
            yield from spares(self._reading, self._plan, key, _SPARES_TRIED)
            return
        sources = tuple(replace(source, shuffle=None) for source in self._recipe.sources)
        reading = self._new_reading(replace(self._recipe, sources=sources))
        lane = UncountedLane(reading, stage_pool(0), 0, 1, 0, seeds_globals=False)
        try:
            for _ in range(_SPARES_TRIED):
                group = lane.take(1)
                yield from zip(group.records, group.items, strict=True)
        finally:
            lane.close()

    def close(self) -> None:
        """Another thread may still be dealing."""
        self._closed = True
        self._reading.close()
        lanes, self._lanes = self._lanes, {}
        for number, lane in list(lanes.items()):
            if self._finished and self._recipe.epoch_size and isinstance(lane, UncountedLane):
                self._carried.keep(number, self._leg.layout.lanes, lane)
            else:
                lane.close()

    def _adopt(self, number: int, lane: Lane) -> Lane:
        self._lanes[number] = lane
        if self._closed:  # so nothing else will close it
            lane.close()
            raise CancelledError
        return lane

    def _scheduled(self, schedule: Schedule) -> Iterator[Group]:
        part, lanes = self._part, schedule.layout.lanes
        batches = schedule.batches_of(part.rank, self._leg.done)[part.worker :: part.workers]
        index, together = 0, 1
        while index < len(batches):
            batch = batches[index]
            number, size = batch % lanes, schedule.size(batch)
            if not size:
                yield Group(number, [], [], is_padding=True)
                index += 1
                continue
            lane = self._lanes.get(number) or self._open_scheduled(number, schedule)
            # The last step may be padding, so it is never taken together with others.
            steps = max(1, min(together, len(batches) - index - 1))
            group = lane.take(size * steps)
            index += steps
            together = self._steps_together(group, together)
            yield group

    def _open_scheduled(self, number: int, schedule: Schedule) -> PlannedLane | UncountedLane:
        if self._plan:
            return self._adopt(number, PlannedLane(self._reading, self._plan, number))
        per_epoch = int(schedule.emitted(schedule.batches)[number])
        start = self._part.position.epoch * per_epoch
        start += int(schedule.emitted(self._leg.done)[number])
        lane: UncountedLane | None = self._carried.take(number, schedule.layout.lanes)
        if lane and lane.taken > start:
            lane.close()
            lane = None
        lane = self._adopt(number, lane or self._open_uncounted(number, None))
        lane.pass_over(start - lane.taken)
        return lane

    def _until_lanes_end(self) -> Iterator[Group]:
        part, layout = self._part, self._leg.layout
        size, ranks = layout.batch_size, layout.world_size
        numbers = range(part.rank, layout.lanes, ranks)[part.worker :: part.workers]
        lanes = {n: self._adopt(n, self._open_uncounted(n, part.position.epoch)) for n in numbers}
        # Each lane has given this many batches, or ended. The Loader discards the rest.
        if rounds := self._leg.done // layout.lanes:
            for number, lane in lanes.items():
                full, short = divmod(lane.pass_over(rounds * size), size)
                yield Group(number, [], [], replayed=full + bool(short and not layout.drop_last))
        together = 1
        alive = True
        while alive:
            alive = False
            for lane in lanes.values():
                group = lane.take(size * together)
                if layout.drop_last and len(group.records) < size:
                    group.records, group.items = [], []
                together = self._steps_together(group, together)
                alive = alive or bool(group.records)
                yield group  # an empty one keeps the lanes in turn, however workers share them

    def _open_uncounted(self, number: int, epoch: int | None) -> UncountedLane:
        reading, pool = self._new_reading(self._recipe), stage_pool(self._part.threads)
        seeds = self._part.seeding != "leave" and not pool.size and bool(self._recipe.filters)
        return UncountedLane(reading, pool, number, self._leg.layout.lanes, epoch, seeds)

    def _new_reading(self, recipe: Recipe) -> Reading:
        lanes = self._own_lanes * self._part.workers
        return Reading(recipe, self._carried.cached(), lanes, self._part.in_caller)

    def _steps_together(self, group: Group, so_far: int) -> int:
        """An unbatched stream takes small samples many at a time, where no order is at stake."""
        if self._recipe.batched or self._part.single_steps or self._own_lanes > 1:
            return 1
        longest = chunk_length(group.records[0]) if group.records else 1
        if not self._recipe.all_steps:  # nothing is decoded, so nothing grows
            longest *= 4
        return min(2 * so_far, longest, 16 if self._recipe.has_user_code else longest)
