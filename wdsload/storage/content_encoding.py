"""Objects that a server sends with `Content-Encoding: gzip`, though nobody asked it to.

`aws s3 cp --content-encoding gzip` and some CDNs do that. Byte offsets then refer to the
compressed form, so such an object can only be read whole.
"""

import gzip
import io
import zlib
from collections.abc import Callable
from typing import Any

from wdsload.errors import DamageError
from wdsload.storage.backend import Reply, Version
from wdsload.storage.urls import basename, redact

MAX_SMALL_OBJECT = 200 * 10**6  # once inflated; an index of a million shards is smaller


def is_gzip(header: str | None) -> bool:
    return (header or "").strip().lower() in ("gzip", "x-gzip")


def must_inflate(url: str, version: Version, stated_size: int | None, small: bool = False) -> bool:
    """Not for a shard without an index, which the tar reader inflates by itself."""
    if not version.gzipped or basename(url).lower().endswith((".gz", ".tgz")):
        return False  # Apache labels every .tar.gz so
    return small or stated_size not in (None, version.size)


def inflated(url: str, reply: Reply, small: bool) -> Reply:
    """`reply` holds the whole object."""
    body: Any = io.BufferedReader(_Body(reply.read))
    if body.peek(1).startswith(b"\x1f"):  # the label is sometimes set on plain files
        body = gzip.GzipFile(fileobj=body)

    def read(count: int) -> bytes:
        try:
            data: bytes = body.read(count)
        except (gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise DamageError(
                f"{redact(url)} is served with Content-Encoding: gzip, but does not inflate "
                f"({error}). Upload it again."
            ) from None
        if small and body.tell() > MAX_SMALL_OBJECT:
            raise DamageError(
                f"{redact(url)} inflates to more than {MAX_SMALL_OBJECT // 10**6} MB. Upload it "
                "without Content-Encoding: gzip."
            )
        return data

    return Reply(Version(None, reply.version.tag), True, read, reply.close)


class _Body(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
