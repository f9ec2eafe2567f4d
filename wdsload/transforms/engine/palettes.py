"""Finds the labels of a palette mask again, after decode() has turned them into colours."""

from typing import Any

import numpy as np

from wdsload.codecs import png
from wdsload.codecs.images import decode_image, read_image
from wdsload.codecs.parts import Part
from wdsload.errors import UsageError
from wdsload.transforms.engine.rasters import Opener

_OTHERS_WITH_PALETTES = (b"GIF8", b"BM", b"II", b"MM")


def may_have_palette(data: Any) -> bool:
    return type(data) is bytes and (png.has_palette(data) or data.startswith(_OTHERS_WITH_PALETTES))


def with_labels(mask: Any, file: Any, opener: Opener) -> Any:
    """`file` in place of the `mask` that was decoded from it, if that holds a palette's colours."""
    if isinstance(mask, bytes | Part) or getattr(mask, "mode", None) == "P":
        return mask
    if isinstance(file, Part) and png.has_palette(file.data) and len(mask) == 3:
        raise _labels_lost()
    if not may_have_palette(file):
        return mask
    raster, max_pixels = opener.open(mask, ""), opener.limits.max_pixels
    image: Any = read_image(file, max_pixels)
    if getattr(image, "mode", None) != "P" or len(raster.shape) != 2:
        return mask
    values = np.atleast_3d(raster.read([(0, length) for length in raster.shape]))
    if values.shape[2] < 3:  # grey, unless they are labels already
        return file if np.array_equal(values[..., 0], image.convert("L")) else mask
    if np.array_equal(values[..., :3], decode_image(file, max_pixels)):
        return file
    if values.ndim > 3 or values.shape[2] > 4 or not np.ptp(values, axis=2).any():
        return mask
    raise _labels_lost()


def _labels_lost() -> UsageError:
    return UsageError(
        "it is a palette image, whose labels decode() has turned into colours. Put transform() "
        "before decode(), or leave the mask out with decode(only=...)."
    )
