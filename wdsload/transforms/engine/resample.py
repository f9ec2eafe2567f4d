"""Resizing just the part of an array that a window keeps, as if all of it had been resized."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.kernel import BICUBIC, BILINEAR
from wdsload.transforms.geometry import NO_ANTIALIAS

_nn: Any = torch._C._nn
# What torch's `interpolate` calls. Only these take an output size and a scale together.
_TORCH_RESIZES = {
    BILINEAR: _nn._upsample_bilinear2d_aa,
    BICUBIC: _nn._upsample_bicubic2d_aa,
    BILINEAR + NO_ANTIALIAS: _nn.upsample_bilinear2d,
    BICUBIC + NO_ANTIALIAS: _nn.upsample_bicubic2d,
}
_FILTER_REACH = 2  # in pixels of the coarser grid; bicubic's is the longest
_LARGEST_SHIFT = 1 / 2048  # of a source pixel


class Axis(NamedTuple):
    """One axis of one row of a `Window`."""

    start: int
    stop: int
    size: int
    low: int
    high: int
    flip: int


class Span(NamedTuple):
    """Source `first:last` resizes by `scale` to `count` pixels, of which `skip:keep` are wanted."""

    first: int
    last: int
    count: int  # type: ignore[assignment]
    skip: int
    keep: int
    scale: float | None  # None: the source fills the count exactly
    lost: float  # how much shorter the whole axis gets


def _smooth_span(axis: Axis) -> Span:
    """The source pixels, from `start` on, that the filter needs for `low:high`."""
    low, high, length = axis.low, axis.high, axis.stop - axis.start
    if high - low == axis.size:
        return Span(0, length, axis.size, 0, axis.size, None, length - axis.size)
    step = length / axis.size
    # torch's output grid starts on the edge of a source pixel, so begin where the two grids meet.
    begin = max(0, low - math.ceil(_FILTER_REACH / min(1.0, step)))
    while begin and (begin * step + _LARGEST_SHIFT) % 1 > 2 * _LARGEST_SHIFT:
        begin -= 1
    first = int(begin * step + 0.5)
    last = math.ceil(min(length, high * step + _FILTER_REACH * max(1.0, step)))
    count = high - begin
    if count == last - first and abs(count * step - count) > 2 * _LARGEST_SHIFT:
        count += 1  # torch would take equal lengths to mean that there is nothing to do
    return Span(first, last, count, low - begin, high - begin, 1 / step, length - axis.size)


def is_image(array: NDArray[Any], spatial_axes: int) -> bool:
    return array.ndim == 3 and spatial_axes == 2 and array.dtype == np.uint8 and array.size > 0


def resize(source: NDArray[Any], axes: Sequence[Axis], filter: int) -> NDArray[Any]:
    """`source` is each axis's `start:stop`, with those axes first."""
    spans = list(map(_smooth_span, axes))
    source = source[tuple(slice(span.first, span.last) for span in spans)]
    if source.ndim == 4 and source.size and is_image(source[:, :, 0], len(spans)):  # a clip
        frames = [_resize_image(frame, spans, filter) for frame in np.moveaxis(source, 2, 0)]
        return np.moveaxis(np.stack(frames), 0, 2)
    return (_resize_image if is_image(source, len(spans)) else _resize_array)(source, spans, filter)


def _resize_image(pixels: NDArray[Any], spans: Sequence[Span], filter: int) -> NDArray[Any]:
    """H x W x C uint8, for which torch has a vectorised kernel."""
    down, across = spans
    resize, batch, scale = _TORCH_RESIZES[filter], _as_batch(pixels), down.scale
    # Pillow then goes down first, and torch across. It shows, since bicubic overshoots and clips.
    if filter == BICUBIC and down.lost > max(0, 2 * across.lost):
        batch, scale = resize(batch, (down.count, pixels.shape[1]), False, scale, None), None
    batch = resize(batch, (down.count, across.count), False, scale, across.scale)
    return _as_pixels(batch)[down.skip : down.keep, across.skip : across.keep]


def mirror_image(pixels: NDArray[Any]) -> NDArray[Any]:
    """H x W x C uint8, which NumPy would copy a pixel at a time."""
    return _as_pixels(_as_batch(pixels).flip(3))


def _as_batch(pixels: NDArray[Any]) -> torch.Tensor:
    if not pixels.flags.writeable or min(pixels.strides) < 0:
        pixels = pixels.copy()
    # A batch axis with a real stride is what makes torch see the layout as channels last.
    return torch.from_numpy(pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))


def _as_pixels(batch: torch.Tensor) -> NDArray[Any]:
    pixels: NDArray[Any] = batch.numpy()[0].transpose(1, 2, 0)
    return pixels


def _resize_array(array: NDArray[Any], spans: Sequence[Span], filter: int) -> NDArray[Any]:
    """Any type and any number of leading axes, one axis at a time."""
    values = np.array(array, dtype=np.result_type(array.dtype, np.float32))
    for number, span in enumerate(spans):
        if span.count != span.last - span.first:
            rows = np.moveaxis(values, number, -1)
            flat = torch.from_numpy(np.ascontiguousarray(rows).reshape(1, -1, 1, rows.shape[-1]))
            flat = _TORCH_RESIZES[filter](flat, (1, span.count), False, None, span.scale)
            values = np.moveaxis(flat.numpy().reshape(*rows.shape[:-1], span.count), -1, number)
    values = values[tuple(slice(span.skip, span.keep) for span in spans)]
    if array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        values = np.clip(np.rint(values), limits.min, limits.max)
    return values >= 0.5 if array.dtype.kind == "b" else values.astype(array.dtype)
