"""Changing a mix: finds how far each source of the old one had come."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdsload.errors import UsageError
from wdsload.plan.cursors import Runs, SourceCursor
from wdsload.plan.epoch import LegPlan, Position
from wdsload.plan.hashing import Ints
from wdsload.plan.planner import Planner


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
            return {n: self._cursors[n].advanced(used) for n, used in self._before(start).items()}
        ends = self._before(start + total)
        return {
            n: SourceCursor(n, cursor.order, 0, self, len(self._runs[n]), ends[n]).advanced(0)
            for n, cursor in self._cursors.items()
        }

    @property
    def delivered(self) -> int:
        """The items of this epoch, including any from before an earlier change."""
        assert self.planner.epoch_size
        return self.planner.epoch_size - self.planner.plan(self.position).unseen

    def cursor_of(self, number: int) -> SourceCursor:
        return self._cursors[number]

    def undelivered(self, number: int) -> Runs:
        return self._runs[number]

    @cached_property
    def _cursors(self) -> dict[int, SourceCursor]:
        return {cursor.number: cursor for cursor in self.planner.cursors}

    def _before(self, position: int) -> dict[int, int]:
        """How many items of each source lie before a position."""
        runs = self._by_source(Runs(np.array([0]), np.array([position])))
        return {number: len(each) for number, each in runs.items()}

    @cached_property
    def _runs(self) -> dict[int, Runs]:
        if self.unknown and self.planner.buffer is not None:
            raise UsageError(
                f"The state is from the middle of an epoch, and the mix no longer has "
                f"{self.unknown[0]}, which has too many shards for a state to describe. Without "
                "it, what the shuffle buffers held is not known. Keep it in the mix with a weight "
                "of 0, or take it out between two epochs."
            )
        start, _ = self.planner.span(self.position)
        runs = _undelivered(self.planner.plan(self.position))
        return self._by_source(Runs(runs.starts + start, runs.stops + start))

    def _by_source(self, runs: Runs) -> dict[int, Runs]:
        parts = self.planner.line().split(runs.starts, runs.stops)
        return {number: Runs(*part) for number, part in zip(self._cursors, parts, strict=True)}


def _undelivered(plan: LegPlan) -> Runs:
    """Positions in the epoch. The line of each leg is what the one before it had left."""
    starts: list[Ints] = []
    stops: list[Ints] = []
    for held, unread in plan.unseen_positions():
        starts += [held[np.diff(held, prepend=-2) > 1], np.array([unread.start])]
        stops += [held[np.diff(held, append=unread.stop + 1) > 1] + 1, np.array([unread.stop])]
    runs = Runs(np.concatenate(starts), np.concatenate(stops))
    return _undelivered(plan.line).only(runs) if isinstance(plan.line, LegPlan) else runs
