"""Changing a mix: finds how far each source of the old one had come."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wdsload.errors import UsageError
from wdsload.plan.cursors import Runs, SourceCursor, cursor_on
from wdsload.plan.epoch import LegPlan, Position
from wdsload.plan.hashing import Ints
from wdsload.plan.planner import CHANGES_BEFORE_CUTS, Planner

_MOST_LISTED = 8192  # runs of all sources, which a state holds in about a byte each


@dataclass(frozen=True, eq=False)
class OldEpoch:
    """The epoch in which a mix was changed. It is planned again only when its runs are needed."""

    planner: Planner
    position: Position
    # A shuffle buffer goes by the bytes of every source's samples. These ones' are not known.
    unknown: tuple[str, ...] = ()

    def cursors(self) -> dict[int, SourceCursor]:
        """Where each source goes on, by its number."""
        start, total = self.planner.span(self.position)
        if not any(leg.done for leg in self.position.legs):
            return cursors_after(self.planner, Runs.of(np.empty(0, np.int64)), start)
        are_few = sum(len(runs.starts) for runs in self._runs.values()) <= _MOST_LISTED
        if are_few and self.position.changes >= CHANGES_BEFORE_CUTS:
            return cursors_after(self.planner, self._on_line, start + total)
        epoch, ends = self._without_ended_epochs(), _before(self.planner, start + total)
        return {
            n: cursor_on(self._runs[n].then_from(ends[n]), epoch.cursor_of(n), epoch) for n in ends
        }

    @property
    def unseen(self) -> int:
        return self.planner.plan(self.position).unseen

    def cursor_of(self, number: int) -> SourceCursor:
        return self._cursors[number]

    def undelivered(self, number: int) -> Runs:
        return self._runs[number]

    def _without_ended_epochs(self) -> "OldEpoch":
        """To plan this epoch again takes nothing of the line before its last finished cut."""
        start, total = self.planner.span(self.position)
        first_leg = replace(self.position, legs=self.position.legs[:1])
        done = total - self.planner.plan(first_leg).unseen
        cuts = [cut for cut in self.planner.cuts(self.position, start, total) if cut <= done]
        places = _before(self.planner, start + max(cuts, default=0))
        sources = tuple(
            replace(source, cursor=cursor.used_from(places[cursor.number]))
            for source, cursor in zip(self.planner.sources, self.planner.cursors, strict=True)
        )
        return replace(self, planner=replace(self.planner, sources=sources))

    @cached_property
    def _cursors(self) -> dict[int, SourceCursor]:
        return {cursor.number: cursor for cursor in self.planner.cursors}

    @cached_property
    def _runs(self) -> dict[int, Runs]:
        return _by_source(self.planner, self._on_line)

    @cached_property
    def _on_line(self) -> Runs:
        if self.unknown and self.planner.buffer is not None:
            raise UsageError(
                f"The state is from the middle of an epoch, and the mix no longer has "
                f"{self.unknown[0]}, which has too many shards for a state to describe. Without "
                "it, what the shuffle buffers held is not known. Keep it in the mix with a weight "
                "of 0, or take it out between two epochs."
            )
        start, _ = self.planner.span(self.position)
        return _undelivered(self.planner.plan(self.position)).shifted(start)


def cursors_after(planner: Planner, undelivered: Runs, end: int) -> dict[int, SourceCursor]:
    """Where each source goes on, once all before `end` but some runs has been delivered."""
    runs, ends = _by_source(planner, undelivered), _before(planner, end)
    return {
        cursor.number: cursor_on(runs[cursor.number].then_from(ends[cursor.number]), cursor)
        for cursor in planner.cursors
    }


def _before(planner: Planner, position: int) -> dict[int, int]:
    """How many items of each source lie before a position."""
    runs = _by_source(planner, Runs(np.array([0]), np.array([position])))
    return {number: len(each) for number, each in runs.items()}


def _by_source(planner: Planner, runs: Runs) -> dict[int, Runs]:
    parts = zip(planner.cursors, planner.line().split(runs.starts, runs.stops), strict=True)
    return {cursor.number: Runs(*part).merged() for cursor, part in parts}


def _undelivered(plan: LegPlan) -> Runs:
    """Positions in the epoch. The line of each leg is what the one before it had left."""
    starts: list[Ints] = [np.empty(0, np.int64)]
    stops: list[Ints] = [np.empty(0, np.int64)]
    for held, unread in plan.unseen_positions():
        starts += [held, np.array([unread.start])]
        stops += [held + 1, np.array([unread.stop])]
    runs = Runs(np.concatenate(starts), np.concatenate(stops)).merged()
    return _undelivered(plan.line).only(runs) if isinstance(plan.line, LegPlan) else runs
