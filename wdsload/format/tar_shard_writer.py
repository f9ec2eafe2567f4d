"""Writes a shard, its sidecar and its attachments. The same samples always give the same bytes."""

import zlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from wdsload.errors import UsageError
from wdsload.format.attachments import Builder, attach
from wdsload.format.naming import member_name
from wdsload.format.sample_batches import BATCH_BYTES, BATCH_SAMPLES, values_of
from wdsload.format.shard import Shard
from wdsload.format.sidecar import SidecarBuilder, sidecar_name
from wdsload.format.tar.header import BLOCK
from wdsload.storage import Storage, basename, join, parent

END_SIZE = 2 * BLOCK

_BYTES_LIKE = (bytes, bytearray, memoryview)
_USTAR_NAME = 100
_USTAR_SIZE = 8**11
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_MTIME = b"%011o\0" % 946_684_800  # the year 2000; GNU tar warns about 1970
_TAIL = (bytes(100) + b"ustar\x0000").ljust(BLOCK - 157, b"\0")
_FIXED_SUM = sum(_MODE_AND_OWNER + _MTIME + b" " * 8 + _TAIL)


class TarShardWriter:
    shard: Shard  # after a clean exit

    def __init__(self, storage: Storage, url: str, builders: Iterable[type[Builder]] = ()) -> None:
        self.size = 0  # so far, without the closing blocks
        self._storage = storage
        self._url = url
        self._sidecar = SidecarBuilder()
        self._builders = [builder() for builder in builders]
        self._last_key: str | None = None
        self._batch: list[tuple[str, dict[str, bytes]]] = []  # not yet written
        self._names: list[bytes] = []  # of its members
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
        own = {field: _as_bytes(key, field, data) for field, data in fields.items()}
        self._last_key = key
        self._batch.append((key, own))
        self._names += names
        self.size += sum(map(_member_size, names, map(len, own.values())))
        if self.size - self._written >= BATCH_BYTES or len(self._batch) == BATCH_SAMPLES:
            self._write_batch()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is not None:
            self._stack.__exit__(kind, error, traceback)
            return
        with self._stack:
            with self._tar:
                self._write_batch()
                self._file.write(bytes(END_SIZE))
            url = join(parent(self._url), sidecar_name(basename(self._url)))
            data, sidecar = self._sidecar.finish(url)
            with self._storage.create(url) as file:
                file.write(data)
            shard = Shard(self._url, self._sidecar.samples, self.size + END_SIZE, sidecar)
            self.shard = attach(self._storage, shard, self._builders)

    def _write_batch(self) -> None:
        samples, names, self._batch, self._names = self._batch, self._names, [], []
        parts: list[bytes] = []
        offsets, headers = [], []
        for name, data in zip(names, values_of(samples), strict=True):
            size = len(data)
            extended, header = _pax_header(name, size), _header(name, size, b"0")
            offset = self._written + len(extended) + BLOCK
            self._written = offset + size + -size % BLOCK
            offsets.append(offset)
            headers.append(header)
            parts += (extended, header)
            if size < BATCH_BYTES:
                parts.append(data)
            else:  # not worth a copy
                self._file.write(b"".join(parts))
                self._file.write(data)
                parts = []
            parts.append(bytes(-size % BLOCK))
        self._file.write(b"".join(parts))
        self._sidecar.add(samples, offsets, headers)
        for builder in self._builders:
            builder.add(samples)


def sample_size(key: str, field_sizes: Mapping[str, int]) -> int:
    """Bytes that a sample takes in the tar, with its headers and padding."""
    total = 0
    for field, size in field_sizes.items():
        total += _member_size(f"{key}.{field}".encode("utf-8", "surrogateescape"), size)
    return total


def _member_size(name: bytes, size: int) -> int:
    return len(_pax_header(name, size)) + BLOCK + size + -size % BLOCK


def _as_bytes(key: str, field: str, data: object) -> bytes:
    if isinstance(data, _BYTES_LIKE):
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
