"""Exact reads from a stream that arrives in chunks of any size."""

import io
from collections.abc import Iterator
from typing import Any


class Cursor:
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


class ChunkFile(io.RawIOBase):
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
