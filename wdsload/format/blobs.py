"""Named byte strings in one blob: the container of a sidecar's header and pages."""

import struct
from collections.abc import Mapping

_COUNT = struct.Struct("<Q")
_ENTRY = struct.Struct("<16sQ")


def pack_columns(columns: Mapping[str, bytes]) -> bytes:
    parts = [_COUNT.pack(len(columns))]
    for name, data in columns.items():
        parts += (_ENTRY.pack(name.encode("ascii"), len(data)), data, bytes(-len(data) % 8))
    return b"".join(parts)


def unpack_columns(blob: memoryview) -> dict[str, memoryview]:
    """Raises ValueError if the blob is malformed."""
    columns = {}
    position = _COUNT.size
    try:
        for _ in range(_COUNT.unpack_from(blob)[0]):
            name, size = _ENTRY.unpack_from(blob, position)
            position += _ENTRY.size
            if position + size > len(blob):
                raise ValueError("a column runs past the end")
            columns[name.rstrip(b"\0").decode("latin-1")] = blob[position : position + size]
            position += size + -size % 8
    except struct.error:
        raise ValueError("a column is missing") from None
    return columns
