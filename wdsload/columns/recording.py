"""Records the columns of a shard while it is written or indexed."""

import json
import logging
import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from wdsload.codecs.facts import facts_of
from wdsload.columns import files
from wdsload.columns.arrow import table_of
from wdsload.errors import StorageError
from wdsload.format.attachments import Builder
from wdsload.format.shard import Shard
from wdsload.storage import Storage, basename, join, parent, redact

MAX_COLUMNS = 256  # a shard; JSON whose names differ from sample to sample would have no end
MAX_TEXT = 4096  # characters in a value; a longer text is a document, and stays in the shard
MAX_JSON_BYTES = 4 << 20

_LABEL = re.compile(rb"\s*[-+]?\d{1,30}\s*")
_log = logging.getLogger("wdsload")


class ColumnsBuilder(Builder):
    name = files.RECORDED
    version = files.VERSION

    def __init__(self) -> None:
        self._samples = 0
        self._columns: dict[str, list[Any]] = {files.KEY: []}

    def add(self, key: str, fields: Mapping[str, bytes]) -> None:
        for name, value in _row_of(key, fields).items():
            if (column := self._columns.get(name) or self._column(name)) is not None:
                if len(column) < self._samples:
                    column += [None] * (self._samples - len(column))
                column.append(value)
        self._samples += 1

    def finish(self, storage: Storage, shard: Shard) -> bytes:
        for column in self._columns.values():
            column += [None] * (self._samples - len(column))
        for name, values in _img2dataset_columns(storage, shard, self._columns[files.KEY]).items():
            if name not in self._columns and self._column(name) is not None:
                self._columns[name] = values
        return files.to_parquet(table_of(dict(self._columns)), shard)

    def _column(self, name: str) -> list[Any] | None:
        if name not in self._columns and len(self._columns) < MAX_COLUMNS and name.isprintable():
            self._columns[name] = []
        return self._columns.get(name)


def _row_of(key: str, fields: Mapping[str, bytes]) -> dict[str, Any]:
    row: dict[str, Any] = {files.KEY: key, "bytes": sum(map(len, fields.values()))}
    facts, json_fields = {}, []
    for field, data in fields.items():
        if (extension := _extension(field)) == "cls":
            row[field] = int(data) if _LABEL.fullmatch(data) else _short(data)
        elif extension == "json":
            json_fields.append(field)
        elif found := facts_of(field, data):
            facts[field] = found
    if len(facts) > 1:
        givers = Counter(name for found in facts.values() for name in found)
        for field, found in facts.items():
            facts[field] = {n if givers[n] == 1 else f"{field}.{n}": v for n, v in found.items()}
    for found in facts.values():
        row.update(found)
    for name, value in _json_entries(fields, json_fields) if json_fields else ():
        if name != files.KEY or value != key:
            row[f"json.{name}" if name in row else name] = value
    return row


def _json_entries(fields: Mapping[str, bytes], found: list[str]) -> list[tuple[str, Any]]:
    """The scalars at the top of each JSON object. Of several fields, `json` keeps plain names."""
    entries = []
    for field in found:
        try:
            value = json.loads(fields[field]) if len(fields[field]) <= MAX_JSON_BYTES else None
        except (ValueError, RecursionError):
            continue  # reported when the sample is decoded
        prefix = "" if field == "json" or len(found) == 1 else f"{field}."
        if _is_small(value) and field != "json":  # as `wds-pack VIEW` stores a table's numbers
            entries.append((field.rpartition(".")[0], value))
        elif isinstance(value, dict):
            entries += [(prefix + name, v) for name, v in value.items() if name and _is_small(v)]
    return entries


def _img2dataset_columns(storage: Storage, shard: Shard, keys: list[str]) -> dict[str, list[Any]]:
    """From `00012.parquet` beside `00012.tar`. It has another order, and failed downloads too."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    number = re.fullmatch(r"(\d+)\.tar", basename(shard.url))
    if not number:
        return {}
    url = join(parent(shard.url), f"{number[1]}.parquet")
    try:
        table = pq.ParquetFile(pa.BufferReader(storage.read_all(url))).read(use_threads=False)
        given = {name: table[name].to_pylist() for name in table.column_names}
        rows = {key: row for row, key in enumerate(given[files.KEY])}
    except StorageError:
        return {}
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        _log.warning("%s is no Parquet table with a column 'key' (%s).", redact(url), error)
        return {}
    if absent := [key for key in keys if key not in rows]:
        _log.warning("%s lacks %d of its shard's keys, as %r.", redact(url), len(absent), absent[0])
    columns = {
        name: [values[rows[k]] if k in rows and _is_small(values[rows[k]]) else None for k in keys]
        for name, values in given.items()
    }
    return {name: values for name, values in columns.items() if values.count(None) < len(values)}


def _is_small(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= MAX_TEXT
    return type(value) in (bool, int, float) and value == value  # NaN is a null


def _short(data: bytes) -> str | None:
    return data.decode("utf-8", "backslashreplace") if 0 < len(data) <= MAX_TEXT else None


@lru_cache(maxsize=256)
def _extension(field: str) -> str:
    return field.rpartition(".")[2].lower()
