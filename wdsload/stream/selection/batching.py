"""Checks the arguments and columns of batched(by=), bucketed() and packed().

Each function gives the recipe with a `Measure` on every source, and the `Grouping` for it.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.arguments import one_of
from wdsload.columns.arrow import Values, nulls_of
from wdsload.columns.evaluation import evaluate
from wdsload.errors import UsageError
from wdsload.plan.group_rules import BestFit, ByBucket, ByLength
from wdsload.stream.grouping import Grouping
from wdsload.stream.recipe import Recipe
from wdsload.stream.selection.parts import within_length
from wdsload.stream.source import Measure, Source
from wdsload.stream.stages.base import alternatives
from wdsload.stream.stages.transform import Transform

_MOST_VALUES = 20_000  # of `by`; the plan counts each of them in every block


def by_length(recipe: Recipe, max_total: Any, by: Any, too_long: str) -> tuple[Recipe, Grouping]:
    one_of("too_long", too_long, "error", "drop", "alone")
    if isinstance(max_total, bool) or not isinstance(max_total, Real) or not float(max_total) > 0:
        raise UsageError(f"max_total must be a number above 0, not {max_total!r}.")
    if not (isinstance(by, str) or callable(by)) or not math.isfinite(budget := float(max_total)):
        raise UsageError(
            "max_total needs a finite number, and a column of lengths or a function of the "
            'columns, as in batched(max_total=200, by="duration"). `wdsload columns DATA` lists '
            "the columns."
        )
    _check_groupable(recipe)
    alone = ", too_long='alone'" if too_long == "alone" else ""
    grouping = Grouping(f"batched(max_total={budget!r}, by={_shown(by)}{alone})", ByLength(budget))
    remedy = 'too_long="alone" to give each a batch of its own'
    measured = recipe.with_each_source(
        lambda source: _with_lengths(source, grouping, by, budget, too_long, remedy)
    )
    return measured, grouping


def into_rows(
    recipe: Recipe, field: str, length: int, by: Any, too_long: str
) -> tuple[Recipe, Grouping]:
    one_of("too_long", too_long, "error", "drop", "cut", "split")
    _check_groupable(recipe)
    more = f", too_long={too_long!r}" if too_long in ("cut", "split") else ""
    remedy = 'too_long="split" to put each into several rows, or "cut" to keep its start'

    def grouping_by(name: Any) -> Grouping:
        return Grouping(f"packed({length}, by={_shown(name)}{more})", BestFit(length))

    def column_of(source: Source) -> Any:
        if by is not None:
            return by
        _refuse_joined(source, field, "Join its lengths too, and name them in by=.")
        names = f"{field}.length", "length"
        stored = (name for name in names if grouping_by(name).is_stored_in(source))
        return next(stored, None) or names[names[0] not in source.columns]

    def measured(source: Source) -> Source:
        name = column_of(source)
        return _with_lengths(source, grouping_by(name), name, length, too_long, remedy)

    return recipe.with_each_source(measured), grouping_by(column_of(recipe.leaves[0]))


def by_shape(
    recipe: Recipe, field: str, sizes: tuple[tuple[int, ...], ...], size: int, drop_last: bool
) -> tuple[Recipe, Grouping]:
    _check_groupable(recipe)
    more = ", drop_last=True" if drop_last else ""

    def grouping_by(prefix: str) -> Grouping:
        call = f"bucketed({prefix}width, {list(sizes)}, {size}{more})"
        return Grouping(call, ByBucket(len(sizes), size, drop_last))

    def prefix_of(source: Source) -> str:
        for prefix in (f"{field}.", ""):
            if grouping_by(prefix).is_stored_in(source):
                return prefix
        return f"{field}." if f"{field}.width" in source.columns else ""

    def measured(source: Source) -> Source:
        _refuse_joined(source, field, "Open its own dataset, and join the other to that.")
        prefix = prefix_of(source)
        columns = f"{prefix}height", f"{prefix}width"
        if not grouping_by(prefix).is_stored_in(source):  # or it was checked before it was saved
            for name in columns:
                source, _ = _with_usable(source, name)
        return replace(source, measure=Measure(columns, sizes))

    return recipe.with_each_source(measured), grouping_by(prefix_of(recipe.leaves[0]))


def by_values(recipe: Recipe, size: int, by: Any, drop_last: bool) -> tuple[Recipe, Grouping]:
    _check_groupable(recipe)
    keys = list(by) if isinstance(by, list | tuple) else [by]
    if not keys or not all(isinstance(key, str) or callable(key) for key in keys):
        raise UsageError(f"by= takes a column's name, several, or a function, not {by!r}.")
    buckets: dict[tuple[Any, ...], int] = {}

    def measured(source: Source) -> Source:
        for key in keys:
            missing = nulls_of(_values(source, key))
            source = _without(source, missing, f"have no value in {_shown(key)}", source.skips, key)
        rows = zip(*(_values(source, key).tolist() for key in keys), strict=True)
        try:
            numbers = np.array([buckets.setdefault(row, len(buckets)) for row in rows], np.int64)
        except TypeError:
            raise UsageError("by= needs one number or text for each sample.") from None
        if len(buckets) > _MOST_VALUES:
            raise UsageError(
                f"by= gives {len(buckets):,} different values, and the limit is {_MOST_VALUES:,}. "
                "Round them with a function, or use max_total= for samples of like length."
            )
        return replace(source, measure=Measure(values=numbers))

    recipe = recipe.with_each_source(measured)
    more = ", drop_last=True" if drop_last else ""
    call = f"batched({size}, by=[{', '.join(map(_shown, keys))}]{more})"
    return recipe, Grouping(call, ByBucket(max(1, len(buckets)), size, drop_last))


def check_not_resized(steps: Sequence[object], field: str) -> None:
    for step in steps:
        if not (isinstance(step, Transform) and step.cropped_fields(alternatives(field))):
            continue
        if step.has_coordinates or not step.keeps_size:
            raise UsageError(
                f"bucketed() goes by the stored size of {field!r}, and moves its annotations, so "
                "it must come before this transform(). Pass the ops, masks=, boxes= and points= "
                "to bucketed() instead."
            )


def _check_groupable(recipe: Recipe) -> None:
    if not all(isinstance(source, Source) for source in recipe.sources):
        raise UsageError(
            "The dataset has rows or batches already. Rows can be batched by a fixed number, with "
            "batched(n)."
        )
    if recipe.filters:
        raise UsageError(
            "Rows and batches of like samples are planned from columns, so they cannot follow "
            "select() or compose(), which may change the samples. Use where() instead."
        )
    if not all(source.catalog.seekable for source in recipe.leaves):
        raise UsageError(
            "Batches by length or shape, and packed rows, need uncompressed shards with an index. "
            "Run `wdsload index`, or pack the shards again with wds-pack."
        )


def _refuse_joined(source: Source, field: str, remedy: str) -> None:
    if any(name in source.view.table_fields for name in alternatives(field)):
        raise UsageError(
            f"The field {field!r} is joined from a table, so no column describes it. {remedy}"
        )


def _with_lengths(
    source: Source, grouping: Grouping, by: Any, budget: float, too_long: str, remedy: str
) -> Source:
    if isinstance(by, str) and too_long != "split" and grouping.is_stored_in(source):
        return replace(source, measure=Measure((by,)))  # it was checked before it was saved
    source, lengths = _with_usable(source, by)
    if too_long == "split":
        source = within_length(source, lengths, int(budget))
        return replace(source, measure=Measure(("length",)))
    measure = Measure((by,)) if isinstance(by, str) else Measure(values=lengths.astype(np.float64))
    source, over = replace(source, measure=measure), lengths > budget
    if too_long == "cut" and over.any():
        cut, total = (lengths[over] - budget).sum(), lengths.sum()
        logging.getLogger("wdsload").warning(
            f'too_long="cut" leaves out {cut:,.0f} of {total:,.0f} tokens ({cut / total:.1%}), '
            f'from {int(over.sum()):,} documents. too_long="split" would keep them.'
        )
    if too_long in ("cut", "alone") or not over.any():
        return source
    name = by if isinstance(by, str) else "value"
    problem = f"are over the budget of {budget:.10g} (the longest {name} is {lengths.max():.10g})"
    advice = f'Raise the budget, or pass too_long="drop" to leave them out, or {remedy}.'
    return _without(source, over, problem, too_long == "drop", by, advice)


def _with_usable(source: Source, by: Any) -> tuple[Source, Values]:
    """Without the samples whose length is not known, and the lengths of the others."""
    values = _values(source, by)
    if values.dtype.kind not in "iuf":
        raise UsageError(f"The column {_shown(by)} must hold numbers, and holds {values[0]!r}.")
    bad = ~(np.isfinite(values) & (values >= 0))
    problem = f"have no usable value in the column {_shown(by)}"
    return _without(source, bad, problem, source.skips, by), values[~bad]


def _values(source: Source, by: Any) -> Values:
    return evaluate("batched", by, source.columns, source.count, hide_nulls=False).values


def _without(
    source: Source, bad: NDArray[np.bool_], problem: str, allowed: bool, by: Any, advice: str = ""
) -> Source:
    if not bad.any():
        return source
    key = next(replace(source, weights=None).narrowed(np.flatnonzero(bad)[:1]).keys())
    found = f"{int(bad.sum()):,} of {len(bad):,} samples {problem}, such as {key!r}."
    if not allowed:
        test = f'lambda c: c["{by}"] >= 0, nulls="drop"' if isinstance(by, str) else ""
        advice = advice or (
            f"Their files may be missing or damaged. Leave them out with where({test}), or with "
            'Dataset(..., on_error="skip").'
        )
        raise UsageError(f"{found} {advice}")
    logging.getLogger("wdsload").warning("%s They are left out.", found)
    return source.narrowed(np.flatnonzero(~bad))


def _shown(by: Any) -> str:
    return repr(by) if isinstance(by, str) else "function"
