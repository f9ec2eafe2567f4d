"""What the geometric ops share: their base, their random draws and their arguments."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NoReturn

from xxhash import xxh3_64_intdigest

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.transforms.geometry import Filter, Geometry

Size = int | Sequence[int]

_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class Draws:
    """One sample's random numbers. Far cheaper to seed than NumPy's or Python's generators."""

    __slots__ = ("_count", "_name")

    def __init__(self, name: bytes) -> None:
        self._name = name
        self._count = 0

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        self._count += 1
        return low + (high - low) * (xxh3_64_intdigest(self._name, self._count) >> 11) * 2.0**-53

    def below(self, limit: int) -> int:
        self._count += 1
        return xxh3_64_intdigest(self._name, self._count) % limit


class Op(ABC):
    dimensions = 2  # how many of an array's last axes it acts on, unless told which
    fewest_dimensions = 2

    @abstractmethod
    def apply(self, geometry: Geometry, draws: Draws) -> None: ...

    def __call__(self, *_: Any) -> NoReturn:
        name = type(self).__name__
        raise UsageError(
            f"{name} describes geometry and is not called on images. Pass it to the dataset: "
            f'.transform("jpg", T.{name}(...)).'
        )

    def __repr__(self) -> str:
        shown = {name: value for name, value in vars(self).items() if "dimensions" not in name}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in shown.items())})"


class SizedOp(Op):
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
