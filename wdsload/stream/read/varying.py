"""The reader whose items are whole batches: of like samples, or from a mix of batched sources."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wdsload.plan.epoch import LegPlan, Position, continue_on
from wdsload.plan.planner import spare_positions
from wdsload.plan.schedule import Layout
from wdsload.plan.varying_batches import BatchEpoch, with_equal_steps
from wdsload.stream.read.base import Assignment, RawBatch
from wdsload.stream.read.counted import CountedLane, CountedReader, spares_from
from wdsload.stream.read.exclusion import without_excluded
from wdsload.stream.read.keys import keys_of
from wdsload.stream.read.prefetch import ReadAhead
from wdsload.stream.recipe import Recipe
from wdsload.stream.stages.token_rows import MEMBER_ITEMS, MEMBERS
from wdsload.threads import Resources


class VaryingBatchReader(CountedReader):
    """The batches of a mix are planned as its samples would be. All others by `BatchEpoch`."""

    def layout(self, world_size: int, workers: int) -> Layout:
        return replace(super().layout(world_size, workers), batch_size=1)

    def start(self, position: Position, layout: Layout, rank: int) -> tuple[Position, int | None]:
        if self.recipe.mix:
            return super().start(position, layout, rank)
        _, total = self.recipe.planner.span(position, self.epoch_items)
        position, schedule = continue_on(layout, position, total, with_equal_steps)
        return position, len(schedule.batches_of(rank, position.legs[-1].done))

    def length(self, rank: int, world_size: int, workers: int) -> int:
        return self.start(Position(), self.layout(world_size, workers), rank)[1] or 0

    def batches(self, part: Assignment, resources: Resources) -> Generator[RawBatch, None, None]:
        plan, epoch = self._plan(part.position)
        reads = resources.add(
            ReadAhead(self._cache, part.lanes_of_rank, part.threads, part.in_caller)
        )
        spares = [
            partial(spares_from, reads.inner(n), partial(_spare_items, self._cache.inner(n).recipe))
            for n in range(reads.sources)
        ]

        def open_lane(number: int) -> CountedLane:
            return resources.add(CountedLane(reads, plan, number, spares[0]))

        for raw in self._scheduled(plan.schedule, part, open_lane, spares[0]):
            if raw.items:
                (group,), (item, chosen) = raw.records, _whole(epoch, raw.items[0])
                source, items = item % reads.sources, group.get(MEMBER_ITEMS)[chosen]
                raw = replace(raw, records=group.get(MEMBERS)[chosen], items=items, source=source)
                raw = replace(raw, spares=spares[source], is_padding=not items, is_matched=True)
            yield without_excluded(raw, self._cache.inner(raw.source), self.recipe.excluded)

    def keys(self, position: Position, rank: int) -> list[Any]:
        plan, epoch = self._plan(position)
        lane, items = plan.next_batch(rank)
        for item, chosen in (_whole(epoch, item) for item in items.tolist()):
            if keys := keys_of(self._cache, np.array([item]))[0][chosen]:
                return list(keys)
        first = self._cache.inner(0)
        return keys_of(first, np.array([next(_spare_items(first.recipe, lane))]))

    def _plan(self, position: Position) -> tuple[LegPlan, BatchEpoch | None]:
        planner, inner = self.recipe.planner, self.recipe.inner
        if inner is None:
            return planner.plan(position), None
        epoch = BatchEpoch(inner.groups, *planner.span(position, self.epoch_items), position)
        return epoch.plan, epoch


def _whole(epoch: BatchEpoch | None, item: int) -> tuple[int, slice]:
    """The batch that an item is, or is part of, and which of its samples it has."""
    if epoch and item < 0:
        item, start, stop = epoch.part_of(item)
        return item, slice(start, stop)
    return item, slice(None)


def _spare_items(recipe: Recipe, key: int) -> Iterator[int]:
    line = recipe.planner.line()
    for position in spare_positions(recipe.epoch_items, key):
        yield int(line.take(position, position + 1)[0])
