"""The methods of a Dataset that say which samples come, and how often."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from wdsload.arguments import parse_size, whole_number
from wdsload.columns.evaluation import PerSample
from wdsload.columns.partners import JoinRules
from wdsload.errors import UsageError
from wdsload.plan.planner import Shuffle
from wdsload.stream.methods.base import RecipeChain
from wdsload.stream.recipe import MOST_ECHOES
from wdsload.stream.selection import join, parts, save, subset, weighting, where
from wdsload.stream.source import Source
from wdsload.stream.stages.chain import field_names
from wdsload.stream.stages.decoding import Decode
from wdsload.stream.stages.functions import GeneratorStage

Location = str | os.PathLike[str]


class Choosing(RecipeChain):
    def shuffle(self, samples: int | None = None, *, buffer: int | str = "256MB") -> Self:
        """A new order in each epoch. Each lane's buffer holds `samples`, or else `buffer` bytes."""
        if any(isinstance(step, GeneratorStage) for step in self._recipe.steps):
            raise UsageError(
                "shuffle() mixes the stored samples, not what compose() makes of them. Put it "
                "before compose(); to mix the new values too, shuffle them in a compose() stage."
            )
        if samples is None:
            size = Shuffle(parse_size("buffer", buffer), in_samples=False)
        else:
            size = Shuffle(whole_number("samples", samples), in_samples=True)
        return self._with_each_source(lambda source: replace(source, shuffle=size))

    def subset(
        self, *, indices: Iterable[int] | None = None, keys: Iterable[str] | None = None
    ) -> Self:
        """Only the samples at the positions `indices`, or with these `keys`, in stored order."""
        if (indices is None) == (keys is None):
            raise UsageError("subset() takes indices= or keys=, and not both.")
        source = self._only_source("subset()")
        if keys is None:
            return self._with_source(subset.by_indices(source, indices))
        return self._with_source(subset.by_keys(source, keys))

    def where(self, test: PerSample, *, nulls: Literal["error", "drop", "keep"] = "error") -> Self:
        """Only the samples that pass a test of the columns. The length stays known.

        test   A function of whole columns, as in `lambda c: c["score"] > 0.3`; the name of a column
               of booleans; or an array.
        nulls  What becomes of a sample that lacks a value which the test uses.
        """
        return self._with_source(where.where(self._only_source("where()"), test, nulls))

    def weighted(self, weights: PerSample, *, nulls: Literal["error", "drop"] = "error") -> Self:
        """Each sample comes in proportion to its weight.

        weights  A column's name, a function of the columns, or an array.
        nulls    "drop" gives no weight to a sample that lacks a value.
        """
        source = self._only_source("weighted()")
        return self._with_source(weighting.weighted(source, weights, nulls))

    def balanced(self, by: PerSample, *, nulls: Literal["error", "drop"] = "error") -> Self:
        """Each distinct value of a column comes equally often.

        by     The column's name, a function of the columns, or an array.
        nulls  "drop" gives no weight to a sample that lacks a value.
        """
        return self._with_source(weighting.balanced(self._only_source("balanced()"), by, nulls))

    def join(
        self,
        source: Any,
        *,
        on: str | None = None,
        missing: Literal["error", "drop", "keep"] = "error",
        repeated: Literal["error", "first", "last"] = "error",
        clash: Literal["error", "replace", "keep"] = "error",
        encoding: str | None = None,
        types: Mapping[str, str] | None = None,
    ) -> Self:
        """Adds fields and columns to each sample, by key.

        source    A table, as a file or in memory; or a dataset that is stored in the same order.
        on        The table's column of keys, if that is not `key`.
        missing   For a sample that `source` lacks: "drop" it, or "keep" it with None.
        repeated  For a key that `source` has twice: take the "first" or the "last".
        clash     For a name that the samples have already: "replace" the value, or "keep" it.
        encoding  Of a table in a text file, if that is not UTF-8.
        types     Of such a table's columns, as in `{"zip": "text"}`, where the cells leave doubt.
        """
        other = source._recipe if isinstance(source, RecipeChain) else source
        rules = JoinRules(missing, repeated, clash, encoding, types)
        return self._with_source(join.join(self._only_source("join()"), other, on, rules))

    def save(self, path: Location, *, overwrite: bool = False) -> None:
        """Stores the choice of samples and the joins as a view, which `Dataset(path)` opens.

        path       A folder or bucket prefix. No shard is copied.
        overwrite  Replaces another view that is there.
        """
        self._only_source("save()")
        save.save(self._recipe, path, overwrite)

    def echo(self, n: int) -> Self:
        """Reads each sample once and emits it `n` times, each time with its own random draws."""
        n = whole_number("echo's n", n)
        whole_number("echo's n", n * max(s.echo for s in self._recipe.leaves), most=MOST_ECHOES)
        return self._with_each_source(lambda source: replace(source, echo=source.echo * n))

    def parts(
        self,
        fields: str | Sequence[str],
        size: int | Sequence[int] | None = None,
        *,
        step: float | Sequence[int] | None = None,
        axes: int | Sequence[int] | None = None,
        seconds: float | None = None,
        spans: Any = None,
        last: Literal["overlap", "short", "drop"] = "overlap",
    ) -> Self:
        """Cuts each sample into parts, which are then the samples: windows, segments or tiles.

        A part has the key `KEY#n`, its `__span__`, and its sample's other fields.

        fields   The stored fields that are cut, all alike.
        size     Frames, a sound's samples or an array's rows; or one size for each of `axes`.
        step     From one part's start to the next one's. By default, the size.
        axes     Of an array, a volume or an image. By default, the first ones.
        seconds  In place of `size`, for sound and video. `step` is then in seconds too.
        spans    In place of both: a table of key, start and end. Its other columns become fields.
        last     For a remainder: a full part that may "overlap", a "short" one, or "drop" it.
        """
        names, recipe = field_names("fields", fields), self._recipe
        if sum(each is not None for each in (size, seconds, spans)) != 1:
            raise UsageError("parts() takes a size, seconds= or spans=, and only one of them.")
        if (seconds is not None and axes is not None) or (spans is not None and step is not None):
            raise UsageError("In parts(), seconds= takes no axes=, and spans= takes no step=.")
        if not all(isinstance(each, Decode) for each in recipe.all_steps):
            raise UsageError(
                "parts() cuts the stored fields, so every stage sees parts. Put it before them."
            )
        if size is not None:
            return self._with_each_source(lambda s: parts.by_size(s, names, size, step, axes, last))
        if seconds is not None:
            return self._with_each_source(lambda s: parts.by_seconds(s, names, seconds, step, last))
        return self._with_each_source(lambda s: parts.by_table(s, names, spans, axes))

    def _with_each_source(self, change: Callable[[Source], Source]) -> Self:
        return self._with(self._recipe.with_each_source(change))

    def _with_source(self, source: Source) -> Self:
        (old,) = self._recipe.leaves
        return self._with_each_source(lambda each: source if each is old else each)

    def _only_source(self, name: str) -> Source:
        source, *others = self._recipe.leaves
        if others:
            raise UsageError(f"A mix has no positions of its own. Use {name} before mix().")
        if not self._recipe.has_counts:
            raise UsageError(f"{name} needs an index. Add one with `wdsload index`.")
        return source
