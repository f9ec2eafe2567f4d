"""The bytes of a tar as they arrive. A compressed one is recognised by content, and inflated."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Any

from wdsload.errors import DamageError, UsageError
from wdsload.format.shard import REMEDY
from wdsload.format.tar.header import BLOCK, checksum_matches

_PIECE = 1 << 20
_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bzip2": re.compile(rb"BZh[1-9]"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # or a skippable frame
}


class Cursor:
    """Exact reads from a stream that arrives in chunks of any size."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = b""
        self._start = 0
        self.end = 0  # of what has arrived

    def take(self, offset: int, size: int) -> bytes:
        """Fewer than `size` bytes only where the stream ends. Offsets never go back."""
        stop = offset + size
        if stop <= self.end:
            return self._chunk[offset - self._start : stop - self._start]
        pieces = [memoryview(self._chunk)[offset - self._start :]]
        for chunk in self._chunks:
            self._chunk, self._start = chunk, self.end
            self.end += len(chunk)
            if self.end > offset:
                pieces.append(memoryview(chunk)[max(0, offset - self._start) : stop - self._start])
            if self.end >= stop:
                break
        return b"".join(pieces)


class _ChunkFile(io.RawIOBase):
    """The chunks as a file, for the decompressors."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._cursor = Cursor(chunks)
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._cursor.take(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def inflate(chunks: Iterator[bytes], where: str) -> tuple[str | None, Iterator[bytes]]:
    """The compression that was found, if any, and the chunks of the plain tar."""
    first = b""
    for chunk in chunks:
        first += chunk
        if len(first) >= BLOCK:
            break
    chunks = chain(iter([first]), chunks)
    for kind, magic in _MAGIC.items():
        if magic.match(first) and not checksum_matches(first[:BLOCK]):  # a name can start "BZh9"
            return kind, _pieces(kind, _ChunkFile(chunks), where)
    return None, chunks


def _pieces(kind: str, file: Any, where: str) -> Iterator[bytes]:
    """A bounded piece at a time."""
    errors: tuple[type[Exception], ...] = (EOFError, OSError, zlib.error, lzma.LZMAError)
    reader: Any
    if kind == "zstd":
        try:
            import zstandard
        except ImportError:
            raise UsageError(
                f"{where} is compressed with zstd. Run: pip install 'wdsload[zstd]'"
            ) from None
        errors = (zstandard.ZstdError,)
        reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    else:
        modules: dict[str, Any] = {"gzip": gzip, "bzip2": bz2, "xz": lzma}
        reader = modules[kind].open(file)
    offset = 0
    try:
        while piece := reader.read1(_PIECE):
            offset += len(piece)
            yield piece
    except errors as error:
        raise DamageError(
            f"{where}, byte {offset:,} of the inflated tar: the {kind} data is damaged or cut "
            f"short ({error}). {REMEDY}"
        ) from None
