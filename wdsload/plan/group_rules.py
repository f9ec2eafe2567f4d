"""Rules that put samples of like length or shape together, within one window of the data.

`needed` says how many groups some samples need. `cut` makes exactly a given number of groups, which
is at least the sum of what the parts of the window need. See `groups.py` for why.
"""

import heapq
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import UsageError
from wdsload.plan.hashing import Ints, scramble

Lengths = NDArray[Any]

STALE = "A column has changed since this view was saved with its counts. Save the view again."
_BUDGET_STEPS = 6  # of the search for the smallest budget that will do


@dataclass(frozen=True)
class ByLength:
    """Batches whose count times their longest length is at most `budget`."""

    budget: float

    def needed(self, lengths: Lengths) -> int:
        return len(_greedy_starts(np.sort(lengths)[::-1].tolist(), self.budget))

    def cut(self, blocks: list[Lengths], quota: int, key: int | None) -> list[Ints]:
        """Longest first. With a `key`, lengths within a few percent may swap places."""
        lengths = np.concatenate(blocks)
        # With no noise this always fits: taken longest first, a union needs no more than its parts.
        for noise in (0.04, 0.02, 0.01, 0.0):
            order = _longest_first(lengths, noise, key)
            longest_left = np.maximum.accumulate(lengths[order][::-1])[::-1].tolist()
            if len(starts := _greedy_starts(longest_left, self.budget)) <= quota:
                break
        # A smaller budget spreads the spare room over all batches, where splitting halves a few.
        low, high = self.budget * len(starts) / quota * 0.9, self.budget
        for _ in range(_BUDGET_STEPS if len(starts) < quota else 0):
            middle = (low + high) / 2
            if len(more := _greedy_starts(longest_left, middle)) <= quota:
                high, starts = middle, more
            else:
                low = middle
        stops = [*starts[1:], len(order)]
        return split_to([order[a:b] for a, b in zip(starts, stops, strict=True)], quota)


@dataclass(frozen=True)
class BestFit:
    """Rows of whole documents, whose lengths add up to at most `budget`."""

    budget: int

    def needed(self, lengths: Lengths) -> int:
        return max(_best_fit(np.sort(lengths)[::-1], self.budget)) + 1

    def cut(self, blocks: list[Lengths], quota: int, key: int | None) -> list[Ints]:
        lengths = np.concatenate(blocks)
        for noise in (0.5, 0.1, 0.02) if key is not None else (0.0,):
            if len(rows := self._rows(lengths, noise, key)) <= quota:
                return split_to(rows, quota)
        # Best fit is not always better on a union. The blocks' own rows make the quota exactly.
        firsts = np.cumsum([0, *map(len, blocks)])
        parts = zip(blocks, firsts[:-1], strict=True)
        rows = [row + first for block, first in parts for row in self._rows(block, 0.0, key)]
        return split_to(rows, quota)

    def _rows(self, lengths: Lengths, noise: float, key: int | None) -> list[Ints]:
        order = _longest_first(lengths, noise, key)
        row_of = np.empty(len(order), np.int64)
        row_of[order] = _best_fit(lengths[order], self.budget)
        by_row, stops = np.argsort(row_of, kind="stable"), np.cumsum(np.bincount(row_of)).tolist()
        return [by_row[a:b] for a, b in zip([0, *stops[:-1]], stops, strict=True)]


@dataclass(frozen=True)
class ByBucket:
    """Batches of `size` samples from one of `buckets` buckets."""

    buckets: int
    size: int
    drop_last: bool

    def groups_up_to(self, totals: Ints) -> Ints:
        """From each bucket's samples up to the end of each window, the groups up to there.

        What a bucket has left at the end of a window waits for the next, so batches are full.
        """
        groups: Ints = (totals // self.size).sum(axis=1)
        if not self.drop_last:
            groups[-1] += np.count_nonzero(totals[-1] % self.size)
        return groups

    def taken_by(
        self, window: int, totals: Ints, load: Callable[[int], tuple[Ints, Lengths]]
    ) -> Iterator[tuple[int, Ints]]:
        """Each bucket with its samples in a window's groups. `load` gives a window's own."""
        load, size = cache(load), self.size
        takes_all = window == len(totals) - 1 and not self.drop_last
        for bucket, ends in enumerate(totals.T):
            # Number the bucket's samples through the pass: this window takes `place` to `stop`.
            place = int(ends[window - 1]) // size * size if window else 0
            stop = int(ends[window]) if takes_all else int(ends[window]) // size * size
            parts = []
            while place < stop:
                each = int(ends.searchsorted(place, "right"))
                samples, buckets = load(each)
                before = int(ends[each - 1]) if each else 0
                parts.append(samples[buckets == bucket][place - before : stop - before])
                place += len(parts[-1])
                if not len(parts[-1]):
                    raise UsageError(STALE)
            if parts:
                yield bucket, np.concatenate(parts)


Rule = ByLength | BestFit | ByBucket


def parts_for(sizes: list[int], total: int) -> list[int]:
    """Into how many parts to split each group, the largest first, to have `total` in all."""
    parts = [1] * len(sizes)
    largest = [(-size / 1, number) for number, size in enumerate(sizes)]
    heapq.heapify(largest)
    for _ in range(total - len(sizes)):
        number = largest[0][1]
        parts[number] += 1
        heapq.heapreplace(largest, (-sizes[number] / parts[number], number))
    return parts


def split_to(groups: list[Ints], total: int) -> list[Ints]:
    parts = parts_for(list(map(len, groups)), total)
    pairs = zip(groups, parts, strict=True)
    return [part for group, n in pairs for part in (np.array_split(group, n) if n > 1 else [group])]


def _longest_first(lengths: Lengths, noise: float, key: int | None) -> Ints:
    if key is None:
        return np.argsort(-lengths, kind="stable")
    draws = (scramble(np.arange(len(lengths)), key) >> np.uint64(11)) * 2.0**-53
    if not noise:
        return np.lexsort((draws, -lengths))
    return np.argsort(-lengths * (1 + noise * draws), kind="stable")


def _greedy_starts(longest_left: list[float], budget: float) -> list[int]:
    """Where each batch starts. A sample over the budget is a batch by itself."""
    starts, start, samples = [], 0, len(longest_left)
    while start < samples:
        starts.append(start)
        longest = longest_left[start]
        start += (int(budget // longest) or 1) if longest > 0 else samples
    return starts


def _best_fit(lengths: Lengths, budget: int) -> list[int]:
    """The row of each document in turn: the fullest that has room, or else a new one."""
    most = len(lengths)
    open_rows: list[int] = []  # room * most + row, sorted
    row_of, rows = [], 0
    for need in (np.minimum(lengths, budget).astype(np.int64) * most).tolist():
        place = bisect_left(open_rows, need)
        if place < len(open_rows):
            entry = open_rows.pop(place) - need
        else:
            entry, rows = budget * most - need + rows, rows + 1
        insort(open_rows, entry)
        row_of.append(entry % most)
    return row_of
