"""Decodes a JPEG with simplejpeg, down to the last row that is needed."""

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from wdsload.codecs.jpeg.damage import UNUSED_DATA
from wdsload.codecs.jpeg.markers import JpegHeader

_FEWEST_ROWS = 32  # libjpeg upsamples very small images another way


def decode_jpeg(
    data: bytes, header: JpegHeader, rows: int | None = None
) -> NDArray[np.uint8] | None:
    """RGB pixels whose first `rows` are those of a full decode. None if Pillow should try."""
    if header.components not in (1, 3):  # simplejpeg's CMYK differs from Pillow's
        return None
    height, part = header.height, data
    # A file without its end marker is decoded whole, so that truncation is always an error.
    may_stop = header.baseline and not header.restart_interval
    if rows and may_stop and data.rfind(b"\xff\xd9", header.scan_offset) > 0:
        needed = max(rows + 2, _FEWEST_ROWS)  # upsampling blends in the rows below
        if needed <= header.height - header.mcu_height:
            height, at = needed, header.size_offset
            part = data[:at] + height.to_bytes(2) + data[at + 2 :]
    pixels = np.empty((height, header.width, 3), np.uint8)
    try:
        shape = simplejpeg.decode_jpeg(part, buffer=pixels).shape
    except ValueError as error:
        return pixels if height < header.height and UNUSED_DATA in str(error) else None
    return pixels if shape == pixels.shape else None
