"""Random numbers for the rows of a batch. A row's numbers depend on its own key alone."""

import numpy as np
from numpy.typing import NDArray

from wdsload.plan.hashing import Hashes, Ints, derive, scramble

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]

_VALUES_AT_ONCE = 500  # for more, NumPy releases the GIL, and getting it back can take 5 ms
_DRAWS_AT_ONCE = 8


class Draws:
    """Each call gives one number for each row."""

    def __init__(self, keys: Hashes) -> None:
        self.keys = keys
        self._made = 0
        self._ready: list[Floats] = []

    @classmethod
    def of(cls, items: Ints, *name: int | str) -> "Draws":
        return cls(scramble(items, derive(*name)))

    def part(self, *name: int | str) -> "Draws":
        """Other numbers for the same rows, whatever has been drawn from these."""
        return Draws(self.keys + np.uint64(derive(*name)))

    def uniform(self, low: float | Floats = 0.0, high: float | Floats = 1.0) -> Floats:
        return low + (high - low) * self.fraction()

    def fraction(self) -> Floats:
        """From 0 up to, but not with, 1."""
        if not self._ready:
            count = max(1, min(_DRAWS_AT_ONCE, _VALUES_AT_ONCE // len(self.keys)))
            self._ready = list(self.fractions(count)[::-1])
        return self._ready.pop()

    def fractions(self, count: int) -> Floats:
        """`count` x rows. Do not mix it with single draws, which are made ahead."""
        self._made += count
        hashes = scramble(np.arange(self._made - count, self._made)[:, None], self.keys)
        return (hashes >> np.uint64(11)).view(np.int64) * np.float64(2.0**-53)

    def chance(self, p: float | Floats) -> Bools:
        return self.fraction() < p

    def below(self, limit: int | Ints) -> Ints:
        return (self.fraction() * limit).astype(np.int64)

    def sign(self) -> Ints:
        return 2 * self.below(2) - 1

    def seeds(self) -> Ints:
        """For other generators."""
        return self.below(1 << 53)
