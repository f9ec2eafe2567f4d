"""Joins at work: they add their fields to the samples of each block that is read."""

import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wdsload.columns.arrow import Values, field_values, nulls_of, to_numpy
from wdsload.columns.sample_tables import SampleTable
from wdsload.columns.selection import starts_of
from wdsload.errors import DamageError, UsageError
from wdsload.format import Catalog, Sample, ShardReader
from wdsload.plan.hashing import Ints
from wdsload.storage import Storage

SampleOrError = Sample | DamageError

# Every join's table has this column, which is null for a sample with no partner. In a join with a
# dataset it holds the partner's number less the sample's own, which seldom changes.
PARTNER = "__partner__"

_WORTH_A_SEEK = 1 << 20


@dataclass(frozen=True, eq=False)
class Join(ABC):
    fields: list[str]
    table: SampleTable
    digest: str  # what a loader's state knows it by
    sample_bytes: int  # what it adds to a sample, on average

    @property
    @abstractmethod
    def stored_columns(self) -> list[str]:
        """Those of `table`."""

    @abstractmethod
    def _partners(
        self, numbers: Ints, records: list[SampleOrError], cancel: threading.Event | None
    ) -> list[dict[str, Any] | DamageError | None]:
        """The fields for each sample; None if it has no partner."""

    def add_fields(
        self, numbers: Ints, records: list[SampleOrError], cancel: threading.Event | None = None
    ) -> None:
        """Changes `records`, which are the samples with these ascending, distinct numbers."""
        for row, partner in enumerate(self._partners(numbers, records, cancel)):
            record = records[row]
            if isinstance(record, DamageError):
                continue
            if isinstance(partner, DamageError):
                records[row] = partner
            elif partner is None:
                for field in self.fields:
                    record.setdefault(field, None)
            else:
                record.update((field, partner[field]) for field in self.fields if field in partner)


@dataclass(frozen=True, eq=False)
class TableJoin(Join):
    @property
    def stored_columns(self) -> list[str]:
        return [*self.fields, PARTNER]

    def column(self, name: str, numbers: Ints) -> Values:
        return to_numpy(self.table.take(numbers, [name])[name])

    def _partners(
        self, numbers: Ints, records: list[SampleOrError], cancel: threading.Event | None
    ) -> list[dict[str, Any] | DamageError | None]:
        names = self.stored_columns
        columns = map(field_values, self.table.take(numbers, names).columns)
        rows = (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
        return [row if row[PARTNER] else None for row in rows]


@dataclass(frozen=True, eq=False)
class DatasetJoin(Join):
    location: tuple[str, ...]
    catalog: Catalog
    storage: Storage
    max_member_size: int

    @property
    def stored_columns(self) -> list[str]:
        return [PARTNER]

    @cached_property
    def _reader(self) -> ShardReader:
        some = self.fields != self.catalog.fields
        return ShardReader(self.storage, self.max_member_size, fields=self.fields if some else None)

    @cached_property
    def _starts(self) -> Ints:
        return starts_of(self.catalog)

    def partner_numbers(self, numbers: Ints) -> tuple[Ints, Ints, Ints]:
        """The rows that have a partner; the partners, ascending; and each row's place in those."""
        shifts = to_numpy(self.table.take(numbers, [PARTNER])[PARTNER])
        rows = np.flatnonzero(~nulls_of(shifts))
        wanted, places = np.unique(
            numbers[rows] + shifts[rows].astype(np.int64), return_inverse=True
        )
        return rows, wanted, places

    def _partners(
        self, numbers: Ints, records: list[SampleOrError], cancel: threading.Event | None
    ) -> list[dict[str, Any] | DamageError | None]:
        rows, wanted, places = self.partner_numbers(numbers)
        read = self._read(wanted, cancel)
        partners: list[dict[str, Any] | DamageError | None] = [None] * len(numbers)
        for row, place in zip(rows.tolist(), places.tolist(), strict=True):
            partners[row] = partner = read[place]
            _check_keys(records[row], partner)
        return partners

    def _read(self, numbers: Ints, cancel: threading.Event | None) -> list[SampleOrError]:
        shards = np.searchsorted(self._starts, numbers, side="right") - 1
        far = (np.diff(numbers) - 1) * self.sample_bytes > _WORTH_A_SEEK
        breaks = np.flatnonzero((np.diff(shards) != 0) | far) + 1
        records: list[SampleOrError] = []
        for start, stop in zip([0, *breaks], [*breaks, len(numbers)], strict=True):
            if start < stop:
                shard = int(shards[start])
                rows = numbers[start:stop] - self._starts[shard]
                records += self._reader.read(self.catalog.shards[shard], rows, cancel)
        return records


def _check_keys(sample: SampleOrError, partner: SampleOrError) -> None:
    if isinstance(sample, DamageError) or isinstance(partner, DamageError):
        return
    if sample["__key__"].lstrip("0") != partner["__key__"].lstrip("0"):
        raise UsageError(
            f"{sample['__url__']} has the key {sample['__key__']!r} where {partner['__url__']} has "
            f"{partner['__key__']!r}. One of them has changed since the join; join them again."
        )
