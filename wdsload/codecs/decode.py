"""A field's bytes to a value, chosen by the field's extension as webdataset chooses."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from wdsload.codecs.extensions import codec_of
from wdsload.codecs.extensions import extension_of as extension_of
from wdsload.codecs.images import decode_image, open_image
from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.limits import Limits as Limits
from wdsload.codecs.limits import inflate as inflate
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


def decode_field(
    field: str, data: bytes, limits: Limits, handlers: tuple[str | Handler, ...] = ()
) -> Any:
    """`handlers` are image specs and webdataset handlers; the first with an answer wins."""
    field, data = inflate(field, data, limits)
    for handler in handlers:
        if isinstance(handler, str):
            if codec_of(field).raster == "image":
                return _decode_as(handler, data, limits.max_pixels)
        elif (result := handler("." + field, data)) is not None:
            if type(result).__name__ != "Continue":  # webdataset's way to pass on new bytes
                return result
            field, data = result.key.removeprefix("."), result.data
    decoder = codec_of(field).decode
    return decoder(data, limits) if decoder else data


def _decode_as(spec: str, data: bytes, max_pixels: int) -> Any:
    container, mode, floats = IMAGE_SPECS[spec]
    if mode == "RGB" and read_header(data):
        pixels = decode_image(data, max_pixels)
        if container == "pil":
            from PIL import Image

            picture = Image.fromarray(pixels)
            picture.info = Image.open(io.BytesIO(data)).info  # EXIF, for those who apply it
            return picture
    else:
        image = open_image(data, max_pixels)
        if image.mode.startswith(("I", "F")) and np.asarray(image).max() > 255:
            raise SampleError(
                f'the image is deeper than 8 bits, and "{spec}" would clip it. Call decode() '
                "with no spec to keep its values."
            )
        image = image.convert(mode)
        if container == "pil":
            return image
        pixels = np.array(image)
    if floats:
        pixels = pixels.astype(np.float32) / 255.0
    if container == "numpy":
        return pixels
    import torch

    return torch.from_numpy(pixels.transpose(2, 0, 1).copy() if pixels.ndim == 3 else pixels)
