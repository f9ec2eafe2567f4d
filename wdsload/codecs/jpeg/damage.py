"""Finds out whether part of a JPEG is missing, which Pillow would fill in without a word.

libjpeg only reports the first thing that it dislikes, so a harmless quirk can hide a loss.
"""

import io
import re

import simplejpeg

from wdsload.codecs.jpeg.markers import NEXT_MARKER, SEQUENTIAL, START_OF_SCAN, JpegHeader

# libjpeg says this after the last row is written, if there is data that no row needed.
UNUSED_DATA = "extraneous bytes before marker 0xd9"

_SIGNS_OF_LOSS = ("premature end", "instead of rst", "bad huffman code")
_END_OF_IMAGE = b"\xff\xd9"
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]|\Z")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_FIRST_METADATA = 0xE0


def lost_data(data: bytes, header: JpegHeader) -> str | None:
    """The sign that part of the image is missing, if there is one."""
    segments = _segments(data)
    colours = "CMYK" if header.components == 4 else "GRAY"
    try:
        simplejpeg.decode_jpeg(
            b"".join(map(b"".join, segments)), colours, min_height=1, min_width=1
        )
    except ValueError as error:
        if any(sign in str(error).lower() for sign in _SIGNS_OF_LOSS):
            return str(error)
        if UNUSED_DATA not in str(error) and _ends_early(segments, header):
            return "premature end of data segment"
    return None


def _segments(data: bytes) -> list[tuple[bytes, bytes]]:
    """Each marker segment that decoding needs, without its quirks, and the coded data after it."""
    segments, at, is_sequential = [(data[:2], b"")], 2, False
    while found := NEXT_MARKER.search(data, at):
        if found[0] == _END_OF_IMAGE:
            return [*segments, (_END_OF_IMAGE, b"")]
        marker, start = found[0][1], found.start()
        at = start + 2 + int.from_bytes(data[start + 2 : start + 4], "big")
        segment, coded = data[start:at], b""
        is_sequential |= marker in SEQUENTIAL
        if marker == START_OF_SCAN and (end := _END_OF_SCAN.search(data, at)):
            coded, at = data[at : end.start()], max(at, end.start())
            if is_sequential:  # such a scan has all 64 coefficients, whatever some phones write
                segment = segment[:-3] + bytes([0, 63, 0])
        if marker < _FIRST_METADATA:
            segments.append((segment, coded))
    return segments


def _ends_early(segments: list[tuple[bytes, bytes]], header: JpegHeader) -> bool:
    """Bytes that are added after complete data change no pixel. After cut data, they do."""
    from PIL import Image

    if header.baseline and header.restart_interval:
        mcus = -(-header.width // header.mcu_width) * -(-header.height // header.mcu_height)
        restarts = sum(len(_RESTART.findall(coded)) for _, coded in segments)
        if restarts < (mcus - 1) // header.restart_interval:
            return True

    def pixels(filler: bytes) -> bytes:
        parts = []
        for segment, coded in segments:
            parts += [segment, _RESTART.sub(lambda marker: filler + marker[0], coded)]
            parts += [filler] if coded else []
        return Image.open(io.BytesIO(b"".join(parts))).tobytes()

    return pixels(b"") != pixels(bytes(range(131, 255, 4)))
