"""Samples from a shard: by number through its sidecar, or front to back."""

import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from wdsload import kernel
from wdsload.errors import DamageError, UsageError
from wdsload.format.classes import renumber
from wdsload.format.entry_points_file import EntryPointsReader
from wdsload.format.fields import matches
from wdsload.format.members import ChosenMembers, only_fields, read_members, select
from wdsload.format.records import NoteColumns, Record, Table, notes_at
from wdsload.format.shard import (
    MAX_MEMBER_SIZE,
    META_FIELDS,
    REMEDY,
    Member,
    Sample,
    Shard,
    fields_of,
    too_large,
)
from wdsload.format.sidecar_cache import SidecarCache
from wdsload.format.tar.header import BLOCK
from wdsload.format.tar.parser import TarReader
from wdsload.storage import Storage, redact

_FIRST_SCAN_BYTES = 16 << 10
_SCAN_BYTES = 2 << 20
_SIDECAR_CACHE, _ENTRY_POINT_CACHE, _LEAST_CACHE = 32 << 20, 16 << 20, 1 << 20  # bytes
_STALE = f"{REMEDY} If it was changed on purpose, run `wdsload index --force` on the dataset."


class ShardReader:
    """Thread-safe.

    With `fields` (names, or patterns such as "*.jpg" and "jpg;png"), samples have only those. With
    `entry_points`, a record has those that are stored for its JPEGs.
    Many readers in one process, as in a mix, should each take a `cache_share` of the usual memory.
    """

    def __init__(
        self,
        storage: Storage,
        max_member_size: int = MAX_MEMBER_SIZE,
        *,
        fields: Iterable[str] | None = None,
        entry_points: bool = False,
        cache_share: float = 1.0,
    ) -> None:
        self.storage = storage
        self.max_member_size = max_member_size
        self._sidecars = SidecarCache(storage, max(_LEAST_CACHE, int(_SIDECAR_CACHE * cache_share)))
        self._fields = None if fields is None else tuple(n for f in fields for n in f.split(";"))
        capacity = max(_LEAST_CACHE, int(_ENTRY_POINT_CACHE * cache_share))
        are_of_use = entry_points and kernel.is_available()
        self._entry_points = EntryPointsReader(storage, capacity) if are_of_use else None

    def read(
        self, shard: Shard, rows: NDArray[np.int64], cancel: threading.Event | None = None
    ) -> list[Sample | DamageError]:
        """As `records`, but as dicts."""
        records = self.records(shard, rows, cancel)
        return [record.value() if isinstance(record, Record) else record for record in records]

    def records(
        self, shard: Shard, rows: NDArray[np.int64], cancel: threading.Event | None = None
    ) -> Sequence[Record | DamageError]:
        """The samples numbered `rows` (sorted, distinct), with an error in place of a bad one.

        They are a Table if all are sound and have the same fields.
        """
        if not len(rows):
            return []
        _check_rows(shard, int(rows[0]), int(rows[-1]))
        rows = np.asarray(rows, np.int64)
        try:
            chosen = self._select(shard, rows, cancel)
            if self._fields is not None:
                chosen = only_fields(chosen, self._is_wanted)
            sizes = np.where(chosen.sizes > self.max_member_size, 0, chosen.sizes)
            found, checksums, sums = read_members(
                self.storage, shard, chosen.offsets, sizes, cancel
            )
        except DamageError as error:
            return [error.with_traceback(None)] * len(rows)

        url, points = redact(shard.url), self._entry_points_of(shard, rows, cancel)
        records: Any = _records_of(chosen, found, url, points)
        bad_header = sums != chosen.header_sums
        bad_members = np.flatnonzero(bad_header | (checksums != chosen.checksums)).tolist()
        records = list(records) if bad_members else records
        for member in bad_members:
            records[chosen.owners[member]] = self._damage(url, chosen, member, bad_header[member])
        if shard.class_numbers:  # only now, since damaged labels cannot be parsed
            return [_renumbered(record, shard.class_numbers) for record in records]
        return records  # type: ignore[no-any-return]

    def scan(self, shard: Shard) -> Generator[list[Sample], None, None]:
        """Every sample, some at a time. Damage raises, after the good samples before it."""
        with closing(self._scan(shard)) as groups:
            for group in groups:
                if self._fields is not None:
                    group = [{f: v for f, v in s.items() if self._is_wanted(f)} for s in group]
                if shard.class_numbers:
                    group = [renumber(sample, shard.class_numbers) for sample in group]
                yield group

    def scan_records(self, shard: Shard) -> Generator[list[Record], None, None]:
        row = 0
        with closing(self.scan(shard)) as groups:
            for group in groups:
                points = self._entry_points_of(shard, np.arange(row, row + len(group)), None)
                row += len(group)
                yield [Record.of(sample, notes_at(points, n)) for n, sample in enumerate(group)]

    def keys(self, shard: Shard) -> list[str]:
        if shard.sidecar:
            return [key for page in self._sidecars.all_pages(shard) for key in page.keys]
        return [sample["__key__"] for group in self.scan(shard) for sample in group]

    def bytes_of(self, shard: Shard, rows: NDArray[np.int64]) -> int:
        """Of the samples at these sorted rows, by the sidecar. A damaged one is reported later."""
        distinct, times = np.unique(rows, return_counts=True)
        try:
            chosen = self._select(shard, distinct, None)
        except DamageError:
            return 0
        return int(np.dot(chosen.sizes + BLOCK, times[chosen.owners]))

    def members(self, shard: Shard, row: int) -> tuple[str, list[Member]]:
        _check_rows(shard, row, row)
        header = self._sidecars.header(shard)
        number = int(header.rows.searchsorted(row, "right")) - 1
        (page,) = self._sidecars.pages(shard, header, [number])
        row -= int(header.rows[number])
        return page.keys[row], page.members(row)

    def contents(self, shard: Shard) -> Iterator[tuple[str, list[Member]]]:
        """Every key and its members, from the sidecar alone."""
        for page in self._sidecars.all_pages(shard):
            for row, key in enumerate(page.keys):
                yield key, page.members(row)

    def _entry_points_of(
        self, shard: Shard, rows: NDArray[np.int64], cancel: threading.Event | None
    ) -> NoteColumns:
        return self._entry_points.read(shard, rows, cancel) if self._entry_points else {}

    def _is_wanted(self, field: str) -> bool:
        return field in META_FIELDS or matches(field, self._fields)

    def _scan(self, shard: Shard) -> Generator[list[Sample], None, None]:
        with closing(
            self.storage.stream(shard.url, size=shard.size, digest=shard.digest)
        ) as chunks:
            tar = TarReader(chunks, redact(shard.url), self.max_member_size)
            samples = tar.samples()
            if shard.samples is not None:
                samples = _counted(samples, shard.samples, tar)
            if shard.sidecar:
                samples = self._checked(samples, shard, tar)
            group: list[Sample] = []
            step = due = _FIRST_SCAN_BYTES
            try:
                for sample in samples:
                    group.append(sample)
                    if tar.offset + tar.holes >= due:
                        yield group
                        group = []
                        step = min(2 * step, _SCAN_BYTES)
                        due = tar.offset + tar.holes + step
            except DamageError:
                if group:
                    yield group
                raise
            if group:
                yield group

    def _select(
        self, shard: Shard, rows: NDArray[np.int64], cancel: threading.Event | None
    ) -> ChosenMembers:
        header = self._sidecars.header(shard, cancel)
        bounds = rows.searchsorted(header.rows)
        numbers = np.flatnonzero(bounds[1:] != bounds[:-1]).tolist()
        chosen = select(
            self._sidecars.pages(shard, header, numbers, cancel),
            [rows[bounds[n] : bounds[n + 1]] - header.rows[n] for n in numbers],
        )
        # Each page is checked by itself when it is parsed; this is about their order.
        if len(numbers) > 1 and (np.diff(chosen.offsets) < chosen.sizes[:-1] + BLOCK).any():
            raise DamageError(f"{redact(shard.url)}: the sidecar's pages overlap. {_STALE}")
        return chosen

    def _damage(self, url: str, chosen: ChosenMembers, member: int, in_header: bool) -> DamageError:
        key, field = chosen.keys[chosen.owners[member]], chosen.fields[member]
        offset, size = int(chosen.offsets[member]), int(chosen.sizes[member])
        if size > self.max_member_size:
            return too_large(url, offset, f"{key}.{field}", size, self.max_member_size)
        if in_header:
            return DamageError(
                f"{url}, byte {offset - BLOCK:,}: the tar header of field {field!r} of sample "
                f"{key!r} is damaged. {_STALE}"
            )
        return _bad_checksum(url, offset, key, field)

    def _checked(self, samples: Iterator[Sample], shard: Shard, tar: TarReader) -> Iterator[Sample]:
        for sample, (key, members) in zip(samples, self.contents(shard), strict=True):
            fields = fields_of(sample)
            if sample["__key__"] != key or list(fields) != [member.field for member in members]:
                raise DamageError(
                    f"{tar.where}, byte {members[0].offset:,}: the index has sample {key!r} with "
                    f"{[member.field for member in members]} here, and the shard has "
                    f"{sample['__key__']!r} with {list(fields)}. {_STALE}"
                )
            for member in members:
                if xxh3_64_intdigest(fields[member.field]) != member.checksum:
                    raise _bad_checksum(tar.where, member.offset, key, member.field)
            yield sample


