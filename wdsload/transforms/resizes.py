"""The ops that resize the whole image."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wdsload.arguments import whole_number
from wdsload.errors import UsageError
from wdsload.plan.hashing import Ints
from wdsload.transforms.draws import Draws, Floats
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import GeometricOp
from wdsload.transforms.parameters import TINY, Filter, Size, SizedOp, sizes_of, span_in


class Resize(SizedOp):
    """Resizes the whole image.

    size           (height, width), or one number for the shortest side. Three resize a volume.
    max_size       A limit for the longest side, if `size` is one number or None.
    interpolation  "bilinear", "bicubic", "nearest", or "random" for one of the first two.
    antialias      Averages over all the pixels that an output pixel covers, as Pillow does.
    """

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
        self.filter = Filter(interpolation, antialias)
        self.is_random = self.filter.name == "random"

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        sizes = geometry.shapes
        if len(self.size) > 1:
            sizes = np.array(self.size)
        elif self.size:
            sizes = _scaled(sizes, self.size[0], sizes.min(1))
        if self.max_size:
            longest = sizes.max(1)
            wanted = np.minimum(longest, self.max_size) if self.size else self.max_size
            sizes = _scaled(sizes, wanted, longest)
        geometry.resize(sizes, self.filter.drawn(draws))


class RandomShortestSize(GeometricOp):
    """Resizes the shortest side to one of the lengths in `min_size`, chosen at random.

    The longest side stays within `max_size`. `interpolation` and `antialias` are as in `Resize`.
    """

    def __init__(
        self,
        min_size: Size,
        max_size: int | None = None,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self.min_size = sizes_of("min_size", min_size)
        self.max_size = None if max_size is None else whole_number("max_size", max_size)
        self.filter = Filter(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        shapes = geometry.shapes
        factors = np.array(self.min_size)[draws.below(len(self.min_size))] / shapes.min(1)
        if self.max_size:
            factors = np.minimum(factors, self.max_size / shapes.max(1))
        geometry.resize(_times(shapes, factors), self.filter.drawn(draws))


class RandomResize(GeometricOp):
    """Resizes the shortest side to a random length, from `min_size` to `max_size` - 1.

    `interpolation` and `antialias` are as in `Resize`.
    """

    def __init__(
        self,
        min_size: int,
        max_size: int,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        self.min_size = whole_number("min_size", min_size)
        self.max_size = whole_number("max_size", max_size, self.min_size + 1)
        self.filter = Filter(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        shapes = geometry.shapes
        shortest = self.min_size + draws.below(self.max_size - self.min_size)
        geometry.resize(_scaled(shapes, shortest, shapes.min(1)), self.filter.drawn(draws))


class ScaleJitter(GeometricOp):
    """Resizes to just fit `target_size`, (width, height), times a random factor in `scale_range`.

    `interpolation` and `antialias` are as in `Resize`.
    """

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
        self.scale_range = span_in("scale_range", scale_range, TINY)
        self.filter = Filter(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        shapes = geometry.shapes[:, -2:]
        fitting = ((self.target_size[-1], self.target_size[0]) / shapes).min(1)
        factors = fitting * draws.uniform(*self.scale_range)
        geometry.resize(_times(shapes, factors), self.filter.drawn(draws))


def _times(shapes: Ints, factors: Floats) -> Ints:
    sizes: Ints = np.maximum(1, (shapes.T * factors).T.astype(np.int64))
    return sizes


def _scaled(shapes: Ints, new: int | Ints, old: Ints) -> Ints:
    sizes: Ints = np.maximum(1, (shapes.T * new // old).T)
    return sizes
