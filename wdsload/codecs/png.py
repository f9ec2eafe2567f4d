"""A PNG's chunks, and 16-bit colour, of which Pillow's opener gives only the high bytes."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wdsload.codecs.failures import damaged

MAGIC = b"\x89PNG\r\n\x1a\n"
_START = MAGIC + b"\0\0\0\rIHDR"
_HEADER = struct.Struct(">IIBBBBB")  # width, height, bits, colour type, two zeros, interlacing
_COLOUR_TYPE, _PALETTE = 25, 3
_CHANNELS = {2: 3, 4: 2, 6: 4}  # by colour type
_UP_FILTER = 2


def chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Each one's name, start and end. Its content lies from 8 bytes in to 4 before the end."""
    at = len(MAGIC)
    while at + 8 <= len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        yield name, at, at + 12 + size
        at += 12 + size


def has_palette(data: bytes) -> bool:
    return data.startswith(_START) and data[_COLOUR_TYPE : _COLOUR_TYPE + 1] == bytes([_PALETTE])


def channels_of(data: bytes) -> int:
    return _CHANNELS.get(data[_COLOUR_TYPE], 1)


def decode_deep_colour(data: bytes) -> NDArray[np.uint16]:
    if channels_of(data) == 2:  # its four bytes a pixel are filtered as RGBA's are
        return _pixels(data, "RGBA", "RGBA").view(">u2").astype(np.uint16)
    mode = "RGBA"[: channels_of(data)]
    high, low = (_pixels(data, mode, f"{mode};16{order}") for order in "BL")
    return np.asarray(high.astype(np.uint16) << 8 | low, np.uint16)


def encode_deep_colour(values: NDArray[Any]) -> bytes:
    """H x W x C at 16 bits, with 2 to 4 channels."""
    height, width, channels = values.shape
    rows = np.ascontiguousarray(values, ">u2").view(np.uint8).reshape(height, -1)
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, _UP_FILTER, axis=1)
    colour_type = next(kind for kind, count in _CHANNELS.items() if count == channels)
    header = b"IHDR" + _HEADER.pack(width, height, 16, colour_type, 0, 0, 0)
    parts = [header, b"IDAT" + zlib.compress(filtered.tobytes()), b"IEND"]
    return MAGIC + b"".join(
        struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part))
        for part in parts
    )


def _pixels(data: bytes, mode: str, raw_mode: str) -> NDArray[np.uint8]:
    from PIL import Image

    width, height, *_, interlacing = _HEADER.unpack_from(data, len(_START))
    stream = b"".join(
        data[start + 8 : end - 4] for name, start, end in chunks(data) if name == b"IDAT"
    )
    try:
        image = Image.frombytes(mode, (width, height), stream, "zip", raw_mode, interlacing)
    except ValueError as error:
        raise damaged("image", error) from error
    return np.array(image)
