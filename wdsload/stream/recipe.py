"""The Recipe: what the user asked for, as an immutable value.

It holds the sources, which say where samples come from, and the steps, which say what is done to
them. Each method of a Dataset returns a Dataset with a new Recipe. A Recipe reads nothing and keeps
no position, so it can be shared between threads and sent to workers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from wdsload.codecs.limits import Limits
from wdsload.columns.reading import Columns
from wdsload.columns.views import View
from wdsload.errors import UsageError
from wdsload.format import Catalog, ShardReader
from wdsload.format.fields import matching
from wdsload.plan.cursors import SourceCursor
from wdsload.plan.groups import Groups
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import Population
from wdsload.plan.planner import Planner, Shuffle, SourceSpec
from wdsload.plan.weighted import Weights
from wdsload.storage import Storage
from wdsload.stream.grouping import Grouping
from wdsload.stream.growth import growth_of
from wdsload.stream.stages.base import Stage, alternatives
from wdsload.stream.stages.collate import Batched
from wdsload.stream.stages.functions import GeneratorStage, Select

MOST_ITEMS = 10**15  # in an epoch; items are numbered in 64 bits, through all epochs
MOST_ECHOES = 100_000  # a shuffle buffer has an entry for each copy

Step = Stage | GeneratorStage | Batched


@dataclass(frozen=True, eq=False)
class Source:
    """Some shards, and how to read them. Only a mix has more than one."""

    view: View
    limits: Limits
    seed: int
    skips: bool  # on_error="skip"
    max_errors: int
    weights: Weights | None = None  # of the selected samples
    echo: int = 1
    shuffle: Shuffle | None = None
    stages: tuple[Stage, ...] = ()  # in a mix: what only this source's samples go through
    weight: float = 1.0  # in a mix
    cursor: SourceCursor | None = None  # in a mix that has changed: where it goes on
    grouping: Grouping | None = None  # into packed rows, or batches of varying size
    saved_growth: int | None = None  # as a loaded state has it

    @property
    def catalog(self) -> Catalog:
        return self.view.catalog

    @property
    def storage(self) -> Storage:
        return self.view.storage

    @property
    def columns(self) -> Columns:
        return self.view.columns

    @property
    def fields(self) -> list[str] | None:
        """The fields that are read or joined, if an index lists them."""
        return self.view.field_names

    def with_fields(self, fields: str | Sequence[str] | None) -> "Source":
        if fields is None:
            return self
        if not isinstance(fields, Sequence):
            raise UsageError(f'fields must be a list such as ["jpg", "cls"], not {fields!r}.')
        groups = [alternatives(name) for name in ([fields] if isinstance(fields, str) else fields)]
        for names in groups:
            if self.fields is not None and not matching(self.fields, names):
                raise UsageError(
                    f"fields= asks for {';'.join(names)!r}, but the data has only {self.fields}."
                )
        patterns = tuple(name for names in groups for name in names)
        return replace(self, view=self.view.with_fields(patterns))

    def narrowed(self, positions: Ints) -> "Source":
        """Only the samples at these positions, which ascend."""
        weights = self.weights and self.weights.narrowed(positions)
        return replace(self, view=self.view.narrowed(positions), weights=weights)

    def shard_reader(self, steps: Sequence[object], cache_share: float = 1.0) -> ShardReader:
        """A reader of what these steps need."""
        return ShardReader(
            self.storage,
            self.limits.max_member_size,
            fields=self.view.fields,
            cache_share=cache_share,
            entry_points=any(isinstance(s, Stage) and s.uses_entry_points for s in steps),
        )

    @cached_property
    def growth(self) -> int:
        """How many times larger the samples that are drawn are than their shards' mean."""
        if self.saved_growth:
            return self.saved_growth
        return growth_of(self.view, self.weights)

    def with_growth(self, growth: int) -> "Source":
        return self if growth == self.growth else replace(self, saved_growth=growth)

    @cached_property
    def stored(self) -> Population:
        """Every sample in the shards. Only for shards with counts."""
        counts = self.catalog.counts
        assert counts is not None
        sample_bytes = np.maximum(1, self.catalog.sizes // np.maximum(1, counts))
        sample_bytes += sum(join.sample_bytes for join in self.view.joins)
        return Population(self.view.selection.stored_starts, sample_bytes, self.echo)

    @cached_property
    def population(self) -> Population:
        """The samples that are selected, which are those that the plan numbers."""
        sizes = self.stored.sample_bytes * self.growth
        measure = self._true_sample_bytes if self.catalog.measure else None
        return Population(self.view.selection.starts, sizes, self.echo, measure)

    def _true_sample_bytes(self, shards: Ints) -> Ints:
        assert self.catalog.counts is not None
        counts = np.maximum(1, self.catalog.counts[shards])
        return np.maximum(1, self.catalog.true_sizes(shards) // counts)

    def measured(self) -> "Source":
        """With every shard's true size, where some were estimated. A mix's plan needs them all."""
        if self.catalog.measure is None:
            return self
        catalog = replace(self.catalog, sizes=self.catalog.true_sizes(), measure=None)
        return replace(self, view=replace(self.view, catalog=catalog))

    def stored_numbers(self, samples: Ints) -> Ints:
        """Where samples of the population stand among all that are stored."""
        return self.view.selection.take(samples)

    @cached_property
    def groups(self) -> Groups | None:
        if self.grouping is None:
            return None
        return self.grouping.groups(self.view, self.population.mean_bytes, self.shuffle, self.seed)

    @cached_property
    def spec(self) -> SourceSpec:
        if groups := self.groups:  # they are the plan's items, and come shuffled if they should
            size = max(1, self.population.bytes // max(1, groups.total))
            items = Population(np.array([0, groups.total]), np.array([size]))
            return SourceSpec(items, self.seed, None, True, True, self.weight, None, self.cursor)
        population = self.weights.as_one_shard(self.population) if self.weights else self.population
        facts = (self.seed, self.shuffle, self.catalog.seekable, self.catalog.shuffled)
        return SourceSpec(population, *facts, self.weight, self.weights, self.cursor)


@dataclass(frozen=True)
class Mix:
    """The sources of a mix that give nothing at present."""

    unused: tuple[tuple[int, Source], ...] = ()  # of weight 0, each with its place in the list
    resting: tuple[tuple[SourceCursor, Mapping[str, Any]], ...] = ()  # as a loaded state knew them


@dataclass(frozen=True, eq=False)
class Recipe:
    """The steps fall into three runs: `filters`, then `sample_stages`, then `batch_stages`."""

    sources: tuple[Source, ...]
    seed: int
    epoch_size: int | None
    rank: int | None
    world_size: int | None
    lanes: int | None
    steps: tuple[Step, ...] = ()
    even: bool = True  # of an unbatched stream
    mix: Mix | None = None  # set by mix(), even for one source
    group: int | None = None  # the first global rank of the process group that was passed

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
        return (*(stage for source in self.sources for stage in source.stages), *self.steps)

    @cached_property
    def normalizes(self) -> bool:
        return any(isinstance(step, Stage) and step.normalizes for step in self.all_steps)

    @cached_property
    def has_user_code(self) -> bool:
        return any(is_user_code(step) for step in self.all_steps)

    @cached_property
    def is_random(self) -> bool:
        """Whether one epoch differs from another, as far as can be known."""
        reorders = self.epoch_size or any(s.shuffle or s.weights for s in self.sources)
        return bool(reorders) or any(isinstance(s, Stage) and s.is_random for s in self.all_steps)

    @cached_property
    def has_counts(self) -> bool:
        """Whether it is known how many samples the shards hold."""
        return all(source.catalog.counts is not None for source in self.sources)

    @property
    def counted(self) -> bool:
        """Whether it is known how many samples come out."""
        return self.has_counts and not self.filters

    @cached_property
    def planner(self) -> Planner:
        specs = tuple(source.spec for source in self.sources)
        if specs[0].weights and self.epoch_size and not self.mix:
            specs = (replace(specs[0], draws=-(-self.epoch_size // self.sources[0].echo)),)
        return Planner(specs, self.seed, self.epoch_size)

    def with_each_source(self, change: Callable[[Source], Source]) -> "Recipe":
        mix = self.mix and replace(
            self.mix, unused=tuple((n, change(s)) for n, s in self.mix.unused)
        )
        return replace(self, sources=tuple(map(change, self.sources)), mix=mix)

    def _batched_at(self) -> int:
        if self.batched is None:
            return len(self.steps)
        return self.steps.index(self.batched, len(self.filters))


def is_user_code(step: Step) -> bool:
    if isinstance(step, Stage):
        return step.is_user_code
    return isinstance(step, GeneratorStage) or step.collate_fn is not None
