"""The arguments that the geometric ops share."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.transforms.geometry import Filter, Geometry
from wdsload.transforms.op import Draws, GeometricOp

Size = int | Sequence[int]

_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class SizedOp(GeometricOp):
    """Acts on as many axes as `size` has numbers. A bare number stands for two, or for `axes`."""

    def __init__(self, size: Size) -> None:
        self.size = sizes_of("size", size)
        self.fewest_dimensions = len(self.size)
        self.dimensions = len(self.size) if isinstance(size, Sequence) else 2


def sizes_of(name: str, size: Size) -> tuple[int, ...]:
    sizes = tuple(size) if isinstance(size, Sequence) and len(size) else (size,)
    return tuple(whole_number(name, length) for length in sizes)


def for_each_axis(size: tuple[int, ...], geometry: Geometry) -> tuple[int, ...]:
    """A single number stands for every axis."""
    return size * len(geometry.shape) if len(size) == 1 else size


def filter_of(interpolation: Any, antialias: bool | None) -> Filter:
    """Takes a name, torchvision's InterpolationMode, or one of Pillow's constants."""
    value = getattr(interpolation, "value", interpolation)
    name = str(_PILLOW_FILTERS.get(value) if isinstance(value, int) else value)
    name = name.lower().removesuffix("-exact")
    if name not in (*_PILLOW_FILTERS.values(), "random"):
        raise UsageError(
            'interpolation must be "bilinear", "bicubic", "nearest" or "random", not '
            f"{interpolation!r}."
        )
    return Filter(name, antialias is not False)


def drawn(filter: Filter, draws: Draws) -> Filter:
    """The interpolation "random" is bilinear or bicubic, as in timm."""
    if filter.name != "random":
        return filter
    return Filter("bicubic" if draws.below(2) else "bilinear", filter.antialias)


def probability_of(name: str, p: float) -> float:
    if not (isinstance(p, Real) and 0 <= p <= 1):
        raise UsageError(f"{name} must be a probability from 0 to 1, not {p!r}.")
    return float(p)


def range_of(name: str, pair: Sequence[float], lowest: float = 1e-9) -> tuple[float, float]:
    numbers = isinstance(pair, Sequence) and [isinstance(n, Real) for n in pair] == [True, True]
    if not (numbers and lowest <= pair[0] <= pair[1] < math.inf):
        raise UsageError(f"{name} must be two positive numbers, the smaller first, not {pair!r}.")
    return float(pair[0]), float(pair[1])


def fill_of(fill: float | Sequence[float]) -> float | Sequence[float]:
    values = fill if isinstance(fill, list | tuple) else [fill]
    if not (values and all(isinstance(value, Real) for value in values)):
        raise UsageError(f"fill must be a number, or one for each channel, not {fill!r}.")
    return fill
