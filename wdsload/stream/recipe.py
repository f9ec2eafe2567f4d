"""The Recipe: what the user asked for, as an immutable value.

It holds the sources, which say where samples come from, and the steps, which say what is done to
them. Each method of a Dataset returns a Dataset with a new Recipe. A Recipe reads nothing and keeps
no position, so it can be shared between threads and sent to workers.

Packed rows, batches of like samples and the batches of a mix are planned as single items. They are
a `Grouped` source, which holds the recipe of their samples.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wdsload.plan.cursors import SourceCursor
from wdsload.plan.groups import Groups
from wdsload.plan.lines import Phases, Population
from wdsload.plan.planner import Planner, SourceSpec
from wdsload.plan.stored_groups import StoredGroups
from wdsload.stream.grouping import Grouping
from wdsload.stream.source import Source
from wdsload.stream.stages.base import Stage
from wdsload.stream.stages.collate import Batched
from wdsload.stream.stages.functions import GeneratorStage, Select

MOST_ITEMS = 10**15  # in an epoch; items are numbered in 64 bits, through all epochs
MOST_ECHOES = 100_000  # a shuffle buffer has an entry for each copy
_FEW_PARTS = 16  # to a sample; more would often lie in two of the blocks of `StoredGroups`

Step = Stage | GeneratorStage | Batched


@dataclass(frozen=True, eq=False)
class Grouped:
    """A source whose items are groups of another recipe's samples: rows, or whole batches."""

    inner: "Recipe"  # it has a `grouping`
    stages: tuple[Stage, ...] = ()  # what only this source's rows or batches go through
    weight: float = 1.0  # in a mix
    cursor: SourceCursor | None = None  # in a mix that has changed: where it goes on

    @property
    def skips(self) -> bool:
        return all(source.skips for source in self.inner.leaves)

    @cached_property
    def spec(self) -> SourceSpec:
        groups, first = self.inner.groups, self.inner.leaves[0]
        size = max(1, first.population.bytes // max(1, groups.total))
        if groups.samples != first.count:
            size = max(1, first.population.mean_bytes * groups.samples // max(1, groups.total))
        return SourceSpec(
            Population(np.array([0, groups.total]), np.array([size])),
            first.seed,
            shuffle=None,  # groups come shuffled, if they should
            seekable=True,
            shuffled=True,
            weight=self.weight,
            cursor=self.cursor,
            cuts=groups.cuts,
        )


@dataclass(frozen=True)
class Mix:
    unused: tuple[tuple[int, Source | Grouped], ...] = ()  # of weight 0, each with its place
    # The sources that a loaded state knew, and that give nothing at present.
    inactive: tuple[tuple[SourceCursor, Mapping[str, Any]], ...] = ()
    schedule: Phases = ()  # by the items of the whole run
    delivered: int = 0  # by the run, before the mix was last changed

    @property
    def phases(self) -> Phases:
        """The schedule, by positions on the line."""
        begun = [(0, shares) for start, shares in self.schedule if start <= self.delivered]
        later = [(start - self.delivered, shares) for start, shares in self.schedule[len(begun) :]]
        return (*begun[-1:], *later)


@dataclass(frozen=True, eq=False)
class Recipe:
    """The steps fall into three runs: `filters`, then `sample_stages`, then `batch_stages`."""

    sources: tuple[Source | Grouped, ...]
    seed: int
    epoch_size: int | None
    rank: int | None
    world_size: int | None
    lanes: int | None
    steps: tuple[Step, ...] = ()
    even: bool = True  # of an unbatched stream
    mix: Mix | None = None  # set by mix(), even for one source
    group: int | None = None  # the first global rank of the process group that was passed
    grouping: Grouping | None = None  # of the inner recipe of a `Grouped`
    excluded: frozenset[str] = frozenset()  # keys

    @cached_property
    def leaves(self) -> tuple[Source, ...]:
        """The sources that have shards, at any depth."""
        each = (s.inner.leaves if isinstance(s, Grouped) else (s,) for s in self.sources)
        return tuple(source for sources in each for source in sources)

    @property
    def inner(self) -> "Recipe | None":
        """The recipe of its samples, if it is the groups of one and no mix."""
        first = self.sources[0]
        return first.inner if isinstance(first, Grouped) and not self.mix else None

    @cached_property
    def makes_batches(self) -> bool:
        """Whether its sources give whole batches."""
        first = self.sources[0]
        return isinstance(first, Grouped) and first.inner.batched is not None

    @cached_property
    def filters(self) -> tuple[Step, ...]:
        """The steps up to the last one that may change the count. The Reader runs these."""
        changing = (
            n for n, step in enumerate(self.steps) if isinstance(step, Select | GeneratorStage)
        )
        return self.steps[: max(changing, default=-1) + 1]

    @cached_property
    def batched(self) -> Batched | None:
        """The batching that the plan does: one that no filter follows."""
        if self.makes_batches:
            own = [s.inner.batched for s in self.sources if isinstance(s, Grouped)]
            drop_last = any(batched.drop_last for batched in own if batched)
            return Batched(0, drop_last, even=any(batched.even for batched in own if batched))
        planned = self.steps[len(self.filters) :]
        return next((step for step in planned if isinstance(step, Batched)), None)

    @cached_property
    def sample_stages(self) -> tuple[Stage, ...]:
        stop = self._batched_at()
        return tuple(s for s in self.steps[len(self.filters) : stop] if isinstance(s, Stage))

    @cached_property
    def batch_stages(self) -> tuple[Stage, ...]:
        return tuple(s for s in self.steps[self._batched_at() :] if isinstance(s, Stage))

    @cached_property
    def all_steps(self) -> tuple[Step, ...]:
        steps: list[Step] = []
        for source in self.sources:
            steps += source.inner.all_steps if isinstance(source, Grouped) else ()
            steps += source.stages
        return (*steps, *self.steps)

    @cached_property
    def normalizes(self) -> bool:
        return any(isinstance(step, Stage) and step.normalizes for step in self.all_steps)

    @cached_property
    def has_user_code(self) -> bool:
        return any(is_user_code(step) for step in self.all_steps)

    @cached_property
    def is_random(self) -> bool:
        """Whether one epoch differs from another, as far as can be known."""
        epoch_size = self.epoch_size or (self.inner and self.inner.epoch_size)
        reorders = epoch_size or any(source.shuffle or source.weights for source in self.leaves)
        return bool(reorders) or any(isinstance(s, Stage) and s.is_random for s in self.all_steps)

    @cached_property
    def has_parts(self) -> bool:
        return any(isinstance(source, Source) and source.parts for source in self.sources)

    @cached_property
    def has_counts(self) -> bool:
        """Whether it is known how many samples the shards hold."""
        return all(source.catalog.counts is not None for source in self.leaves)

    @property
    def counted(self) -> bool:
        """Whether it is known how many samples come out."""
        return self.has_counts and not self.filters

    @cached_property
    def planner(self) -> Planner:
        specs = tuple(source.spec for source in self.sources)
        if specs[0].weights and self.epoch_size and not self.mix:
            specs = (replace(specs[0], draws=-(-self.epoch_size // specs[0].population.echo)),)
        return Planner(specs, self.seed, self.epoch_size, self.mix.phases if self.mix else ())

    @cached_property
    def groups(self) -> Groups:
        assert self.grouping
        first = self.sources[0]
        if isinstance(first, Grouped) or first.measure is None:
            return self.grouping.of_line(self.planner, self.leaves, are_measured=False)
        if self.mix or first.weights or first.echo > 1 or first.population.parts > _FEW_PARTS:
            return self.grouping.of_line(self.planner, self.leaves, are_measured=True)
        return self.grouping.of_stored(first)

    @cached_property
    def epoch_items(self) -> int:
        """Samples, rows or batches, over all ranks. Only for shards with counts."""
        inner = self.inner
        if inner and inner.epoch_size and isinstance(groups := inner.groups, StoredGroups):
            return -(-inner.epoch_size * groups.total // groups.samples)  # as many on average
        return self.epoch_size or self.planner.items_per_pass

    def grouped(self, grouping: Grouping, *stages: Stage) -> "Recipe":
        """The recipe whose items are this one's groups."""
        source = Grouped(replace(self, grouping=grouping), stages)
        return replace(self, sources=(source,), epoch_size=None, steps=(), mix=None)

    def with_inner(self, inner: "Recipe") -> "Recipe":
        (source,) = self.sources
        assert isinstance(source, Grouped)
        return replace(self, sources=(replace(source, inner=inner),))

    def with_each(self, change: Callable[[Source | Grouped], Source | Grouped]) -> "Recipe":
        """With a change to each of its own sources, the unused ones too."""
        mix = self.mix
        if mix:
            mix = replace(mix, unused=tuple((n, change(source)) for n, source in mix.unused))
        return replace(self, sources=tuple(map(change, self.sources)), mix=mix)

    def with_each_source(self, change: Callable[[Source], Source]) -> "Recipe":
        """With a change to each source that has shards. It is itself if none has changed."""
        changes = []

        def changed(source: Source | Grouped) -> Source | Grouped:
            if isinstance(source, Source):
                new: Source | Grouped = change(source)
            else:
                inner = source.inner.with_each_source(change)
                new = source if inner is source.inner else replace(source, inner=inner)
            changes.append(new is not source)
            return new

        recipe = self.with_each(changed)
        return recipe if any(changes) else self

    def _batched_at(self) -> int:
        if self.makes_batches:
            return 0
        if self.batched is None:
            return len(self.steps)
        return self.steps.index(self.batched, len(self.filters))


def is_user_code(step: Step) -> bool:
    if isinstance(step, Stage):
        return step.is_user_code
    return isinstance(step, GeneratorStage) or step.collate_fn is not None
