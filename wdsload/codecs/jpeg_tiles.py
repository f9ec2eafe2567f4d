"""Cuts a smaller JPEG out of one that has restart markers, without decoding it.

The data between two restart markers decodes on its own. So the segments that cover a box, joined
under a header with a new size and with their markers renumbered, are a JPEG of that box.
"""

import math

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.jpeg_header import JpegHeader

Box = tuple[int, int, int, int]  # top, left, bottom, right

_FIRST_RESTART = 0xD0
_END_OF_IMAGE = 0xD9
_SCAN_BYTES = 1 << 18  # searched for markers at a time: fits the CPU's cache


def cut_tiles(data: bytes, header: JpegHeader, box: Box) -> tuple[bytearray, Box] | None:
    """A JPEG of the tiles under `box`, and the box that it covers. None if the markers are odd."""
    interval = header.restart_interval
    mcus_across = -(-header.width // header.mcu_width)
    mcus_down = -(-header.height // header.mcu_height)
    # A band is the fewest rows of MCUs that hold whole segments. A band of one row splits into
    # tiles; a taller one can only be taken whole.
    band_rows = interval // math.gcd(interval, mcus_across)
    per_band = band_rows * mcus_across // interval
    band_height = band_rows * header.mcu_height
    segments = -(-mcus_across * mcus_down // interval)

    first_band, last_band = box[0] // band_height, -(-box[2] // band_height)
    first, last, left, right = 0, per_band, 0, header.width
    if band_rows == 1:
        tile_width = interval * header.mcu_width
        first, last = box[1] // tile_width, -(-box[3] // tile_width)
        left, right = first * tile_width, min(header.width, last * tile_width)
    top, bottom = first_band * band_height, min(header.height, last_band * band_height)

    wanted = (np.arange(first_band, last_band) * per_band)[:, None] + np.arange(first, last)
    wanted = wanted[wanted < segments]
    edges = _segment_edges(data, header.scan_offset, int(wanted[-1]) + 1, segments)
    if edges is None:
        return None

    view = memoryview(data)
    runs = wanted[:: last - first]
    starts, stops = edges[runs].tolist(), edges[np.minimum(runs + last - first, segments)].tolist()
    parts = [view[start:stop] for start, stop in zip(starts, stops, strict=True)]
    cut = bytearray().join([view[: header.scan_offset], *parts])
    size = (bottom - top) << 16 | (right - left)
    cut[header.size_offset : header.size_offset + 4] = size.to_bytes(4, "big")
    marker_codes = np.cumsum(edges[wanted + 1] - edges[wanted]) + (header.scan_offset - 1)
    np.frombuffer(cut, np.uint8)[marker_codes] = _restart_codes(len(wanted))
    cut[-1] = _END_OF_IMAGE
    return cut, (top, left, bottom, right)


def _restart_codes(count: int) -> NDArray[np.uint8]:
    return (np.arange(count) & 7 | _FIRST_RESTART).astype(np.uint8)


def _segment_edges(data: bytes, start: int, needed: int, total: int) -> NDArray[np.intp] | None:
    """Where the first `needed` segments start and end, each with the marker that closes it."""
    stream = np.frombuffer(data, np.uint8)
    found = [np.array([start], np.intp)]
    count = 0
    while count < needed and start < len(stream) - 1:
        stop = min(start + _SCAN_BYTES, len(stream) - 1)
        codes = (stream[start:stop] == 0xFF).nonzero()[0] + (start + 1)
        found.append(codes[stream[codes] != 0] + 1)  # FF 00 is the data byte FF
        count += len(found[-1])
        start = stop
    if count < needed:
        return None
    edges = np.concatenate(found)[: needed + 1]
    expected = _restart_codes(needed)
    if needed == total:
        expected[-1] = _END_OF_IMAGE
    return edges if stream[edges[1:] - 1].tobytes() == expected.tobytes() else None
