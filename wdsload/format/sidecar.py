"""The file beside a shard that locates and checksums each member.

The parsers raise ValueError, which `sidecar_cache` turns into an error that names the file.

See docs/contributing/byte-layouts.md.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from wdsload import kernel
from wdsload.format.blobs import pack_columns, unpack_columns
from wdsload.format.sample_batches import Samples, values_of
from wdsload.format.shard import META_FIELDS, Member, SidecarRef
from wdsload.format.tar.header import BLOCK

SUFFIX = ".wdsidx"
VERSION = 1
PAGE_SAMPLES = 1024

_MAGIC = b"WDSLDIDX"
_PREFIX = struct.Struct("<8sQ")
_MAX_OFFSET = 1 << 56  # so that no sum of two overflows


class NewerVersionError(ValueError):
    pass


def sidecar_name(shard_name: str) -> str:
    """Never matches `*.tar*`, so that patterns written for the shards pass it over."""
    return shard_name.removesuffix(".tar").replace(".", "-") + SUFFIX


def header_sums(headers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A check on tar headers, given as rows of 64 words, that costs no Python per header."""
    sums: NDArray[np.uint64] = headers.sum(axis=1, dtype=np.uint64)
    return sums


def as_words(blocks: bytes) -> NDArray[np.uint64]:
    words = BLOCK // 8
    return np.frombuffer(blocks, "<u8", len(blocks) // BLOCK * words).reshape(-1, words)


class SidecarBuilder:
    def __init__(self) -> None:
        self.samples = 0
        self._pages: list[bytes] = []
        self._page_samples: list[int] = []
        self._keys: list[str] = []  # this and the next: of the samples that are in no page yet
        self._counts: list[int] = []  # of members
        self._members: list[tuple[str, int, int, int, bytes]] = []

    def add(self, samples: Samples, offsets: Iterable[int], headers: Iterable[bytes]) -> None:
        """`offsets` and `headers` have an entry for each member: where its data lies, and the
        block before that.
        """
        self.samples += len(samples)
        self._keys += [key for key, _ in samples]
        self._counts += [len(fields) for _, fields in samples]
        names, values = [name for _, fields in samples for name in fields], values_of(samples)
        checksums = kernel.checksums(values)
        self._members += zip(names, offsets, map(len, values), checksums, headers, strict=True)
        while len(self._keys) >= PAGE_SAMPLES:
            self._end_page()

    def finish(self, url: str) -> tuple[bytes, SidecarRef]:
        """The file's contents, and how an index refers to it once it is stored at `url`."""
        if self._keys:
            self._end_page()
        header = _PREFIX.pack(_MAGIC, VERSION) + pack_columns(
            {
                "page_samples": _numbers(self._page_samples, "<u4"),
                "page_size": _numbers(map(len, self._pages), "<u8"),
                "page_checksum": _numbers(map(xxh3_64_intdigest, self._pages), "<u8"),
            }
        )
        data = b"".join([header, *self._pages])
        return data, SidecarRef(url, len(data), len(header), xxh3_128_hexdigest(header))

    def _end_page(self) -> None:
        keys, counts = self._keys[:PAGE_SAMPLES], self._counts[:PAGE_SAMPLES]
        members = self._members[: sum(counts)]
        del self._keys[: len(keys)], self._counts[: len(keys)], self._members[: len(members)]
        fields, offsets, sizes, checksums, headers = zip(*members, strict=True)
        numbers = {field: number for number, field in enumerate(dict.fromkeys(fields))}
        columns = {
            "keys": _texts(keys),
            "members": _numbers(counts, "<u4"),
            "field_names": _texts(numbers),
            "field": _numbers(map(numbers.__getitem__, fields), "<u4"),
            "offset": _numbers(offsets, "<u8"),
            "size": _numbers(sizes, "<u8"),
            "checksum": _numbers(checksums, "<u8"),
            "header_sum": header_sums(as_words(b"".join(headers))).astype("<u8").tobytes(),
        }
        self._pages.append(pack_columns(columns))
        self._page_samples.append(len(keys))


@dataclass(frozen=True)
class Header:
    rows: NDArray[np.int64]  # the first row of each page, then the number of samples
    offsets: NDArray[np.int64]  # the first byte of each page, then the size of the file
    checksums: NDArray[np.uint64]
    data: bytes  # as fetched: the header, and the pages too if the file is small

    @property
    def memory(self) -> int:
        return 2 * len(self.data) + 1000


@dataclass(frozen=True)
class Page:
    keys: list[str]
    firsts: NDArray[np.int64]  # the first member of each sample, then the number of members
    fields: NDArray[np.object_]  # this and the rest: one entry a member
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    checksums: NDArray[np.uint64]
    header_sums: NDArray[np.uint64]
    memory: int

    def members(self, row: int) -> list[Member]:
        span = slice(self.firsts[row], self.firsts[row + 1])
        columns = (self.fields, self.offsets, self.sizes, self.checksums)
        return list(map(Member, *(column[span].tolist() for column in columns)))


def parse_header(data: bytes, ref: SidecarRef) -> Header:
    blob = memoryview(data)[: ref.header_size]
    _require(len(blob) >= _PREFIX.size and blob[:8] == _MAGIC, "it is not a sidecar")
    _require(xxh3_128_hexdigest(blob) == ref.digest, "it is not the one that the index names")
    if (version := _PREFIX.unpack_from(blob)[1]) > VERSION:
        raise NewerVersionError(f"has format version {version}, and this wdsload reads {VERSION}")
    columns = unpack_columns(blob[_PREFIX.size :])
    samples = _column(columns, "page_samples", "<u4")
    sizes = _column(columns, "page_size", "<u8", len(samples))
    _require(bool(samples.all()), "a page is empty")
    _require(ref.header_size + sum(sizes.tolist()) == ref.size, "its pages do not add up")
    checksums = _column(columns, "page_checksum", "<u8", len(samples))
    return Header(_starts(samples), ref.header_size + _starts(sizes), checksums, data)


def parse_page(blob: memoryview, header: Header, number: int, tar_size: int) -> Page:
    _require(xxh3_64_intdigest(blob) == int(header.checksums[number]), "a page fails its checksum")
    columns = unpack_columns(blob)
    keys, names = _text_column(columns, "keys"), _text_column(columns, "field_names")
    _require(len(keys) == header.rows[number + 1] - header.rows[number], "keys are missing")
    members = _column(columns, "members", "<u4", len(keys))
    _require(bool(members.all()), "a sample has no members")
    firsts = _starts(members)
    count = int(firsts[-1])
    field = _column(columns, "field", "<u4", count)
    _require(field.max() < len(names), "a field has no name")
    _require(len({*names, *META_FIELDS}) == len(names) + len(META_FIELDS), "field names clash")
    offsets, sizes = (_column(columns, name, "<u8", count) for name in ("offset", "size"))
    _require(max(offsets.max(), sizes.max()) < _MAX_OFFSET, "a member lies outside the shard")
    offsets, sizes = offsets.astype(np.int64), sizes.astype(np.int64)
    ends = offsets + sizes
    _require(offsets[0] >= BLOCK and int(ends[-1]) <= tar_size, "a member lies outside the shard")
    _require(not (offsets % BLOCK).any(), "a member is not aligned")
    _require(bool((offsets[1:] >= ends[:-1] + BLOCK).all()), "members overlap")
    return Page(
        keys,
        firsts,
        np.array(names, dtype=object)[field],
        offsets,
        sizes,
        _column(columns, "checksum", "<u8", count).copy(),  # copies let go of the blob
        _column(columns, "header_sum", "<u8", count).copy(),
        memory=len(blob) + 64 * len(keys) + 8 * count + 1000,
    )


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def _numbers(values: Iterable[Any], dtype: str) -> bytes:
    return np.fromiter(values, dtype).tobytes()


def _texts(values: Iterable[str]) -> bytes:
    return "\0".join(values).encode("utf-8", "surrogateescape")


def _column(
    columns: dict[str, memoryview], name: str, dtype: str, length: int | None = None
) -> NDArray[Any]:
    _require(name in columns, f"the column {name} is missing")
    values = np.frombuffer(columns[name], dtype)
    _require(length in (None, len(values)), f"the column {name} has the wrong length")
    return values


def _text_column(columns: dict[str, memoryview], name: str) -> list[str]:
    _require(name in columns, f"the column {name} is missing")
    return str(columns[name], "utf-8", "surrogateescape").split("\0")


def _starts(lengths: NDArray[Any]) -> NDArray[np.int64]:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=starts[1:])
    return starts
