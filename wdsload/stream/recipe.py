"""The immutable description of a dataset: where samples come from, and what is done to them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wdsload.codecs.decode import Limits
from wdsload.format import Catalog
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import Population
from wdsload.storage import Storage
from wdsload.stream.stages.base import Stage
from wdsload.stream.stages.collate import Batched
from wdsload.stream.stages.functions import Compose, Select

Step = Stage | Compose | Batched


@dataclass(frozen=True)
class Shuffle:
    """The size of the buffer."""

    amount: int
    in_samples: bool


@dataclass(frozen=True, eq=False)
class Source:
    catalog: Catalog
    storage: Storage
    limits: Limits
    seed: int
    skips: bool
    max_errors: int
    subset: Ints | None = None  # sample numbers in stored order, sorted
    echo: int = 1
    shuffle: Shuffle | None = None
    stages: tuple[Stage, ...] = ()  # in a mix: what only this source's samples go through
    weight: float = 1.0  # in a mix

    @cached_property
    def stored(self) -> Population:
        """Every sample in the shards. Only for counted sources."""
        counts = self.catalog.counts
        assert counts is not None
        sample_bytes = np.maximum(1, self.catalog.sizes // np.maximum(1, counts))
        return Population(np.concatenate([[0], np.cumsum(counts)]), sample_bytes, self.echo)

    @cached_property
    def population(self) -> Population:
        """The samples of the subset."""
        if self.subset is None:
            return self.stored
        starts = np.searchsorted(self.subset, self.stored.starts)
        return Population(starts, self.stored.sample_bytes, self.echo)


@dataclass(frozen=True, eq=False)
class Recipe:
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
        """The steps up to the last one that may change the count."""
        last = max(
            (n for n, step in enumerate(self.steps) if isinstance(step, Select | Compose)),
            default=-1,
        )
        return self.steps[: last + 1]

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
    def sources_counted(self) -> bool:
        return all(source.catalog.counts is not None for source in self.sources)

    @cached_property
    def counted(self) -> bool:
        return self.sources_counted and not self.filters

    @cached_property
    def epoch_items(self) -> int | None:
        """What an epoch emits over all ranks, if that is known."""
        if self.epoch_size is None and self.counted:
            return self.sources[0].population.samples * self.sources[0].echo
        return self.epoch_size

    @property
    def max_errors(self) -> int:
        return max((source.max_errors for source in self.sources if source.skips), default=0)

    def skips(self, item: int | None = None) -> bool:
        """Whether a bad item may be passed over. Behind a filter, its source is not known."""
        if item is None or not self.counted:
            return all(source.skips for source in self.sources)
        return self.sources[item % len(self.sources)].skips

    def _batched_at(self) -> int:
        if self.batched is None:
            return len(self.steps)
        return self.steps.index(self.batched, len(self.filters))


def _is_user_code(step: Step) -> bool:
    if isinstance(step, Stage):
        return step.is_user_code
    return isinstance(step, Compose) or step.collate_fn is not None
