"""The things that geometry acts on, each seen as an array with its spatial axes first."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from wdsload.codecs.arrays import NPY_MAGIC, view_npy
from wdsload.codecs.decode import decode_field
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.images import decode_image, decode_stored, layout_of, type_for_torch
from wdsload.codecs.jpeg.markers import JpegHeader, read_header
from wdsload.codecs.jpeg.partial import decode_jpeg
from wdsload.codecs.limits import Limits, check_pixels, inflate
from wdsload.codecs.media.video import Clip
from wdsload.codecs.nifti import view_nifti
from wdsload.codecs.parts import Part, box_of, view_of
from wdsload.codecs.remembered import WHOLE_VALUES
from wdsload.errors import SampleError

Box = Sequence[tuple[int, int]]  # the start and stop on each spatial axis

# What the result is handed over as. An "image" is a C x H x W tensor, stored channels last.
Kind = Literal["image", "array", "tensor", "pil"]

_MOST_CHANNELS = 4


class Form(NamedTuple):
    """All that is known of a result, but its size."""

    kind: Kind = "image"
    other_axes: tuple[int, ...] = (3,)  # the lengths of those that follow the spatial ones
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    stored_order: tuple[int, ...] = (0, 1, 2)  # transposes a result to the order it is kept in


class Raster(ABC):
    """Its shape is known from a header. Nothing is decoded until it is read."""

    shape: tuple[int, ...]  # of the spatial axes
    form = Form()
    path = ""  # what decodes it, for the statistics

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
        spatial = [axis % array.ndim for axis in axes]
        order = [*spatial, *(axis for axis in range(array.ndim) if axis not in spatial)]
        self.array = array.transpose(order)
        stored_order = tuple(sorted(range(array.ndim), key=order.__getitem__))
        if kind == "image":  # frames, then height, width and channels
            stored_order = (*range(2, array.ndim - 1), 0, 1, array.ndim - 1)
        self.shape = self.array.shape[: len(axes)]
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        self.form = Form(kind, self.array.shape[len(axes) :], dtype, stored_order)

    def read(self, box: Box) -> NDArray[Any]:
        return self.array[tuple(slice(*span) for span in box)]


class JpegRaster(Raster):
    """One that the kernel does not decode, for the `reason` given."""

    def __init__(self, data: bytes, header: JpegHeader, reason: str, max_pixels: int) -> None:
        check_pixels(header.width, header.height, max_pixels)
        self._data, self._header, self._max_pixels = data, header, max_pixels
        self.shape = header.height, header.width
        self.path = f"simplejpeg: {reason}"

    def read(self, box: Box) -> NDArray[Any]:
        pixels = decode_jpeg(self._data, self._header, rows=box[0][1])
        if pixels is None:
            pixels = decode_image(self._data, self._max_pixels)
        return pixels[slice(*box[0]), slice(*box[1])]


class PillowRaster(Raster):
    """Any other encoded image. With `keeps_type`, 16 bits stay uint16, as torchvision has them."""

    path = "Pillow: not a plain JPEG"

    def __init__(self, data: bytes, is_mask: bool, keeps_type: bool, max_pixels: int) -> None:
        self._data, self._is_mask, self._max_pixels = data, is_mask, max_pixels
        self.shape, channels, dtype = layout_of(data, max_pixels, as_stored=is_mask)
        is_kept = keeps_type and dtype in (np.uint16, np.int16)
        self.form = Form("image", (channels,), dtype if is_kept else type_for_torch(dtype))

    def read(self, box: Box) -> NDArray[Any]:
        decode = decode_stored if self._is_mask else decode_image
        values = decode(self._data, self._max_pixels)[slice(*box[0]), slice(*box[1])]
        return values.astype(self.form.dtype, copy=False)


class ClipRaster(Raster):
    """Frames of a video."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        self.shape = clip.shape
        self.form = Form("image", (len(clip), clip.channels), clip.dtype, (2, 0, 1, 3))

    def read(self, box: Box) -> NDArray[Any]:
        (top, bottom), (left, right) = box
        return self._clip.frames(top, left, bottom, right).transpose(1, 2, 0, 3)


class TileRaster(Raster):
    """A part of an image. The whole is decoded once for all its parts."""

    def __init__(self, part: Part, whole: Raster, decoded_as: str) -> None:
        self._part, self._whole, self._decoded_as = part, whole, decoded_as
        self._box = box_of(part, whole.shape)
        self.shape = np.broadcast_to(0, whole.shape)[self._box].shape
        self.form = whole.form

    def read(self, box: Box) -> NDArray[Any]:
        def decode() -> tuple[NDArray[Any], int]:
            values = self._whole.read([(0, length) for length in self._whole.shape])
            return values, values.nbytes

        values = WHOLE_VALUES.get(self._part.data, self._decoded_as, decode)
        return values[self._box][tuple(slice(*span) for span in box)]


