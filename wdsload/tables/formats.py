"""Choosing a table's reader by its extension."""

import logging
import os
import re
import tempfile
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from wdsload.errors import NotFoundError, UsageError
from wdsload.storage import Storage, basename, is_local, local_path, redact
from wdsload.tables.cells import find_types
from wdsload.tables.delimited import Delimited
from wdsload.tables.json_rows import JsonRows
from wdsload.tables.spreadsheets import Spreadsheet
from wdsload.tables.table import BadRow, Table, column_name

if TYPE_CHECKING:
    import pyarrow as pa

_NAME = re.compile(
    r".+\.(?:(?P<parquet>parquet|pq)|(?P<sheet>xls[xmb]?|ods)"
    r"|(?:(?P<json>jsonl|ndjson|json)|csv|tsv|tab|txt|lst|list)(?:\.gz)?)",
    re.IGNORECASE | re.DOTALL,
)

log = logging.getLogger("wdsload")


def is_table(url: str) -> bool:
    return bool(_NAME.fullmatch(basename(url)))


def holds_table(url: str, storage: Storage) -> bool:
    return is_table(url)


def read_table(path: str, encoding: str | None = None) -> Table:
    """Opens a local file. One of an unknown extension is taken for CSV."""
    match = _NAME.fullmatch(path)
    if match and match["parquet"]:
        from wdsload.tables.parquet import Parquet  # pyarrow is slow to import

        return Parquet(path)
    if match and match["sheet"]:
        return Spreadsheet(path)
    return JsonRows(path, encoding) if match and match["json"] else Delimited(path, encoding)


def read_arrow(
    url: str,
    storage: Storage | None = None,
    *,
    text: Collection[str] = (),
    encoding: str | None = None,
    types: Mapping[str, str] | None = None,
) -> "pa.Table":
    """The whole table, with its columns named as in the file. Those in `text` are kept as text."""
    if is_local(url):
        path = os.path.expanduser(local_path(url))
        if not os.path.isfile(path):
            raise NotFoundError(f"{url} is not a file. Check the path.")
        return _to_arrow(read_table(path, encoding), set(map(column_name, text)))
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, re.sub(r"[^\w.-]", "_", basename(url)))
        with open(path, "wb") as file:
            storage = storage or Storage()
            storage.note_named([url])
            file.writelines(storage.stream(url))
        try:
            return read_arrow(path, text=text, encoding=encoding)
        except UsageError as error:
            raise UsageError(str(error).replace(path, redact(url))) from None


def _to_arrow(table: Table, text: set[str]) -> "pa.Table":
    import pyarrow as pa

    from wdsload.tables.parquet import Parquet

    columns = {}
    if isinstance(table, Parquet):
        whole = table.to_arrow()
        for title, column in zip(whole.column_names, whole.columns, strict=True):
            columns[title] = column.cast(pa.string()) if column_name(title) in text else column
        return pa.table(columns)

    types, notes = find_types([table])
    cells: dict[str, list[Any]] = {name: [] for name in types}
    for row in table.rows():
        if isinstance(row, BadRow):
            raise UsageError(f"{row.where}: {row.reason}.")
        for name, values in cells.items():
            cell = row[1].get(name)
            values.append(_as_text(cell) if name in text else types[name].value(cell))
    for name, values in cells.items():
        title = table.titles.get(name, name)
        try:
            columns[title] = pa.array(values, pa.string() if name in text else None)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise UsageError(
                f"The column {title} of {table.path} mixes values of different types ({error}). "
                "Write them all alike."
            ) from None
    for note in [*table.warnings.values(), *(notes[name] for name in notes if name not in text)]:
        log.warning("%s", note)
    return pa.table(columns)


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return None if cell is None else str(cell)
