"""The things that geometry acts on, each seen as an array with its spatial axes first."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.codecs.arrays import NPY_MAGIC, view_npy
from wdsload.codecs.decode import decode_field
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.images import decode_image, decode_stored, image_size
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.jpeg.partial import decode_jpeg, largest_reduction
from wdsload.codecs.limits import Limits, check_pixels, inflate
from wdsload.codecs.media.video import Clip
from wdsload.codecs.nifti import view_nifti
from wdsload.errors import SampleError
from wdsload.transforms.geometry import Box

# What the result is handed over as. An "image" is a C x H x W tensor, stored channels last.
Kind = Literal["image", "array", "tensor", "pil"]

_MOST_CHANNELS = 4


class Raster(ABC):
    """Its shape is known from a header. Nothing is decoded until it is read."""

    shape: tuple[int, ...]  # of the spatial axes
    kind: Kind = "image"
    stored_order: Sequence[int] = (0, 1, 2)  # transposes a result to the order that it is kept in
    path = ""  # what has decoded it, for the statistics

    @abstractmethod
    def read(self, box: Box) -> NDArray[Any]:
        """The values in `box`. They may be a view of the source."""


class ArrayRaster(Raster):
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
        self.stored_order = sorted(range(array.ndim), key=order.__getitem__)
        if kind == "image":  # frames, then height, width and channels
            self.stored_order = (*range(2, array.ndim - 1), 0, 1, array.ndim - 1)
        self.shape = self.array.shape[: len(axes)]

    def read(self, box: Box) -> NDArray[Any]:
        return self.array[tuple(slice(*span) for span in box)]


class JpegRaster(Raster):
    """`read` uses simplejpeg. The renderer gives `data` to the kernel, unless it has refused."""

    entry_points: bytes | None = None
    refusal: str | None = None

    def __init__(
        self, data: bytes, shape: tuple[int, int], refusal: str | None, max_pixels: int
    ) -> None:
        if shape[0] * shape[1] > max_pixels:
            check_pixels(shape[1], shape[0], max_pixels)
        self.data = data
        self.shape = shape
        self._max_pixels = max_pixels
        if refusal:
            self.hand_back(refusal)

    def hand_back(self, reason: str) -> None:
        self.refusal = reason
        self.path = f"simplejpeg: {reason}"

    def read(self, box: Box) -> NDArray[Any]:
        if (pixels := self.read_reduced(box, 1)) is not None:
            return pixels
        return decode_image(self.data, self._max_pixels)[slice(*box[0]), slice(*box[1])]

    def reduction(self, shrink: float) -> int:
        """How far it may be scaled down in the DCT, if it is to shrink by `shrink`."""
        header = read_header(self.data)
        return largest_reduction(header, shrink) if header else 1

    def read_reduced(self, box: Box, reduction: int) -> NDArray[Any] | None:
        """`box` of the image at 1/`reduction` scale. None if only Pillow can decode it."""
        (top, bottom), (left, right) = box
        header = read_header(self.data)
        return header and decode_jpeg(self.data, header, (top, left, bottom, right), reduction)


class PillowRaster(Raster):
    """Any other encoded image."""

    path = "Pillow: not a plain JPEG"

    def __init__(self, data: bytes, is_mask: bool, max_pixels: int) -> None:
        self._data = data
        self._is_mask = is_mask
        self._max_pixels = max_pixels
        self.shape = image_size(data, max_pixels)

    def read(self, box: Box) -> NDArray[Any]:
        decode = decode_stored if self._is_mask else decode_image
        return decode(self._data, self._max_pixels)[slice(*box[0]), slice(*box[1])]


class ClipRaster(Raster):
    """Frames of a video. It can be read once."""

    stored_order = (2, 0, 1, 3)

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        self.shape = clip.shape

    def read(self, box: Box) -> NDArray[Any]:
        (top, bottom), (left, right) = box
        return self._clip.frames(top, left, bottom, right).transpose(1, 2, 0, 3)


class DecodedPart(Raster):
    """The part of another raster that several views cover, read once."""

    def __init__(self, whole: Raster, box: Box, values: NDArray[Any]) -> None:
        self.shape, self.kind, self.stored_order = whole.shape, whole.kind, whole.stored_order
        self._starts = [start for start, _ in box]
        self._values = values

    def read(self, box: Box) -> NDArray[Any]:
        spans = zip(box, self._starts, strict=True)
        return self._values[tuple(slice(low - at, high - at) for (low, high), at in spans)]


class Axes:
    """Which axes of an array are spatial. Images always have their height and width."""

    def __init__(self, given: Sequence[int] | None, count: int | None, matter: bool) -> None:
        """Unless they are `given`: the last `count`, or all. With no op, they do not `matter`."""
        self._given, self._count, self._matter = given, count, matter

    def of(self, shape: Sequence[int]) -> Sequence[int]:
        if self._given is not None:
            return self._given
        count = self._count or len(shape)
        has_room = self._matter and len(shape) > max(2, count)
        if has_room and shape[-1] <= _MOST_CHANNELS < min(shape[-3:-1]):
            spatial = tuple(range(len(shape))[-max(2, count) - 1 : -1])
            raise SampleError(
                f"an array of shape {tuple(shape)} looks as if it has its channels last. Say "
                f"which axes are spatial: axes={spatial}, or axes={tuple(range(-count, 0))} if "
                "they really are the last ones."
            )
        return range(-count, 0)

    def of_volume(self, shape: Sequence[int]) -> Sequence[int]:
        """NIfTI has time and channels after the spatial axes."""
        return range(min(3, len(shape))) if self._given is None else self._given

    def of_image(self, shape: Sequence[int]) -> Sequence[int]:
        """For a NumPy array that holds a picture: decode("rgb8") and its like give H x W x C."""
        is_flat = self._given is None and (self._count or 2) < len(shape) == 3
        return (0, 1) if is_flat and shape[2] <= _MOST_CHANNELS else self.of(shape)


def raster_of(
    field: str, value: Any, axes: Axes, is_mask: bool, limits: Limits, was_image: bool = False
) -> Raster:
    """For all but JPEGs, which the renderer opens. `was_image`: whatever its field is called."""
    if isinstance(value, Clip):
        return ClipRaster(value)
    if isinstance(value, bytes):
        field, value = inflate(field, value, limits)
    if isinstance(value, bytes | memoryview) and value[:6] == NPY_MAGIC:
        array = view_npy(value, limits.allow_pickle)
        return ArrayRaster(array, axes.of(array.shape))
    stored_as = codec_of(field).raster
    if stored_as == "volume" and isinstance(value, bytes | np.ndarray):
        voxels = view_nifti(value, limits) if isinstance(value, bytes) else value
        return ArrayRaster(voxels, axes.of_volume(voxels.shape))
    is_image = was_image or stored_as == "image"
    if isinstance(value, bytes) and not is_image:
        value = decode_field(field, value, limits)
    if isinstance(value, bytes):
        return PillowRaster(value, is_mask, limits.max_pixels)
    if isinstance(value, torch.Tensor) and was_image and value.dim() >= 3:
        return ArrayRaster(_numpy_of(value), (-2, -1), "image")
    if isinstance(value, torch.Tensor):
        return ArrayRaster(_numpy_of(value), axes.of(value.shape), "tensor")
    if isinstance(value, np.ndarray):
        return ArrayRaster(value, axes.of_image(value.shape) if is_image else axes.of(value.shape))
    if hasattr(value, "getbands"):
        colours = value.convert("RGB") if value.mode in ("P", "CMYK") and not is_mask else value
        return ArrayRaster(np.asarray(colours), (0, 1), "pil")
    raise SampleError(
        f"it holds a {type(value).__name__}, but transform() needs an image, an array or a "
        "tensor. Pick the array out with map() first."
    )


def as_image(raster: Raster) -> Raster:
    """Makes a Pillow image or an H x W x C array give a tensor, as an encoded image does."""
    if not isinstance(raster, ArrayRaster) or len(raster.shape) != 2:
        return raster
    if raster.kind == "tensor" or list(raster.stored_order) not in ([0, 1], [0, 1, 2]):
        return raster
    return ArrayRaster(np.atleast_3d(raster.array), (0, 1), "image")


def _numpy_of(tensor: torch.Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16.
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
