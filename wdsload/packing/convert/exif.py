"""The EXIF orientation of an encoded image. Every image is asked, so Pillow would be too slow."""

import struct

ORIENTATION_TAG = 0x0112


def orientation(data: bytes) -> int:
    """1 to 8 for a JPEG, PNG or WebP. 1, which is upright, if it has no readable tag."""
    try:
        start = _find_exif(data)
        return 1 if start is None else _read_tag(data, start)
    except (struct.error, IndexError):
        return 1


def _find_exif(data: bytes) -> int | None:
    if data[:2] == b"\xff\xd8":
        at = 2
        while data[at] == 0xFF and (0xE0 <= data[at + 1] <= 0xEF or data[at + 1] == 0xFE):
            if data[at + 1] == 0xE1 and data[at + 4 : at + 9] == b"Exif\0":
                return at + 4
            at += 2 + (data[at + 2] << 8 | data[at + 3])
    elif data[:4] == b"\x89PNG":
        at = 8
        while (name := data[at + 4 : at + 8]) != b"IDAT":
            if name == b"eXIf":
                return at + 8
            at += 12 + struct.unpack_from(">I", data, at)[0]
    elif data[8:16] == b"WEBPVP8X":
        at = 12
        while data[at : at + 4] != b"EXIF":
            at += 8 + (struct.unpack_from("<I", data, at + 4)[0] + 1) // 2 * 2
        return at + 8
    return None


def _read_tag(data: bytes, start: int) -> int:
    if data[start : start + 4] == b"Exif":
        start += 6
    order = "<" if data[start : start + 2] == b"II" else ">"
    table = start + struct.unpack_from(order + "I", data, start + 4)[0]
    for entry in range(struct.unpack_from(order + "H", data, table)[0]):
        tag, kind, _, short = struct.unpack_from(order + "HHIH", data, table + 2 + 12 * entry)
        if tag == ORIENTATION_TAG:
            value = short
            if kind == 4:  # some cameras write 32 bits
                (value,) = struct.unpack_from(order + "I", data, table + 10 + 12 * entry)
            return int(value) if 1 <= value <= 8 else 1
    return 1
