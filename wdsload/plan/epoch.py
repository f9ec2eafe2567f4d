"""The plan of one epoch, through any number of changes of layout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from wdsload.plan.buffer import Buffer, Piece, Stretch
from wdsload.plan.hashing import Ints, derive
from wdsload.plan.lines import Line
from wdsload.plan.schedule import Layout, Schedule


@dataclass(frozen=True)
class Leg:
    """The part of an epoch that ran on one layout: its batches `first` to `done`, on all ranks."""

    layout: Layout
    first: int = 0
    done: int = 0


@dataclass(frozen=True)
class Position:
    epoch: int = 0
    legs: tuple[Leg, ...] = ()
    # An epoch, this one or an earlier, and where on the line it starts. With `epoch_size` and
    # `drop_last`, that depends on the layouts that the epochs before it had. A start below 0
    # says that so many of its items came from a mix that has since been changed.
    anchor: tuple[int, int] = (0, 0)
    earlier_steps: int = 0  # of this epoch, that its legs do not show
    changes: int = 0  # of the mix, in the middle of this epoch

    @property
    def steps(self) -> int:
        """How many each rank has taken in this epoch, on whatever layouts."""
        in_legs = sum((leg.done - leg.first) // leg.layout.world_size for leg in self.legs)
        return self.earlier_steps + in_legs

    def at_epoch(self, epoch: int) -> "Position":
        return Position(epoch, anchor=self.anchor) if epoch >= self.anchor[0] else Position(epoch)

    def at_step(self, step: int) -> "Position | None":
        """The position at an earlier or later step of this epoch. None if the legs lack it."""
        if (step := step - self.earlier_steps) < 0:
            return None
        for number, leg in enumerate(self.legs, 1):
            steps = (leg.done - leg.first) // leg.layout.world_size
            if step < steps or number == len(self.legs):
                return replace(self, legs=self.legs[:number]).after(step - steps)
            step -= steps
        return None

    def after(self, steps: int) -> "Position":
        leg = self.legs[-1]
        done = leg.done + steps * leg.layout.world_size
        return replace(self, legs=(*self.legs[:-1], Leg(leg.layout, leg.first, done)))


def continue_on(
    layout: Layout,
    position: Position,
    total: int,
    fit: Callable[[int, Layout], int] = lambda total, layout: total,
) -> tuple[Position, Schedule]:
    """The same position with its last leg on `layout`, and that leg's schedule.

    `fit` says how many items a leg makes of those that are left to it.
    """
    legs = [leg for leg in position.legs if leg.done]
    for leg in legs:
        schedule = Schedule(fit(total, leg.layout), leg.layout, leg.first)
        total = schedule.total - int(schedule.emitted(leg.done).sum())
    if legs and legs[-1].layout == layout:
        return replace(position, legs=tuple(legs)), schedule
    if legs and _same_body(legs[-1].layout, layout) and legs[-1].done <= schedule.body:
        total, last = schedule.total, legs.pop()
        steps = (last.done - last.first) // last.layout.world_size
        position = replace(position, earlier_steps=position.earlier_steps + steps)
        legs.append(Leg(layout, last.done, last.done))
    else:
        legs.append(Leg(layout))
    return replace(position, legs=tuple(legs)), Schedule(fit(total, layout), layout, legs[-1].first)


def _same_body(old: Layout, new: Layout) -> bool:
    return old.fixed_lanes and replace(old, world_size=new.world_size) == new


class LegPlan:
    """What the lanes of one leg have left to read and emit.

    It is also the line of the next leg: all that this one has not delivered, in reading order.
    """

    def __init__(
        self, line: Line, total: int, leg: Leg, buffer: Buffer | None, key: int, cuts: Sequence[int]
    ) -> None:
        self.line = line
        self.schedule = Schedule(total, leg.layout, leg.first)
        self._done = leg.done
        self._buffer = buffer
        self._key = key
        starts, lengths, emitted = self.schedule.stretches(leg.done, cuts)
        self._dealt = len(starts)
        # What drop_last leaves out is one more stretch, since another layout may deliver it.
        used = int(lengths.sum())
        self._starts = np.append(starts, used)
        self._lengths = np.append(lengths, total - used)
        self._emitted = np.append(emitted, 0)
        self._unseen_ends = np.cumsum(self._lengths - self._emitted)
        self.unseen = int(self._unseen_ends[-1])
        self.unseen_cuts = [cut - (total - self.unseen) for cut in cuts]
        self._unseen_in = lru_cache(maxsize=64)(self._find_unseen)

    def arrivals(self, lane: int) -> Iterator[Piece]:
        for number in range(lane, self._dealt, self.schedule.layout.lanes):
            yield from self._stretch(number).arrivals(int(self._emitted[number]))

    def departures(self, lane: int) -> Iterator[Piece]:
        for number in range(lane, self._dealt, self.schedule.layout.lanes):
            yield from self._stretch(number).departures(int(self._emitted[number]))

    def next_batch(self, rank: int) -> tuple[int, Ints]:
        """The lane and the items of a rank's next batch. A step of padding has none."""
        batch = self._done + rank
        lane, size = batch % self.schedule.layout.lanes, self.schedule.size(batch)
        parts, departures = [np.empty(0, np.int64)], self.departures(lane)
        while sum(map(len, parts)) < size:
            parts.append(next(departures)[1])
        return lane, np.concatenate(parts)[:size]

    def take(self, start: int, stop: int) -> Ints:
        parts = [np.empty(0, np.int64)]
        while start < stop:
            number = int(np.searchsorted(self._unseen_ends, start, side="right"))
            begin = int(self._unseen_ends[number - 1]) if number else 0
            end = min(stop, int(self._unseen_ends[number]))
            held, frontier = self._unseen_in(number)
            low, high = start - begin, end - begin
            parts.append(held[low:high])
            if high > len(held):
                shift = frontier - len(held)
                parts.append(self.line.take(max(low, len(held)) + shift, high + shift))
            start = end
        return np.concatenate(parts)

    def unseen_positions(self) -> Iterator[tuple[Ints, range]]:
        """What each stretch has not delivered: what its buffer holds, and what is still unread."""
        for number, emitted in enumerate(self._emitted.tolist()):
            if emitted == self._lengths[number]:
                continue
            stretch = self._stretch(number)
            (held, _), frontier = stretch.unseen(emitted)
            yield held, range(frontier, stretch.stop)

    def _find_unseen(self, number: int) -> tuple[Ints, int]:
        (_, held), frontier = self._stretch(number).unseen(int(self._emitted[number]))
        return held, frontier

    def _stretch(self, number: int) -> Stretch:
        start = int(self._starts[number])
        stop = start + int(self._lengths[number])
        return Stretch(self.line, start, stop, self._buffer, derive(self._key, number))


def plan_epoch(
    line: Line,
    total: int,
    buffer: Buffer | None,
    seed: int,
    position: Position,
    cuts: Sequence[int] = (),
) -> LegPlan:
    """The plan of the last leg of `position`. `line` starts at the epoch's first item."""
    for number, leg in enumerate(position.legs):
        key = derive("buffer", seed, position.epoch, number)
        plan = LegPlan(line, total, leg, buffer, key, cuts)
        line, total, cuts = plan, plan.unseen, plan.unseen_cuts
    return plan
