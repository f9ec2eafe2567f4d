"""Carries a geometry out on one raster, reading as little of it as possible."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.transforms.geometry import Axis, Geometry, Padding, View
from wdsload.transforms.rasters import ArrayRaster, Raster
from wdsload.transforms.resample import (
    mirror_image,
    nearest_indices,
    resize_array,
    resize_image,
    smooth_spans,
)


def render(raster: Raster, geometry: Geometry, is_mask: bool) -> NDArray[Any]:
    """The result with its spatial axes first. It may be a view of the source."""
    array = _render_view(raster, geometry.views[0], is_mask)
    for view in geometry.views[1:]:
        array = _render_view(ArrayRaster(array, range(len(view.axes))), view, is_mask)
    return array


def _render_view(raster: Raster, view: View, is_mask: bool) -> NDArray[Any]:
    flips = [axis.flip for axis in view.axes]
    if view.padding:  # a view pads or resizes, never both
        array = _padded(raster, view.axes, view.padding, is_mask)
    elif view.filter is None:
        array = _read(raster, [(a.start + a.low, a.start + a.high) for a in view.axes])
    elif is_mask or view.filter.name == "nearest":
        indices = [nearest_indices(axis, axis.low, axis.high) for axis in view.axes]
        array = _read(raster, [(int(picks[0]), int(picks[-1]) + 1) for picks in indices])
        for number, picks in enumerate(indices):
            array = array.take(picks - picks[0], axis=number)
    else:
        for reduction in (raster.reduction(view), 1):
            spans = smooth_spans(view, reduction)
            source = raster.read([span[:2] for span in spans], reduction)
            if source is not None:
                break
        assert source is not None
        resize = resize_image if _is_image(source, view) else resize_array
        array = resize(source, spans, view.filter)
    if flips[-1] and _is_image(array, view):
        array, flips[-1] = mirror_image(array), False
    if True in flips:
        return array[tuple(slice(None, None, -1 if flip else 1) for flip in flips)]
    return array


def _is_image(array: NDArray[Any], view: View) -> bool:
    return array.ndim == 3 and len(view.axes) == 2 and array.dtype == np.uint8


def _read(raster: Raster, box: list[tuple[int, int]]) -> NDArray[Any]:
    array = raster.read(box, 1)
    assert array is not None
    return array


def _padded(raster: Raster, axes: list[Axis], padding: Padding, is_mask: bool) -> NDArray[Any]:
    # Padding the pixels' numbers, not the pixels, shows which of them are needed. -1 is fill.
    mode: Any = padding.mode
    options = {"constant_values": -1} if mode == "constant" else {}
    indices = []
    for axis in axes:
        before, after = max(0, -axis.low), max(0, axis.high - axis.size)
        numbers = np.pad(np.arange(axis.start, axis.stop), (before, after), mode, **options)
        indices.append(numbers[axis.low + before : axis.high + before])
    real = [picks.clip(max(0, picks.max() - len(picks) + 1)) for picks in indices]
    array = _read(raster, [(int(picks.min()), int(picks.max()) + 1) for picks in real])
    for number, picks in enumerate(real):
        array = array.take(picks - picks.min(), axis=number)
    for number, picks in enumerate(indices):
        array[(slice(None),) * number + (picks < 0,)] = 0 if is_mask else padding.fill
    return array
