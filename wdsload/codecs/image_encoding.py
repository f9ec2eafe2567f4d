"""Pillow images, arrays and tensors to image files."""

import io
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.arrays import is_tensor, to_array


def is_pillow_image(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _pixels(value: Any) -> NDArray[Any]:
    """Arrays are H x W x C, and tensors C x H x W. Floats run from 0 to 1."""
    array = to_array(value)
    if is_tensor(value) and array.ndim == 3 and array.shape[0] <= 4:
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim not in (2, 3) or (array.ndim == 3 and array.shape[2] > 4):
        raise ValueError(f"its shape {array.shape} is not H x W or H x W x C. Use .npy")
    if array.dtype in (np.uint8, np.uint16, np.bool_):
        return array
    low, high = array.min(), array.max()
    if array.dtype.kind == "f" and low > -0.001 and high < 1.001:
        return np.asarray(np.rint(array.clip(0, 1) * 255), np.uint8)
    if array.dtype.kind in "iu" and low >= 0 and high <= 0xFFFF:
        return array.astype(np.uint8 if high <= 0xFF else np.uint16)
    raise ValueError(f"its {array.dtype} values, {low} to {high}, do not fit an image. Use .npy")


def encode_image(kind: str, value: Any, **options: Any) -> bytes:
    from PIL import Image

    if isinstance(value, str):
        raise ValueError("it takes an image or its bytes. To store a file, pass a pathlib.Path")
    image = value if is_pillow_image(value) else Image.fromarray(_pixels(value))
    if kind == "JPEG" and image.mode == "P":
        image = image.convert("RGB")
    if kind == "WEBP" and image.mode.startswith(("I", "F")):
        raise ValueError("WebP has only 8 bits a channel. Use .png")
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()
