"""The reader for batches of varying size. An item of its plan is a whole batch."""

from collections.abc import Generator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from wdsload.plan.epoch import Position, continue_on
from wdsload.plan.groups import Groups
from wdsload.plan.planner import spare_positions
from wdsload.plan.schedule import Layout
from wdsload.plan.varying_batches import BatchEpoch, with_equal_steps
from wdsload.stream.bad_samples import Candidates
from wdsload.stream.read.base import Assignment, RawBatch, Reader
from wdsload.stream.read.counted import CountedLane
from wdsload.stream.read.group_prefetch import NUMBERS
from wdsload.stream.read.prefetch import ReadAhead
from wdsload.stream.stages.token_rows import MEMBERS
from wdsload.threads import Resources


class VaryingBatchReader(Reader):
    @cached_property
    def epoch_items(self) -> int:
        """Batches. `epoch_size` gives as many as hold that many samples on average."""
        groups, samples = self._groups, self.recipe.epoch_size
        return -(-samples * groups.total // groups.blocks.samples) if samples else groups.total

    def layout(self, world_size: int, workers: int) -> Layout:
        return replace(super().layout(world_size, workers), batch_size=1)

    def start(self, position: Position, layout: Layout, rank: int) -> tuple[Position, int]:
        position, schedule = continue_on(layout, position, self.epoch_items, with_equal_steps)
        return position, len(schedule.batches_of(rank, position.legs[-1].done))

    def length(self, rank: int, world_size: int, workers: int) -> int:
        return self.start(Position(), self.layout(world_size, workers), rank)[1]

    def batches(self, part: Assignment, resources: Resources) -> Generator[RawBatch, None, None]:
        epoch = BatchEpoch(self._groups, self.epoch_items, part.position)
        reads = resources.add(
            ReadAhead(self._cache, part.lanes_of_rank, part.threads, part.in_caller)
        )
        spares = partial(_spares, reads, self._groups.blocks.samples)

        def open_lane(number: int) -> _BatchLane:
            return _BatchLane(resources.add(CountedLane(reads, epoch.plan, number, spares)), epoch)

        yield from self._scheduled(epoch.plan.schedule, part, open_lane, spares)

    @property
    def _groups(self) -> Groups:
        groups = self.recipe.sources[0].groups
        assert groups
        return groups


class _BatchLane:
    """Takes one item from a lane, and opens it into its samples."""

    def __init__(self, lane: CountedLane, epoch: BatchEpoch) -> None:
        self._lane = lane
        self._epoch = epoch

    def take(self, count: int) -> RawBatch:
        raw, groups = self._lane.take(count), self._epoch.groups
        (group,), (item,) = raw.records, raw.items
        item, start, stop = self._epoch.part_of(item) if item < 0 else (item, 0, None)
        numbers = group.get(NUMBERS)[start:stop] + item // groups.total * groups.blocks.samples
        records, items = group.get(MEMBERS)[start:stop], numbers.tolist()
        return replace(raw, records=records, items=items, is_padding=not items, is_matched=True)


def _spares(reads: ReadAhead, samples: int, key: int) -> Candidates:
    for number in spare_positions(samples, key):
        yield reads.read_samples_now(0, np.array([number]))[0], number
