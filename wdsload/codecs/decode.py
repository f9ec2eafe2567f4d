"""A field's bytes to a value, chosen by the field's extension as webdataset chooses."""

import gzip
import io
import json
import pickle
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np

from wdsload.arguments import parse_size, whole_number
from wdsload.codecs.arrays import load_npz, owned, refuse_pickle, too_large, view_npy
from wdsload.codecs.images import IMAGE_EXTENSIONS, MAX_PIXELS, decode_image, open_image
from wdsload.codecs.jpeg.markers import read_header
from wdsload.errors import SampleError, UsageError
from wdsload.format import MAX_MEMBER_SIZE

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

_PLAIN: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), int),
    **dict.fromkeys(("txt", "text", "transcript"), bytes.decode),
    **dict.fromkeys(("json", "jsn"), json.loads),
}
_LEFT_TO_WEBDATASET = ("ten", "tb", "mp", "msg", "cbor")


@dataclass(frozen=True)
class Limits:
    """What decoding may do with data that it has no reason to trust."""

    allow_pickle: bool = False
    max_pixels: int = MAX_PIXELS
    max_member_size: int = MAX_MEMBER_SIZE

    @classmethod
    def checked(cls, allow_pickle: bool, max_pixels: int, max_member_size: int | str) -> "Limits":
        if not isinstance(allow_pickle, bool):  # the text "false" would be true
            raise UsageError(f"allow_pickle must be True or False, not {allow_pickle!r}.")
        pixels = whole_number("max_pixels", max_pixels)
        return cls(allow_pickle, pixels, parse_size("max_member_size", max_member_size))

    @classmethod
    def strictest(cls, several: "list[Limits]") -> "Limits":
        return cls(*map(min, zip(*map(astuple, several), strict=True)))


def decode_field(
    field: str, data: bytes, limits: Limits, handlers: tuple[str | Handler, ...] = ()
) -> Any:
    """`handlers` are image specs and webdataset handlers; the first with an answer wins."""
    field, data = inflate(field, data, limits)
    for handler in handlers:
        if isinstance(handler, str):
            if extension_of(field) in IMAGE_EXTENSIONS:
                return _decode_as(handler, data, limits.max_pixels)
        elif (result := handler("." + field, data)) is not None:
            if type(result).__name__ != "Continue":  # webdataset's way to pass on new bytes
                return result
            field, data = result.key.removeprefix("."), result.data

    extension = extension_of(field)
    if plain := _PLAIN.get(extension):
        return plain(data)
    if extension in IMAGE_EXTENSIONS:
        import torch

        return torch.from_numpy(decode_image(data, limits.max_pixels).transpose(2, 0, 1))
    if extension == "npy":
        return owned(view_npy(data, limits.allow_pickle))
    if extension == "npz":
        return load_npz(data, limits.allow_pickle, limits.max_member_size)
    if extension in ("pt", "pth"):
        return _load_torch(data, limits.allow_pickle)
    if extension in ("pkl", "pickle", "pyd"):
        if not limits.allow_pickle:
            raise refuse_pickle("a pickle")
        return pickle.loads(data)
    if extension in _LEFT_TO_WEBDATASET:
        from webdataset.autodecode import basichandlers

        return basichandlers(extension, data)
    return data


def extension_of(field: str) -> str:
    return field.rpartition(".")[2].lower()


def inflate(field: str, data: bytes, limits: Limits) -> tuple[str, bytes]:
    """The name and bytes of a field without its `.gz`, if it has one."""
    if not field.endswith(".gz"):
        return field, data
    inflated = io.BytesIO()
    with gzip.open(io.BytesIO(data)) as stream:
        while chunk := stream.read(1 << 22):
            inflated.write(chunk)
            if inflated.tell() > limits.max_member_size:
                raise too_large(limits.max_member_size)
    return field[:-3], inflated.getvalue()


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


def _load_torch(data: bytes, allow_pickle: bool) -> Any:
    import torch

    try:
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=not allow_pickle)
    except pickle.UnpicklingError:
        if allow_pickle:
            raise
        raise refuse_pickle("a torch file that holds more than tensors") from None
