"""The JPEG marker parsers never raise, and a region has the pixels of a full decode."""

import io
import random
import zlib

import numpy as np
from PIL import Image

from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.jpeg.partial import decode_jpeg

_MAX_PIXELS = 1 << 20


def seeds() -> list[bytes]:
    noise = np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8)
    image = Image.fromarray(noise).resize((125, 100))
    files = []
    for mode, subsampling in (("RGB", 0), ("RGB", 1), ("RGB", 2), ("L", 0)):
        for restart, progressive in ((0, False), (2, False), (3, False), (2, True)):
            file = io.BytesIO()
            options = {"restart_marker_blocks": restart, "progressive": progressive}
            image.convert(mode).save(
                file, "JPEG", quality=20, optimize=True, subsampling=subsampling, **options
            )
            files.append(file.getvalue())
    return files


def check(data: bytes) -> None:
    header = read_header(data)
    if header is None or header.width * header.height > _MAX_PIXELS:
        return
    rows = random.Random(zlib.crc32(data)).randint(1, header.height)
    part = decode_jpeg(data, header, rows)
    if part is None:
        return
    expected = decode_jpeg(data, header)
    if expected is None:
        # The damage may lie below those rows, but the pixels must not be leftover memory.
        expected = part.copy()
        part.fill(77)
        del part  # the next decode is likely to get this memory
        part = decode_jpeg(data, header, rows)
        assert part is not None
    assert np.array_equal(part[:rows], expected[:rows]), (header, rows)
