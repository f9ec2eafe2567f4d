"""The groups of any line: of a mix, of weighted samples, of echoes or of parts.

A window is a stretch of the line, so it is read just as the line would be, and holds each source
in its share. A pass is one epoch of the line. Its samples are drawn anew each time, so the groups
that it needs vary a little. Every pass gets one number, a few deviations above the usual need, and
spreads its samples over that many groups. In the rare pass that needs even more, the last samples
wait for the next.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.errors import UsageError
from wdsload.plan.epoch import Position
from wdsload.plan.group_rules import BestFit, ByBucket, ByLength, Lengths, Rule, split_to
from wdsload.plan.groups import GOLDEN, Groups, even_cuts
from wdsload.plan.hashing import Hashes, Ints, below, scramble
from wdsload.plan.lines import Line, SampleNumbers, items_at
from wdsload.plan.planner import CHANGES_BEFORE_CUTS, Planner

MOST_SAMPLES = 10**8  # in a pass, since each process goes through them all to count their groups

_PROBED_SAMPLES, _MOST_PROBES, _ENOUGH_PROBES = 1 << 18, 16, 8
_FEWEST_GROUPS, _GROUPS_WANTED, _MOST_GROUPS = 16, 100, 400  # in a window
_SHORT_WINDOW, _LONGEST_WINDOW = 1024, 1 << 17
_WINDOWS_WANTED = 32  # a window that two lanes share is read twice, so short epochs have short ones
_MOST_LAYERS = 32


class _Pass(NamedTuple):
    edges: Ints  # where each window starts on the line, then where the last one stops
    counts: Ints  # of each window: the groups that it needs; or each bucket's samples up to its end
    needs: Ints  # the fewest groups that each window can make
    room: Ints  # how many more it could make
    variance: float  # of the sum of `needs`, if its samples were drawn again


class LineGroups(Groups):
    """A sample's place is its position on the line.

    `values` are the lengths or the buckets of all the sources' samples; None for plain batches.
    """

    def __init__(
        self,
        rule: Rule,
        planner: Planner,
        values: Lengths | None,
        memory: int,
        seed: int | None,
    ) -> None:
        super().__init__(seed)
        self._rule = rule
        self._planner = planner
        self._values = values
        self._samples_of = SampleNumbers([source.population for source in planner.sources])
        self._memory = memory
        self._echo = max(source.population.echo for source in planner.sources)
        self.samples = planner.epoch_size or planner.items_per_pass
        if planner.sources[0].draws:  # its counts hold for a whole pass
            self.samples = planner.items_per_pass
        if self.samples > MOST_SAMPLES and not self._is_one_bucket:
            raise UsageError(
                f"An epoch of {self.samples:,} samples is too long to count its batches or rows; "
                f"the limit is {MOST_SAMPLES:,}. Pass a smaller epoch_size: each epoch goes on "
                "where the last one stopped."
            )

    @cached_property
    def total(self) -> int:
        if not self.samples:
            return 0
        probes = [self._kept_counts(*self._usual_span(number)) for number in self._probes()]
        needs = [int(probe.needs.sum()) for probe in probes]
        if len(probes) >= _ENOUGH_PROBES and len(self._planner.phases) == 1:
            variance = len(needs) * sum(n * n for n in needs) - sum(needs) ** 2
            margin = 1 + math.ceil(3 * math.sqrt(variance) / len(needs))
        else:
            margin = 1 + math.ceil(6 * math.sqrt(max(probe.variance for probe in probes)))
        if not isinstance(rule := self._rule, ByBucket):
            return min(self.samples, max(needs) + margin)
        if self._is_one_bucket or self._passes_are_alike:
            return needs[0]
        short = rule.buckets * (rule.size - 1)  # the most samples that last batches can lack
        if rule.drop_last:
            surely = math.ceil((self.samples - short) / rule.size)
            return max(surely, min(needs) - margin, min(1, *needs))
        return min(self.samples, (self.samples + short) // rule.size, max(needs) + margin)

    @cached_property
    def digest(self) -> str:
        values = np.empty(0) if self._values is None else self._values
        return xxh3_64_hexdigest(values.astype("<f8").tobytes())

    def items_at(self, places: Ints) -> Ints:
        return items_at(self._kept_line, places)

    def cuts(self, position: Position, start: int, stop: int) -> list[int]:
        cuts = []
        if position.changes >= CHANGES_BEFORE_CUTS:
            firsts = self._firsts(0).tolist()
            cuts = [firsts[1 << power] for power in range((len(firsts) - 1).bit_length())]
        for begin, _ in self._planner.phases[1:]:
            number = begin // self.samples
            if start // self.total <= number <= (stop - 1) // self.total:
                window = self._kept_passes(number).edges[:-1].searchsorted(begin)
                cuts.append(number * self.total + int(self._firsts(number)[window]))
        return cuts

    def step_quantiles(self, steps: Ints, key: int) -> Hashes:
        """Sources may differ in length, so any few steps must have all lengths in their share."""
        quantiles: Hashes = steps.astype(np.uint64) * GOLDEN + np.uint64(key)
        return quantiles

    def end_of(self, number: int) -> int:
        """The position on the line after a pass."""
        start, stop = self._usual_span(number)
        while excess := self._excess(self._kept_counts(start, stop)):
            stop -= excess
        return stop

    @property
    def _is_one_bucket(self) -> bool:
        return isinstance(self._rule, ByBucket) and self._rule.buckets == 1

    @property
    def _passes_are_alike(self) -> bool:
        first, *others = self._planner.sources
        is_whole = self.samples % first.items_per_pass == 0
        return is_whole and not (others or first.weights or first.cursor)

    @cached_property
    def _kept_line(self) -> Line:
        return self._planner.line()

    @cached_property
    def _kept_counts(self) -> Callable[[int, int], _Pass]:
        return lru_cache(_MOST_PROBES)(self._count)

    @cached_property
    def _kept_passes(self) -> Callable[[int], _Pass]:
        return lru_cache(4)(self._fit)

    def _values_of(self, items: Ints) -> Lengths:
        if self._values is None:
            return np.zeros_like(items)
        return self._values[self._samples_of(items)]

    def _usual_span(self, number: int) -> tuple[int, int]:
        return number * self.samples, (number + 1) * self.samples

    def _probes(self) -> list[int]:
        """The passes from which the usual need is taken: the first few, and those of each phase."""
        if self._is_one_bucket:
            return [0]
        count = min(_MOST_PROBES, max(1, _PROBED_SAMPLES // self.samples))
        later = {
            begin // self.samples + more for begin, _ in self._planner.phases[1:] for more in (0, 1)
        }
        chosen = sorted(later, reverse=True)[:: len(later) // _MOST_PROBES + 1]
        return sorted({*range(count), *chosen})

    def _excess(self, counted: _Pass) -> int:
        """About how many samples too many a pass has. Below 0: too few, for only full batches."""
        excess = int(counted.needs.sum()) - self.total
        if isinstance(self._rule, ByBucket) and self._rule.drop_last:
            return min(0, excess)
        return max(0, excess) * max(1, self.samples // (2 * max(1, self.total)))

    def _fit(self, number: int) -> _Pass:
        counted = self._kept_counts(self.end_of(number - 1) if number else 0, self.end_of(number))
        if self._excess(counted):
            raise UsageError(
                f"The samples of epoch {number} are so unlike those of the first that they do not "
                f"make the same {self.total:,} batches or rows. That happens to data that is "
                "stored sorted by length or shape. Call shuffle(), or pass a larger epoch_size."
            )
        return counted

    def _firsts(self, number: int) -> Ints:
        counted = self._kept_passes(number)
        ends = np.cumsum(_with_spare(counted.needs, counted.room, self.total))
        return np.concatenate([[0], np.minimum(ends, self.total)])

    @cached_property
    def _group_size(self) -> float:
        if isinstance(self._rule, ByBucket):
            return self._rule.size
        lengths = self._values_of(self._kept_line.take(0, min(self.samples, _SHORT_WINDOW)))
        mean = max(math.fsum(lengths) / len(lengths), 1e-9)  # fsum rounds alike on every machine
        return min(_LONGEST_WINDOW, max(1.0, self._rule.budget / mean))

    @cached_property
    def window_samples(self) -> int:
        shares, size = self._planner.phases[0][1], self._group_size
        pairs = zip(shares, self._planner.sources, strict=True)
        item_bytes = sum(n * s.population.mean_bytes / s.population.echo for n, s in pairs)
        least = max(_SHORT_WINDOW, _GROUPS_WANTED * size) * self._echo
        most = _LONGEST_WINDOW if self._is_one_bucket else _MOST_GROUPS * size * self._echo
        wanted = max(least, min(most, self.samples // _WINDOWS_WANTED))
        fitting = self._memory * sum(shares) / item_bytes
        return int(max(_FEWEST_GROUPS * size, min(wanted, fitting, _LONGEST_WINDOW)))

    def _count(self, start: int, stop: int) -> _Pass:
        changes = [begin for begin, _ in self._planner.phases if start < begin < stop]
        starts = [
            low + even_cuts(high - low, math.ceil((high - low) / self.window_samples))[:-1]
            for low, high in pairwise([start, *changes, stop])
        ]
        edges = np.concatenate([*starts, [stop]])
        if isinstance(self._rule, ByBucket):
            return self._count_buckets(self._rule, edges)
        needs, variance = [], 0.0
        for low, high in pairwise(edges.tolist()):
            lengths, layers = self._layers(low, high)
            needs.append(sum(self._rule.needed(lengths[layer]) for layer in layers))
            # In whole thousandths of a group, whose sums are the same on every machine.
            costs = np.rint(np.minimum(lengths / self._rule.budget, 1) * 1000).astype(np.int64)
            variance += (int(costs @ costs) - int(costs.sum()) ** 2 / len(costs)) / 1e6
        counts = np.array(needs, np.int64)
        if len(counts) > 2:  # neighbouring samples may be alike, which whole windows then show
            steps = np.diff(counts * self.window_samples // np.diff(edges))
            variance = max(variance, int(steps @ steps) / 2)
        return _Pass(edges, counts, counts, np.diff(edges) - counts, variance)

    def _count_buckets(self, rule: ByBucket, edges: Ints) -> _Pass:
        counts = np.diff(edges)[:, None]
        if not self._is_one_bucket:
            windows = (self._buckets(edges, window)[1] for window in range(len(counts)))
            counts = np.stack([np.bincount(own, minlength=rule.buckets) for own in windows])
        totals = np.cumsum(counts, axis=0)
        needs = np.diff(rule.groups_up_to(totals), prepend=0)
        taken = needs * rule.size
        taken[-1] = totals[-1].sum() - taken[:-1].sum()
        return _Pass(edges, totals, needs, taken - needs, rule.buckets / 12)

    def _buckets(self, edges: Ints, window: int) -> tuple[Ints, Lengths]:
        start, stop = edges[window : window + 2].tolist()
        return np.arange(start, stop), self._values_of(self._kept_line.take(start, stop))

    def _layers(self, start: int, stop: int) -> tuple[Lengths, list[Ints]]:
        """A window's lengths, and its offsets in layers that are grouped apart.

        The repeats of a sample are equally long, and would land in one group. So they are dealt
        to different layers.
        """
        items = self._kept_line.take(start, stop)
        samples = self._samples_of(items)
        order = np.argsort(samples, kind="stable")
        is_first = np.diff(samples[order], prepend=-1) != 0
        repeats = np.empty_like(order)
        repeats[order] = np.arange(len(order)) - np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        most = min(_MOST_LAYERS, max(self._echo, int(len(items) / self._group_size) // 2))
        count = min(int(repeats.max()) + 1, most)
        numbers = (below(count, scramble(samples, start)) + repeats) % count
        layers = (np.flatnonzero(numbers == number) for number in range(count))
        return self._values_of(items), [layer for layer in layers if len(layer)]

    def _groups_in(self, number: int, window: int, key: int | None) -> list[Ints]:
        counted = self._kept_passes(number)
        quota = int(np.diff(self._firsts(number)[window : window + 2])[0])
        if isinstance(self._rule, ByBucket):
            return self._by_bucket(self._rule, counted, window, quota, key)
        start, stop = counted.edges[window : window + 2].tolist()
        return [group + start for group in self._by_length(self._rule, start, stop, quota, key)]

    def _by_length(
        self, rule: ByLength | BestFit, start: int, stop: int, quota: int, key: int | None
    ) -> list[Ints]:
        lengths, layers = self._layers(start, stop)
        needs = np.array([rule.needed(lengths[layer]) for layer in layers])
        quotas = _with_spare(needs, np.array(list(map(len, layers))) - needs, quota).tolist()
        groups = [
            layer[group]
            for layer, own_quota in zip(layers, quotas, strict=True)
            for group in rule.cut([lengths[layer]], own_quota, key)
        ]
        return sorted(groups, key=lambda group: -lengths[group].max())

    def _by_bucket(
        self, rule: ByBucket, counted: _Pass, window: int, quota: int, key: int | None
    ) -> list[Ints]:
        groups: list[Ints] = []
        for _, places in rule.taken_by(
            window, counted.counts, lambda each: self._buckets(counted.edges, each)
        ):
            samples = self._samples_of(self.items_at(places))
            if key is None and len(np.unique(samples)) == len(samples):
                groups += np.split(places, range(rule.size, len(places), rule.size))
                continue
            # Dealt like cards, with a sample's repeats in a row, so that they part.
            places = places[np.argsort(scramble(samples, key or 0), kind="stable")]
            count = math.ceil(len(places) / rule.size)
            hands = np.arange(count * rule.size) % count
            last = np.flatnonzero(hands == count - 1)
            hands = np.delete(hands, last[len(last) - (len(hands) - len(places)) :])
            by_hand = places[np.argsort(hands, kind="stable")]
            groups += np.split(by_hand, range(rule.size, len(places), rule.size))
        if len(groups) <= quota:
            return split_to(groups, quota)
        kept = np.sort(np.argsort(scramble(np.arange(len(groups)), key or 0))[:quota])
        return [groups[number] for number in kept.tolist()]

    def _make(self, number: int, window: int) -> list[Ints]:
        if self._is_one_bucket and self.seed is None:  # plain batches keep the stored order
            return self._groups_in(number, window, None)
        return super()._make(number, window)


def _with_spare(needs: Ints, room: Ints, total: int) -> Ints:
    """`needs`, with what they leave of `total` shared out in proportion to `room`."""
    spare = max(0, total - int(needs.sum()))
    quotas: Ints = needs + np.diff(np.cumsum(room) * spare // max(1, int(room.sum())), prepend=0)
    return quotas
