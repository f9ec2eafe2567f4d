"""The pixel steps without the kernel, one function for each. The tests hold the C against them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from wdsload import kernel
from wdsload.errors import SampleError
from wdsload.transforms import steps as step
from wdsload.transforms.draws import Floats
from wdsload.transforms.erasing import erase

Pixels = NDArray[Any]  # H x W x C

_GREY = np.array([0.2989, 0.587, 0.114], np.float32)
_LEVELS = np.arange(256)
_PILLOW_FILTERS = {
    kernel.NEAREST: Image.Resampling.NEAREST,
    kernel.BILINEAR: Image.Resampling.BILINEAR,
    kernel.BICUBIC: Image.Resampling.BICUBIC,
}


def run_steps(values: NDArray[Any], spatial_axes: int, steps: Floats) -> None:
    """Changes each frame in place. `values` has its spatial axes first, and any channels last."""
    if values.ndim == spatial_axes:
        values = values[..., None]
    frames = np.moveaxis(values, (spatial_axes - 2, spatial_axes - 1), (-3, -2))
    for number, (kind, *parameters) in enumerate(steps.tolist()):
        if kind >= step.FILL:
            erase(torch.from_numpy(frames).movedim(-1, -3), steps[number : number + 1])
            continue
        if frames.dtype != np.uint8:
            raise SampleError(
                f"colour ops need uint8 pixels, but these are {frames.dtype}. Convert them "
                "first, or move the ops before the conversion to floats."
            )
        changed = frames if kind in (step.BLUR, step.WARP) else _without_alpha(frames)
        for place in np.ndindex(frames.shape[:-3]):
            result = _FUNCTIONS[kind](changed[place], *parameters)
            changed[place] = result if result.dtype == np.uint8 else result.clip(0, 255)


def _without_alpha(frames: NDArray[Any]) -> NDArray[Any]:
    if frames.shape[-1] > 4:
        raise SampleError(
            f"colour ops need grey or RGB images, not {frames.shape[-1]} channels. Change other "
            "arrays with a function in map_dict()."
        )
    return frames[..., :3] if frames.shape[-1] > 2 else frames[..., :1]


def _mix(pixels: Pixels, own: float, grey: float, mean: float, *_: float) -> Pixels:
    values = pixels.astype(np.float32)
    if not (grey or mean):
        return own * values
    greys = np.floor(values @ _GREY)[..., None] if pixels.shape[2] == 3 else values
    if pixels.shape[2] == 1:
        own, grey = own + grey, 0
    mixed: Pixels = own * values + (grey * greys + mean * greys.mean())
    return mixed


def _hue(pixels: Pixels, turns: float, *_: float) -> Pixels:
    if pixels.shape[2] == 1:
        return pixels
    red, green, blue = planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    highest = planes.max(0)
    chroma = highest - planes.min(0)
    from_green = np.where(highest == green, 2 * chroma + blue - red, 4 * chroma + red - green)
    sectors = np.where(highest == red, green - blue, from_green) / np.maximum(chroma, 1) + 6 * turns
    places = sectors + np.array([5, 3, 1], np.float32)[:, None, None]
    places -= 6 * np.floor(places / 6)
    turned: Pixels = np.rint(highest - chroma * np.minimum(places, 4 - places).clip(0, 1))
    return turned.transpose(1, 2, 0)


def _solarize(pixels: Pixels, threshold: float, lift: float, *_: float) -> Pixels:
    lifted = _LEVELS + int(lift) * (_LEVELS < 128)
    return np.where(lifted >= threshold, 255 - lifted, lifted).astype(np.uint8).take(pixels)


def _posterize(pixels: Pixels, bits: float, *_: float) -> Pixels:
    return pixels & np.uint8(0xFF00 >> int(bits) & 0xFF)


def _autocontrast(pixels: Pixels, *_: float) -> Pixels:
    def table_for(plane: Pixels) -> Pixels:
        low, high = int(plane.min()), int(plane.max())
        return (_LEVELS - low) * 255 // (high - low) if low < high else _LEVELS

    return _by_channel(pixels, table_for)


def _equalize(pixels: Pixels, *_: float) -> Pixels:
    def table_for(plane: Pixels) -> Pixels:
        counts = np.bincount(plane.ravel(), minlength=256)
        darker = counts.cumsum() - counts
        share = darker[counts.nonzero()[0][-1]] // 255
        return (darker + share // 2) // share if share else _LEVELS

    return _by_channel(pixels, table_for)


def _by_channel(pixels: Pixels, table_for: Callable[[Pixels], Pixels]) -> Pixels:
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    return np.dstack([table_for(each).clip(0, 255).astype(np.uint8).take(each) for each in planes])


def _sharpen(pixels: Pixels, factor: float, *_: float) -> Pixels:
    values = pixels.astype(np.float32)
    rows = values[:-2] + values[1:-1] + values[2:]
    inner = values[1:-1, 1:-1]
    smooth = np.rint((rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] + 4 * inner) / 13)
    inner[...] = smooth + factor * (inner - smooth)
    return values


def _blur(pixels: Pixels, across: float, repeats: float, reach: float, *weights: float) -> Pixels:
    axis, reach = int(across), int(reach)
    mode: Any = "edge" if repeats else "reflect"
    numbers = np.pad(np.arange(pixels.shape[axis]), reach, mode)
    padded = pixels.take(numbers, axis).astype(np.float32).swapaxes(0, axis)
    total: Any = 0.5
    length = pixels.shape[axis]
    for tap in range(2 * reach + 1):
        total = total + weights[abs(tap - reach)] * padded[tap : tap + length]
    return np.asarray(total).swapaxes(0, axis)


def _warp(pixels: Pixels, *parameters: float) -> Pixels:
    a, b, c, d, e, f, filter, count, *levels = parameters
    height, width, channels = pixels.shape
    planes = []
    for channel in range(channels):
        plane, fill = pixels[..., channel], int(levels[channel if count > 1 else 0])
        border = int(filter == kernel.BILINEAR)  # which blends with the fill, as on tensors
        image = Image.fromarray(np.pad(plane, border, constant_values=fill))
        matrix = a, b, c + border, d, e, f + border
        sampling = Image.Transform.AFFINE, matrix, _PILLOW_FILTERS[int(filter)]
        planes.append(np.asarray(image.transform((width, height), *sampling, fillcolor=fill)))
    return np.dstack(planes)


_FUNCTIONS: dict[float, Callable[..., Pixels]] = {
    step.MIX: _mix,
    step.HUE: _hue,
    step.SOLARIZE: _solarize,
    step.POSTERIZE: _posterize,
    step.AUTOCONTRAST: _autocontrast,
    step.EQUALIZE: _equalize,
    step.SHARPEN: _sharpen,
    step.BLUR: _blur,
    step.WARP: _warp,
}
