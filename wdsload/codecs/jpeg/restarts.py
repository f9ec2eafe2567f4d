"""Cuts a smaller JPEG out of one that has restart markers, without decoding it.

The data between two restart markers decodes on its own. So the segments that cover a box, joined
under a header with a new size and with their markers renumbered, are a JPEG of that box.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.jpeg.markers import JpegHeader

Box = tuple[int, int, int, int]  # top, left, bottom, right

_RESTART_CODES = bytes(range(0xD0, 0xD8))
_END_OF_IMAGE = b"\xd9"
_SCAN_BYTES = 1 << 19  # searched for markers at a time, so that the search can stop below the box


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
    top, bottom = first_band * band_height, min(header.height, last_band * band_height)
    low, high = first_band * per_band, min(segments, last_band * per_band)
    # Of each `per_run` segments from `low` to `high`, those from `first` to `last` are wanted.
    if band_rows == 1:
        tile_width = interval * header.mcu_width
        per_run, first, last = per_band, box[1] // tile_width, -(-box[3] // tile_width)
        left, right = first * tile_width, min(header.width, last * tile_width)
    else:
        per_run, first, last, left, right = high - low, 0, high - low, 0, header.width

    edges = _segment_edges(data, header.scan_offset, high, segments)
    if edges is None:
        return None
    view = memoryview(data)
    starts, stops = edges[low + first : high : per_run], edges[low + last :: per_run]
    parts = [view[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
    cut = bytearray().join([view[: header.scan_offset], *parts])
    size = (bottom - top) << 16 | (right - left)
    cut[header.size_offset : header.size_offset + 4] = size.to_bytes(4, "big")

    ends = (edges[low + 1 :] - edges[low:-1]).reshape(-1, per_run)[:, first:last].cumsum()
    codes = np.frombuffer(_marker_codes(len(ends), is_whole=True), np.uint8)
    np.frombuffer(cut, np.uint8, offset=header.scan_offset - 1)[ends] = codes
    return cut, (top, left, bottom, right)


def _marker_codes(segments: int, is_whole: bool) -> bytes:
    codes = (_RESTART_CODES * (segments // 8 + 1))[:segments]
    return codes[:-1] + _END_OF_IMAGE if is_whole else codes


def _segment_edges(data: bytes, start: int, needed: int, total: int) -> NDArray[np.intp] | None:
    """Where the first `needed` segments start and end, each with the marker that closes it."""
    stream = np.frombuffer(data, np.uint8)
    found: list[Any] = [(start,)]
    count = 0
    while count < needed and start < len(data) - 1:
        stop = min(start + _SCAN_BYTES, len(data) - 1)
        is_marker = stream[start:stop] == 0xFF
        is_marker &= stream[start + 1 : stop + 1] != 0  # FF 00 is the data byte FF
        found.append(is_marker.nonzero()[0] + (start + 2))
        count += len(found[-1])
        start = stop
    edges: NDArray[np.intp] = np.concatenate(found)[: needed + 1]
    codes = stream[edges[1:] - 1].tobytes()
    return edges if count >= needed and codes == _marker_codes(needed, needed == total) else None
