"""Decodes as little of a JPEG as a box needs, with the pixels of a full decode."""

from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from wdsload.codecs.jpeg.damage import UNUSED_DATA
from wdsload.codecs.jpeg.markers import JpegHeader

Box = tuple[int, int, int, int]  # top, left, bottom, right

_SMALLEST_SCALED = 32  # on smaller images, several scales round to the same size
_SHRINK_LEFT = 2  # the resize that follows must be at least this strong, to hide the scaling


def largest_reduction(header: JpegHeader, shrink: float) -> int:
    """The DCT scaling (1, 2, 4 or 8) for an image that will shrink by `shrink` anyway."""
    if min(header.width, header.height) < _SMALLEST_SCALED:
        return 1
    return next((scale for scale in (8, 4, 2) if shrink >= scale * _SHRINK_LEFT), 1)


class JpegPart(NamedTuple):
    """A JPEG that decodes to `height` x `width` pixels, from `top`, `left` of the original."""

    data: bytes | bytearray
    top: int
    left: int
    height: int
    width: int
    stops_early: bool

    def decode_into(self, buffer: NDArray[np.uint8]) -> bool:
        """Writes RGB rows to the start of `buffer`. False if Pillow should try instead."""
        data, _, _, height, width, stops_early = self
        try:
            pixels = simplejpeg.decode_jpeg(data, min_height=height, min_width=width, buffer=buffer)
        except ValueError as error:
            return stops_early and UNUSED_DATA in str(error)
        return bool(pixels.shape == (height, width, 3))


def part_for(data: bytes, header: JpegHeader, box: Box | None, reduction: int) -> JpegPart | None:
    """The least that must be decoded for `box`, which is at 1/`reduction` scale."""
    if header.components not in (1, 3):  # simplejpeg's CMYK differs from Pillow's
        return None
    part: bytes | bytearray = data
    top, left, bottom, right = 0, 0, header.height, header.width
    stops_early = False
    # A file without its end marker is decoded whole, so that truncation is always an error.
    if (
        box
        and header.baseline
        and not header.restart_interval
        and data.rfind(b"\xff\xd9", header.scan_offset) > 0
    ):
        needed = _with_margin(header, box, reduction)
        if stops_early := needed[2] <= header.height - header.mcu_height:
            bottom = needed[2]
            part = bytearray(data)
            part[header.size_offset : header.size_offset + 2] = bottom.to_bytes(2, "big")
    height, width = -((top - bottom) // reduction), -((left - right) // reduction)
    return JpegPart(part, top // reduction, left // reduction, height, width, stops_early)


def decode_jpeg(
    data: bytes, header: JpegHeader, box: Box | None = None, reduction: int = 1
) -> NDArray[np.uint8] | None:
    """RGB pixels at 1/`reduction` scale, or the `box` of those. None if Pillow should try."""
    if (part := part_for(data, header, box, reduction)) is None:
        return None
    pixels = np.empty((part.height, part.width, 3), np.uint8)
    if not part.decode_into(pixels):
        return None
    if box is None:
        return pixels
    return pixels[box[0] - part.top : box[2] - part.top, box[1] - part.left : box[3] - part.left]


def _with_margin(header: JpegHeader, box: Box, reduction: int) -> Box:
    """`box` at full scale, with the neighbours that chroma upsampling blends into it."""
    down = 2 * reduction if header.mcu_height > 8 else 0
    across = 2 * reduction if header.mcu_width > 8 else 0
    # libjpeg upsamples very narrow images another way, and picks the scale from the size.
    least = _SMALLEST_SCALED * (2 if reduction > 1 else 1)
    bottom = min(header.height, max(box[2] * reduction + down, least))
    right = min(header.width, max(box[3] * reduction + across, least))
    top = max(0, min(box[0] * reduction - down, bottom - least))
    left = max(0, min(box[1] * reduction - across, right - least))
    return top, left, bottom, right
