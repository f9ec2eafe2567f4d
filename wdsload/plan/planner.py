"""The Plan: from a few numbers about each source to the order of an epoch.

`Planner.plan(position)` is the whole contract. It returns a `LegPlan`, which gives each lane its
`arrivals` (what to read, in reading order) and its `departures` (the same items, in the order in
which they leave the shuffle buffer), from that position on. It needs no I/O, and every rank
computes the same plan by itself.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from wdsload.plan.buffer import Buffer, capacity_with_echo
from wdsload.plan.epoch import LegPlan, Position, plan_epoch
from wdsload.plan.hashing import Ints, derive
from wdsload.plan.lines import Blend, Line, Order, Passes, Population, Shifted
from wdsload.plan.schedule import Layout

SPARES = 97  # the most samples that are tried in place of a bad one

_RESIDENT_BYTES = 64 * 10**6  # without a buffer whose size says what memory there is
_HEAD_START_BYTES = 1 << 22
_SHARES = 10**9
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
    weight: float = 1.0

    @property
    def buffer_bytes(self) -> int:
        if self.shuffle is None:
            return 0
        return self.shuffle.amount * (self.population.mean_bytes if self.shuffle.in_samples else 1)


@dataclass(frozen=True)
class Planner:
    """Plans epochs of `epoch_size` items, or of one pass, from an endless line of passes."""

    sources: tuple[SourceSpec, ...]
    seed: int
    epoch_size: int | None = None

    @cached_property
    def items_per_pass(self) -> int:
        return sum(source.population.samples * source.population.echo for source in self.sources)

    @cached_property
    def shares(self) -> list[float]:
        total = sum(source.weight for source in self.sources)
        return [source.weight / total for source in self.sources]

    def plan(self, position: Position, total: int | None = None) -> LegPlan:
        """The plan from `position` on. `total` stands in for the epoch's usual length."""
        total = total or self.epoch_size or self.items_per_pass
        line = Shifted(self._line(), self._start_of(position, total))
        return plan_epoch(line, total, self._buffer(), self.seed, position)

    def next_epoch(self, position: Position) -> Position:
        """The epoch after the one that `position` is in, once its last leg has run to the end."""
        epoch, total = position.epoch + 1, self.epoch_size
        if not total:
            return Position(epoch)
        start, layout = self._start_of(position, total), position.legs[-1].layout
        if len(position.legs) == 1 or not _carries_over(layout):
            return Position(epoch, anchor=(epoch, start + _stride(total, layout)))
        # An earlier leg may have delivered the epoch's last items, which must not come again.
        plan = self.plan(position)
        length = plan.schedule.total
        left = length - _stride(length, layout)
        last = self._line().take(start + total - left, start + total)
        is_left = plan.line.take(length - left, length) == last
        return Position(epoch, anchor=(epoch, start + total - int(is_left[::-1].cumprod().sum())))

    def is_resident(self, number: int) -> bool:
        """Whether an epoch goes round a source again, and it is small enough to stay in memory."""
        source = self.sources[number]
        population = source.population
        if (self.epoch_size or 0) * self.shares[number] <= population.samples * population.echo:
            return False
        room = source.buffer_bytes or _RESIDENT_BYTES
        return population.samples == 1 or population.bytes <= room

    def _start_of(self, position: Position, total: int) -> int:
        epoch, start = position.anchor
        stride = _stride(total, position.legs[0].layout) if self.epoch_size else total
        return start + (position.epoch - epoch) * stride

    def _line(self) -> Line:
        lines = [
            Passes(source.population, self._order(number), derive(source.seed, self.seed, number))
            for number, source in enumerate(self.sources)
        ]
        return Blend(lines, [max(1, round(share * _SHARES)) for share in self.shares], self.seed)

    def _order(self, number: int) -> Order:
        source = self.sources[number]
        if source.shuffle is None:
            return "stored"
        if self.is_resident(number):
            return "samples"
        return "blocks" if source.seekable and not source.shuffled else "shards"

    def _buffer(self) -> Buffer | None:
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
            capacity, mean_weight = first.amount * _SAMPLE_WEIGHT, _SAMPLE_WEIGHT
            weigh = partial(np.full_like, fill_value=_SAMPLE_WEIGHT)
        else:
            capacity, mean_weight = max(source.buffer_bytes for source in sources), mean_bytes
            weigh = partial(_bytes_of, populations)
        return Buffer(capacity_with_echo(capacity, echo), weigh, mean_weight, head_start)


def _carries_over(layout: Layout) -> bool:
    """What drop_last leaves of an epoch begins the next, unless the lanes are fixed."""
    return layout.drop_last and not layout.fixed_lanes


def _stride(total: int, layout: Layout) -> int:
    left = total % (layout.world_size * layout.batch_size)
    return total - left if _carries_over(layout) else total


def spare_positions(total: int, key: int) -> list[int]:
    """Where, among `total` items, to look for one to repeat. Far apart: damage comes in runs."""
    first, stride = derive("spare", key), max(1, total // SPARES)
    return [(first + turn * stride) % total for turn in range(min(total, SPARES))]


def _bytes_of(populations: list[Population], items: Ints) -> Ints:
    own_items, origins = np.divmod(items, len(populations))
    sizes = np.empty_like(items)
    for number, population in enumerate(populations):
        chosen = origins == number
        sizes[chosen] = population.bytes_of(own_items[chosen])
    return sizes
