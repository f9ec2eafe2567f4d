"""A line on which each sample comes as often as its weight says.

A pass is a systematic sample. The expected counts are laid end to end in a random order, and a
comb with teeth one apart is dropped on them at a random offset. So each sample gets its expected
count, rounded up or down, and the total is exact. Samples of one stratum lie together under the
comb, so that each stratum's total is also right to within one.
"""

import math
import operator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from wdsload.errors import UsageError
from wdsload.plan.hashing import Ints, derive, permutation, scramble
from wdsload.plan.lines import BLOCK_BYTES, FEWEST_BLOCKS, Order, Population

_TURN = 1 << 30  # the time that a sweep takes
_GOLDEN = 663_608_943  # 0.618 of a turn: any number of such steps land far from each other
_FINEST_BLOCKS = 1024
_FEWEST_CUT_SAMPLES = 8  # in a block of parts
_STRATUM_BITS = 16
_MOST_ITEMS = 1 << 48  # turns wrap round here, which leaves room for a mix to number its sources


@dataclass(frozen=True, eq=False)
class Weights:
    values: NDArray[np.float64]  # a sample; finite, none negative, and one above 0
    classes: Ints | None = None  # without them, samples of equal weight form a stratum

    @cached_property
    def whole(self) -> Ints:
        """In proportion, as integers: their sum is the same on every machine."""
        largest = 1 << min(52, 62 - len(self.values).bit_length())
        whole: Ints = np.rint(self.values / self.values.max() * largest).astype(np.int64)
        return whole

    @cached_property
    def strata(self) -> NDArray[np.uint16]:
        labels = scramble(self.whole, 0) if self.classes is None else self.classes
        return labels.astype(np.uint16)

    @cached_property
    def digest(self) -> str:
        parts = (self.whole.astype("<i8").tobytes(), self.strata.astype("<u2").tobytes())
        return xxh3_64_hexdigest(b"".join(parts))

    def expected(self, draws: int) -> NDArray[np.float64]:
        return self.whole.astype(np.float64) * (draws / int(self.whole.sum()))

    def __post_init__(self) -> None:
        if not self.values.any():
            raise UsageError("No sample has a weight above 0, so there is nothing to draw.")

    def narrowed(self, positions: Ints) -> "Weights":
        classes = None if self.classes is None else self.classes[positions]
        return Weights(self.values[positions], classes)

    def as_one_shard(self, population: Population) -> Population:
        """With the mean size of what is drawn, so that a buffer's order needs no more than that."""
        totals = np.diff(np.cumsum(np.insert(self.whole, 0, 0))[population.starts]).tolist()
        size = sum(map(operator.mul, totals, population.sample_bytes.tolist())) // sum(totals)
        starts, sizes = np.array([0, population.samples]), np.array([size])
        return Population(starts, sizes, population.echo, parts=population.parts)