class Axes(NamedTuple):
    """Which axes of an array are spatial. Images always have their height and width."""

    given: Sequence[int] | None
    last: int | None  # unless they are given: so many of the last ones, or all
    matter: bool  # not if there is no op
    are_first: bool = False  # in a NumPy array, as ToTensor takes it

    def of(self, shape: Sequence[int]) -> Sequence[int]:
        if self.given is not None:
            return self.given
        count = self.last or len(shape)
        has_room = self.matter and len(shape) > max(2, count)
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
        return range(min(3, len(shape))) if self.given is None else self.given

    def of_array(self, shape: Sequence[int], is_image: bool) -> Sequence[int]:
        """For NumPy. Of a picture, decode("rgb8") and its like give H x W x C."""
        if self.are_first and len(shape) in (2, 3):
            return 0, 1
        is_flat = is_image and self.given is None and (self.last or 2) < len(shape) == 3
        return (0, 1) if is_flat and shape[2] <= _MOST_CHANNELS else self.of(shape)


class Opener(NamedTuple):
    """How the values of one field are to be seen."""

    field: str
    axes: Axes
    limits: Limits
    is_mask: bool
    makes_tensors: bool  # the ops hold a ToTensor or its like
    was_image: bool = False  # in an earlier pass, whatever its field is called
    is_volume: bool = False  # whatever its field is called

    def open(self, value: Any, why_not_kernel: str) -> Raster:
        if isinstance(value, Part):
            return self._open_part(value)
        header = read_header(value) if isinstance(value, bytes) and not self.is_mask else None
        if header:
            return JpegRaster(value, header, why_not_kernel, self.limits.max_pixels)
        raster = _raster_of(value, *self)
        return _as_image(raster) if self.makes_tensors and not self.is_mask else raster

    def _open_part(self, part: Part) -> Raster:
        stored = self._replace(field=part.name)
        if codec_of(part.name).raster != "image":
            return stored.open(view_of(part, self.limits), "")
        whole = stored.open(part.data, "a part")
        return TileRaster(part, whole, f"raster {self.is_mask} {whole.form}")


def _raster_of(
    value: Any,
    field: str,
    axes: Axes,
    limits: Limits,
    is_mask: bool,
    makes_tensors: bool,
    was_image: bool,
    is_volume: bool,
) -> Raster:
    if isinstance(value, Clip):
        return ClipRaster(value)
    if isinstance(value, bytes):
        field, value = inflate(field, value, limits)
    if isinstance(value, bytes | memoryview) and value[:6] == NPY_MAGIC:
        array = view_npy(value, limits.allow_pickle)
        return ArrayRaster(array, axes.of_array(array.shape, is_image=False))
    stored_as = codec_of(field).raster
    if (is_volume or stored_as == "volume") and isinstance(value, bytes | np.ndarray):
        voxels = view_nifti(value, limits) if isinstance(value, bytes) else value
        return ArrayRaster(voxels, axes.of_volume(voxels.shape))
    is_image = was_image or stored_as == "image"
    if isinstance(value, bytes) and not is_image:
        value = decode_field(field, value, limits)
    if isinstance(value, bytes):
        return PillowRaster(value, is_mask, makes_tensors and not is_mask, limits.max_pixels)
    if isinstance(value, torch.Tensor) and was_image and value.dim() >= 3:
        return ArrayRaster(_numpy_of(value), (-2, -1), "image")
    if isinstance(value, torch.Tensor):
        return ArrayRaster(_numpy_of(value), axes.of(value.shape), "tensor")
    if isinstance(value, np.ndarray):
        return ArrayRaster(value, axes.of_array(value.shape, is_image))
    if hasattr(value, "getbands"):
        colours = value.convert("RGB") if value.mode in ("P", "CMYK") and not is_mask else value
        return ArrayRaster(np.asarray(colours), (0, 1), "pil")
    raise SampleError(
        f"it holds a {type(value).__name__}, but transform() needs an image, an array or a "
        "tensor. Pick the array out with map() first."
    )


def _as_image(raster: Raster) -> Raster:
    """Makes a Pillow image or an H x W x C array give a tensor, as an encoded image does."""
    if not isinstance(raster, ArrayRaster) or len(raster.shape) != 2:
        return raster
    if raster.form.kind == "tensor" or raster.form.stored_order not in ((0, 1), (0, 1, 2)):
        return raster
    return ArrayRaster(np.atleast_3d(raster.array), (0, 1), "image")


def _numpy_of(tensor: torch.Tensor) -> NDArray[Any]:
    # NumPy has no bfloat16.
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
