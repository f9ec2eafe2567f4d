"""What a JPEG's header says, read without decoding anything."""

from typing import NamedTuple

_BASELINE = (0xC0, 0xC1)  # sequential Huffman frames
_PROGRESSIVE = 0xC2
_OTHER_FRAMES = (0xC3, 0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF)
_START_OF_SCAN = 0xDA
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
    """The header of an 8-bit Huffman DCT JPEG. None for all else: lossless, junk, not a JPEG."""
    if data[:2] != b"\xff\xd8":
        return None
    at, frame, interval = 2, 0, 0
    try:
        while True:
            marker = data[at + 1]
            if data[at] != 0xFF or marker < 0xC0 or 0xD0 <= marker <= 0xD9:
                return None
            if marker == 0xFF:  # a fill byte
                at += 1
                continue
            length = data[at + 2] << 8 | data[at + 3]
            if length < 2:
                return None
            if marker == _START_OF_SCAN:
                return _describe(data, frame, interval, at, at + 2 + length) if frame else None
            if marker == _RESTART_INTERVAL:
                interval = data[at + 4] << 8 | data[at + 5]
            elif marker in _BASELINE or marker == _PROGRESSIVE:
                if frame:
                    return None
                frame = at
            elif marker in _OTHER_FRAMES:
                return None
            at += 2 + length
    except IndexError:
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
    baseline = data[frame + 1] in _BASELINE and data[scan + 4] == components
    return JpegHeader(
        width, height, components, 8 * across, 8 * down, interval, baseline, frame + 5, body
    )
