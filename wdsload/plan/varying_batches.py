"""The plan of an epoch whose items are whole batches, of varying size.

It is the plan of `epoch.py` with a batch size of one item, and two additions. A few batches are
split, so that all ranks take equal steps with no repeat. And each lane orders the batches of a
window so that the ranks of one step get like lengths.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wdsload.plan.buffer import Piece, Stretch
from wdsload.plan.epoch import Leg, LegPlan, Position
from wdsload.plan.group_rules import parts_for
from wdsload.plan.groups import Groups
from wdsload.plan.hashing import Ints, derive
from wdsload.plan.lines import Line
from wdsload.plan.schedule import Layout

_FIRST_REACH = 256  # items looked at to find the ends of a run; no effect on the order


class BatchPart(NamedTuple):
    item: int
    start: int
    stop: int


def with_equal_steps(batches: int, layout: Layout) -> int:
    """How many batches there are once some have been split."""
    if layout.drop_last or not layout.even:
        return batches
    return batches + -batches % (layout.lanes if layout.fixed_lanes else layout.world_size)


@dataclass(frozen=True)
class _Counting:
    first: int

    def take(self, start: int, stop: int) -> Ints:
        return np.arange(self.first + start, self.first + stop, dtype=np.int64)


@dataclass(frozen=True)
class _WithEnd:
    """The first `keep` items of a line, and then `end`."""

    line: Line
    keep: int
    end: Ints

    def take(self, start: int, stop: int) -> Ints:
        head = self.line.take(min(start, self.keep), min(stop, self.keep))
        return np.concatenate(
            [head, self.end[max(0, start - self.keep) : max(0, stop - self.keep)]]
        )


class BatchEpoch:
    """`plan` is that of the position's last leg. A negative item stands for part of a batch."""

    def __init__(self, groups: Groups, start: int, total: int, position: Position) -> None:
        self.groups = groups
        self._parts: list[BatchPart] = []
        line: Line = _Counting(start)
        cuts = [cut - start for cut in groups.cuts(position, start, start + total)]
        for number, leg in enumerate(position.legs):
            key = 0 if groups.seed is None else derive("steps", groups.seed, position.epoch, number)
            wanted = with_equal_steps(total, leg.layout)
            self.plan = _AlignedPlan(self, self._split(line, total, wanted), wanted, leg, key, cuts)
            line, total, cuts = self.plan, self.plan.unseen, self.plan.unseen_cuts

    def part_of(self, item: int) -> BatchPart:
        if item < 0:
            return self._parts[~item]
        return BatchPart(item, 0, len(self.groups.places_of(item)))

    def whole(self, items: Ints) -> Ints:
        """The batches that the items are, or are parts of."""
        whole = items.copy()
        whole[items < 0] = [self._parts[~item].item for item in items[items < 0].tolist()]
        return whole

    def _split(self, line: Line, total: int, wanted: int) -> Line:
        """Splits the last batches. Parts come out empty only if there are too few samples."""
        if wanted == total:
            return line
        count = min(total, wanted - total)
        while True:
            last = list(map(self.part_of, line.take(total - count, total).tolist()))
            sizes = [part.stop - part.start for part in last]
            if count == total or sum(sizes) >= count + wanted - total:
                break
            count = min(total, 2 * count)
        first = len(self._parts)
        for part, size, n in zip(
            last, sizes, parts_for(sizes, count + wanted - total), strict=True
        ):
            cuts = [part.start + -(-size * turn // n) for turn in range(n + 1)]
            self._parts += [BatchPart(part.item, *span) for span in pairwise(cuts)]
        return _WithEnd(line, total - count, ~np.arange(first, len(self._parts), dtype=np.int64))


class _AlignedPlan(LegPlan):
    def __init__(
        self, epoch: BatchEpoch, line: Line, total: int, leg: Leg, key: int, cuts: Sequence[int]
    ) -> None:
        super().__init__(line, total, leg, None, key, cuts)
        self._epoch = epoch

    def _stretch(self, number: int) -> Stretch:
        plain, layout = super()._stretch(number), self.schedule.layout
        # A rank's workers take turns. Fixed lanes must not depend on how many there are.
        turns = 1 if layout.fixed_lanes else layout.lanes // layout.world_size
        turn = number // layout.world_size % turns
        common = plain.line, plain.start, plain.stop, None, self._key
        return _AlignedStretch(*common, self._epoch, turn, turns)


@dataclass(frozen=True)
class _AlignedStretch(Stretch):
    """A *run* is the neighbouring items of one window. Its items leave in an order of their own.

    Each step has a seeded quantile, the same on all ranks. The run's shortest batch goes to the
    step with the lowest, and so on.
    """

    epoch: BatchEpoch
    first_step: int
    stride: int

    def arrivals(self, emitted: int) -> Iterator[Piece]:
        for positions, items in super().arrivals(emitted):
            yield positions, self.epoch.whole(items)

    def departures(self, emitted: int) -> Iterator[Piece]:
        position = self.start + emitted
        while position < self.stop:
            first, positions, items = self._run_at(position)
            yield positions[position - first :], items[position - first :]
            position = first + len(positions)

    def unseen(self, emitted: int) -> tuple[Piece, int]:
        position = self.start + emitted
        if position == self.stop:
            return (np.empty(0, np.int64), np.empty(0, np.int64)), position
        first, positions, items = self._run_at(position)
        left = position - first + np.argsort(positions[position - first :])
        return (positions[left], items[left]), first + len(positions)

    def _run_at(self, position: int) -> tuple[int, Ints, Ints]:
        """Where the run starts, and its positions and items in the order in which they leave."""
        reach = _FIRST_REACH
        while True:
            low, high = max(self.start, position - reach), min(self.stop, position + reach)
            items = self.line.take(low, high)
            windows = self.epoch.groups.windows_of(self.epoch.whole(items))
            others = np.flatnonzero(windows != windows[position - low]) + low
            first = int(others[others < position].max(initial=low - 1)) + 1
            stop = int(others[others > position].min(initial=high))
            if (first > low or low == self.start) and (stop < high or high == self.stop):
                break
            reach *= 4
        items = items[first - low : stop - low]
        steps = np.arange(first - self.start, stop - self.start) * self.stride + self.first_step
        groups = self.epoch.groups
        by_length = np.argsort(groups.quantiles(self.epoch.whole(items)), kind="stable")
        order = by_length[groups.step_quantiles(steps, self.key).argsort().argsort()]
        return first, first + order, items[order]
