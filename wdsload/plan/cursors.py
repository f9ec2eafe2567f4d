"""Where a source of a mix goes on, after the mix has changed.

Lanes and shuffle buffers deliver a source out of order. So an epoch that is broken off leaves
*runs* of the source's line undelivered. The source goes on with those, and then with what follows
that epoch. `remix` finds the runs; this module turns them into a line.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from wdsload.plan.hashing import Ints
from wdsload.plan.lines import Line, Order, items_at

ENDLESS = 1 << 60  # where a run with no end stops


@dataclass(frozen=True)
class Runs:
    """Some positions, ascending, numbered from 0 as if there were no gaps between them."""

    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, positions: Ints) -> "Runs":
        return cls(positions, positions + 1).merged()

    def merged(self) -> "Runs":
        """With no empty run, and none that starts where another stops."""
        starts, stops = (ends[self.starts < self.stops] for ends in (self.starts, self.stops))
        gaps = np.flatnonzero(starts[1:] > stops[:-1])
        return Runs(np.append(starts[:1], starts[gaps + 1]), np.append(stops[gaps], stops[-1:]))

    def then_from(self, start: int) -> "Runs":
        return Runs(np.append(self.starts, start), np.append(self.stops, ENDLESS)).merged()

    def shifted(self, offset: int) -> "Runs":
        return Runs(self.starts + offset, self.stops + offset)

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.stops - self.starts)

    def __len__(self) -> int:
        return int(self._ends[-1]) if len(self.starts) else 0

    def at(self, numbers: Ints) -> Ints:
        runs = np.searchsorted(self._ends, numbers, side="right")
        positions: Ints = self.stops[runs] - (self._ends[runs] - numbers)
        return positions

    def only(self, kept: "Runs") -> "Runs":
        """The positions whose numbers are in `kept`."""
        kept = Runs(kept.starts, np.minimum(kept.stops, len(self)))
        cuts = np.unique(np.concatenate([self._ends, kept.starts, kept.stops]))
        inside = np.searchsorted(kept.starts, cuts, "right") > np.searchsorted(
            kept.stops, cuts, "right"
        )
        firsts = np.flatnonzero(inside)
        starts = self.at(cuts[firsts])
        return Runs(starts, starts + cuts[firsts + 1] - cuts[firsts])


class BrokenEpoch(Protocol):
    def cursor_of(self, number: int) -> "SourceCursor":
        """What the line of a source was in that epoch."""

    def undelivered(self, number: int) -> Runs:
        """Positions on that line."""


@dataclass(frozen=True)
class SourceCursor:
    number: int  # seeds the source's passes, and stays when other sources come and go
    order: Order  # stays too, although new weights might suggest another
    offset: int = 0
    # If an epoch was broken off: `offset` counts its `pending` items, and then goes on from `end`.
    broken: BrokenEpoch | None = None
    pending: int = 0
    end: int = 0

    def advanced(self, items: int) -> "SourceCursor":
        """Lets go of a broken epoch once nothing of it is left."""
        offset = self.offset + items
        if self.broken is None or offset < self.pending:
            return replace(self, offset=offset)
        return self.broken.cursor_of(self.number).advanced(self.end + offset - self.pending)

    def used_from(self, place: int) -> "SourceCursor":
        """The same from `place` on, without the broken epochs that only earlier places need."""
        later = self.advanced(place)
        return replace(later, offset=later.offset - place)

    def positions(self, places: Ints) -> Ints:
        """On the source's own line of passes, for ascending places after the cursor."""
        places = places + self.offset
        if self.broken is None:
            return places
        earlier = places + (self.end - self.pending)
        if waiting := int(np.searchsorted(places, self.pending)):
            earlier[:waiting] = self.broken.undelivered(self.number).at(places[:waiting])
        return self.broken.cursor_of(self.number).positions(earlier)


@dataclass(frozen=True, eq=False)
class ListedGaps:
    """A broken epoch of one source, of which only the undelivered runs are kept."""

    cursor: SourceCursor
    runs: Runs

    def cursor_of(self, number: int) -> SourceCursor:
        return self.cursor

    def undelivered(self, number: int) -> Runs:
        return self.runs


def cursor_on(left: Runs, cursor: SourceCursor, epoch: BrokenEpoch | None = None) -> SourceCursor:
    """The cursor for `left`: runs on the line of `cursor`, of which the last is endless.

    Without an `epoch` that can find them again, it lists the runs itself.
    """
    if epoch is None and isinstance(listed := cursor.broken, ListedGaps):
        left = listed.runs.then_from(cursor.end).only(left.shifted(cursor.offset)).merged()
        cursor = listed.cursor
    gaps, end = Runs(left.starts[:-1], left.stops[:-1]), int(left.starts[-1])
    broken = epoch or ListedGaps(cursor, gaps)
    return SourceCursor(cursor.number, cursor.order, 0, broken, len(gaps), end).advanced(0)


@dataclass(frozen=True)
class Resumed:
    """A source's line, from a cursor on."""

    line: Line
    cursor: SourceCursor

    def take(self, start: int, stop: int) -> Ints:
        return items_at(self.line, self.cursor.positions(np.arange(start, stop, dtype=np.int64)))
