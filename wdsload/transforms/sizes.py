"""The arguments that the geometric ops share: sizes and interpolation."""

from collections.abc import Sequence
from typing import Any

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.transforms.geometry import Filter, Geometry
from wdsload.transforms.op import GeometricOp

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
    name = _PILLOW_FILTERS.get(value, str(value).lower().removesuffix("-exact"))
    if name not in _PILLOW_FILTERS.values():
        raise UsageError(
            f'interpolation must be "bilinear", "bicubic" or "nearest", not {interpolation!r}.'
        )
    return Filter(name, antialias is not False)
