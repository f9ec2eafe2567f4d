"""Writes one rank's results into its shards, in the source's order."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack
from typing import Any

from wdsload.columns import files
from wdsload.columns.arrow import table_of
from wdsload.errors import UsageError
from wdsload.format import TarShardWriter
from wdsload.format.attachments import with_file
from wdsload.packing.builders import builders_for
from wdsload.packing.precompute.batches import Row
from wdsload.packing.precompute.result import Receipt, Result
from wdsload.packing.precompute.values import Encoded, Values, encode_rows


class ResultWriter:
    """Rows may come in any order. Each waits until all before it have come."""

    def __init__(self, result: Result, shards: list[int]) -> None:
        self._result = result
        self._shards: Iterator[int] = iter(shards)
        self._open: _OpenShard | None = None
        self._waiting: dict[int, tuple[str, Encoded | None]] = {}  # by place
        self._next_place = 0
        self._names = result.names_so_far()
        self._has_failed = False

    def add(self, rows: list[Row | None], values: Values, left_out: list[Row]) -> None:
        if self._has_failed:  # a shard with a gap must never be finished
            raise CancelledError
        self._has_failed = True
        self._check_names(values)
        for row, encoded in zip(rows, encode_rows(values), strict=False):
            if row:
                self._waiting[row.place] = row.key, encoded
        self._waiting.update({row.place: (row.key, None) for row in left_out})
        while self._next_place in self._waiting:
            self._open = self._open or _OpenShard(self._result, next(self._shards))
            self._open.add(*self._waiting.pop(self._next_place))
            self._next_place += 1
            if not self._open.samples_left:
                self._open.finish(self._names)
                self._open = None
        self._has_failed = False

    def close(self) -> None:
        """Drops the shard that is not finished."""
        self._has_failed = True
        if self._open:
            self._open.abort()

    def _check_names(self, values: Values) -> None:
        self._names = self._names or sorted(values)
        if values and sorted(values) != self._names:
            raise UsageError(
                f"precompute()'s function returned {sorted(values)}, but the results so far in "
                f"{self._result.where} are {self._names}. Return the same names for every batch, "
                "or choose another folder."
            )


class _OpenShard:
    def __init__(self, result: Result, number: int) -> None:
        self.samples_left = result.counts[number]
        self._result, self._number = result, number
        self._claim = result.claim(number)
        self._stack = ExitStack()
        self._tar: TarShardWriter | None = None  # opened for the first good sample
        self._fields: set[str] = set()
        self._columns: list[dict[str, Any]] = []
        self._left_out: list[str] = []

    def add(self, key: str, row: Encoded | None) -> None:
        self.samples_left -= 1
        if row is None:
            self._left_out.append(key)
            return
        fields, columns = row
        if self._tar is None:
            url = self._result.shard_url(self._number)
            tar = TarShardWriter(self._result.storage, url, builders_for())
            self._tar = self._stack.enter_context(tar)
        self._tar.add(key, fields)
        self._fields.update(fields)
        self._columns.append({files.KEY: key, **columns})

    def finish(self, names: list[str]) -> None:
        self._claim.save({})  # raises if another program has taken this shard over
        self._stack.close()
        shard = self._tar.shard if self._tar else None
        columns = dict.fromkeys(name for row in self._columns for name in row)
        if shard and len(columns) > 1:
            # Stored as added columns: recorded ones leave out long texts, and reserve some names.
            table = table_of({name: [row.get(name) for row in self._columns] for name in columns})
            data = files.to_parquet(table, shard)
            shard = with_file(self._result.storage, shard, files.CARRIED, files.VERSION, data)
        self._result.record(
            self._number, Receipt(shard, names, sorted(self._fields), self._left_out)
        )
        self._claim.delete()

    def abort(self) -> None:
        self._stack.__exit__(CancelledError, CancelledError(), None)
        self._claim.pause({})
