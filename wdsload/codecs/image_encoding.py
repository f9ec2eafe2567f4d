"""Pillow images, arrays and tensors to image files."""

import io
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.arrays import is_tensor, to_array
from wdsload.codecs.images import ORIENTATION_TAG, is_deep_grey, orientation_of
from wdsload.codecs.tiff import encode_tiff

if TYPE_CHECKING:
    from PIL.Image import Exif, Image


def is_pillow_image(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def encode_image(kind: str, value: Any, **options: Any) -> bytes:
    """`kind` is Pillow's name for the format. What it cannot hold is refused."""
    from PIL import Image

    if isinstance(value, str):
        raise ValueError("it takes an image or its bytes. To store a file, pass a pathlib.Path")
    if is_pillow_image(value):
        options |= _metadata(value, kind)
        image = value
        if (
            value.mode in ("I", "F") and (kind, value.mode) != ("PPM", "F") and kind != "TIFF"
        ):  # Pillow would clip them
            image = Image.fromarray(_whole_numbers(np.asarray(value), deep=value.mode == "I"))
    else:
        values = _channels_last(value)
        if kind == "TIFF" and not _is_picture(values):
            if values.shape[2] > 1 or values.dtype not in (np.float32, np.int32):
                return encode_tiff(values)
        elif values.shape[2] > 4:
            raise ValueError(f"it has {values.shape[2]} channels. Use .tiff or .npy")
        else:
            values = _whole_numbers(values)
            if values.dtype != np.uint8 and values.shape[2] > 1:
                raise ValueError(f"{kind} would lose its {values.dtype} values. Use .tiff")
        image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    stream = io.BytesIO()
    _fitting(image, kind).save(stream, kind, **options)
    return stream.getvalue()


def _metadata(image: "Image", kind: str) -> dict[str, Any]:
    """What says how to show the pixels. A file's bytes would have brought it along."""
    options = {}
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise ValueError(
            "it has several frames or pages. To keep all, pass the file's bytes or its "
            "pathlib.Path. For the current one, pass image.copy()"
        )
    if (turn := orientation_of(image)) != 1:
        if kind in ("BMP", "PPM"):
            raise ValueError(
                f"{kind} holds no EXIF orientation. Use .png, or call ImageOps.exif_transpose"
            )
        options["exif"] = orientation_exif(turn)
    if image.mode in ("RGB", "RGBA") and (profile := image.info.get("icc_profile")):
        options["icc_profile"] = profile
    return options


def orientation_exif(turn: int) -> "Exif":
    from PIL import Image

    exif = Image.Exif()
    exif[ORIENTATION_TAG] = turn
    return exif


def is_transparent(image: "Image") -> bool:
    """Whether any pixel is. Many files have an alpha channel that they do not use."""
    if not image.has_transparency_data or is_deep_grey(image):
        return False
    return bool(np.asarray(image.convert("RGBA").getchannel("A")).min() < 255)


def _fitting(image: "Image", kind: str) -> "Image":
    if kind in ("JPEG", "BMP", "PPM") and is_transparent(image):
        raise ValueError(f"{kind} has no transparency. Use .png, or call .convert('RGB')")
    if kind in ("JPEG", "WEBP", "BMP") and is_deep_grey(image):
        raise ValueError(f"{kind} has only 8 bits a channel. Use .png")
    if kind == "JPEG" and image.mode in ("P", "RGBA", "LA"):
        return image.convert("L" if image.mode == "LA" else "RGB")
    return image


def _channels_last(value: Any) -> NDArray[Any]:
    """Arrays are H x W x C, and tensors C x H x W unless only their last axis can be channels."""
    array = to_array(value)
    if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "biuf":
        raise ValueError(f"{array.shape} of {array.dtype} is not H x W or H x W x C. Use .npy")
    if array.ndim == 2:
        array = array[..., None]
    elif is_tensor(value) and (array.shape[0] <= 4 or array.shape[2] > 4):
        array = array.transpose(1, 2, 0)
    elif array.shape[2] > 4 and 2 * array.shape[0] < min(array.shape[1:]):
        raise ValueError(
            f"an array is H x W x C, but {array.shape} looks as if its bands came first. Move "
            "them last, or pass a tensor, which is C x H x W"
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _is_picture(values: NDArray[Any]) -> bool:
    """Whether a TIFF of it is one that every reader takes."""
    if values.dtype.kind == "f" or values.shape[2] > 4:
        return False
    largest = 0xFFFF if values.shape[2] == 1 else 0xFF
    if values.dtype == np.uint16 or (values.dtype == np.bool_ and values.shape[2] > 1):
        return bool(values.shape[2] == 1)
    return bool(values.min() >= 0 and values.max() <= largest)


def _whole_numbers(array: NDArray[Any], deep: bool = False) -> NDArray[Any]:
    """Floats run from 0 to 1, and become 8 bits."""
    if array.dtype in (np.uint8, np.uint16, np.bool_):
        return array
    low, high = array.min(), array.max()
    if array.dtype.kind == "f" and low > -0.001 and high < 1.001:
        return np.asarray(np.rint(array.clip(0, 1) * 255), np.uint8)
    if array.dtype.kind in "iu" and low >= 0 and high <= 0xFFFF:
        return array.astype(np.uint8 if high <= 0xFF and not deep else np.uint16)
    raise ValueError(
        f"its {array.dtype} values, {low} to {high}, do not fit an image. Use .tiff or .npy"
    )
