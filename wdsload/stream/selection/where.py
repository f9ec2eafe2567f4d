"""where(): keeps the samples whose columns pass a test."""

import warnings
from typing import Any

import numpy as np

from wdsload.arguments import one_of
from wdsload.columns.evaluation import evaluate
from wdsload.errors import UsageError
from wdsload.stream.source import Source


def where(source: Source, test: Any, nulls: str) -> Source:
    one_of("nulls", nulls, "error", "drop", "keep")
    samples = source.count
    found = evaluate("where", test, source.columns, samples, hide_nulls=nulls != "error")
    if found.values.dtype != bool and not set(map(type, found.values)) <= {bool, type(None)}:
        raise UsageError(
            f"where() needs True or False for each sample, and got {found.values.dtype} values. "
            'Compare them, as in lambda c: c["score"] > 0.3.'
        )
    kept = found.values.astype(bool, copy=False)
    if nulls != "error":
        kept = np.full(samples, nulls == "keep")
        kept[~found.nulls] = found.values
    elif found.null_columns:
        raise UsageError(
            f'where(): {found.describe_nulls()}. Pass nulls="drop" to leave those samples out, or '
            'nulls="keep" to keep them.'
        )
    if samples and not kept.any():
        warnings.warn(f"where() keeps none of the {samples:,} samples.", stacklevel=3)
    del found  # its arrays are as large as the selection
    return source.narrowed(np.flatnonzero(kept))
