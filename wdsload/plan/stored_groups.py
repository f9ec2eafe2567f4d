"""The groups of a dataset in which each sample comes once in a pass.

The samples are cut, in stored order, into *blocks*. For each block we keep only a count. Each pass
puts a few blocks together into a window, whose number of groups follows from those counts. So only
the lengths of the windows that are read are ever needed, and a saved view can hold the counts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.errors import UsageError
from wdsload.plan.group_rules import STALE, ByBucket, Lengths, Rule
from wdsload.plan.groups import Groups, even_cuts
from wdsload.plan.hashing import Ints, derive, permutation

ReadValues = Callable[[int, int], Lengths]  # the lengths, or buckets, of a range of samples

_BLOCK_SAMPLES, _LONGEST_BLOCK = 1024, 1 << 14
_GROUPS_WANTED, _FEWEST_GROUPS = 100, 8  # in a block, since its last group is short
_FEWEST_BLOCKS, _MOST_BLOCKS = 2, 4  # in a window
_WINDOWS_WANTED = 32  # a window that two lanes share is read twice, so small data has small ones


@dataclass(frozen=True)
class BlockCounts:
    """The groups that each block needs; or, for buckets, its samples in each bucket."""

    samples: int
    counts: Ints

    @cached_property
    def starts(self) -> Ints:
        return even_cuts(self.samples, len(self.counts))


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
    starts = even_cuts(len(values), -(-len(values) // length))
    blocks = np.split(values, starts[1:-1])
    if isinstance(rule, ByBucket):
        counts: Any = [np.bincount(block, minlength=rule.buckets) for block in blocks]
    else:
        counts = list(map(rule.needed, blocks))
    return BlockCounts(len(values), np.array(counts, np.int64))


class _Pass(NamedTuple):
    blocks: Ints  # in the order of this pass
    cuts: Ints  # where each window starts among those, then their number
    totals: Ints  # the blocks' counts, added up to the end of each window
    firsts: Ints


class StoredGroups(Groups):
    """A sample's place is its item: `pass * samples + sample`."""

    def __init__(
        self,
        rule: Rule,
        blocks: BlockCounts,
        read: ReadValues,
        window_samples: int,
        seed: int | None,
        released_until: int = 0,
    ) -> None:
        super().__init__(seed, released_until)
        self.samples = blocks.samples
        self.blocks = blocks
        self._window_samples = window_samples
        self._rule = rule
        self._read = read

    @cached_property
    def total(self) -> int:
        return int(self._firsts(0)[-1]) if self.samples else 0

    @cached_property
    def digest(self) -> str:
        return xxh3_64_hexdigest(self.blocks.counts.astype("<i8").tobytes())

    @property
    def window_samples(self) -> int:
        return self._window_samples

    def items_at(self, places: Ints) -> Ints:
        return places

    def _firsts(self, number: int) -> Ints:
        return self._kept_passes(number).firsts

    @cached_property
    def _kept_passes(self) -> Callable[[int], _Pass]:
        return lru_cache(2)(self._lay_out)

    def _lay_out(self, number: int) -> _Pass:
        count = len(self.blocks.counts)
        blocks = np.arange(count)
        if self.seed is not None:
            blocks = permutation(count, derive("window blocks", self.seed, number))
        fit = min(self.window_samples * count // self.samples, count // _WINDOWS_WANTED)
        cuts = even_cuts(count, -(-count // min(max(_FEWEST_BLOCKS, fit), _MOST_BLOCKS)))
        ends = totals = np.cumsum(np.add.reduceat(self.blocks.counts[blocks], cuts[:-1]), axis=0)
        if isinstance(self._rule, ByBucket):
            ends = self._rule.groups_up_to(totals)
        return _Pass(blocks, cuts, totals, np.concatenate([[0], ends]))

    def _groups_in(self, number: int, window: int, key: int | None) -> list[Ints]:
        if isinstance(rule := self._rule, ByBucket):
            return self._by_bucket(rule, number, window, key)
        # As many groups as the window's blocks would need alone, which is always enough.
        places, lengths = self._load(number, window)
        quota = int(np.diff(self._firsts(number)[window : window + 2])[0])
        groups = rule.cut(lengths, quota, key)
        if len(groups) != quota:
            raise UsageError(STALE)
        return [places[group] for group in groups]

    def _by_bucket(self, rule: ByBucket, number: int, window: int, key: int | None) -> list[Ints]:
        groups, totals = [], self._kept_passes(number).totals
        for bucket, places in rule.taken_by(window, totals, partial(self._rotated, number)):
            if key is not None:
                places = places[permutation(len(places), derive(key, bucket))]
            groups += np.split(places, range(rule.size, len(places), rule.size))
        return groups

    def _load(self, number: int, window: int) -> tuple[Ints, list[Lengths]]:
        """A window's places, and the values of each of its blocks."""
        layout, starts = self._kept_passes(number), self.blocks.starts
        blocks = layout.blocks[layout.cuts[window] : layout.cuts[window + 1]].tolist()
        spans = [(int(starts[block]), int(starts[block + 1])) for block in blocks]
        samples = np.concatenate([np.arange(*span, dtype=np.int64) for span in spans])
        return samples + number * self.samples, [self._read(*span) for span in spans]

    def _rotated(self, number: int, window: int) -> tuple[Ints, Lengths]:
        """From a seeded place on, so that what waits for the next window lies close together."""
        places, buckets = self._load(number, window)
        shift = 0 if self.seed is None else derive("turn", self.seed, number, window) % len(places)
        return np.roll(places, shift), np.roll(np.concatenate(buckets), shift)
