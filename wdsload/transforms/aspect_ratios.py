"""Brings each image to the nearest of several shapes, as diffusion models are trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wdsload.errors import UsageError
from wdsload.transforms.crops import random_offsets
from wdsload.transforms.draws import Draws
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import GeometricOp
from wdsload.transforms.parameters import Filter, sizes_of

_BLOCK = 4096  # images at a time


def nearest_size(heights: ArrayLike, widths: ArrayLike, sizes: ArrayLike) -> NDArray[np.intp]:
    """For each image, the index of the (height, width) that it loses the least to be cropped to.

    Of sizes that lose as much, it is the one nearest in area, and then the first.
    """
    rows, columns = np.asarray(sizes, np.float64).T
    heights, widths = np.asarray(heights), np.asarray(widths)
    best = np.empty(len(heights), np.intp)
    for start in range(0, len(best), _BLOCK):
        block = slice(start, start + _BLOCK)
        height, width = heights[block, None].astype(float), widths[block, None].astype(float)
        # Products and one division are rounded alike on every machine, which logarithms are not.
        stretch = _ratio(height * columns, width * rows)
        zoom = _ratio(height * width, rows * columns)
        best[block] = np.where(stretch == stretch.min(1, keepdims=True), zoom, np.inf).argmin(1)
    return best


def _ratio(one: Any, other: Any) -> Any:
    return np.maximum(one, other) / np.maximum(1, np.minimum(one, other))


class ResizeToNearest(GeometricOp):
    """Resizes to cover the size that is nearest in aspect ratio, and crops the rest.

    It adds the fields `original_size` (height, width) and `crop_offset` (top, left, in the resized
    image) to the sample.

    sizes          The (height, width) pairs to choose from.
    random_crop    Crops at a random place, and otherwise in the middle.
    interpolation  "bilinear", "bicubic", "nearest", or "random" for one of the first two.
    antialias      Averages over all the pixels that an output pixel covers, as Pillow does.
    """

    adds_fields = ("original_size", "crop_offset")

    def __init__(
        self,
        sizes: Sequence[Sequence[int]],
        random_crop: bool = True,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        pairs = list(sizes) if isinstance(sizes, Sequence | np.ndarray) else []
        if not pairs or any(np.shape(pair) != (2,) for pair in pairs):
            raise UsageError(f"sizes must be a list of (height, width), not {sizes!r}.")
        self.sizes = tuple(sizes_of("A size", tuple(pair)) for pair in pairs)
        self.random_crop = bool(random_crop)
        self.filter = Filter(interpolation, antialias)
        self.is_random = self.random_crop or self.filter.name == "random"

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        shapes = geometry.shapes[:, -2:]
        sizes = np.array(self.sizes)[nearest_size(shapes[:, 0], shapes[:, 1], self.sizes)]
        scales = (sizes / shapes).max(1, keepdims=True)
        covering = np.maximum(sizes, np.rint(shapes * scales).astype(np.int64))
        geometry.resize(covering, self.filter.drawn(draws))
        room = covering - sizes
        offsets = random_offsets(room, draws) if self.random_crop else room // 2
        geometry.crop(offsets, sizes)
        geometry.fields = {
            "original_size": shapes,
            "crop_offset": offsets * geometry.active[:, None],
        }
