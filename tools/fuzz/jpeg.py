"""The JPEG marker parsers never raise, and a region has the pixels of a full decode."""

import io
import random
import zlib

import numpy as np
from PIL import Image

from wdsload.codecs.jpeg.markers import read_header
from wdsload.codecs.jpeg.partial import decode_jpeg, largest_reduction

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
    rng = random.Random(zlib.crc32(data))
    reduction = largest_reduction(header, rng.choice((1, 1, 4, 8, 16)))
    height, width = -(-header.height // reduction), -(-header.width // reduction)
    top, bottom = sorted(rng.sample(range(height + 1), 2))
    left, right = sorted(rng.sample(range(width + 1), 2))
    box = (top, left, bottom, right)
    region = decode_jpeg(data, header, box, reduction)
    if region is None:
        return
    assert region.shape == (bottom - top, right - left, 3), (header, box, reduction)
    whole = decode_jpeg(data, header, None, reduction)
    if whole is None:
        # The damage may lie outside the box, but the pixels must not be leftover memory.
        expected = region.copy()
        np.asarray(region if region.base is None else region.base).fill(77)
        del region  # the next decode is likely to get this memory
        region = decode_jpeg(data, header, box, reduction)
        assert region is not None
    else:
        expected = whole[top:bottom, left:right]
    assert np.array_equal(region, expected), (header, box, reduction)
