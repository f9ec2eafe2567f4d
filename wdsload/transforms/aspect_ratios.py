"""Brings each image to the nearest of several shapes, as diffusion models are trained."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from wdsload.errors import UsageError
from wdsload.transforms.geometry import Geometry
from wdsload.transforms.op import Draws, GeometricOp
from wdsload.transforms.sizes import drawn, filter_of, sizes_of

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
    """Resizes to cover the one of `sizes` that is nearest in aspect ratio, and crops the rest.

    It adds the fields `original_size` (height, width) and `crop_offset` (top, left, in the resized
    image) to the sample.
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
        self.filter = filter_of(interpolation, antialias)

    def apply(self, geometry: Geometry, draws: Draws) -> None:
        height, width = geometry.shape[-2:]
        rows, columns = size = self.sizes[nearest_size([height], [width], self.sizes)[0]]
        scale = max(rows / height, columns / width)
        covering = max(rows, round(height * scale)), max(columns, round(width * scale))
        geometry.resize(covering, drawn(self.filter, draws))
        room = covering[0] - rows, covering[1] - columns
        offsets = [draws.below(spare + 1) if self.random_crop else spare // 2 for spare in room]
        geometry.crop(offsets, size)
        geometry.fields = {
            "original_size": np.array([height, width]),
            "crop_offset": np.array(offsets),
        }
