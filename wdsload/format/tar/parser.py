"""Reads a tar front to back as samples. Unlike `tarfile`, it never takes damage for the end."""

import logging
from collections.abc import Iterator
from typing import Any

from wdsload.arguments import format_size
from wdsload.errors import DamageError
from wdsload.format.naming import split_name
from wdsload.format.shard import MAX_MEMBER_SIZE, REMEDY, Sample, too_large
from wdsload.format.tar import sparse
from wdsload.format.tar.header import BLOCK, ONLY_TIMES, checksum_matches, number, pax_records
from wdsload.format.tar.input import Cursor, inflate

MAX_EXTENDED_HEADER = 1 << 20
GNU_MAGIC = b"ustar  \0"
MAX_CLOSING_ZEROS = 64 << 20

_ZEROS = bytes(BLOCK)
_REGULAR = frozenset(b"0\x007S")
_EXTENDED = frozenset(b"xXgLK")  # PAX (three kinds), GNU long name, GNU long link
_WITHOUT_DATA = frozenset(b"123456")
_PASSED_OVER = frozenset(b"5DV")  # directory, GNU directory dump, volume label
_PAX, _SPARSE = ord("x"), ord("S")
_MOST_KNOWN = 16
_SPECIAL = {ord("1"): "a hard link", ord("2"): "a symbolic link"}

_log = logging.getLogger("wdsload")


def _describe(kind: int) -> str:
    return _SPECIAL.get(kind, "a special file")


