"""Values to bytes, by the field's extension. The same value always gives the same bytes."""

import gzip
import os
from typing import Any

import numpy as np

from wdsload.codecs.arrays import is_tensor
from wdsload.codecs.extensions import codec_of
from wdsload.codecs.image_encoding import is_pillow_image
from wdsload.codecs.parts import Part
from wdsload.errors import SampleError, UsageError


def encode_field(field: str, value: Any) -> bytes:
    """Bytes are stored as they are and a path as its file, whatever the extension.

    As in webdataset, a field that ends in `.gz` is compressed here.
    """
    if isinstance(value, Part):
        raise UsageError(
            "A field is a part that is not decoded, and storing it would store the "
            "whole file. Put decode() or transform() after parts(), and name the field for what it "
            "then holds, such as .npy."
        )
    if isinstance(value, os.PathLike):
        return _read(field, value)
    if field.endswith(".gz"):
        data = encode_field(field.removesuffix(".gz"), value)
        compressed = isinstance(value, bytes) and data.startswith(b"\x1f\x8b\x08")
        return data if compressed else gzip.compress(data, mtime=0)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    encoder = codec_of(field).encode
    if encoder is None:
        raise UsageError(
            f"The field {field!r} holds a {type(value).__name__}, and its name does not say how to "
            f"store that. Name it {field + '.' + extension_for(value)!r}, or pass bytes."
        )
    try:
        return encoder(value)
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(f"The field {field!r} needs: pip install {error.name}") from None
    except Exception as error:
        raise SampleError(
            f"Cannot store a {type(value).__name__} in the field {field!r}: {error}"
        ) from error


def has_encoder(field: str) -> bool:
    return codec_of(field).encode is not None


def extension_for(value: Any) -> str:
    """An extension that stores this value without loss."""
    if is_pillow_image(value):
        return "png" if value.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "tiff"
    if isinstance(value, np.ndarray) or is_tensor(value):
        return "cls" if value.ndim == 0 and "int" in str(value.dtype) else "npy"
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return "cls"
    return "txt" if isinstance(value, str) else "json"


def _read(field: str, path: "os.PathLike[str]") -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise SampleError(f"Cannot read {path} for the field {field!r}: {error.strerror}") from None
