"""The ops that resize the whole image."""

from collections.abc import Sequence
from typing import Any

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import Draws, GeometricOp
from wdsload.transforms.sizes import Size, SizedOp, drawn, filter_of, range_of, sizes_of


class Resize(SizedOp):
    """To exactly `size`; or, given one number, so that the shortest side has that length."""

    def __init__(
        self,
        size: Size | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        if size is None and max_size:
            self.size = ()
        else:
            super().__init__(size or 0)
        self.max_size = None if max_size is None else whole_number("max_size", max_size)
        if self.max_size and (len(self.size) > 1 or self.max_size <= max(self.size, default=0)):
            raise UsageError(
                f"max_size={max_size} needs a size that is one smaller number, not {size!r}."
            )
        self.filter = filter_of(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        sizes = list(self.size)
        if len(sizes) < 2:
            shape = geometry.shape
            sizes = _scaled(shape, sizes[0], min(shape)) if sizes else shape
            if self.max_size and (not self.size or max(sizes) > self.max_size):
                sizes = _scaled(sizes, self.max_size, max(sizes))
        geometry.resize(sizes, drawn(self.filter, draws))


class RandomShortestSize(GeometricOp):
    """So that the shortest side has one of the lengths in `min_size`, within `max_size`."""

    def __init__(
        self,
        min_size: Size,
        max_size: int | None = None,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self.min_size = sizes_of("min_size", min_size)
        self.max_size = None if max_size is None else whole_number("max_size", max_size)
        self.filter = filter_of(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        shape = geometry.shape
        factor = self.min_size[draws.below(len(self.min_size))] / min(shape)
        if self.max_size:
            factor = min(factor, self.max_size / max(shape))
        geometry.resize(_times(shape, factor), drawn(self.filter, draws))


class RandomResize(GeometricOp):
    """So that the shortest side has a length from `min_size` up to, but not with, `max_size`."""

    def __init__(
        self,
        min_size: int,
        max_size: int,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self.min_size = whole_number("min_size", min_size)
        self.max_size = whole_number("max_size", max_size, self.min_size + 1)
        self.filter = filter_of(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        shape = geometry.shape
        shortest = self.min_size + draws.below(self.max_size - self.min_size)
        geometry.resize(_scaled(shape, shortest, min(shape)), drawn(self.filter, draws))


class ScaleJitter(GeometricOp):
    """To a random multiple of the size that would just fit `target_size`, (width, height)."""

    def __init__(
        self,
        target_size: Size,
        scale_range: Sequence[float] = (0.1, 2.0),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self.target_size = sizes_of("target_size", target_size)
        if len(self.target_size) > 2:
            raise UsageError(f"target_size must be a width and a height, not {target_size!r}.")
        self.scale_range = range_of("scale_range", scale_range)
        self.filter = filter_of(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        height, width = shape = geometry.shape[-2:]
        factor = min(self.target_size[-1] / height, self.target_size[0] / width)
        factor *= draws.uniform(*self.scale_range)
        geometry.resize(_times(shape, factor), drawn(self.filter, draws))


def _times(shape: list[int], factor: float) -> list[int]:
    return [max(1, int(length * factor)) for length in shape]


def _scaled(shape: list[int], new: int, old: int) -> list[int]:
    return [max(1, length * new // old) for length in shape]