def _records_of(
    chosen: ChosenMembers, values: list[bytes], url: str, points: NoteColumns
) -> Sequence[Record]:
    names, count = chosen.fields.tolist(), len(chosen.keys)
    width = len(names) // count
    first = names[:width]
    if names == first * count and len(set(first)) == width:  # all samples have the same fields
        meta = chosen.keys, [url] * count, [False] * count
        columns: tuple[Any, ...] = (*meta, *(values[place::width] for place in range(width)))
        notes = {name: points[name] for name in first if name in points}
        return Table(dict(zip((*META_FIELDS, *first), columns, strict=True)), notes)
    spans = pairwise(chosen.owners.searchsorted(np.arange(count + 1)).tolist())
    return [
        Record((*META_FIELDS, *names[a:b]), (key, url, False, *values[a:b]), notes_at(points, row))
        for row, (key, (a, b)) in enumerate(zip(chosen.keys, spans, strict=True))
    ]


def _renumbered(record: Record | DamageError, numbers: Sequence[int]) -> Record | DamageError:
    if isinstance(record, DamageError):
        return record
    return record.changed_to(renumber(record.value(), numbers))


def _counted(samples: Iterator[Sample], stated: int, tar: TarReader) -> Iterator[Sample]:
    """Holds the last sample back until the end is seen, as a reader may stop when it has it."""
    count = 0
    last = None
    for count, sample in enumerate(samples, 1):
        if count > stated:
            break
        if count == stated:
            last = sample
        else:
            yield sample
    if count != stated:
        raise DamageError(
            f"{tar.where}, byte {tar.offset:,}: the dataset's metadata states {stated:,} samples, "
            f"but the shard holds {'more' if count > stated else f'{count:,}'}. "
            "If the shard is right, run `wdsload index --force` on the dataset to count again."
        )
    if last:
        yield last


def _check_rows(shard: Shard, first: int, last: int) -> None:
    if not shard.seekable:
        raise UsageError(
            f"{redact(shard.url)} can only be read front to back. Random access needs an "
            "uncompressed shard and its index: run `wdsload index`, or pack it with wds-pack."
        )
    if first < 0 or last >= (shard.samples or 0):
        raise UsageError(
            f"{redact(shard.url)} has {shard.samples} samples, and so no sample number "
            f"{first if first < 0 else last}."
        )


def _bad_checksum(url: str, offset: int, key: str, field: str) -> DamageError:
    return DamageError(
        f"{url}, byte {offset:,}: field {field!r} of sample {key!r} fails its checksum. {_STALE}"
    )
