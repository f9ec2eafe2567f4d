"""The Plan: from a few numbers about each source to the order of an epoch.

`Planner.plan(position)` is the whole contract. It returns a `LegPlan`, which gives each lane its
`arrivals` (what to read, in reading order) and its `departures` (the same items, in the order in
which they leave the shuffle buffer), from that position on. It needs no I/O, and every rank
computes the same plan by itself.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from wdsload.plan.buffer import Buffer, capacity_with_echo, capacity_with_parts
from wdsload.plan.cursors import Resumed, SourceCursor
from wdsload.plan.epoch import LegPlan, Position, plan_epoch
from wdsload.plan.hashing import Ints, derive
from wdsload.plan.lines import (
    Line,
    Order,
    Paged,
    Passes,
    PhasedBlend,
    Phases,
    Population,
    SampleNumbers,
    Shifted,
)
from wdsload.plan.schedule import Layout
from wdsload.plan.weighted import WeightedPasses, Weights

SPARES = 97  # the most samples that are tried in place of a bad one

_RESIDENT_BYTES = 64 * 10**6  # without a buffer whose size says what memory there is
_HEAD_START_BYTES = 1 << 22
_SHARES = 10**9
_MOST_RESIDENT_PARTS = 1 << 20
_FIRST_CUT = 4096  # items; see `Planner.cuts`
CHANGES_BEFORE_CUTS = 2
_FEW = 8  # sources; of more, each gives only a few items to a piece of the line
_SAMPLE_WEIGHT = 1 << 10  # in a buffer of samples; above 1 so that delays have fractions


@dataclass(frozen=True)
class Shuffle:
    """The size of the shuffle buffer, in samples or in bytes."""

    amount: int
    in_samples: bool


@dataclass(frozen=True)
class SourceSpec:
    """All that the order depends on, of one source."""

    population: Population
    seed: int
    shuffle: Shuffle | None
    seekable: bool  # any range of samples can be read by itself
    shuffled: bool  # the stored order is random already
    weight: float = 1.0  # in a mix
    weights: Weights | None = None  # of its samples
    cursor: SourceCursor | None = None  # where it goes on, in a mix that has changed
    draws: int | None = None  # of a weighted pass, if each epoch is one
    cuts: Callable[[Position, int, int], list[int]] | None = None  # if its items are groups

    @property
    def items_per_pass(self) -> int:
        return (self.draws or self.population.samples) * self.population.echo

    @property
    def buffer_bytes(self) -> int:
        if self.shuffle is None:
            return 0
        sample_bytes = self.population.mean_bytes * self.population.parts
        return self.shuffle.amount * (sample_bytes if self.shuffle.in_samples else 1)


@dataclass(frozen=True)
class Planner:
    """Plans epochs of `epoch_size` items, or of one pass, from an endless line of passes."""

    sources: tuple[SourceSpec, ...]
    seed: int
    epoch_size: int | None = None
    schedule: Phases = ()  # in place of the sources' weights

    @cached_property
    def items_per_pass(self) -> int:
        return sum(source.items_per_pass for source in self.sources)

    @cached_property
    def shares(self) -> list[float]:
        total = sum(source.weight for source in self.sources)
        return [source.weight / total for source in self.sources]

    @cached_property
    def phases(self) -> Phases:
        return self.schedule or ((0, whole_shares(self.shares)),)

    @cached_property
    def least_shares(self) -> list[float]:
        shares = np.array([shares for _, shares in self.phases], np.float64)
        least: list[float] = (shares / shares.sum(axis=1, keepdims=True)).min(axis=0).tolist()
        return least if self.schedule else self.shares

    @cached_property
    def cursors(self) -> list[SourceCursor]:
        return [s.cursor or SourceCursor(n, self._order(n)) for n, s in enumerate(self.sources)]

    def plan(self, position: Position, total: int | None = None) -> LegPlan:
        """The plan from `position` on. `total` stands in for the epoch's usual length."""
        start, total = self.span(position, total)
        line, cuts = Shifted(self.line(), start), self.cuts(position, start, total)
        return plan_epoch(line, total, self.buffer, self.seed, position, cuts)

    def cuts(self, position: Position, start: int, total: int) -> list[int]:
        """The counts of items at which the lanes have delivered just the start of the epoch.

        A schedule needs that wherever its shares change. So does a mix that is changed again and
        again: lanes and buffers then leave gaps only in a short piece of the line, which a state
        can list. The pieces double, so that reading is soon as sequential as ever.
        """
        cuts = [begin - start for begin, _ in self.phases]
        if (own := self.sources[0].cuts) and not self.epoch_size:
            cuts += [cut - start for cut in own(position, start, start + total)]
        if position.changes >= CHANGES_BEFORE_CUTS:
            cuts += [_FIRST_CUT << power for power in range(total.bit_length())]
        return [cut for cut in cuts if 0 < cut < total]

    def span(self, position: Position, total: int | None = None) -> tuple[int, int]:
        """Where on the line the epoch starts, and how many items it has."""
        total = total or self.epoch_size or self.items_per_pass
        epoch, start = position.anchor
        if position.epoch == epoch:
            return max(0, start), total + min(0, start)
        stride = self._stride(total, position.legs[0].layout) if self.epoch_size else total
        return max(0, start + (position.epoch - epoch) * stride), total

    def next_epoch(self, position: Position) -> Position:
        """The epoch after the one that `position` is in, once its last leg has run to the end."""
        epoch = position.epoch + 1
        if not self.epoch_size or self.sources[0].draws:
            return position.at_epoch(epoch)
        (start, total), layout = self.span(position), position.legs[-1].layout
        if len(position.legs) == 1 or not _carries_over(layout):
            return Position(epoch, anchor=(epoch, start + self._stride(total, layout)))
        # An earlier leg may have delivered the epoch's last items, which must not come again.
        plan = self.plan(position)
        length = plan.schedule.total
        left = length - self._stride(length, layout)
        last = self.line().take(start + total - left, start + total)
        is_left = plan.line.take(length - left, length) == last
        return Position(epoch, anchor=(epoch, start + total - int(is_left[::-1].cumprod().sum())))

    def is_resident(self, number: int) -> bool:
        """Whether an epoch goes round a source again, and it is small enough to stay in memory."""
        return self._residents[number]

    @cached_property
    def _residents(self) -> list[bool]:
        return [self._is_resident(*pair) for pair in zip(self.sources, self.shares, strict=True)]

    def _is_resident(self, source: SourceSpec, share: float) -> bool:
        if source.cursor and source.shuffle:
            return source.cursor.order == "samples"
        population, room = source.population, source.buffer_bytes or _RESIDENT_BYTES
        if population.parts > 1 and population.samples > _MOST_RESIDENT_PARTS:
            return False
        if source.weights:  # it comes back to some samples, and reads most of the others anyway
            drawn = int(np.count_nonzero(source.weights.whole))
            if drawn * population.mean_bytes > room:
                return False
            draws = (self.epoch_size or self.items_per_pass) * share / population.echo
            expected = source.weights.expected(max(1, round(draws))).clip(max=1) * _SAMPLE_WEIGHT
            return 2 * int(expected.astype(np.int64).sum()) >= drawn * _SAMPLE_WEIGHT
        if (self.epoch_size or 0) * share <= population.samples * population.echo:
            return False
        source = replace(source, population=population.measured)
        room = source.buffer_bytes or _RESIDENT_BYTES
        return population.samples == 1 or source.population.bytes <= room

    def _stride(self, total: int, layout: Layout) -> int:
        if self.sources[0].draws:  # its counts hold for a whole pass, so epochs keep to passes
            return self.items_per_pass
        left = total % (layout.world_size * layout.batch_size)
        return total - left if _carries_over(layout) else total

    def line(self) -> PhasedBlend:
        lines = list(map(self._line_of, self.sources, self.cursors))
        if len(lines) > _FEW:
            lines = list(map(Paged, lines))
        return PhasedBlend(lines, self.phases, self.seed)

    def _line_of(self, source: SourceSpec, cursor: SourceCursor) -> Line:
        population, seed = source.population, derive(source.seed, self.seed, cursor.number)
        line: Line = Passes(population, cursor.order, seed)
        if source.weights:
            draws = source.draws or population.samples
            line = WeightedPasses(population, source.weights, draws, cursor.order, seed)
        return Resumed(line, cursor) if source.cursor else line

    def _order(self, number: int) -> Order:
        source = self.sources[number]
        if source.shuffle is None:
            return "stored"
        if self.is_resident(number):
            return "samples"
        return "blocks" if source.weights or (source.seekable and not source.shuffled) else "shards"

    @cached_property
    def buffer(self) -> Buffer | None:
        sources = self.sources
        populations = [source.population for source in sources]
        shuffling = [number for number, source in enumerate(sources) if source.shuffle]
        if all(self.is_resident(number) and populations[number].echo == 1 for number in shuffling):
            return None
        echo = max(population.echo for population in populations)
        mean_bytes = max(population.mean_bytes for population in populations)
        head_start = None
        if all(source.shuffled for source in sources):
            head_start = max(1, _HEAD_START_BYTES // mean_bytes) * echo

        first = sources[0].shuffle
        weigh: Callable[[Ints], Ints]
        if len(sources) == 1 and first and first.in_samples:
            capacity = first.amount * populations[0].parts * _SAMPLE_WEIGHT
            mean_weight = part_weight = _SAMPLE_WEIGHT
            weigh = partial(np.full_like, fill_value=_SAMPLE_WEIGHT)
        else:
            capacity, mean_weight = max(source.buffer_bytes for source in sources), mean_bytes
            weigh = populations[0].bytes_of if len(sources) == 1 else _BytesOf(populations)
            shares = self.phases[0][1]
            sizes = (population.mean_bytes for population in populations)
            part_weight = sum(map(operator.mul, shares, sizes)) // sum(shares)
        if any(population.parts > 1 for population in populations):
            capacity = capacity_with_parts(capacity, echo, part_weight)
            return Buffer(capacity, weigh, part_weight, None, has_parts=True)
        return Buffer(capacity_with_echo(capacity, echo), weigh, mean_weight, head_start)


def whole_shares(shares: Sequence[float]) -> tuple[int, ...]:
    """Of fractions that add up to one. Only 0 becomes 0."""
    return tuple(max(1, round(share * _SHARES)) if share else 0 for share in shares)


def _carries_over(layout: Layout) -> bool:
    """What drop_last leaves of an epoch begins the next, unless the lanes are fixed."""
    return layout.drop_last and not layout.fixed_lanes


def spare_positions(total: int, key: int) -> list[int]:
    """Where, among `total` items, to look for one to repeat. Far apart: damage comes in runs."""
    first, stride = derive("spare", key), max(1, total // SPARES)
    return [(first + turn * stride) % total for turn in range(min(total, SPARES))]


class _BytesOf:
    """The size of each item of a blend, from one table of all the sources' shards."""

    def __init__(self, populations: list[Population]) -> None:
        self._samples_of = SampleNumbers(populations)
        pairs = zip(populations, self._samples_of.firsts, strict=True)
        self._starts = np.concatenate([each.starts[:-1] + first for each, first in pairs])
        self._bytes = np.concatenate([population.sample_bytes for population in populations])

    def __call__(self, items: Ints) -> Ints:
        samples = self._samples_of(items)
        sizes: Ints = self._bytes[np.searchsorted(self._starts, samples, side="right") - 1]
        return sizes
