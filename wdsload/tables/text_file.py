"""The lines of a text file, which may be compressed with gzip."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from charset_normalizer import CharsetMatch, from_bytes

from wdsload.errors import UsageError
from wdsload.tables.table import Table

MAX_COMPRESSED_LINE = 10**8  # characters
_ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


class TextFile:
    """Iterates over lines, without byte order marks (joined files have several) or an end mark."""

    def __init__(self, table: Table, encoding: str | None) -> None:
        self._path = table.path
        self._compressed = table.path.lower().endswith(".gz")
        self._encoding = encoding or self._find_encoding()
        if self._encoding == "cp1252" and not encoding:
            table.warnings["encoding"] = (
                f"{table.path} is not UTF-8, and was read as Windows-1252. If it is in another "
                "encoding, name that with --encoding."
            )

    def __iter__(self) -> Iterator[str]:
        with self._open() as file, io.TextIOWrapper(file, self._encoding) as text:
            most = MAX_COMPRESSED_LINE if self._compressed else -1
            while line := text.readline(most):
                if len(line) == most:
                    raise UsageError(
                        f"{self._path} has a line of over {most:,} characters. Unpack it first."
                    )
                yield line.lstrip("\ufeff").rstrip("\x1a\0")

    def _find_encoding(self) -> str:
        with self._open() as file:
            blocks = iter(lambda: _block(file), b"")
            sample = next((block for block in blocks if not block.isascii() or 0 in block), b"")
        # The library's own ranking is for prose, and takes short UTF-8 tables for Windows-1252.
        matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=99)
        return min(matches, key=_rank).encoding if matches else "utf_8"

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        opener = gzip.open if self._compressed else open
        try:
            with opener(self._path, "rb") as file:
                yield cast(IO[bytes], file)
        except (OSError, EOFError, zlib.error) as error:
            raise UsageError(f"Cannot read {self._path}: {error}. Check the file.") from None
        except (LookupError, UnicodeError):
            raise UsageError(
                f"{self._path} is not {self._encoding} text. Save it as UTF-8, or name its "
                "encoding with --encoding."
            ) from None


def _rank(match: CharsetMatch) -> tuple[bool, ...]:
    text = str(match).rstrip("\0")
    return 10 * text.count("\0") > len(text), match.encoding != "utf_8", match.encoding != "cp1252"


def _block(file: IO[bytes]) -> bytes:
    """A megabyte or so that does not end inside a character."""
    block = bytearray(file.read(1 << 20))
    while not block[-2:].isascii() and (more := file.read(4)):
        block += more
    return bytes(block)
