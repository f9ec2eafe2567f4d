"""Takes through a repack the columns that the samples' own fields would not give again."""

import pickle
import re
from collections.abc import Mapping
from typing import Any

from wdsload.columns import files
from wdsload.columns.arrow import Values, nulls_of, table_of
from wdsload.columns.recording import ColumnsBuilder
from wdsload.columns.views import View
from wdsload.format import Shard, ShardReader
from wdsload.format.attachments import with_file
from wdsload.format.shard import fields_of
from wdsload.storage import Storage, basename


def columns_to_carry(view: View, number: int) -> list[bytes]:
    """For each selected sample of a shard, its `Record.columns`. Empty if there are none."""
    shard, names = view.catalog.shards[number], set()
    for file in files.files_of(shard):
        if file.name != files.RECORDED:
            names.update(files.ColumnFile(view.storage, shard, file).names)
        elif re.fullmatch(r"\d+\.tar", basename(shard.url)):  # with img2dataset's table beside it
            recorded = files.ColumnFile(view.storage, shard, file).names
            names.update(set(recorded) - _given_by_samples(view.storage, shard))
    columns = {}
    for name in sorted(names - {files.KEY, *view.table_fields}):
        values = view.columns.read(name, *view.selection.starts[number : number + 2].tolist())
        columns[name] = _as_list(values)
    rows = zip(*columns.values(), strict=True)
    return [pickle.dumps(dict(zip(columns, row, strict=True)), 4) for row in rows]


def _given_by_samples(storage: Storage, shard: Shard) -> set[str]:
    builder = ColumnsBuilder()
    for group in ShardReader(storage).scan(shard):
        builder.add([(sample["__key__"], fields_of(sample)) for sample in group])
    return set(builder.named()[0])


class CarriedColumns:
    """Those of one new shard. They are stored as added ones, which override what is recorded."""

    def __init__(self) -> None:
        self._keys: list[str] = []
        self._rows: list[bytes] = []

    def add(self, key: str, columns: bytes) -> None:
        self._keys.append(key)
        self._rows.append(columns)

    def attach(self, storage: Storage, shard: Shard) -> Shard:
        if not any(self._rows):
            return shard
        rows: list[Mapping[str, Any]] = [pickle.loads(row) if row else {} for row in self._rows]
        columns = {files.KEY: self._keys}
        for name in dict.fromkeys(name for row in rows for name in row):
            # A sample from a shard that never had the column keeps what its fields give.
            recorded = (
                _recorded(storage, shard, name) if any(name not in row for row in rows) else []
            )
            own = recorded or [None] * len(rows)
            columns[name] = [row.get(name, value) for row, value in zip(rows, own, strict=True)]
        data = files.to_parquet(table_of(dict(columns)), shard)
        return with_file(storage, shard, files.CARRIED, files.VERSION, data)


def _recorded(storage: Storage, shard: Shard, name: str) -> list[Any]:
    file = files.ColumnFile(storage, shard, files.files_of(shard)[-1])
    return _as_list(file.read(name)) if name in file else []


def _as_list(values: Values) -> list[Any]:
    pairs = zip(values.tolist(), nulls_of(values), strict=True)
    return [None if is_null else value for value, is_null in pairs]
