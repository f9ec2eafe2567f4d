"""Resizing just the part of an array that a view keeps, as if all of it had been resized."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.transforms.geometry import Axis, Filter, View

_nn: Any = torch._C._nn
# What torch's `interpolate` calls. Only these take an output size and a scale together.
KERNELS = {
    Filter("bilinear", True): _nn._upsample_bilinear2d_aa,
    Filter("bicubic", True): _nn._upsample_bicubic2d_aa,
    Filter("bilinear", False): _nn.upsample_bilinear2d,
    Filter("bicubic", False): _nn.upsample_bicubic2d,
}
_FILTER_REACH = 2  # in pixels of the coarser grid; bicubic's is the longest
_LARGEST_SHIFT = 1 / 32  # of a source pixel


class Span(NamedTuple):
    """Source `first:last` resizes by `scale` to `count` pixels, of which `skip:keep` are wanted."""

    first: int
    last: int
    count: int  # type: ignore[assignment]
    skip: int
    keep: int
    scale: float | None  # None: the source fills the count exactly


def _smooth_span(axis: Axis, low: int, high: int, reduction: int) -> Span:
    """The source pixels that the filter needs for `low:high` of the resized axis."""
    start, stop = axis.start / reduction, axis.stop / reduction
    if reduction == 1 and high - low == axis.size:
        return Span(axis.start, axis.stop, axis.size, 0, axis.size, None)
    step = (stop - start) / axis.size
    # torch's output grid starts on the edge of a source pixel, so begin where the two grids meet.
    begin = max(0, low - math.ceil(_FILTER_REACH / min(1.0, step)))
    while begin and (start + begin * step + _LARGEST_SHIFT) % 1 > 2 * _LARGEST_SHIFT:
        begin -= 1
    first = int(start + begin * step + 0.5)
    last = math.ceil(min(stop, start + high * step + _FILTER_REACH * max(1.0, step)))
    count = high - begin
    if count == last - first and abs(count * step - count) > 2 * _LARGEST_SHIFT:
        count += 1  # torch would take equal lengths to mean that there is nothing to do
    return Span(first, last, count, low - begin, high - begin, 1 / step)


def smooth_spans(view: View, reduction: int) -> list[Span]:
    return [_smooth_span(axis, axis.low, axis.high, reduction) for axis in view.axes]


def nearest_indices(axis: Axis, low: int, high: int) -> NDArray[np.intp]:
    """The source pixel under the centre of each of `low:high`."""
    centres = (2 * np.arange(low, high) + 1) * (axis.stop - axis.start) // (2 * axis.size)
    return centres + axis.start


def resize_image(pixels: NDArray[Any], spans: Sequence[Span], filter: Filter) -> NDArray[Any]:
    """H x W x C uint8, for which torch has a vectorised kernel."""
    down, across = spans
    size = down.count, across.count
    batch = KERNELS[filter](as_batch(pixels), size, False, down.scale, across.scale)
    return _as_pixels(batch)[down.skip : down.keep, across.skip : across.keep]


def mirror_image(pixels: NDArray[Any]) -> NDArray[Any]:
    """H x W x C uint8, which NumPy would copy a pixel at a time."""
    return _as_pixels(as_batch(pixels).flip(3))


def as_batch(pixels: NDArray[Any]) -> torch.Tensor:
    if not pixels.flags.writeable or min(pixels.strides) < 0:
        pixels = pixels.copy()
    # A batch axis with a real stride is what makes torch see the layout as channels last.
    return torch.from_numpy(pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))


def _as_pixels(batch: torch.Tensor) -> NDArray[Any]:
    pixels: NDArray[Any] = batch.numpy()[0].transpose(1, 2, 0)
    return pixels


def resize_array(array: NDArray[Any], spans: Sequence[Span], filter: Filter) -> NDArray[Any]:
    """Any type and any number of leading axes, one axis at a time."""
    values = np.array(array, dtype=np.result_type(array.dtype, np.float32))
    for number, span in enumerate(spans):
        if span.count != span.last - span.first:
            rows = np.moveaxis(values, number, -1)
            flat = torch.from_numpy(np.ascontiguousarray(rows).reshape(1, -1, 1, rows.shape[-1]))
            flat = KERNELS[filter](flat, (1, span.count), False, None, span.scale)
            values = np.moveaxis(flat.numpy().reshape(*rows.shape[:-1], span.count), -1, number)
    values = values[tuple(slice(span.skip, span.keep) for span in spans)]
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        values = np.clip(np.rint(values), limits.min, limits.max)
    return values >= 0.5 if array.dtype.kind == "b" else values.astype(array.dtype)
