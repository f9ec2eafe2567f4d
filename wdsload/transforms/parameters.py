"""Checks of the arguments that several ops share."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from wdsload import kernel
from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.plan.hashing import Ints
from wdsload.transforms.draws import Draws
from wdsload.transforms.geometry import NO_ANTIALIAS, Geometry
from wdsload.transforms.op import GeometricOp

Size = int | Sequence[int]

FILTERS = {"bilinear": kernel.BILINEAR, "bicubic": kernel.BICUBIC, "nearest": kernel.NEAREST}
TINY = 1e-9
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class SizedOp(GeometricOp):
    """Acts on as many axes as `size` has numbers. A bare number stands for two, or for `axes`."""

    def __init__(self, size: Size) -> None:
        self.size = sizes_of("size", size)
        self.fewest_dimensions = len(self.size)
        self.dimensions = len(self.size) if isinstance(size, Sequence) else 2

    def size_in(self, geometry: Geometry) -> tuple[int, ...]:
        """A single number stands for every axis."""
        return self.size * geometry.shapes.shape[1] if len(self.size) == 1 else self.size


class Filter:
    """How an op resizes. The interpolation "random" is bilinear or bicubic, as in timm."""

    def __init__(self, interpolation: Any, antialias: bool | None) -> None:
        self.name = filter_name(interpolation)
        self.antialias = antialias is not False or self.name == "nearest"

    def drawn(self, draws: Draws) -> int | Ints:
        kind = FILTERS.get(self.name) or kernel.BILINEAR + draws.part("filter").below(2)
        return kind if self.antialias else kind + NO_ANTIALIAS

    def __repr__(self) -> str:
        return repr(self.name if self.antialias else f"{self.name}, not antialiased")


def filter_name(interpolation: Any) -> str:
    """Takes a name, torchvision's InterpolationMode, or one of Pillow's constants."""
    value = getattr(interpolation, "value", interpolation)
    name = str(_PILLOW_FILTERS.get(value) if isinstance(value, int) else value)
    name = name.lower().removesuffix("-exact")
    if name not in (*FILTERS, "random"):
        raise UsageError(
            'interpolation must be "bilinear", "bicubic", "nearest" or "random", not '
            f"{interpolation!r}."
        )
    return name


def sizes_of(name: str, size: Size) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Sequence) and len(size) else (size,)
    return tuple(whole_number(name, length, most=1 << 31) for length in sizes)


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


def fill_of(fill: Any) -> tuple[float, ...]:
    """As `numbers_in`, but floats may be padded with NaN or infinity."""
    values = fill if isinstance(fill, list | tuple) else [fill]
    if not (values and all(isinstance(value, Real) for value in values)):
        raise UsageError(f"fill must be a number, or one for each channel, not {fill!r}.")
    return tuple(values)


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
    if low == TINY:
        return " above 0"
    return f" of at least {low:g}" if low > -math.inf else ""
