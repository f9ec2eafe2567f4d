"""The things that geometry acts on, each seen as an array with its spatial axes first."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.codecs.arrays import NPY_MAGIC, view_npy
from wdsload.codecs.decode import Limits, decode_field, extension_of, inflate
from wdsload.codecs.images import (
    IMAGE_EXTENSIONS,
    check_pixels,
    decode_image,
    open_image,
    stored_values,
)
from wdsload.codecs.jpeg.markers import JpegHeader, read_header
from wdsload.codecs.jpeg.partial import decode_jpeg, largest_reduction
from wdsload.errors import SampleError
from wdsload.transforms.geometry import View

# What the result is handed over as. An "image" is a C x H x W tensor, stored channels last.
Kind = Literal["image", "array", "tensor", "pil"]


class ArrayRaster:
    def __init__(self, array: NDArray[Any], axes: Sequence[int], kind: Kind = "array") -> None:
        if any(not -array.ndim <= axis < array.ndim for axis in axes):
            raise SampleError(
                f"an array of shape {array.shape} lacks the axes {tuple(axes)}. Give the ops "
                "sizes of another length, or pass axes=."
            )
        self.kind = kind
        spatial = [axis % array.ndim for axis in axes]
        order = [*spatial, *(axis for axis in range(array.ndim) if axis not in spatial)]
        self.array = array.transpose(order)
        self.stored_order = sorted(range(array.ndim), key=order.__getitem__)  # undoes that
        self.shape = self.array.shape[: len(axes)]

    def reduction(self, view: View) -> int:
        return 1

    def read(self, box: Sequence[tuple[int, int]], reduction: int) -> NDArray[Any] | None:
        return self.array[tuple(slice(*span) for span in box)]


class JpegRaster:
    """Decoded only once the box is known."""

    kind: Kind = "image"
    stored_order = (0, 1, 2)

    def __init__(self, data: bytes, header: JpegHeader, max_pixels: int) -> None:
        check_pixels(header.width, header.height, max_pixels)
        self.data = data
        self.header = header
        self._max_pixels = max_pixels
        self.shape = (header.height, header.width)

    def reduction(self, view: View) -> int:
        smooths = view.filter and view.filter.antialias and view.filter.name != "nearest"
        return largest_reduction(self.header, view.shrink()) if smooths else 1

    def read(self, box: Sequence[tuple[int, int]], reduction: int) -> NDArray[Any] | None:
        """None if the box can only be had without reduction."""
        (top, bottom), (left, right) = box
        pixels = decode_jpeg(self.data, self.header, (top, left, bottom, right), reduction)
        if pixels is None and reduction == 1:
            return decode_image(self.data, self._max_pixels)[top:bottom, left:right]
        return pixels


class PillowRaster:
    """Any other encoded image. Decoded only when it is read, which may be on another thread."""

    kind: Kind = "image"
    stored_order = (0, 1, 2)

    def __init__(self, data: bytes, is_mask: bool, max_pixels: int) -> None:
        self._data = data
        self._is_mask = is_mask
        self._max_pixels = max_pixels
        self.shape = open_image(data, max_pixels, load=False).size[::-1]

    def reduction(self, view: View) -> int:
        return 1

    def read(self, box: Sequence[tuple[int, int]], reduction: int) -> NDArray[Any] | None:
        if self._is_mask:
            pixels = stored_values(open_image(self._data, self._max_pixels))
        else:
            pixels = decode_image(self._data, self._max_pixels)
        return pixels[slice(*box[0]), slice(*box[1])]


Raster = ArrayRaster | JpegRaster | PillowRaster


def raster_of(
    field: str, value: Any, axes: Sequence[int], axes_given: bool, is_mask: bool, limits: Limits
) -> Raster:
    """`axes` applies to arrays and tensors; images have their height and width."""
    if isinstance(value, bytes):
        field, value = inflate(field, value, limits)
        if not is_mask and (header := read_header(value)):
            return JpegRaster(value, header, limits.max_pixels)
    if isinstance(value, bytes | memoryview) and value[:6] == NPY_MAGIC:
        return ArrayRaster(view_npy(value, limits.allow_pickle), axes)
    is_image = extension_of(field) in IMAGE_EXTENSIONS
    if isinstance(value, bytes) and not is_image:
        value = decode_field(field, value, limits)
    if isinstance(value, bytes):
        return PillowRaster(value, is_mask, limits.max_pixels)
    if isinstance(value, torch.Tensor):
        return ArrayRaster(_numpy_of(value), axes, "tensor")
    if isinstance(value, np.ndarray):
        # decode("rgb8") and its like give H x W x C.
        if not axes_given and len(axes) < value.ndim == 3 and value.shape[2] <= 4:
            if is_image:
                return ArrayRaster(value, (0, 1))
            if value.shape[0] > 4:
                raise SampleError(
                    f"an array of shape {value.shape} looks like an image with its channels last. "
                    "Say which axes are spatial: axes=(0, 1), or axes=(-2, -1)."
                )
        return ArrayRaster(value, axes)
    if hasattr(value, "getbands"):
        colours = value.convert("RGB") if value.mode in ("P", "CMYK") and not is_mask else value
        return ArrayRaster(np.asarray(colours), (0, 1), "pil")
    raise SampleError(
        f"it holds a {type(value).__name__}, but transform() needs an image, an array or a "
        "tensor. Pick the array out with map() first."
    )


def _numpy_of(tensor: torch.Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16.
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
