"""Writes a shard, its sidecar and its attachments. The same samples always give the same bytes."""

import zlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from wdsload.errors import UsageError
from wdsload.format.attachments import Builder, attach
from wdsload.format.naming import member_name
from wdsload.format.shard import Shard
from wdsload.format.sidecar import SidecarBuilder, sidecar_name
from wdsload.format.tar.header import BLOCK
from wdsload.storage import Storage, basename, join, parent

END_SIZE = 2 * BLOCK

_USTAR_NAME = 100
_USTAR_SIZE = 8**11
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_MTIME = b"%011o\0" % 946_684_800  # the year 2000; GNU tar warns about 1970
_TAIL = (bytes(100) + b"ustar\x0000").ljust(BLOCK - 157, b"\0")
_FIXED_SUM = sum(_MODE_AND_OWNER + _MTIME + b" " * 8 + _TAIL)
_BUFFER = 1 << 20


class TarShardWriter:
    shard: Shard  # after a clean exit

    def __init__(self, storage: Storage, url: str, builders: Iterable[type[Builder]] = ()) -> None:
        self.size = 0  # so far, without the closing blocks
        self._storage = storage
        self._url = url
        self._sidecar = SidecarBuilder()
        self._builders = [builder() for builder in builders]
        self._last_key: str | None = None
        self._parts: list[bytes] = []
        self._written = 0

    def __enter__(self) -> "TarShardWriter":
        self._stack = ExitStack()
        self._stack.enter_context(self._storage.together(self._url))
        self._tar = self._stack.enter_context(ExitStack())
        self._file = self._tar.enter_context(self._storage.create(self._url))
        return self

    def add(self, key: str, fields: Mapping[str, bytes]) -> None:
        """A sample that is refused leaves the shard as it was."""
        if not fields:
            raise UsageError(f"Sample {key!r} has no fields. Give it at least one.")
        if key == self._last_key:
            raise UsageError(
                f"Two samples in a row have the key {key!r}, and would be read back as one. "
                "Give each sample a key of its own."
            )
        names = [member_name(key, field) for field in fields]
        values = [_as_bytes(key, field, data) for field, data in fields.items()]
        self._last_key = key
        self._sidecar.add_sample(key)
        for builder in self._builders:
            builder.add(key, dict(zip(fields, values, strict=True)))
        for name, field, data in zip(names, fields, values, strict=True):
            size = len(data)
            extended = _pax_header(name, size)
            header = _header(name, size, b"0")
            offset = self.size + len(extended) + BLOCK
            self._sidecar.add_member(field, offset, header, data)
            if size < _BUFFER:
                self._parts += (extended, header, data, bytes(-size % BLOCK))
            else:
                self._file.write(b"".join([*self._parts, extended, header]))
                self._file.write(data)
                self._parts = [bytes(-size % BLOCK)]
                self._written = offset + size
            self.size = offset + size + -size % BLOCK
        if self.size - self._written >= _BUFFER:
            self._flush()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is not None:
            self._stack.__exit__(kind, error, traceback)
            return
        with self._stack:
            with self._tar:
                self._parts.append(bytes(END_SIZE))
                self._flush()
            url = join(parent(self._url), sidecar_name(basename(self._url)))
            data, sidecar = self._sidecar.finish(url)
            with self._storage.create(url) as file:
                file.write(data)
            shard = Shard(self._url, self._sidecar.samples, self.size + END_SIZE, sidecar)
            self.shard = attach(self._storage, shard, self._builders)

    def _flush(self) -> None:
        self._file.write(b"".join(self._parts))
        self._parts = []
        self._written = self.size


def sample_size(key: str, field_sizes: Mapping[str, int]) -> int:
    """Bytes that a sample takes in the tar, with its headers and padding."""
    total = 0
    for field, size in field_sizes.items():
        name = f"{key}.{field}".encode("utf-8", "surrogateescape")
        total += len(_pax_header(name, size)) + BLOCK + size + -size % BLOCK
    return total


def _as_bytes(key: str, field: str, data: object) -> bytes:
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise UsageError(f"Sample {key!r}: field {field!r} must be bytes, not {type(data).__name__}.")


def _header(name: bytes, size: int, kind: bytes) -> bytes:
    name = name[:_USTAR_NAME]
    digits = b"%011o\0" % (size if size < _USTAR_SIZE else 0)
    byte_sum = zlib.adler32(name + digits + kind, 0) & 0xFFFF  # exact for so few bytes, and fast
    checksum = b"%06o\0 " % (_FIXED_SUM + byte_sum)
    return b"".join(
        (name.ljust(_USTAR_NAME, b"\0"), _MODE_AND_OWNER, digits, _MTIME, checksum, kind, _TAIL)
    )


def _pax_header(name: bytes, size: int) -> bytes:
    body = b""
    if len(name) > _USTAR_NAME or not name.isascii():
        if name.decode("utf-8", "replace").encode() != name:
            body += _pax_record(b"hdrcharset=BINARY")
        body += _pax_record(b"path=" + name)
    if size >= _USTAR_SIZE:
        body += _pax_record(b"size=%d" % size)
    return body and _header(b"././@PaxHeader", len(body), b"x") + body + bytes(-len(body) % BLOCK)


def _pax_record(text: bytes) -> bytes:
    length = len(text) + 2
    digits = len(str(length + len(str(length))))  # the length counts its own digits
    return b"%d %s\n" % (length + digits, text)
