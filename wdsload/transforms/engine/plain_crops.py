"""One window of one array, without the kernel: for any type, and any number of axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.errors import UsageError
from wdsload.kernel import NEAREST
from wdsload.transforms.engine.resample import Axis, is_image, mirror_image, resize
from wdsload.transforms.geometry import Padding

__all__ = ["Axis", "crop"]


def crop(part: NDArray[Any], axes: Sequence[Axis], filter: int, padding: Padding) -> NDArray[Any]:
    """`part` is each axis's `start:stop`, with those axes first. The result may be a view of it."""
    if filter == NEAREST or any(axis.low < 0 or axis.high > axis.size for axis in axes):
        part = _picked(part, axes, filter, padding)
    elif filter:
        part = resize(part, axes, filter)
    else:
        part = part[tuple(slice(axis.low, axis.high) for axis in axes)]
    flips = [axis.flip for axis in axes]
    if flips[-1] and is_image(part, len(flips)):
        part, flips[-1] = mirror_image(part), False
    return part[tuple(slice(None, None, -1 if flip else 1) for flip in flips)]


def _picked(
    part: NDArray[Any], axes: Sequence[Axis], filter: int, padding: Padding
) -> NDArray[Any]:
    """Padding the pixels' numbers, not the pixels, shows which of them are needed. -1 is fill."""
    mode: Any = padding.mode
    options = {"constant_values": -1} if mode == "constant" else {}
    indices, needed = [], []
    for axis in axes:
        before, after = max(0, -axis.low), max(0, axis.high - axis.size)
        numbers = _nearest(axis) if filter == NEAREST else np.arange(axis.size)
        picks = np.pad(numbers, (before, after), mode, **options)[
            axis.low + before : axis.high + before
        ]
        high = max(0, int(picks.max()))
        indices.append(picks)
        needed.append(
            axis._replace(low=int(picks.min(initial=high, where=picks >= 0)), high=high + 1)
        )
    if filter and filter != NEAREST:
        array = resize(part, needed, filter)
    else:
        array = part[tuple(slice(axis.low, axis.high) for axis in needed)]

    # `take` works in C order, and is several times faster when that is the order in memory.
    order = np.argsort(array.strides, kind="stable")[::-1]
    array, back = array.transpose(order), np.argsort(order)
    for number, (picks, axis) in enumerate(zip(indices, needed, strict=True)):
        array = array.take(np.maximum(0, picks - axis.low), axis=back[number])
    array = array.transpose(back)
    for number, picks in enumerate(indices):
        if picks.min() < 0:
            _check_fits(padding.fill, array.dtype)
            array[(slice(None),) * number + (picks < 0,)] = np.squeeze(padding.fill)
    return array


def _nearest(axis: Axis) -> NDArray[np.intp]:
    """Pillow adds its step up in floating point, which decides the pixels that lie halfway."""
    length = axis.stop - axis.start
    steps = np.full(axis.size, length / axis.size)
    steps[0] /= 2
    return np.minimum(steps.cumsum().astype(np.intp), length - 1)


def _check_fits(fill: Sequence[float], dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biu":
        return
    lowest, highest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not all(lowest <= value <= highest and value == int(value) for value in fill):
        raise UsageError(
            f"a fill or mask_fill of {', '.join(map(str, fill))} does not fit values of {dtype}. "
            f"Choose a whole number from {lowest} to {highest}, or convert them with map_dict()."
        )
