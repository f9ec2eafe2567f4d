"""What a JPEG's header says, read without decoding anything."""

import re
from typing import NamedTuple

# Like libjpeg, it passes over fill bytes and junk between segments.
NEXT_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
SEQUENTIAL = (0xC0, 0xC1)  # frames with Huffman codes
START_OF_SCAN = 0xDA

_PROGRESSIVE = 0xC2
_OTHER_FRAMES = (0xC3, 0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF)
_RESTART_INTERVAL = 0xDD


class JpegHeader(NamedTuple):
    width: int
    height: int
    components: int
    mcu_width: int
    mcu_height: int
    restart_interval: int  # MCUs between restart markers; 0 for none
    baseline: bool  # one sequential scan holds every component, so rows come top to bottom
    size_offset: int  # of the height and width, two bytes each
    scan_offset: int  # of the first entropy-coded byte


def read_header(data: bytes) -> JpegHeader | None:
    """The header of an 8-bit Huffman DCT JPEG. None for all else: lossless, cut, not a JPEG."""
    if data[:2] != b"\xff\xd8":
        return None
    at, frame, interval = 2, 0, 0
    try:
        while found := NEXT_MARKER.search(data, at):
            at, marker = found.start(), found[0][1]
            if marker < 0xC0 or marker in (0xD8, 0xD9):
                return None
            length = data[at + 2] << 8 | data[at + 3]
            if length < 2:
                return None
            if marker == START_OF_SCAN:
                return _describe(data, frame, interval, at, at + 2 + length) if frame else None
            if marker == _RESTART_INTERVAL:
                interval = data[at + 4] << 8 | data[at + 5]
            elif marker in SEQUENTIAL or marker == _PROGRESSIVE:
                if frame:
                    return None
                frame = at
            elif marker in _OTHER_FRAMES:
                return None
            at += 2 + length
    except IndexError:
        pass
    return None


def _describe(data: bytes, frame: int, interval: int, scan: int, body: int) -> JpegHeader | None:
    height = data[frame + 5] << 8 | data[frame + 6]
    width = data[frame + 7] << 8 | data[frame + 8]
    components = data[frame + 9]
    if data[frame + 4] != 8 or not (width and height and components) or body > len(data):
        return None
    across = down = 1
    if components > 1:  # a lone component is coded block by block, whatever its sampling says
        for sampling in data[frame + 11 : frame + 11 + 3 * components : 3]:
            across, down = max(across, sampling >> 4), max(down, sampling & 15)
    baseline = data[frame + 1] in SEQUENTIAL and data[scan + 4] == components
    return JpegHeader(
        width, height, components, 8 * across, 8 * down, interval, baseline, frame + 5, body
    )
