"""Parquet, which may hold the contents of files as Hugging Face stores them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from wdsload.errors import UsageError
from wdsload.tables.table import BadRow, Row, Table, column_name


class Parquet(Table):
    kind = "Parquet"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        with self._explained(), pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            self._ranges = _named_ranges(schema, file.metadata.num_rows)
        self._titles = _titles(schema)
        names = self.name_columns(path, [*self._titles.values(), *self._ranges])
        self._names = dict(zip(self._titles, names, strict=False))
        if len(self._titles) < len(schema.names):
            self.kind += ", with pandas' row numbers that are left out"
        self.embedded = [n for t, n in self._names.items() if _holds_files(schema.field(t).type)]
        with suppress(KeyError, TypeError, ValueError):
            features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
            self.class_names = {
                self._names[title]: feature["names"]
                for title, feature in features.items()
                if "names" in feature
            }

    def rows(self, with_files: bool = True) -> Iterator[Row | BadRow]:
        wanted = [t for t, name in self._names.items() if with_files or name not in self.embedded]
        names = [self._names[title] for title in wanted]
        ranges = {column_name(title): values for title, values in self._ranges.items()}
        size = 64 if with_files and self.embedded else 4096
        number = 0
        with (
            self._explained(),
            pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(size, columns=wanted, use_threads=False):
                columns = [_values(batch.column(title)) for title in wanted]
                for row in range(batch.num_rows):
                    cells = {name: cells[row] for name, cells in zip(names, columns, strict=True)}
                    cells |= {name: values[number] for name, values in ranges.items()}
                    number += 1
                    yield f"{self.path}, row {number}", cells
        self.inputs["rows of samples"] = number

    def to_arrow(self) -> pa.Table:
        with self._explained():
            table = pq.read_table(self.path, columns=list(self._names), partitioning=None)
        table = table.rename_columns(list(self._titles.values()))
        for title, values in self._ranges.items():
            table = table.append_column(title, pa.array(values, pa.int64()))
        return table

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, OverflowError, UnicodeError) as error:
            raise UsageError(
                f"{self.path} cannot be read as Parquet ({error}). Write or copy it again."
            ) from None


def _titles(schema: pa.Schema) -> dict[str, str]:
    """The title of each stored column. A pandas index with no name is the column `index`."""
    titles: dict[str, str] = {}
    for column in schema:
        if not column.name.startswith("__index_level_"):
            titles[column.name] = column.name
        elif not pa.types.is_integer(column.type):  # a filter or shuffle leaves row numbers
            taken = "index" in map(column_name, [*schema.names, *titles.values()])
            titles[column.name] = column.name.strip("_") if taken else "index"
    return titles


def _named_ranges(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas saves an index of evenly spaced numbers, such as ids 1 to 9, only as metadata."""
    with suppress(KeyError, TypeError, ValueError):
        (index,) = json.loads(schema.metadata[b"pandas"])["index_columns"]
        title, values = index["name"], range(index["start"], index["stop"], index["step"])
        is_new = isinstance(title, str) and column_name(title) not in map(column_name, schema.names)
        if is_new and len(values) == rows:  # the metadata outlives a filter by another tool
            return {title: values}
    return {}


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _holds_files(kind: Any) -> bool:
    if _is_list(kind) or pa.types.is_dictionary(kind):
        return _holds_files(kind.value_type)
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return "binary" in str(kind).partition("<")[0]


def _values(column: pa.Array) -> list[Any]:
    """Python's times end at microseconds, so those that need nanoseconds become text."""
    if "[ns" in str(column.type):
        try:
            column = column.cast(_without_nanoseconds(column.type, as_text=False))
        except pa.ArrowInvalid:
            column = column.cast(_without_nanoseconds(column.type, as_text=True))
    return list(column.to_pylist())


def _without_nanoseconds(kind: Any, as_text: bool) -> Any:
    if _is_list(kind):
        return pa.large_list(_without_nanoseconds(kind.value_type, as_text))
    if pa.types.is_struct(kind):
        return pa.struct([f.with_type(_without_nanoseconds(f.type, as_text)) for f in kind])
    if getattr(kind, "unit", None) != "ns":
        return kind
    if as_text:
        return pa.string()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")
