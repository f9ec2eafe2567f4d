"""Stores and fetches the entry points of a shard's JPEGs.

Entry points let the kernel start decoding in the middle of a JPEG. Here they are opaque bytes.

See docs/contributing/byte-layouts.md.
"""

import functools
import logging
import struct
import threading

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wdsload import kernel
from wdsload.errors import DamageError, StorageError
from wdsload.format.attachments import Builder, seed_of
from wdsload.format.fetch_cache import FetchCache
from wdsload.format.records import NoteColumns
from wdsload.format.sample_batches import Samples
from wdsload.format.shard import Attachment, Shard
from wdsload.storage import Storage, parent, redact

NAME = "entry_points.bin"
VERSION = 1
WINDOW = 256 << 10  # the file is fetched in pieces of this size; one serves about two blocks
WINDOWS_AHEAD = 7  # when a shard is read front to back, to spare requests and seeks

_PREFIX = struct.pack("<8sQ", b"WDSLDENT", VERSION)
_CHECKSUM = struct.Struct("<Q")
_ENTRY = struct.Struct("<II")  # the sizes of a field's name and of its points
_JPEG = b"\xff\xd8\xff"

_log = logging.getLogger("wdsload")


class EntryPointsBuilder(Builder):
    """Needs the kernel."""

    name = NAME
    version = VERSION

    def __init__(self) -> None:
        self._records: list[bytes] = []

    def find(self, jpegs: list[bytes]) -> list[bytes]:
        return kernel.find_entry_points(jpegs)

    def add(self, samples: Samples) -> None:
        jpegs = [
            (row, field, data)
            for row, (_, fields) in enumerate(samples, len(self._records))
            for field, data in fields.items()
            if data.startswith(_JPEG)
        ]
        self._records += [b""] * len(samples)
        found = self.find([data for _, _, data in jpegs]) if jpegs else []
        for (row, field, _), points in zip(jpegs, found, strict=True):
            if points:
                name = field.encode("utf-8", "surrogateescape")
                self._records[row] += _ENTRY.pack(len(name), len(points)) + name + points

    def finish(self, storage: Storage, shard: Shard) -> bytes:
        if not any(self._records):
            return b""
        seed = seed_of(shard)
        records = [
            record and _CHECKSUM.pack(xxh3_64_intdigest(record, seed ^ row)) + record
            for row, record in enumerate(self._records)
        ]
        offsets = np.cumsum([_offset_of(len(records) + 1), *map(len, records)], dtype=np.uint64)
        return b"".join([_PREFIX, offsets.astype("<u8").tobytes(), *records])


class EntryPointsReader:
    """Thread-safe. Entry points that cannot be had are left out, with one warning a dataset."""

    def __init__(self, storage: Storage, capacity: int) -> None:
        self._storage = storage
        self._windows = FetchCache(capacity, len)
        self._ahead = min(WINDOWS_AHEAD, capacity // (4 * WINDOW))
        self._unreadable: set[str] = set()

    def read(
        self, shard: Shard, rows: NDArray[np.int64], cancel: threading.Event | None = None
    ) -> NoteColumns:
        """Those of the samples at `rows`, which ascend."""
        file = shard.attachment(NAME)
        if not file or not file.size or file.version > VERSION or file.url in self._unreadable:
            return {}
        try:
            found, damaged = self._records(file, rows, seed_of(shard), cancel)
        except (DamageError, StorageError) as error:
            if not (cancel and cancel.is_set()):
                self._unreadable.add(file.url)
                _warn(file, str(error).partition(". ")[0].rstrip("."))
            return {}
        if damaged:
            _warn(file, f"{redact(file.url)} is damaged or out of date")
        return found

    def _records(
        self, file: Attachment, rows: NDArray[np.int64], seed: int, cancel: threading.Event | None
    ) -> tuple[NoteColumns, int]:
        """A record's checksum ties it to its sample's bytes, so the kernel trusts its points."""
        first, last = int(rows[0]), int(rows[-1])
        read = functools.partial(
            self._read, file, cancel, first == last and self._storage.reads_directly(file.url)
        )
        offsets = np.frombuffer(read(_offset_of(first), _offset_of(last + 2)), "<u8")
        start, stop = int(offsets[0]), int(offsets[-1])
        offsets, places = offsets - offsets[0], rows - first
        table = np.array(
            [offsets[places], offsets[places + 1], rows.view(np.uint64) ^ np.uint64(seed)]
        )
        return kernel.split_entry_points(read(min(start, stop), stop), table.T)

    def _read(
        self, file: Attachment, cancel: threading.Event | None, alone: bool, start: int, stop: int
    ) -> bytes:
        """With `alone`, as for random access, just these bytes; else whole windows, to keep."""
        if stop > file.size:
            raise DamageError(f"{redact(file.url)} is damaged or out of date")
        read = functools.partial(
            self._storage.read, file.url, size=file.size, digest=file.digest, cancel=cancel
        )
        if alone or start == stop:
            return read(start, stop)

        def fetch(missing: list[int]) -> list[bytes]:
            data = read(missing[0] * WINDOW, min((missing[-1] + 1) * WINDOW, file.size))
            starts = ((number - missing[0]) * WINDOW for number in missing)
            return [data[at : at + WINDOW] for at in starts]

        first, last = start // WINDOW, (stop - 1) // WINDOW
        holds = functools.partial(self._windows.holds, file.digest)
        ahead = self._ahead if holds(last - 1) and not holds(last) else 0
        numbers = range(first, min(last + ahead, (file.size - 1) // WINDOW) + 1)
        windows = self._windows.get(file.digest, numbers, fetch)
        return b"".join(
            memoryview(window)[max(0, start - at) : stop - at]
            for window, at in zip(windows, range(first * WINDOW, stop, WINDOW), strict=False)
        )


def _offset_of(row: int) -> int:
    """Where in the file the offset of this sample's record is kept."""
    return len(_PREFIX) + 8 * row


_warned: set[str] = set()  # folders; a reader may be made anew for each epoch


def _warn(file: Attachment, cause: str) -> None:
    if (folder := redact(parent(file.url))) not in _warned:
        _warned.add(folder)
        _log.warning(
            "%s. Without their entry points, JPEGs give the same pixels but decode more slowly. "
            "Copy the folder %s again, or delete that file and run `wdsload index` on the dataset.",
            *(cause, folder),
        )
