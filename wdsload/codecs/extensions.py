"""The one table of extensions. To add a format, write its functions and give it a row here."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, Literal, NamedTuple

from wdsload.codecs import arrays, images, nifti, pickles, text
from wdsload.codecs.image_encoding import encode_image
from wdsload.codecs.limits import Limits, check_depth


class Codec(NamedTuple):
    decode: Callable[[bytes, Limits], Any] | None = None  # None: decode() leaves the bytes
    encode: Callable[[Any], bytes] | None = None  # None: only bytes can be written
    raster: Literal["image", "array", "volume", "audio", "video"] | None = None  # for transform()


def extension_of(field: str) -> str:
    return field.rpartition(".")[2].lower()


def codec_of(field: str) -> Codec:
    """By the last extension, which for a compressed field is the one before `.gz`."""
    return _CODECS.get(extension_of(field.removesuffix(".gz")), _UNKNOWN)


def _image_tensor(data: bytes, limits: Limits) -> Any:
    import torch

    return torch.from_numpy(images.decode_image(data, limits.max_pixels).transpose(2, 0, 1))


def _image(kind: str, **options: Any) -> Codec:
    return Codec(_image_tensor, partial(encode_image, kind, **options), "image")


def _as_webdataset(extension: str) -> Codec:
    def decode(data: bytes, limits: Limits) -> Any:
        from webdataset.autodecode import basichandlers

        if extension == "mp":  # webdataset writes keys that are numbers, but does not read them
            value = import_module("msgpack").unpackb(data, strict_map_key=False)
        else:
            value = basichandlers(extension, data)
        check_depth(value)
        return value

    def encode(value: Any) -> bytes:
        from webdataset.writer import default_handlers

        return bytes(default_handlers[extension](value))

    return Codec(decode, encode)


_ROWS = {
    "cls cls2 index inx": Codec(text.decode_integer, text.encode_integer),
    "class count": Codec(text.decode_integer_or_bytes, text.encode_integer),
    "id": Codec(text.decode_identifier, text.encode_identifier),
    "txt text transcript html htm": Codec(text.decode_text, text.encode_text),
    "json jsn": Codec(text.decode_json, text.encode_json),
    "npy": Codec(arrays.decode_npy, arrays.encode_npy, "array"),
    "nii": Codec(nifti.decode_nifti, None, "volume"),
    "npz": Codec(arrays.decode_npz, arrays.encode_npz),
    "pt pth": Codec(pickles.decode_torch, pickles.encode_torch),
    "pkl pickle pyd": Codec(pickles.decode_pickle, pickles.encode_pickle),
    "ten tb tenbin": _as_webdataset("ten"),
    "mp msg msgpack": _as_webdataset("mp"),
    "cbor": _as_webdataset("cbor"),
    "jpg jpeg img image": _image("JPEG", quality=95),
    "png": _image("PNG"),
    "webp": _image("WEBP", lossless=True, exact=True),
    "bmp": _image("BMP"),
    "pbm pgm ppm": _image("PPM"),
    "tif tiff": _image("TIFF"),
    "jpe jfif apng gif avif pnm jp2 j2k tga ico pcx qoi": Codec(_image_tensor, None, "image"),
    # decode() leaves these as bytes, unless it is asked for "audio" or "video".
    "wav flac mp3 opus ogg oga m4a aac aif aiff sph": Codec(raster="audio"),
    "mp4 m4v mov webm mkv avi": Codec(raster="video"),
}
_CODECS = {name: codec for names, codec in _ROWS.items() for name in names.split()}
_UNKNOWN = Codec()
IMAGE_EXTENSIONS = frozenset(name for name, codec in _CODECS.items() if codec.raster == "image")
