"""weighted() and balanced(): how often each sample comes."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.arguments import one_of
from wdsload.columns.arrow import Values, nulls_of
from wdsload.columns.evaluation import evaluate
from wdsload.errors import UsageError
from wdsload.plan.hashing import Ints
from wdsload.plan.weighted import Weights
from wdsload.stream.source import Source


def weighted(source: Source, given: Any, nulls: str) -> Source:
    values, known = _values_of("weighted", source, given, nulls)
    if values.dtype.kind not in "biuf" and not set(map(type, values)) <= {bool, int, float}:
        raise UsageError(f"weighted() needs numbers, and got values such as {values[0]!r}.")
    weights = np.zeros(len(known))
    weights[known] = values
    if len(bad := np.flatnonzero((weights < 0) | np.isinf(weights))):
        raise UsageError(
            f"weighted() needs finite weights of 0 or more, and {len(bad):,} are not, such as "
            f"{weights[bad[0]]} at position {bad[0]:,}."
        )
    return _with_weights(source, weights, None)


def balanced(source: Source, by: Any, nulls: str) -> Source:
    """Earlier weights then hold within each class."""
    values, known = _values_of("balanced", source, by, nulls)
    classes = np.zeros(len(known), np.int64)
    classes[known] = _numbered(values)
    before = known * (1.0 if source.weights is None else source.weights.values)
    totals = np.bincount(classes, before)
    if not np.isfinite(totals).all():
        raise UsageError("The weights are too large to add up. Scale them down.")
    return _with_weights(source, known / np.where(totals > 0, totals, np.inf)[classes], classes)


def _values_of(
    verb: str, source: Source, given: Any, nulls: str
) -> tuple[Values, NDArray[np.bool_]]:
    """The values that are not null, and which samples have one."""
    one_of("nulls", nulls, "error", "drop")
    if not source.catalog.seekable:
        raise UsageError(
            f"{verb}() comes back to samples, so it needs uncompressed shards with an index. Add "
            "one with `wdsload index`, or pack the shards again with wds-pack."
        )
    samples = source.count
    found = evaluate(verb, given, source.columns, samples, hide_nulls=nulls == "drop")
    missing = nulls_of(found.values)
    if missing.any() and nulls == "error":
        cause = (
            found.describe_nulls() if found.null_columns else f"{missing.sum():,} values are NaN"
        )
        raise UsageError(f'{verb}(): {cause}. Pass nulls="drop" to give those samples no weight.')
    known = ~found.nulls if nulls == "drop" else np.ones(samples, bool)
    known[known.copy()] = ~missing
    return found.values[~missing], known


def _numbered(values: Values) -> Ints:
    if values.dtype.kind in "iu" and len(values) and 0 <= values.min() <= values.max() < 1 << 16:
        return values.astype(np.int64)
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    numbers: dict[Any, int] = {}
    try:
        return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)
    except TypeError:
        raise UsageError(f"balanced() needs one class a sample, not {values[0]!r}.") from None


def _with_weights(source: Source, values: NDArray[np.float64], classes: Ints | None) -> Source:
    if source.weights is not None:
        with np.errstate(over="ignore"):
            values = values * source.weights.values
    if not np.isfinite(values).all():
        raise UsageError("The weights are too large to multiply. Scale them down.")
    return replace(source, weights=Weights(values, classes))
