"""Lines: endless sequences of items, any part of which is computed without the rest.

An item is one emission of one sample: `(pass * samples + sample) * echo + copy`. It does not
depend on the layout, so it also seeds that emission's random draws.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Literal, Protocol

import numpy as np

from wdsload.plan.hashing import Ints, below, derive, permutation, permute, scramble

BLOCK_BYTES = 8 << 20
FEWEST_BLOCKS = 64  # small data gets smaller blocks, so that every lane has a mix of them
_PAGE = 512
_WORTH_A_CALL = 4096  # a shorter gap in a line is computed, and dropped

Order = Literal["stored", "shards", "blocks", "samples"]
# From each position on, the lines' shares of a blend. The first position is 0.
Phases = tuple[tuple[int, tuple[int, ...]], ...]


class Line(Protocol):
    def take(self, start: int, stop: int) -> Ints: ...


@dataclass(frozen=True)
class Population:
    """The samples of one source, numbered in stored order."""

    starts: Ints  # each shard's first sample, then the total
    sample_bytes: Ints  # each shard's mean sample size
    echo: int = 1
    # Set only if `sample_bytes` are estimates: the true values for the shards with these numbers.
    measure: Callable[[Ints], Ints] | None = None
    parts: int = 1  # if the samples are parts: how many a stored sample has, on average

    @property
    def measured(self) -> "Population":
        if self.measure is None:
            return self
        sizes = self.measure(np.arange(len(self.sample_bytes)))
        return replace(self, sample_bytes=sizes, measure=None)

    @property
    def samples(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def bytes(self) -> int:
        return int(np.dot(np.diff(self.starts), self.sample_bytes))

    @property
    def mean_bytes(self) -> int:
        return max(1, self.bytes // max(1, self.samples))

    def sample_of(self, items: Ints) -> Ints:
        return items // self.echo % self.samples

    def shard_of(self, samples: Ints) -> Ints:
        return np.searchsorted(self.starts, samples, side="right") - 1

    def bytes_of(self, items: Ints) -> Ints:
        shards = self.shard_of(self.sample_of(items))
        return self.measure(shards) if self.measure else self.sample_bytes[shards]


class Passes:
    """Pass after pass over a population. `order` names what each pass permutes."""

    def __init__(self, population: Population, order: Order, seed: int) -> None:
        self._population = population
        self._order = order
        self._seed = seed
        self._laid_out: tuple[int, Ints, Ints] | None = None

    def take(self, start: int, stop: int) -> Ints:
        positions = np.arange(start, stop, dtype=np.int64)
        if self._order == "stored" or start == stop:
            return positions
        echo, samples = self._population.echo, self._population.samples
        turns, copies = np.divmod(positions, echo)
        passes, offsets = np.divmod(turns, samples)
        if self._order == "shards":
            for number in range(int(passes[0]), int(passes[-1]) + 1):
                low, high = np.searchsorted(passes, [number, number + 1])
                offsets[low:high] = self._by_shards(number, offsets[low:high])
        else:
            offsets = self._by_blocks(passes, offsets)
        items: Ints = (passes * samples + offsets) * echo + copies
        return items

    def _by_shards(self, number: int, offsets: Ints) -> Ints:
        starts, samples = self._population.starts, self._population.samples
        laid_out = self._laid_out
        if laid_out is None or laid_out[0] != number:
            shards = permutation(len(starts) - 1, derive("shards", self._seed, number))
            laid_out = self._laid_out = (number, shards, np.cumsum(np.diff(starts)[shards]))
        _, shards, ends = laid_out
        # The rotation makes a single shard start somewhere new in each pass.
        if self._population.parts == 1:  # with parts, it would read a stored sample twice
            offsets = (offsets + derive("rotation", self._seed, number) % samples) % samples
        slots = np.searchsorted(ends, offsets, side="right")
        found: Ints = starts[shards[slots] + 1] - (ends[slots] - offsets)
        return found

    def _by_blocks(self, passes: Ints, offsets: Ints) -> Ints:
        population = self._population
        samples = population.samples
        length = 1
        if self._order == "blocks":
            length = max(1, min(BLOCK_BYTES // population.mean_bytes, samples // FEWEST_BLOCKS))
        keys = scramble(passes, derive("blocks", self._seed))
        blocks, within = np.divmod(offsets, length)
        whole = blocks < samples // length  # the short block stays at the end
        blocks[whole] = permute(blocks[whole], samples // length, keys[whole])
        # The shift cuts the blocks at new places in each pass.
        found: Ints = (blocks * length + within + below(samples, keys)) % samples
        return found


class Blend:
    """Several lines, interleaved as evenly as their shares allow.

    Item `i` of line `n` becomes `i * len(lines) + n`.
    """

    def __init__(self, lines: Sequence[Line], shares: Sequence[int], seed: int) -> None:
        self._lines = lines
        self._shares_before = [0, *accumulate(shares)]
        self._seed = seed

    def take(self, start: int, stop: int) -> Ints:
        return self._take(0, len(self._lines), start, stop)

    def split(self, starts: Ints, stops: Ints) -> list[tuple[Ints, Ints]]:
        """For each line, the ranges of its own positions that these ranges hold; none is empty."""
        return self._split(0, len(self._lines), np.stack([starts, stops]))

    def _take(self, low: int, high: int, start: int, stop: int) -> Ints:
        if start == stop:
            return np.empty(0, np.int64)
        if high - low == 1:
            return self._lines[low].take(start, stop) * len(self._lines) + low
        middle, share, total, phase = self._halves(low, high)
        before, phase = divmod(start * share + phase, total)
        counts = (phase + np.arange(stop - start + 1, dtype=np.int64) * share) // total
        after = before + int(counts[-1])
        first_half = counts[1:] != counts[:-1]
        items = np.empty(stop - start, np.int64)
        items[first_half] = self._take(low, middle, before, after)
        items[~first_half] = self._take(middle, high, start - before, stop - after)
        return items

    def _split(self, low: int, high: int, ranges: Ints) -> list[tuple[Ints, Ints]]:
        ranges = ranges[:, ranges[0] < ranges[1]]
        if high - low == 1:
            return [(ranges[0], ranges[1])]
        middle, share, total, phase = self._halves(low, high)
        rounds, rest = np.divmod(ranges, total)  # keeps the product within 64 bits
        first = rounds * share + (rest * share + phase) // total
        return self._split(low, middle, first) + self._split(middle, high, ranges - first)

    def _halves(self, low: int, high: int) -> tuple[int, int, int, int]:
        """Of the first n positions, (n * share + phase) // total go to the lines before middle."""
        middle, before = (low + high) // 2, self._shares_before
        share, total = before[middle] - before[low], max(1, before[high] - before[low])
        return middle, share, total, derive("blend", self._seed, low, high) % total


