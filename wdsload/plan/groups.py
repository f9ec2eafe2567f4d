"""Groups of samples whose number is known in advance: batches of varying size, and packed rows.

The samples are cut, in stored order, into *blocks*. For each block we keep only a count. Each pass
puts a few blocks together into a *window*, whose number of groups follows from those counts. So
the groups of a pass can be numbered without making them, and a reader that wants group `g` loads
the lengths of one window only. A group's item is `pass * groups + g`, whatever the layout.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from wdsload.errors import UsageError
from wdsload.plan.group_rules import BestFit, ByBucket, ByLength, Lengths
from wdsload.plan.hashing import Hashes, Ints, derive, permutation

Rule = ByLength | BestFit | ByBucket
ReadValues = Callable[[int, int], Lengths]  # the lengths, or buckets, of a range of samples

WINDOW_BYTES = 256 * 10**6  # unless shuffle(buffer=) says otherwise

_BLOCK_SAMPLES, _LONGEST_BLOCK = 1024, 1 << 14
_GROUPS_WANTED, _FEWEST_GROUPS = 100, 8  # in a block, since its last group is short
_FEWEST_BLOCKS, _MOST_BLOCKS = 2, 4  # in a window
_WINDOWS_WANTED = 32  # a window that two lanes share is read twice, so small data has small ones
_STALE = "A column has changed since this view was saved with its counts. Save the view again."
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class BlockCounts:
    """The groups that each block needs; or, for buckets, its samples in each bucket."""

    samples: int
    counts: Ints

    @cached_property
    def starts(self) -> Ints:
        return _even_cuts(self.samples, len(self.counts))


def count_blocks(rule: Rule, values: Lengths, window_samples: int) -> BlockCounts:
    """`window_samples` is how many samples fit into memory together."""
    if not len(values):
        return BlockCounts(0, np.empty(0, np.int64))
    length = min(_BLOCK_SAMPLES, max(1, window_samples // _FEWEST_BLOCKS))
    if not isinstance(rule, ByBucket):
        some = values[:: len(values) // 1000 + 1]  # fsum rounds alike on every machine
        in_group = max(1.0, rule.budget / max(math.fsum(some) / len(some), 1e-9))
        wanted = min(max(_BLOCK_SAMPLES, _GROUPS_WANTED * in_group), _LONGEST_BLOCK)
        fewest = min(_FEWEST_GROUPS * in_group, _LONGEST_BLOCK)
        length = int(max(fewest, min(wanted, window_samples // _FEWEST_BLOCKS)))
        if len(values) > 2 * fewest:  # two blocks leave a window some room to vary its groups
            length = min(length, -(-len(values) // 2))
    starts = _even_cuts(len(values), -(-len(values) // length))
    blocks = np.split(values, starts[1:-1])
    if isinstance(rule, ByBucket):
        counts: Any = [np.bincount(block, minlength=rule.buckets) for block in blocks]
    else:
        counts = list(map(rule.needed, blocks))
    return BlockCounts(len(values), np.array(counts, np.int64))


class PassLayout(NamedTuple):
    blocks: Ints  # in the order of this pass
    cuts: Ints  # where each window starts among those, then their number
    totals: Ints  # the blocks' counts, added up to the end of each window
    firsts: Ints  # each window's first group, then the number of groups


class Groups(ABC):
    """Every pass's groups. With no seed, all passes are alike and blocks keep their order."""

    def __init__(
        self, blocks: BlockCounts, read: ReadValues, window_samples: int, seed: int | None
    ) -> None:
        self.blocks = blocks
        self.seed = seed
        self._read = read
        self.window_samples = window_samples
        self._layout = lru_cache(2)(self._lay_out)
        self._members = lru_cache(4)(self._make)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_layout": None, "_members": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Groups.__init__(self, self.blocks, self._read, self.window_samples, self.seed)

    @cached_property
    def total(self) -> int:
        """The groups of a pass."""
        return int(self._layout(0).firsts[-1]) if self.blocks.samples else 0

    def windows_of(self, items: Ints) -> Ints:
        """A number that two items share just if they are of one window in one pass."""
        passes, numbers = np.divmod(items, self.total)
        windows = np.empty_like(items)
        for number in np.unique(passes).tolist():
            firsts, chosen = self._layout(self._variant(number)).firsts, passes == number
            own = np.searchsorted(firsts, numbers[chosen], side="right") - 1
            windows[chosen] = number * len(firsts) + own
        return windows

    def samples_of(self, item: int) -> Ints:
        number, group = divmod(item, self.total)
        firsts = self._layout(self._variant(number)).firsts
        window = int(firsts.searchsorted(group, "right")) - 1
        return self._members(self._variant(number), window)[group - int(firsts[window])]

    def quantiles(self, items: Ints) -> Hashes:
        """Where in its window's order by length each group stands, as a fraction of 2**64.

        Steps of the golden ratio spread any run of neighbouring items evenly over all lengths.
        """
        return (items % self.total).astype(np.uint64) * _GOLDEN

    @abstractmethod
    def _groups_up_to(self, totals: Ints) -> Ints:
        """How many groups there are up to the end of each window."""

    @abstractmethod
    def _groups_in(self, number: int, window: int, key: int | None) -> list[Ints]:
        """The samples of each group, with like groups next to each other."""

    def _variant(self, number: int) -> int:
        return 0 if self.seed is None else number

    def _lay_out(self, number: int) -> PassLayout:
        count = len(self.blocks.counts)
        blocks = np.arange(count)
        if self.seed is not None:
            blocks = permutation(count, derive("window blocks", self.seed, number))
        fit = min(self.window_samples * count // self.blocks.samples, count // _WINDOWS_WANTED)
        cuts = _even_cuts(count, -(-count // min(max(_FEWEST_BLOCKS, fit), _MOST_BLOCKS)))
        totals = np.cumsum(np.add.reduceat(self.blocks.counts[blocks], cuts[:-1]), axis=0)
        return PassLayout(blocks, cuts, totals, np.concatenate([[0], self._groups_up_to(totals)]))

    def _make(self, number: int, window: int) -> list[Ints]:
        key = None if self.seed is None else derive("window", self.seed, number, window)
        groups = self._groups_in(number, window, key)
        first = int(self._layout(number).firsts[window])
        ranks = self.quantiles(np.arange(first, first + len(groups))).argsort().argsort()
        return [groups[rank] for rank in ranks.tolist()]

    def _load(self, number: int, window: int) -> tuple[Ints, list[Lengths]]:
        """A window's samples, and the values of each of its blocks."""
        layout, starts = self._layout(number), self.blocks.starts
        blocks = layout.blocks[layout.cuts[window] : layout.cuts[window + 1]].tolist()
        spans = [(int(starts[block]), int(starts[block + 1])) for block in blocks]
        samples = np.concatenate([np.arange(*span, dtype=np.int64) for span in spans])
        return samples, [self._read(*span) for span in spans]


class QuotaGroups(Groups):
    """A window makes as many groups as its blocks would need alone, which is always enough."""

    def __init__(self, rule: ByLength | BestFit, *common: Any) -> None:
        super().__init__(*common)
        self._rule = rule

    def _groups_up_to(self, totals: Ints) -> Ints:
        return totals

    def _groups_in(self, number: int, window: int, key: int | None) -> list[Ints]:
        samples, lengths = self._load(number, window)
        quota = int(np.diff(self._layout(number).firsts[window : window + 2])[0])
        groups = self._rule.cut(lengths, quota, key)
        if len(groups) != quota:
            raise UsageError(_STALE)
        return [samples[group] for group in groups]


class BucketGroups(Groups):
    """What a bucket has left at the end of a window waits for the next, so batches are full."""

    def __init__(self, rule: ByBucket, *common: Any) -> None:
        super().__init__(*common)
        self._rule = rule

    def _groups_up_to(self, totals: Ints) -> Ints:
        groups: Ints = (totals // self._rule.size).sum(axis=1)
        if not self._rule.drop_last:
            groups[-1] += np.count_nonzero(totals[-1] % self._rule.size)
        return groups

    def _groups_in(self, number: int, window: int, key: int | None) -> list[Ints]:
        size, totals = self._rule.size, self._layout(number).totals
        load = lru_cache(None)(lambda each: self._in_turn(number, each))
        takes_all = window == len(totals) - 1 and not self._rule.drop_last
        groups = []
        for bucket, ends in enumerate(totals.T):
            # Number the bucket's samples through the pass: this window takes `first` to `stop`.
            first = int(ends[window - 1]) // size * size if window else 0
            stop = int(ends[window]) if takes_all else int(ends[window]) // size * size
            parts, place = [], first
            while place < stop:
                each = int(ends.searchsorted(place, "right"))
                samples, buckets = load(each)
                before = int(ends[each - 1]) if each else 0
                parts.append(samples[buckets == bucket][place - before : stop - before])
                place += len(parts[-1])
                if not len(parts[-1]):
                    raise UsageError(_STALE)
            if parts:
                samples = np.concatenate(parts)
                if key is not None:
                    samples = samples[permutation(len(samples), derive(key, bucket))]
                groups += [samples[start : start + size] for start in range(0, len(samples), size)]
        return groups

    def _in_turn(self, number: int, window: int) -> tuple[Ints, Lengths]:
        """From a seeded place on, so that what waits for the next window lies close together."""
        samples, buckets = self._load(number, window)
        shift = 0 if self.seed is None else derive("turn", self.seed, number, window) % len(samples)
        return np.roll(samples, shift), np.roll(np.concatenate(buckets), shift)


def groups_for(
    rule: Rule, blocks: BlockCounts, read: ReadValues, window_samples: int, seed: int | None
) -> Groups:
    common = blocks, read, window_samples, seed
    return BucketGroups(rule, *common) if isinstance(rule, ByBucket) else QuotaGroups(rule, *common)


def _even_cuts(total: int, parts: int) -> Ints:
    return np.arange(parts + 1, dtype=np.int64) * total // max(1, parts)
