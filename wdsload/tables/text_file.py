"""The lines of a text file, which may be compressed with gzip."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator

import webencodings

from wdsload.errors import UsageError
from wdsload.tables.faults import Fault, refusal

MAX_COMPRESSED_LINE = 10**8  # characters
_BLOCK_SIZE = 1 << 16


class TextFile:
    """UTF-8, or what a byte order mark or `encoding` says. Every line ends in "\\n"."""

    def __init__(self, path: str, encoding: str | None) -> None:
        self._path = path
        self._compressed = path.lower().endswith(".gz")
        name = encoding or "utf-8"
        try:
            " ".encode(name)
        except (LookupError, UnicodeError):
            raise UsageError(f"{name!r} is no text encoding. Name one such as cp1252.") from None
        self._encoding = webencodings.Encoding(name, codecs.lookup(name))

    def __iter__(self) -> Iterator[str]:
        number = 0
        try:
            for number, line in enumerate(self._lines(), 1):
                if number == 1 and "\0" in line[:8]:
                    raise self._not_text(1, "It may be UTF-16, or an archive.", "utf-16-le")
                yield line.lstrip("\ufeff") + "\n"  # files that were joined have several marks
        except (OSError, EOFError, zlib.error) as error:
            raise UsageError(f"Cannot read {self._path}: {error}. Check the file.") from None
        except UnicodeDecodeError as error:
            number += 1 + error.object.count(b"\n", 0, error.start)
            near = error.object[max(0, error.start - 15) : error.start + 15]
            western = near.decode("cp1252", "replace")
            hint = (
                f"In cp1252, which Windows uses in the West, it reads {western!r}. If that is "
                "garbled, it may be cp1250, cp1251, gbk or cp932."
            )
            raise self._not_text(number, hint, "cp1252") from None
        except UnicodeError:  # utf-16 asks for a byte order mark
            raise self._not_text(1, "Give its byte order too.", "utf-16-le") from None

    def _lines(self) -> Iterator[str]:
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        unfinished = io.StringIO()
        with (gzip.open if self._compressed else open)(self._path, "rb") as file:
            blocks = iter(lambda: file.read(_BLOCK_SIZE), b"")
            for text in webencodings.iter_decode(blocks, self._encoding, errors="strict")[0]:
                *lines, rest = newlines.decode(text).split("\n")
                if lines:
                    lines[0] = unfinished.getvalue() + lines[0]
                    unfinished = io.StringIO()
                    yield from lines
                unfinished.write(rest)
                if self._compressed and unfinished.tell() > MAX_COMPRESSED_LINE:
                    raise UsageError(
                        f"{self._path} has a line of over {MAX_COMPRESSED_LINE:,} characters. "
                        "Unpack it first."
                    )
        if last := unfinished.getvalue().rstrip("\x1a"):  # DOS's end mark
            yield last

    def _not_text(self, line: int, hint: str, likely: str) -> UsageError:
        text = (
            f"{self._path}, line {line}: this is not {self._encoding.name.upper()} text. Save the "
            f"file as UTF-8, or name its encoding with --encoding (encoding=). {hint}"
        )
        return refusal([Fault(text, ("--encoding", likely))])