class PhasedBlend:
    """A blend whose shares change along the line. Each of its lines goes on where it stood."""

    def __init__(self, lines: Sequence[Line], phases: Phases, seed: int) -> None:
        self._starts = [start for start, _ in phases]
        self._blends: list[Blend] = []
        self._offsets: list[list[int]] = []  # of each line, when each phase begins
        offsets = [0] * len(lines)
        for number, (start, shares) in enumerate(phases):
            if number:
                length = np.array([start - self._starts[number - 1]])
                used = self._blends[-1].split(np.array([0]), length)
                offsets = [n + int(ends.sum()) for n, (_, ends) in zip(offsets, used, strict=True)]
            self._blends.append(Blend(list(map(Shifted, lines, offsets)), shares, seed))
            self._offsets.append(offsets)

    def take(self, start: int, stop: int) -> Ints:
        first = max(0, bisect_right(self._starts, start) - 1)
        changes = self._starts[first + 1 : bisect_right(self._starts, stop - 1)]
        parts = []
        for number, (low, high) in enumerate(pairwise([start, *changes, stop]), first):
            begin = self._starts[number]
            parts.append(self._blends[number].take(low - begin, high - begin))
        return np.concatenate(parts)

    def split(self, starts: Ints, stops: Ints) -> list[tuple[Ints, Ints]]:
        """For each line, the ranges of its own positions that these ranges hold; none is empty."""
        found: list[list[Ints]] = [[] for _ in self._offsets[0]]
        ends = [*self._starts[1:], None]
        for number, (begin, end) in enumerate(zip(self._starts, ends, strict=True)):
            own = self._blends[number].split(*(np.clip([starts, stops], begin, end) - begin))
            for parts, ranges, offset in zip(found, own, self._offsets[number], strict=True):
                parts.append(np.stack(ranges) + offset)
        joined = (np.concatenate(parts, axis=1) for parts in found)
        return [(ranges[0], ranges[1]) for ranges in joined]


class SampleNumbers:
    """Numbers the samples of all sources in one row, and finds those of a blend's items."""

    def __init__(self, populations: Sequence[Population]) -> None:
        self._samples = np.array([population.samples for population in populations])
        self._echoes = np.array([population.echo for population in populations])
        self.firsts = np.cumsum(self._samples) - self._samples

    def __call__(self, items: Ints) -> Ints:
        own_items, origins = np.divmod(items, len(self._samples))
        samples: Ints = own_items // self._echoes[origins] % self._samples[origins]
        samples += self.firsts[origins]
        return samples


def items_at(line: Line, positions: Ints) -> Ints:
    """The items at some ascending positions."""
    if not len(positions):
        return positions
    groups = np.split(positions, np.flatnonzero(np.diff(positions) > _WORTH_A_CALL) + 1)
    return np.concatenate([line.take(int(g[0]), int(g[-1]) + 1)[g - g[0]] for g in groups])


def by_source(items: Ints, sources: int) -> Iterator[tuple[int, Ints, Ints]]:
    """Each source that has some of a Blend's items, with their places and its own items."""
    own_items, origins = np.divmod(items, sources)
    order = np.argsort(origins.astype(np.min_scalar_type(sources)), kind="stable")
    ends = np.cumsum(np.bincount(origins)).tolist()
    for number, (start, stop) in enumerate(pairwise([0, *ends])):
        if start < stop:
            yield number, order[start:stop], own_items[order[start:stop]]


class Paged:
    """A line that is asked for a few items at a time, and computes a page of them at once."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._page = lru_cache(maxsize=4)(lambda n: line.take(n * _PAGE, (n + 1) * _PAGE))

    def take(self, start: int, stop: int) -> Ints:
        if not 0 < stop - start < _PAGE:
            return self._line.take(start, stop)
        number, offset = divmod(start, _PAGE)
        items: Ints = self._page(number)[offset : offset + stop - start]
        if len(items) < stop - start:
            items = np.concatenate([items, self._page(number + 1)[: stop - start - len(items)]])
        return items


@dataclass(frozen=True)
class Shifted:
    """A line from `offset` on."""

    line: Line
    offset: int

    def take(self, start: int, stop: int) -> Ints:
        return self.line.take(self.offset + start, self.offset + stop)
