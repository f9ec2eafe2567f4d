"""Finds the labels of a palette mask again, after decode() has turned them into colours."""

import weakref
from typing import Any

import numpy as np

from wdsload.codecs.images import decode_image, read_image
from wdsload.errors import UsageError
from wdsload.transforms.rasters import Raster

_PNG, _PNG_COLOUR_TYPE, _PNG_PALETTE = b"\x89PNG", 25, b"\x03"
_OTHERS_WITH_PALETTES = (b"GIF8", b"BM", b"II", b"MM")

# The file of each decoded image that is alive and may have had a palette, by the image's id. A
# sample can pass through any of the user's functions and generators, so nothing else can carry it.
_files: dict[int, bytes] = {}


def note_decoded(data: bytes, decoded: Any) -> None:
    if _may_have_palette(data) and (hasattr(decoded, "shape") or hasattr(decoded, "getbands")):
        weakref.finalize(decoded, _files.pop, id(decoded), None).atexit = False
        _files[id(decoded)] = data


def encoded_labels(mask: Any, raster: Raster, stored: Any, max_pixels: int) -> bytes | None:
    """The file to read in place of a decoded `mask`, if that holds a palette's colours.

    `stored` is what the shard has under the mask's name.
    """
    data = _files.get(id(mask), stored)
    if not (isinstance(data, bytes) and _may_have_palette(data)) or len(raster.shape) != 2:
        return None
    values = raster.read([(0, length) for length in raster.shape])
    has_colours = values.shape[2:] in ((3,), (4,))
    if not (has_colours or id(mask) in _files) or getattr(mask, "mode", None) == "P":
        return None
    if getattr(read_image(data, max_pixels, load=False), "mode", None) != "P":
        return None
    if has_colours and np.array_equal(values[..., :3], decode_image(data, max_pixels)):
        return data
    if id(mask) not in _files and not np.ptp(values, axis=2).any():  # labels, in three channels
        return None
    raise UsageError(
        "it is a palette image, whose labels decode() has turned into colours. Put transform() "
        "before decode(), or leave the mask out with decode(only=...)."
    )


def _may_have_palette(data: bytes) -> bool:
    if data.startswith(_PNG):
        return data[_PNG_COLOUR_TYPE : _PNG_COLOUR_TYPE + 1] == _PNG_PALETTE
    return data.startswith(_OTHERS_WITH_PALETTES)
