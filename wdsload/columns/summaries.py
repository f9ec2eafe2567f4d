"""What a column holds, in a few figures."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wdsload.columns.arrow import Values, nulls_of

_BINS = 12
_COMMONEST = 3


@dataclass(frozen=True)
class ColumnSummary:
    type: str
    nulls: int
    min: float | None = None
    median: float | None = None
    max: float | None = None
    histogram: list[int] = field(default_factory=list)  # of equal bins from min to max
    distinct: int | None = None
    commonest: list[tuple[Any, int]] = field(default_factory=list)


def summarise(values: Values) -> ColumnSummary:
    nulls = nulls_of(values)
    present, count = values[~nulls], int(nulls.sum())
    if not len(present):
        return ColumnSummary("null", count)
    if values.dtype.kind in "iuf" and len(finite := present[np.isfinite(present)]):
        low, high = finite.min().item(), finite.max().item()
        whole = values.dtype.kind != "f" or bool(count and (finite % 1 == 0).all())
        bins = int(min(_BINS, high - low + 1)) if whole or low == high else _BINS
        shares = (finite.astype(float) - low) / (high - low + whole or 1)
        heights = np.bincount((shares * bins).astype(int).clip(0, bins - 1), minlength=bins)
        median = np.quantile(finite, 0.5, method="lower").item()
        return ColumnSummary(
            "int" if whole else "float", count, low, median, high, heights.tolist()
        )
    items = present.tolist()
    kinds = sorted({type(item).__name__.replace("str", "text") for item in items})
    counts = Counter(item if isinstance(item, str | int | float) else str(item) for item in items)
    commonest = counts.most_common(_COMMONEST)
    return ColumnSummary(" or ".join(kinds), count, distinct=len(counts), commonest=commonest)
