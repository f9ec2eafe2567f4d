"""Compressed shards, recognised by content and inflated a bounded piece at a time."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Any

from wdsload.errors import DamageError, UsageError
from wdsload.format.tar.cursor import ChunkFile
from wdsload.format.tar.header import BLOCK, checksum_matches

_PIECE = 1 << 20
_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bzip2": re.compile(rb"BZh[1-9]"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # or a skippable frame
}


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
            return kind, _pieces(kind, ChunkFile(chunks), where)
    return None, chunks


def _pieces(kind: str, file: Any, where: str) -> Iterator[bytes]:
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
            f"short ({error}). Copy or pack the shard again."
        ) from None