class TarReader:
    def __init__(
        self, chunks: Iterator[bytes], where: str, max_member_size: int = MAX_MEMBER_SIZE
    ) -> None:
        self.compression, plain = inflate(chunks, where)
        self.where = where
        self.offset = 0  # of the latest header
        self.holes = 0  # bytes that the sparse members so far would add to the tar, if filled in
        self._sparse: sparse.SparseMap | None = None  # of the latest member
        self._cursor = Cursor(plain)
        self._has_sparse = False
        self._limit = max_member_size

    @property
    def size(self) -> int:
        """Bytes of the plain tar that have arrived."""
        return self._cursor.end

    @property
    def inflated_size(self) -> int | None:
        """At the end, the bytes of a plain tar with these members; None if this is such a tar."""
        return self.size + self.holes if self.compression or self._has_sparse else None

    def samples(self, places: list[tuple[int, bytes]] | None = None) -> Iterator[Sample]:
        """`places`, if given, holds the offset and header of each member of the latest sample."""
        take = self._cursor.take
        sample: dict[str, Any] = {}
        key = None
        for name, kind, offset, size, header in self._entries():
            parts = split_name(name)
            if parts is None:
                if kind not in _REGULAR:
                    _log.warning("%s: passing over %r, %s.", self.where, name, _describe(kind))
                continue
            if parts[0] != key:
                if sample:
                    yield sample
                key = parts[0]
                sample = {"__key__": key, "__url__": self.where, "__padding__": False}
                if places:
                    places.clear()
            if kind not in _REGULAR:
                raise self._damage(
                    f"{name!r} is {_describe(kind)}, which is not supported",
                    "Make the tar again with --dereference --hard-dereference.",
                )
            if parts[1] in sample:
                raise self._damage(
                    f"sample {key!r} has the field {parts[1]!r} twice",
                    "Give each sample a key of its own; field names ignore letter case.",
                )
            sample[parts[1]] = data = take(offset, size)
            if len(data) < size:
                raise self._cut(f"inside {name!r}")
            if places is not None:
                places.append((offset + self.holes, header))
            if kind == _SPARSE:
                sample[parts[1]] = self._fill(name, data)
        if sample:
            yield sample

    def _entries(self) -> Iterator[tuple[str, int, int, int, bytes]]:
        """Name, type flag, data offset, size and header of everything but directories."""
        take = self._cursor.take
        extended: dict[bytes, bytes] = {}
        known_sizes: dict[bytes, int] = {}  # a shard has only a few different PAX headers
        position = 0
        while True:
            self.offset = position
            header = take(position, BLOCK)
            if len(header) < BLOCK:
                raise self._bad_header(header)
            position += BLOCK
            kind = header[156]
            if kind == _PAX and (size := known_sizes.get(header)):
                body = take(position, size)
                if len(body) < size or not ONLY_TIMES.fullmatch(body):
                    self._extend(extended, kind, body, size)
                position += (size + BLOCK - 1) & -BLOCK
                continue
            if not checksum_matches(header):
                if header != _ZEROS or extended:
                    raise self._bad_header(header)
                self._check_end(self.offset)
                return
            try:
                size = number(header[124:136])
            except ValueError:
                raise self._damage(f"the header gives {header[124:136]!r} as a size") from None
            if kind in _EXTENDED:
                if size > MAX_EXTENDED_HEADER:
                    claim = format_size(size)
                    raise self._damage(f"an extended header claims {claim}; 1 MiB is allowed")
                if len(known_sizes) < _MOST_KNOWN:
                    known_sizes[header] = size
                self._extend(extended, kind, take(position, size), size)
                position += (size + BLOCK - 1) & -BLOCK
                continue
            raw_name = header[:100].partition(b"\0")[0]
            if header[345] and header[257:265] != GNU_MAGIC:  # GNU keeps times there
                raw_name = header[345:500].partition(b"\0")[0] + b"/" + raw_name
            if kind == _SPARSE or b"sparse" in extended:
                kind, position = _SPARSE, self._read_map(header, extended, position)
            if extended:
                raw_name, size = self._apply(extended, raw_name, size)
                extended = {}
            name = raw_name.decode("utf-8", "surrogateescape")
            if kind in _WITHOUT_DATA:
                size = 0
            if size > self._limit:
                raise too_large(self.where, self.offset, name, size, self._limit)
            if kind not in _PASSED_OVER:
                yield name, kind, position, size, header
            position += (size + BLOCK - 1) & -BLOCK

    def _extend(self, into: dict[bytes, bytes], kind: int, body: bytes, size: int) -> None:
        if len(body) < size:
            raise self._cut("inside an extended header")
        if kind in b"xXg":
            try:
                records = dict(pax_records(body))
            except ValueError as error:
                raise self._damage(str(error)) from None
            if kind == ord("g") and (b"path" in records or b"size" in records):
                raise self._damage(
                    "a name or size in a global PAX header is not supported",
                    "Make the tar again without that header.",
                )
            for name, value in records.items():
                if name in (b"path", b"size", b"GNU.sparse.name"):
                    into[name] = value
                if name.startswith(b"GNU.sparse."):
                    into[b"sparse"] = body
        elif kind == ord("L"):
            into[b"path"] = body.partition(b"\0")[0]

    def _read_map(self, header: bytes, extended: dict[bytes, bytes], position: int) -> int:
        """Notes where a sparse member's pieces belong, and returns where its data starts."""
        try:
            if b"sparse" in extended:
                self._sparse = sparse.pax_map(extended[b"sparse"])
            else:
                self._sparse, position = sparse.gnu_map(header, self._cursor.take, position)
        except ValueError as error:
            raise self._damage(f"the map of a sparse file is not valid ({error})") from None
        return position

    def _fill(self, name: str, stored: bytes) -> bytes:
        assert self._sparse
        if self._sparse.size > self._limit:
            raise too_large(self.where, self.offset, name, self._sparse.size, self._limit)
        try:
            data = sparse.fill(self._sparse, stored)
        except ValueError as error:
            raise self._damage(
                f"the map of the sparse file {name!r} is not valid ({error})"
            ) from None
        self.holes += max(0, len(data) - len(stored) + BLOCK - 1) & -BLOCK
        self._has_sparse = True
        return data

    def _apply(self, extended: dict[bytes, bytes], name: bytes, size: int) -> tuple[bytes, int]:
        if (stated := extended.get(b"size")) is not None:
            if not stated.isdigit() or len(stated) > 20:
                raise self._damage(f"a PAX record gives {stated[:30]!r} as a size")
            size = int(stated)
        name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or name
        if b"\0" in name:
            raise self._damage("a PAX record gives a name that holds a NUL")
        return name, size

    def _check_end(self, start: int) -> None:
        position = start + BLOCK
        while tail := self._cursor.take(position, 1 << 16):
            if rest := tail.lstrip(b"\0"):
                raise self._damage(
                    "a block of zeros ends the archive here, but data follows at byte "
                    f"{position + len(tail) - len(rest):,}",
                    f"If tars were joined with cat, keep them apart. Otherwise: {REMEDY}",
                )
            position += len(tail)
            if position - start > MAX_CLOSING_ZEROS:
                raise self._damage("more than 64 MiB of zeros follow")
        if position - start < 2 * BLOCK:
            raise self._cut("inside the closing blocks")

    def _bad_header(self, header: bytes) -> DamageError:
        if self.offset == 0:
            check = "Check the path or URL, and copy or pack the shard again."
            if not header:
                return self._damage("the file is empty", check)
            if header.lstrip()[:1] == b"<":
                return self._damage("this is an HTML or XML page, not a tar file", check)
            if header.startswith(b"version https://git-lfs"):
                return self._damage("this is a Git LFS pointer, not a tar", "Run: git lfs pull")
            if len(header) == BLOCK:
                return self._damage("this is not a tar file, or its first header is damaged", check)
        if len(header) == BLOCK:
            return self._damage("the tar header is damaged")
        return self._cut("inside a header" if header else "before its closing blocks")

    def _cut(self, place: str) -> DamageError:
        self.offset = self.size
        return self._damage(f"the shard is cut short, {place}")

    def _damage(self, cause: str, remedy: str = REMEDY) -> DamageError:
        inflated = " of the inflated tar" if self.compression else ""
        return DamageError(f"{self.where}, byte {self.offset:,}{inflated}: {cause}. {remedy}")
