"""A view: stored shards, which of their samples are kept, and what is joined to them."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Event
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from wdsload.columns.arrow import from_texts
from wdsload.columns.join.columns import JoinedColumns
from wdsload.columns.join.fields import Join, SampleOrError, TableJoin
from wdsload.columns.matching import Keys
from wdsload.columns.reading import Columns
from wdsload.columns.selection import Selection, starts_of
from wdsload.format import MAX_MEMBER_SIZE, Catalog, Record, ShardReader
from wdsload.format.fields import matching
from wdsload.plan.hashing import Ints
from wdsload.plan.lines import BLOCK_BYTES
from wdsload.storage import Storage, is_local
from wdsload.threads import Pool

_REQUESTS = 16  # at once, to a bucket


@dataclass(frozen=True, eq=False)
class View:
    location: tuple[str, ...]  # of the shards, as the user named it
    catalog: Catalog
    storage: Storage
    kept: Selection | None = None  # None keeps every sample
    joins: tuple[Join, ...] = ()
    fields: tuple[str, ...] | None = None  # patterns for the shards' own fields; None reads all
    arrays: dict[str, Ints] = field(default_factory=dict)  # stored with a saved view

    @cached_property
    def selection(self) -> Selection:
        return Selection(starts_of(self.catalog)) if self.kept is None else self.kept

    @cached_property
    def columns(self) -> Columns:
        if self.joins:
            return JoinedColumns(self.catalog, self.storage, self.selection, self.joins)
        return Columns(self.catalog, self.storage, self.selection)

    @cached_property
    def field_names(self) -> list[str] | None:
        """Those that the samples have, if an index lists them."""
        if self.catalog.fields is None:
            return None
        own = matching(self.catalog.fields, ("*",) if self.fields is None else self.fields)
        return list(dict.fromkeys([*own, *(name for join in self.joins for name in join.fields)]))

    @property
    def table_fields(self) -> list[str]:
        """The fields that hold values, not bytes to decode."""
        return [name for j in self.joins if isinstance(j, TableJoin) for name in j.fields]

    @property
    def digest(self) -> str:
        parts = [self.catalog.fingerprint, self.selection.digest, self.fields]
        return xxh3_64_hexdigest(
            repr([*parts, *((j.digest, j.fields) for j in self.joins)]).encode()
        )

    def narrowed(self, positions: Ints) -> "View":
        return replace(self, kept=self.selection.narrowed(positions), arrays={})

    def with_fields(self, patterns: tuple[str, ...]) -> "View":
        joins = [replace(join, fields=matching(join.fields, patterns)) for join in self.joins]
        if self.fields is not None:  # a saved view has chosen already
            patterns = tuple(
                matching(matching(self.catalog.fields or self.fields, self.fields), patterns)
            )
        return replace(self, fields=patterns, joins=tuple(join for join in joins if join.fields))

    def add_joined(
        self, shard: int, rows: Ints, records: list[SampleOrError], cancel: Event | None = None
    ) -> None:
        """Completes the samples that were read from these sorted, distinct rows of a shard."""
        for join in self.joins:
            join.add_fields(rows + self.selection.stored_starts[shard], records, cancel)

    def joined(
        self, shard: int, rows: Ints, records: Sequence[Any], cancel: Event | None
    ) -> Sequence[Any]:
        """As `add_joined`, for Records and errors."""
        if not self.joins:
            return records
        records = list(records)
        samples = [record.value() if type(record) is Record else record for record in records]
        self.add_joined(shard, rows, samples, cancel)
        pairs = zip(records, samples, strict=True)
        return [old.changed_to(new) if type(new) is dict else new for old, new in pairs]

    def keys(self) -> Generator[str, None, None]:
        for keys in self._keys_by_shard():
            yield from keys

    def key_array(self) -> Keys:
        import pyarrow as pa

        return pa.concat_arrays([from_texts([]), *map(from_texts, self._keys_by_shard())])

    def samples(
        self, start: int, stop: int, max_member_size: int = MAX_MEMBER_SIZE
    ) -> Iterator[SampleOrError]:
        """The samples at these positions, with an error in place of a bad one."""
        reader = ShardReader(self.storage, max_member_size, fields=self.fields)
        joined = sum(join.sample_bytes for join in self.joins)
        for number, span in self.selection.spans(start, stop):
            shard, rows = self.catalog.shards[number], self.selection.rows(number, span)
            size = int(self.catalog.sizes[number]) // (shard.samples or 1) + joined
            breaks = np.flatnonzero(np.diff(rows // max(1, BLOCK_BYTES // size))) + 1
            for block in np.split(rows, breaks):
                distinct, places = np.unique(block, return_inverse=True)
                records = reader.read(shard, distinct)
                self.add_joined(number, distinct, records)
                yield from map(records.__getitem__, places.tolist())

    def _keys_by_shard(self) -> Iterator[list[str]]:
        reader, shards, selection = ShardReader(self.storage), self.catalog.shards, self.selection

        def keys_in(part: tuple[int, slice]) -> list[str]:
            keys = reader.keys(shards[part[0]])
            return keys if self.kept is None else [keys[r] for r in selection.rows(*part).tolist()]

        remote = len(shards) > 1 and not is_local(shards[0].url)
        with Pool(_REQUESTS if remote else 0, "keys") as pool:
            yield from pool.map(keys_in, selection.spans(0, len(selection)), ahead=_REQUESTS)
