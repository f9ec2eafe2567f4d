"""A field's bytes to a value, chosen by the field's extension as webdataset chooses."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs import text
from wdsload.codecs.arrays import is_tensor, owned
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.images import (
    decode_image,
    decode_stored,
    is_deep_grey,
    read_image,
)
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.limits import Limits, inflate
from wdsload.codecs.media.values import decode_media, no_video_track
from wdsload.codecs.media.video import Clip
from wdsload.codecs.parts import Part, box_of, view_of
from wdsload.codecs.remembered import WHOLE_VALUES
from wdsload.codecs.tiff import TiffStack
from wdsload.codecs.timeline import Timeline, names_a_sound
from wdsload.errors import SampleError

Handler = Callable[[str, Any], Any]

# Each of webdataset's image specs: the container, Pillow's mode, and whether it is 0..1 floats.
IMAGE_SPECS: dict[str, tuple[str, str, bool]] = {
    "pil": ("pil", "RGB", False),
    "torch": ("torch", "RGB", True),
}
for _mode in ("l", "rgb", "rgba"):
    IMAGE_SPECS[f"pil{_mode}"] = ("pil", _mode.upper(), False)
    for _prefix, _container in (("", "numpy"), ("torch", "torch")):
        IMAGE_SPECS[f"{_prefix}{_mode}"] = (_container, _mode.upper(), True)
        IMAGE_SPECS[f"{_prefix}{_mode}8"] = (_container, _mode.upper(), False)

STORED = "stored"  # our own spec: an image's values as they are in the file
MEDIA_SPECS = ("audio", "video")
SPECS = (*IMAGE_SPECS, STORED, *MEDIA_SPECS)


def decode_field(field: str, data: bytes, limits: Limits, specs: Sequence[str] = ()) -> Any:
    """The first of `specs` that suits the field wins."""
    field, data = inflate(field, data, limits)
    codec = codec_of(field)
    for spec in specs:
        if _suits(spec, codec.raster):
            if spec in MEDIA_SPECS:
                return decode_media(str(codec.raster), data, limits, specs)
            return _decode_as(spec, data, limits.max_pixels)
    return codec.decode(data, limits) if codec.decode else data


def decode_part(field: str, part: Part, limits: Limits, specs: Sequence[str] = ()) -> Any:
    """As `decode_field`, but only the part. Its bytes are of no use, so media need no spec."""
    kind = codec_of(part.name).raster
    if kind in MEDIA_SPECS and not set(specs) & set(MEDIA_SPECS):
        specs = (*specs, *MEDIA_SPECS)
    if part.is_timed:
        return _timed_part(field, part, limits, specs)
    if kind != "image":
        return owned(view_of(part, limits))

    def whole() -> tuple[Any, int]:
        image = decode_field(part.name, part.data, limits, specs)
        return image, np.asarray(image).nbytes

    image = WHOLE_VALUES.get(part.data, f"decoded {specs} {limits}", whole)
    if is_tensor(image):
        rows, columns = box_of(part, tuple(image.shape[-2:]))
        return image[..., rows, columns].clone()
    if isinstance(image, np.ndarray):
        return image[box_of(part, image.shape[:2])].copy()
    rows, columns = box_of(part, (image.height, image.width))
    (top, bottom, _), (left, right, _) = rows.indices(image.height), columns.indices(image.width)
    return image.crop((left, top, right, bottom))


def _timed_part(field: str, part: Part, limits: Limits, specs: Sequence[str]) -> Any:
    with Timeline(limits) as timeline:
        timeline.add(field, part)
        value = timeline.value(field)
        if isinstance(value, np.ndarray):
            return owned(value)
        if ("video" if isinstance(value, Clip) else "audio") in specs:
            return value.whole()
        wants_pictures = codec_of(part.name).raster == "video" and not names_a_sound(field)
        if wants_pictures and not isinstance(value, Clip):
            raise no_video_track()
        return part


def ask_handlers(
    field: str, data: bytes, limits: Limits, handlers: Sequence[str | Handler]
) -> tuple[str | None, Any]:
    """None and the first answer of webdataset's handlers; or the field and bytes left to decode."""
    field, data = inflate(field, data, limits)
    for handler in handlers:
        if isinstance(handler, str):
            if _suits(handler, codec_of(field).raster):
                break
        elif (result := handler("." + field, data)) is not None:
            if type(result).__name__ != "Continue":  # webdataset's way to pass on new bytes
                return None, result
            field, data = result.key.removeprefix("."), result.data
    return field, data


def decode_column(field: str, values: Sequence[Any]) -> list[Any] | None:
    """Labels and text at once. None unless all the values are bytes of the plainest form."""
    decoder = None if field.endswith(".gz") else codec_of(field).decode
    with suppress(TypeError, ValueError):
        if decoder is text.decode_integer and b"".join(values).isdigit():
            return list(map(int, values))
        if decoder is text.decode_text:
            return list(map(bytes.decode, values))
    return None


def _suits(spec: str, raster: str | None) -> bool:
    return raster in MEDIA_SPECS if spec in MEDIA_SPECS else raster == "image"


def _decode_as(spec: str, data: bytes, max_pixels: int) -> Any:
    from PIL import Image

    if spec == STORED:
        return _tensor(decode_stored(data, max_pixels))
    container, mode, floats = IMAGE_SPECS[spec]
    if mode == "RGB" and read_header(data):
        pixels = decode_image(data, max_pixels)
        if container == "pil":
            picture = Image.fromarray(pixels)
            picture.info = Image.open(io.BytesIO(data)).info  # EXIF, for those who apply it
            return picture
    else:
        image = read_image(data, max_pixels)
        if isinstance(image, TiffStack) and image.is_deep_colour:  # as Pillow cuts a PNG's
            image = Image.fromarray((image.read()[..., :3] >> 8).astype(np.uint8))
        elif isinstance(image, TiffStack) or is_deep_grey(image):
            image = Image.fromarray(_eight_bits(decode_image(data, max_pixels), spec))
        image = image.convert(mode)
        if container == "pil":
            return image
        pixels = np.array(image)
    if floats:
        pixels = pixels.astype(np.float32) / 255.0
    return pixels if container == "numpy" else _tensor(pixels, contiguous=True)


def _eight_bits(values: NDArray[Any], spec: str) -> NDArray[np.uint8]:
    """Grey or RGB values as a picture, if they are one: whole numbers to 255, or floats to 1."""
    low, high = values.min(), values.max()
    if values.dtype.kind == "f" and low >= 0 and high <= 1:
        values = np.rint(values * 255)
    elif not (low >= 0 and high <= 255 and np.array_equal(values, np.rint(values))):
        raise SampleError(
            f'the image holds {values.dtype} values from {low} to {high}, and "{spec}" would clip '
            "them to 8 bits. Call decode() with no spec to keep them."
        )
    if values.shape[2] not in (1, 3):
        raise SampleError(
            f'the image has {values.shape[2]} bands or pages, and "{spec}" would drop some. Call '
            "decode() with no spec to keep them."
        )
    return (values[..., 0] if values.shape[2] == 1 else values).astype(np.uint8)


def _tensor(pixels: NDArray[Any], contiguous: bool = False) -> Any:
    import torch

    if pixels.ndim == 3:
        pixels = pixels.transpose(2, 0, 1)
    return torch.from_numpy(pixels.copy() if contiguous else pixels)
