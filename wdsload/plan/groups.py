"""Groups of samples whose number is known in advance: batches of varying size, and packed rows.

Each pass is cut into *windows* that fit into memory, and each window makes a known number of
groups. So the groups can be numbered without making them, and a reader that wants group `g` makes
one window only. A group's item is `pass * total + g`, whatever the layout.

`StoredGroups` finds the windows of a plain dataset, and `LineGroups` those of any other line.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from wdsload.plan.epoch import Position
from wdsload.plan.hashing import Hashes, Ints, derive, scramble

WINDOW_BYTES = 256 * 10**6  # unless shuffle(buffer=) says otherwise
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # steps of this fraction of 2**64 spread most evenly

_EVENLY_SPREAD = 16  # neighbouring items


class Groups(ABC):
    """Every pass's groups. With no seed, nothing is drawn.

    A group's members are known by their *places*, which ascend in the order of reading.
    """

    samples: int  # of a pass

    def __init__(self, seed: int | None, released_until: int = 0) -> None:
        """Passes that start before the item `released_until` keep plan 1's order of lengths."""
        self.seed = seed
        self._released_until = released_until

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_kept")}

    @property
    @abstractmethod
    def total(self) -> int:
        """The groups of a pass."""

    @property
    @abstractmethod
    def window_samples(self) -> int:
        """About the most that a window has."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """What a state knows the lengths or the buckets by."""

    @abstractmethod
    def items_at(self, places: Ints) -> Ints:
        """The items, on the line of samples, at these ascending places."""

    @abstractmethod
    def _firsts(self, number: int) -> Ints:
        """The first group of each window of a pass, and then `total`."""

    @abstractmethod
    def _groups_in(self, number: int, window: int, key: int | None) -> list[Ints]:
        """The places of each group, with like groups next to each other."""

    def cuts(self, position: Position, start: int, stop: int) -> list[int]:
        """The items at which an epoch of a mix's groups is cut, as in `Planner.cuts`."""
        return []

    def windows_of(self, items: Ints) -> Ints:
        """A number that two items share just if they are of one window in one pass."""
        passes, numbers = np.divmod(items, self.total)
        windows = np.empty_like(items)
        for number in np.unique(passes).tolist():
            firsts, chosen = self._firsts(number), passes == number
            own = np.searchsorted(firsts, numbers[chosen], side="right") - 1
            windows[chosen] = number * self.total + firsts[own]
        return windows

    def places_of(self, item: int) -> Ints:
        number, group = divmod(item, self.total)
        firsts = self._firsts(number)
        window = int(firsts.searchsorted(group, "right")) - 1
        return self._kept_windows(number, window)[group - int(firsts[window])]

    def members_of(self, item: int) -> Ints:
        """The items of a group's samples."""
        places = self.places_of(item)
        ascending = np.sort(places)
        return self.items_at(ascending)[ascending.searchsorted(places)]

    def quantiles(self, items: Ints) -> Hashes:
        """Where in its window's order by length each group stands, as a fraction of 2**64.

        Golden steps spread neighbouring items evenly over all lengths, from a seeded start.
        """
        passes, numbers = np.divmod(items, self.total)
        quantiles: Hashes = numbers.astype(np.uint64) * GOLDEN
        if self.seed is not None:
            starts = scramble(items - numbers % _EVENLY_SPREAD, derive("lengths", self.seed))
            quantiles += np.where(passes * self.total < self._released_until, 0, starts)
        return quantiles

    def step_quantiles(self, steps: Ints, key: int) -> Hashes:
        """How long the groups of each step should be, on all ranks."""
        return scramble(steps, key)

    @cached_property
    def _kept_windows(self) -> Callable[[int, int], list[Ints]]:
        return lru_cache(4)(self._make)

    def _make(self, number: int, window: int) -> list[Ints]:
        key = None if self.seed is None else derive("window", self.seed, number, window)
        groups = self._groups_in(number, window, key)
        first = number * self.total + int(self._firsts(number)[window])
        ranks = self.quantiles(np.arange(first, first + len(groups))).argsort().argsort()
        return [groups[rank] for rank in ranks.tolist()]


def even_cuts(total: int, parts: int) -> Ints:
    return np.arange(parts + 1, dtype=np.int64) * total // max(1, parts)
