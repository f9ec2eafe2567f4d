"""Checks for the arguments of pixel ops and containers."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from wdsload.errors import UsageError


def number_in(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not (isinstance(value, Real) and low <= float(value) <= high and math.isfinite(value)):
        raise UsageError(f"{name} must be a number{_limits(low, high)}, not {value!r}.")
    return float(value)


def numbers_in(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf
) -> tuple[float, ...]:
    """One number, or one for each channel."""
    values = value if isinstance(value, list | tuple) and value else [value]
    return tuple(number_in(name, number, low, high) for number in values)


def span_in(name: str, pair: Any, low: float, high: float = math.inf) -> tuple[float, float]:
    if isinstance(pair, Sequence) and [isinstance(n, Real) for n in pair] == [True, True]:
        first, last = map(float, pair)
        if low <= first <= last <= high and math.isfinite(last):
            return first, last
    raise UsageError(
        f"{name} must be two numbers{_limits(low, high)}, the smaller first, not {pair!r}."
    )


def _limits(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low:g} to {high:g}"
    return f" of at least {low:g}" if low > -math.inf else ""
