"""The geometry that only picks values and never blends them: padding, flips, nearest neighbours."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import UsageError
from wdsload.transforms.geometry import Box, Window
from wdsload.transforms.resample import is_image, mirror_image

Read = Callable[[Box], NDArray[Any]]


def flipped(array: NDArray[Any], window: Window) -> NDArray[Any]:
    flips = [axis.flip for axis in window.axes]
    if flips[-1] and is_image(array, len(flips)):
        array, flips[-1] = mirror_image(array), False
    if True in flips:
        return array[tuple(slice(None, None, -1 if flip else 1) for flip in flips)]
    return array


def nearest(read: Read, window: Window) -> NDArray[Any]:
    """The source pixel under the centre of each pixel of the result."""
    indices = [
        axis.start + (2 * np.arange(axis.low, axis.high) + 1) * span // (2 * axis.size)
        for axis in window.axes
        for span in [axis.stop - axis.start]
    ]
    return _picked(read, indices)


def padded(read: Read, window: Window, mask_fill: float | None) -> NDArray[Any]:
    # Padding the pixels' numbers, not the pixels, shows which of them are needed. -1 is fill.
    assert window.padding
    mode: Any = window.padding.mode
    options = {"constant_values": -1} if mode == "constant" else {}
    indices = []
    for axis in window.axes:
        before, after = max(0, -axis.low), max(0, axis.high - axis.size)
        numbers = np.pad(np.arange(axis.start, axis.stop), (before, after), mode, **options)
        indices.append(numbers[axis.low + before : axis.high + before])
    real = [
        np.where(picks < 0, max(axis.start, picks.max()), picks)
        for axis, picks in zip(window.axes, indices, strict=True)
    ]
    array = _picked(read, real)
    if mask_fill is not None and array.dtype.kind != "f":
        _check_fits(mask_fill, array.dtype)
    fill = window.padding.fill if mask_fill is None else mask_fill
    for number, picks in enumerate(indices):
        array[(slice(None),) * number + (picks < 0,)] = fill
    return array


def _picked(read: Read, indices: list[NDArray[np.intp]]) -> NDArray[Any]:
    box = [(int(picks.min()), int(picks.max()) + 1) for picks in indices]
    array = read(box)
    # `take` works in C order, and is several times faster when that is the order in memory.
    order = np.argsort(array.strides, kind="stable")[::-1]
    array = array.transpose(order)
    back = np.argsort(order)
    for number, picks in enumerate(indices):
        array = array.take(picks - box[number][0], axis=back[number])
    return array.transpose(back)


def _check_fits(fill: float, dtype: np.dtype[Any]) -> None:
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not (lowest <= fill <= highest and fill == int(fill)):
        raise UsageError(
            f"mask_fill={fill} does not fit a mask of {dtype}. Choose a whole number from "
            f"{lowest} to {highest}, or convert the mask with map_dict() first."
        )
