"""The Recipe: what the user asked for, as an immutable value.

It holds the sources, which say where samples come from, and the steps, which say what is done to
them. Each method of a Dataset returns a Dataset with a new Recipe. A Recipe reads nothing and keeps
no position, so it can be shared between threads and sent to workers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from wdsload.codecs.limits import Limits
from wdsload.errors import UsageError
from wdsload.format import Catalog, ShardReader
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import Population
from wdsload.plan.planner import Planner, Shuffle, SourceSpec
from wdsload.storage import Storage
from wdsload.stream.stages.base import Stage, alternatives
from wdsload.stream.stages.collate import Batched
from wdsload.stream.stages.functions import GeneratorStage, Select

Step = Stage | GeneratorStage | Batched


@dataclass(frozen=True, eq=False)
class Source:
    """Some shards, and how to read them. Only a mix has more than one."""

    catalog: Catalog
    storage: Storage
    limits: Limits
    seed: int
    skips: bool  # on_error="skip"
    max_errors: int
    subset: Ints | None = None  # sample numbers in stored order, sorted
    echo: int = 1
    shuffle: Shuffle | None = None
    stages: tuple[Stage, ...] = ()  # in a mix: what only this source's samples go through
    weight: float = 1.0  # in a mix
    wanted_fields: tuple[str, ...] | None = None  # names or patterns; None for all

    def with_fields(self, fields: str | Sequence[str] | None) -> "Source":
        if fields is None:
            return self
        if not isinstance(fields, Sequence):
            raise UsageError(f'fields must be a list such as ["jpg", "cls"], not {fields!r}.')
        groups = [alternatives(name) for name in ([fields] if isinstance(fields, str) else fields)]
        stored = self.catalog.fields
        for names in groups:
            if stored is not None and not _matching(stored, names):
                raise UsageError(
                    f"fields= asks for {';'.join(names)!r}, but the data has only {stored}."
                )
        return replace(self, wanted_fields=tuple(name for names in groups for name in names))

    @property
    def fields(self) -> list[str] | None:
        """The fields that are read, if an index lists them."""
        stored = self.catalog.fields
        if stored is None or self.wanted_fields is None:
            return stored
        return _matching(stored, self.wanted_fields)

    def shard_reader(self, steps: Sequence[object]) -> ShardReader:
        """A reader of what these steps need."""
        return ShardReader(
            self.storage,
            self.limits.max_member_size,
            fields=self.wanted_fields,
            entry_points=any(isinstance(s, Stage) and s.uses_entry_points for s in steps),
        )

    @cached_property
    def stored(self) -> Population:
        """Every sample in the shards. Only for shards with counts."""
        counts = self.catalog.counts
        assert counts is not None
        sample_bytes = np.maximum(1, self.catalog.sizes // np.maximum(1, counts))
        return Population(np.concatenate([[0], np.cumsum(counts)]), sample_bytes, self.echo)

    @cached_property
    def population(self) -> Population:
        """The samples that are selected, which are those that the plan numbers."""
        if self.subset is None:
            return self.stored
        starts = np.searchsorted(self.subset, self.stored.starts)
        return Population(starts, self.stored.sample_bytes, self.echo)

    def stored_numbers(self, samples: Ints) -> Ints:
        """Where samples of the population stand among all that are stored."""
        return samples if self.subset is None else self.subset[samples]

    @property
    def spec(self) -> SourceSpec:
        seekable, shuffled = self.catalog.seekable, self.catalog.shuffled
        return SourceSpec(self.population, self.seed, self.shuffle, seekable, shuffled, self.weight)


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
    def defers(self) -> bool:
        return any(isinstance(step, Stage) and step.defers for step in self.all_steps)

    @cached_property
    def has_user_code(self) -> bool:
        return any(_is_user_code(step) for step in self.all_steps)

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
        return Planner(tuple(source.spec for source in self.sources), self.seed, self.epoch_size)

    def _batched_at(self) -> int:
        if self.batched is None:
            return len(self.steps)
        return self.steps.index(self.batched, len(self.filters))


def _matching(fields: list[str], patterns: Sequence[str]) -> list[str]:
    lower = [pattern.lower() for pattern in patterns]
    return [f for f in fields if f in lower or any(fnmatchcase(f, pattern) for pattern in lower)]


def _is_user_code(step: Step) -> bool:
    if isinstance(step, Stage):
        return step.is_user_code
    return isinstance(step, GeneratorStage) or step.collate_fn is not None
