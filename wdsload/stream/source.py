"""A Source: one dataset in a recipe, with its choice of samples and how they are drawn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.limits import Limits
from wdsload.columns.reading import Columns
from wdsload.columns.views import View
from wdsload.errors import UsageError
from wdsload.format import Catalog, ShardReader
from wdsload.format.fields import matching
from wdsload.plan.cursors import SourceCursor
from wdsload.plan.group_rules import Lengths
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import Population
from wdsload.plan.planner import Shuffle, SourceSpec
from wdsload.plan.weighted import Weights
from wdsload.storage import Storage
from wdsload.stream.growth import growth_of
from wdsload.stream.parts.columns import PartColumns
from wdsload.stream.parts.cutting import Parts
from wdsload.stream.stages.base import Stage, alternatives
from wdsload.transforms.aspect_ratios import nearest_size


@dataclass(frozen=True, eq=False)
class Measure:
    """What a source's samples are grouped by: columns that are read as needed, or values."""

    columns: tuple[str, ...] = ()  # the length; or the height and the width
    sizes: tuple[tuple[int, ...], ...] = ()  # of the buckets
    values: Lengths | None = None

    def read(self, columns: Columns | PartColumns, start: int, stop: int) -> Lengths:
        if self.values is not None:
            return self.values[start:stop]
        values = [columns.read(name, start, stop).astype(np.float64) for name in self.columns]
        return nearest_size(values[0], values[1], self.sizes) if self.sizes else values[0]

    def narrowed(self, positions: Ints) -> "Measure":
        return self if self.values is None else replace(self, values=self.values[positions])


@dataclass(frozen=True, eq=False)
class Source:
    """Some shards, and how to read them. If it has `parts`, those are its samples."""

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
    parts: Parts | None = None
    measure: Measure | None = None  # if its samples go into rows, or batches of like samples
    saved_growth: int | None = None  # as a loaded state has it

    @property
    def catalog(self) -> Catalog:
        return self.view.catalog

    @property
    def storage(self) -> Storage:
        return self.view.storage

    @property
    def count(self) -> int:
        """Of the selected samples."""
        return self.parts.count if self.parts else len(self.view.selection)

    @property
    def columns(self) -> Columns | PartColumns:
        return PartColumns(self.parts, self.view.columns) if self.parts else self.view.columns

    def keys(self) -> Iterator[str]:
        return iter(self.columns["key"]) if self.parts else self.view.keys()

    @property
    def fields(self) -> list[str] | None:
        """The fields that are read or joined, if an index lists them."""
        names = self.view.field_names
        return self.parts.fields_after(names) if self.parts and names else names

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
        source = replace(
            self, weights=weights, measure=self.measure and self.measure.narrowed(positions)
        )
        if self.parts:
            return replace(source, parts=self.parts.narrowed(positions))
        return replace(source, view=self.view.narrowed(positions))

    def narrowed_to_stored(self, are_kept: NDArray[np.bool_]) -> "Source":
        """Only these of the view's samples, or only their parts."""
        if self.parts:
            are_kept = are_kept[self.parts.locate(np.arange(self.count))[0]]
        return self.narrowed(np.flatnonzero(are_kept))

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
        return growth_of(self.view, None if self.parts else self.weights)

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
        if self.parts:
            return self.parts.population(
                np.repeat(sizes, np.diff(self.view.selection.starts)), self.echo
            )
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
        return self.view.selection.take(self.parts.locate(samples)[0] if self.parts else samples)

    @cached_property
    def spec(self) -> SourceSpec:
        are_whole = self.parts is None  # a population of parts has blocks in place of shards
        return SourceSpec(
            self.weights.as_one_shard(self.population) if self.weights else self.population,
            self.seed,
            self.shuffle,
            seekable=self.catalog.seekable and are_whole,
            shuffled=self.catalog.shuffled and are_whole,
            weight=self.weight,
            weights=self.weights,
            cursor=self.cursor,
        )
