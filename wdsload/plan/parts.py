"""How samples are cut into parts, in whole numbers: frames, rows, or nanoseconds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from wdsload.plan.hashing import Ints

Last = Literal["overlap", "short", "drop"]


@dataclass(frozen=True, eq=False)
class Grid:
    """Parts of one size at even steps, along one axis or several. The last axis runs fastest."""

    extents: Ints  # samples x axes
    sizes: Ints
    steps: Ints
    last: Last

    @cached_property
    def counts(self) -> Ints:
        counts: Ints = self._counts_along(self.extents).prod(axis=1)
        return counts

    def spans(self, samples: Ints, numbers: Ints) -> tuple[Ints, Ints]:
        """Where these parts of these samples start and stop, each as parts x axes."""
        extents = self.extents[samples]
        counts = self._counts_along(extents)
        strides = np.cumprod(counts[:, ::-1], axis=1)[:, ::-1] // counts
        starts = numbers[:, None] // strides % counts * self.steps
        if self.last == "overlap":
            starts = np.minimum(starts, np.maximum(0, extents - self.sizes))
        return starts, np.minimum(starts + self.sizes, extents)

    def of_first(self, samples: int) -> "Grid":
        return replace(self, extents=self.extents[:samples])

    def _counts_along(self, extents: Ints) -> Ints:
        whole: Ints = np.maximum(0, (extents - self.sizes) // self.steps + 1)
        if self.last == "drop":
            return whole
        covered = np.where(whole, (whole - 1) * self.steps + np.maximum(self.sizes, self.steps), 0)
        counts: Ints = whole + (covered < extents)
        return counts


@dataclass(frozen=True, eq=False)
class Listed:
    """Parts that a table lists, sample after sample."""

    extents: Ints  # samples x 1
    counts: Ints
    starts: Ints
    stops: Ints

    @cached_property
    def _firsts(self) -> Ints:
        return np.cumsum(self.counts) - self.counts

    def rows(self, samples: Ints, numbers: Ints) -> Ints:
        rows: Ints = self._firsts[samples] + numbers
        return rows

    def spans(self, samples: Ints, numbers: Ints) -> tuple[Ints, Ints]:
        rows = self.rows(samples, numbers)
        return self.starts[rows, None], self.stops[rows, None]

    def of_first(self, samples: int) -> "Listed":
        rows = int(self.counts[:samples].sum())
        counts, starts, stops = self.counts[:samples], self.starts[:rows], self.stops[:rows]
        return Listed(self.extents[:samples], counts, starts, stops)
