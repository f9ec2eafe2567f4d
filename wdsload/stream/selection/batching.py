"""Checks the arguments and columns of batched(max_total=), bucketed() and packed()."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.columns.joining import one_of
from wdsload.errors import UsageError
from wdsload.plan.group_rules import BestFit, ByBucket, ByLength
from wdsload.stream.grouping import Grouping
from wdsload.stream.recipe import Recipe, Source
from wdsload.stream.stages.base import alternatives
from wdsload.stream.stages.transform import Transform


def by_length(source: Source, max_total: Any, by: Any, too_long: str) -> Source:
    one_of("too_long", too_long, "error", "drop", "alone")
    if isinstance(max_total, bool) or not isinstance(max_total, Real) or not float(max_total) > 0:
        raise UsageError(f"max_total must be a number above 0, not {max_total!r}.")
    if not isinstance(by, str) or not math.isfinite(budget := float(max_total)):
        raise UsageError(
            "max_total needs a finite number and a column of lengths, as in batched(max_total=200, "
            'by="duration"). `wdsload columns DATA` lists the columns.'
        )
    alone = ", too_long='alone'" * (too_long == "alone")
    call = f"batched(max_total={budget!r}, by={by!r}{alone})"
    remedy = 'too_long="alone" to give each a batch of its own'
    return _grouped(source, [Grouping(call, ByLength(budget), (by,))], too_long, remedy)


def by_shape(
    source: Source, field: str, sizes: tuple[tuple[int, ...], ...], size: int, drop_last: bool
) -> Source:
    _refuse_joined(source, field, "Open its own dataset, and join the other to that.")
    rule = ByBucket(len(sizes), size, drop_last)
    choices = [
        Grouping(
            f"bucketed({prefix}width, {list(sizes)}, {size}{', drop_last=True' * drop_last})",
            rule,
            (f"{prefix}height", f"{prefix}width"),
            sizes,
        )
        for prefix in (f"{field}.", "")
    ]
    return _grouped(source, choices, "error", "")


def into_rows(source: Source, field: str, length: int, by: str | None, too_long: str) -> Source:
    one_of("too_long", too_long, "error", "drop", "cut")
    if by is None:
        _refuse_joined(source, field, "Add its lengths with `wdsload columns --add`, and pass by=.")
    cut = ", too_long='cut'" * (too_long == "cut")
    choices = [
        Grouping(f"packed({length}, by={name!r}{cut})", BestFit(length), (name,))
        for name in ([by] if by else [f"{field}.length", "length"])
    ]
    return _grouped(source, choices, too_long, 'too_long="cut" to keep the start of each')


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


def _refuse_joined(source: Source, field: str, remedy: str) -> None:
    if any(name in join.fields for join in source.view.joins for name in alternatives(field)):
        raise UsageError(
            f"The field {field!r} is joined, so the columns do not describe it. {remedy}"
        )


def check_combination(recipe: Recipe) -> None:
    """Refuses what could not keep a true length, whichever of the two verbs came first."""
    for source in recipe.sources:
        if grouping := source.grouping:
            verb = grouping.call.partition("(")[0] + "()"
            if source.weights or source.echo > 1:
                raise UsageError(
                    f"{verb} counts its steps from samples that come once in each pass, so it "
                    "cannot be used with weighted(), balanced() or echo(). Choose samples with "
                    "where(); rows from packed() can also be weighted with mix()."
                )
            if grouping.makes_batches and recipe.mix:
                raise UsageError(
                    f"This {verb} cannot be used on a mix. Use it on the dataset itself."
                )
            if grouping.makes_batches and recipe.filters:
                raise UsageError(
                    f"This {verb} plans its batches from columns, so it cannot be used with "
                    "select() or compose(), which may change the samples. Use where() instead."
                )


def _grouped(source: Source, choices: Sequence[Grouping], too_long: str, remedy: str) -> Source:
    """`choices` differ in the names of their columns. The first whose columns exist is used."""
    if source.grouping:
        raise UsageError(
            f"The dataset has {source.grouping.call} already. Its rows can be batched by a fixed "
            "number, with batched(n)."
        )
    if not source.catalog.seekable:
        raise UsageError(
            "Batches by length or shape, and packed rows, need uncompressed shards with an index. "
            "Run `wdsload index`, or pack the shards again with wds-pack."
        )
    for grouping in choices:
        if grouping.is_stored_in(source.view):  # it was checked before it was saved
            return replace(source, grouping=grouping)
    grouping, columns = _first_present(source, choices)
    keep = np.ones(len(source.view.selection), bool)

    def leave_out(bad: NDArray[np.bool_], problem: str, allowed: bool, advice: str) -> None:
        if (bad := bad & keep).any():
            first = source.narrowed(np.flatnonzero(bad)[:1]).view.keys()
            found = (
                f"{int(bad.sum()):,} of {len(bad):,} samples {problem}, such as {next(first)!r}."
            )
            if not allowed:
                raise UsageError(f"{found} {advice}")
            logging.getLogger("wdsload").warning("%s They are left out.", found)
            keep[bad] = False

    for name, values in zip(grouping.columns, columns, strict=True):
        leave_out(
            ~(np.isfinite(values) & (values >= 0)),
            f"have no usable value in the column {name!r}",
            source.skips,
            "Their files may be missing or damaged. Leave them out with "
            f'where(lambda c: c["{name}"] >= 0), or with Dataset(..., on_error="skip").',
        )
    if not isinstance(grouping.rule, ByBucket) and too_long in ("error", "drop"):
        budget, longest = grouping.rule.budget, columns[0].max(initial=0, where=keep)
        leave_out(
            columns[0] > budget,
            f"are over the budget of {budget:.10g} (the longest {name} is {longest:.10g})",
            too_long == "drop",
            f'Raise the budget, or pass too_long="drop" to leave them out, or {remedy}.',
        )
    kept = source if keep.all() else source.narrowed(np.flatnonzero(keep))
    return replace(kept, grouping=grouping)


def _first_present(source: Source, choices: Sequence[Grouping]) -> tuple[Grouping, list[Any]]:
    present = (each for each in choices[:-1] if all(n in source.columns for n in each.columns))
    grouping = next(present, choices[-1])
    return grouping, [_numbers(name, source.columns[name]) for name in grouping.columns]


def _numbers(name: str, values: Any) -> Any:
    if values.dtype.kind not in "iuf":
        raise UsageError(f"The column {name!r} must hold numbers, and holds {values[0]!r}.")
    return values