class WeightedPasses:
    """Pass after pass of `draws` samples.

    A pass is read in sweeps, each with no more draws than there are samples, which bounds memory.
    An item is `(turn * samples + sample) * echo + copy`, with another turn for each repeat.
    """

    def __init__(
        self, population: Population, weights: Weights, draws: int, order: Order, seed: int
    ) -> None:
        self._population = population
        self._weights = weights
        self._draws = draws
        self._order = order
        self._seed = seed
        self._sweep_length = min(draws, population.samples)
        self._most_repeats = min(self._sweep_length, int(weights.expected(draws).max()) + 2)
        # A lane reads ahead of what it emits, so two neighbouring sweeps are in use at once.
        self._sweep = lru_cache(maxsize=2)(self._find_sweep)
        self._comb = lru_cache(maxsize=1 if draws > population.samples else 0)(self._drop_comb)

    def take(self, start: int, stop: int) -> Ints:
        echo = self._population.echo
        position, end = start // echo, (stop - 1) // echo + 1
        parts = [np.empty(0, np.int64)]
        while position < end and start < stop:
            number, within = divmod(position, self._draws)
            sweep, offset = divmod(within, self._sweep_length)
            parts.append(self._sweep(number, sweep)[offset : offset + end - position])
            position += len(parts[-1])
        places, copies = np.divmod(np.arange(start, stop, dtype=np.int64), echo)
        items: Ints = np.concatenate(parts)[places - start // echo] * echo + copies
        return items

    def _find_sweep(self, number: int, sweep: int) -> Ints:
        order, ends = self._comb(number)
        counts = np.empty_like(ends)
        if self._sweep_length == self._draws:
            counts[order] = np.diff(ends, prepend=0)
        else:
            counts[order] = np.diff(np.searchsorted(self._teeth(sweep), ends), prepend=0)
        del order, ends
        samples, repeats = self._laid_out(counts, derive("sweep", self._seed, number, sweep))
        turn = (number * -(-self._draws // self._sweep_length) + sweep) * self._most_repeats
        turn %= max(1, _MOST_ITEMS // (self._population.samples * self._population.echo))
        items: Ints = (turn + repeats) * self._population.samples + samples
        return items

    def _teeth(self, sweep: int) -> Ints:
        """Those of one sweep, sorted. Golden steps round the comb give each sample a fair share."""
        draws, first = self._draws, sweep * self._sweep_length
        step = next(n for n in count(draws * _GOLDEN // _TURN) if math.gcd(n, draws) == 1)
        teeth = np.array([first * step % draws], np.int64)
        while len(teeth) < self._sweep_length:  # by doubling, since the products would overflow
            teeth = np.concatenate([teeth, (teeth + len(teeth) * step % draws) % draws])
        return np.sort(teeth[: min(self._sweep_length, draws - first)])

    def _drop_comb(self, number: int) -> tuple[Ints, Ints]:
        """The samples in their order under the comb, and the teeth up to the end of each."""
        one = 1 << (62 - self._draws.bit_length())
        order = self._under_comb(derive("comb", self._seed, number))
        # Rounded down, a little too far, and then the rest is shared out.
        lengths = (self._weights.expected(self._draws) * (one - one / 2**49)).astype(np.int64)[
            order
        ]
        drawn = np.flatnonzero(lengths)
        each, extra = divmod(self._draws * one - int(lengths.sum()), len(drawn))
        lengths[drawn] += each
        lengths[drawn[:extra]] += 1
        return order, (np.cumsum(lengths) + derive("offset", self._seed, number) % one) // one

    def _under_comb(self, key: int) -> Ints:
        """By stratum, and at random within each. One sort of packed keys beats a sort by two."""
        samples = np.arange(self._population.samples, dtype=np.int64)
        bits = np.uint64(len(samples).bit_length())
        present = np.flatnonzero(np.bincount(self._weights.strata))
        strata = np.zeros(present[-1] + 1, np.int64)
        strata[present] = np.argsort(np.argsort(scramble(present, key), kind="stable"))
        keys = strata.astype(np.uint64)[self._weights.strata] << np.uint64(64 - _STRATUM_BITS)
        keys |= scramble(samples, key) >> (np.uint64(_STRATUM_BITS) + bits) << bits
        keys |= samples.astype(np.uint64)
        keys.sort()
        return (keys & (np.uint64(1) << bits) - np.uint64(1)).astype(np.int64)

    def _laid_out(self, counts: Ints, key: int) -> tuple[Ints, Ints]:
        """The samples of a sweep in order, and which repeat of its sample each is.

        Neighbouring samples form a block, which is read in one go at a time of its own. It is
        visited again for the samples that come twice, again for those that come three times, and
        so on, at times that are spread over the sweep.
        """
        drawn = np.flatnonzero(counts)
        counts = counts[drawn]
        blocks = np.arange(len(drawn), dtype=np.int64) // self._block_length(counts)
        number = int(blocks[-1]) + 1
        ranks = np.arange(number) if self._order == "stored" else permutation(number, key)
        ends = np.cumsum(counts)
        repeats = np.arange(int(ends[-1]), dtype=np.int64) - np.repeat(ends - counts, counts)
        times = (np.repeat((ranks * _TURN // number)[blocks], counts) + repeats * _GOLDEN) % _TURN
        bits = len(times).bit_length()
        order = np.sort(times << bits | np.arange(len(times))) & (1 << bits) - 1
        return np.repeat(drawn, counts)[order], repeats[order]

    def _block_length(self, counts: Ints) -> int:
        if self._order == "samples":
            return 1
        # Other blocks must lie between the visits of one.
        fewest = max(FEWEST_BLOCKS, min(_FINEST_BLOCKS, 4 * int(counts.max())))
        length = max(1, min(BLOCK_BYTES // self._population.mean_bytes, len(counts) // fewest))
        # A stored sample whose parts lie in two blocks is read twice.
        return max(length, _FEWEST_CUT_SAMPLES * (self._population.parts - 1))
