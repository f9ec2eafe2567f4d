"""A whole table as Arrow columns, from a file or from a folder or glob of files."""

import os
import re
import tempfile
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from wdsload.errors import NotFoundError, StorageError, UsageError
from wdsload.storage import Storage, basename, expand, is_local, is_pipe, join, redact
from wdsload.tables.cells import ColumnType, check_types, find_types
from wdsload.tables.faults import Fault, refusal
from wdsload.tables.formats import is_table, read_table
from wdsload.tables.table import BadRow, Row, Table, column_name

if TYPE_CHECKING:
    import pyarrow as pa

_OF_A_DATASET = re.compile(r"shardindex\.json|.*\.(tar(\.\w+)?|tgz)")


def holds_table(url: str, storage: Storage) -> bool:
    """Whether this names a table, or a folder of Parquet files that has no shards."""
    try:
        return is_table(url) or bool(_parquet_files(url, storage))
    except StorageError:  # a dataset can be read without the right to list it
        return False


def read_arrow(
    url: str,
    storage: Storage | None = None,
    *,
    text: Collection[str] = (),
    encoding: str | None = None,
    types: Mapping[str, str] | None = None,
) -> "pa.Table":
    """The whole table, with its columns named as in the file.

    Those in `text` are kept as text, if there are such. `types` are the user's.
    """
    storage = storage or Storage()
    given = check_types(types)
    urls = expand(url, storage)
    if len(urls) == 1 and (os.path.isdir(urls[0]) or not is_table(urls[0])):
        urls = _parquet_files(urls[0], storage) or urls
    with ExitStack() as stack:
        paths = [_local_copy(each, storage, stack) for each in urls]
        try:
            tables = [read_table(path, encoding, typed=given) for path in paths]
            return _combined(tables, given, {column_name(name): "text" for name in text})
        except UsageError as error:
            for path, each in zip(paths, urls, strict=True):
                error.args = (str(error).replace(path, redact(each)),)
            raise


def _parquet_files(folder: str, storage: Storage) -> list[str]:
    if is_pipe(folder) or _OF_A_DATASET.fullmatch(basename(folder)):
        return []
    names = sorted(storage.names(os.path.expanduser(folder)))
    if any(map(_OF_A_DATASET.fullmatch, names)):
        return []
    return [join(folder, name) for name in names if re.fullmatch(r"[^._].*\.(parquet|pq)", name)]


def _local_copy(url: str, storage: Storage, stack: ExitStack) -> str:
    if is_local(url):
        if not os.path.isfile(url):
            raise NotFoundError(f"{url} is no file, and no folder of Parquet files. Check it.")
        return url
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    path = os.path.join(folder, re.sub(r"[^\w.-]", "_", basename(url)))
    with open(path, "wb") as file:
        file.writelines(storage.stream(url))
    return path


def _combined(tables: list[Table], given: dict[str, str], implied: dict[str, str]) -> "pa.Table":
    import pyarrow as pa

    from wdsload.tables.parquet import Parquet

    wanted, first = implied | given, tables[0]
    if len({type(table) for table in tables}) > 1:
        raise UsageError("The tables are of different formats. Name those of one format.")
    files = [table for table in tables if isinstance(table, Parquet)]
    whole = None if files else _from_rows(tables, wanted)
    for table in tables[1:]:
        if odd := sorted(table.titles.keys() ^ first.titles.keys()):
            raise UsageError(
                f"Only one of {first.path} and {table.path} has the column {odd[0]}. Name files "
                "with the same columns."
            )
    if unknown := [name for name in given if name not in first.titles]:
        raise UsageError(
            f"{first.path} has no column {unknown[0]!r}. It has: {', '.join(first.titles)}."
        )
    if whole is not None:
        return whole
    parts = [_retyped(file.to_arrow(), wanted, first.titles) for file in files]
    try:
        return pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise UsageError(
            f"{first.path} and the files after it differ in a column's type ({error}). Write them "
            "alike, or give the type with --type NAME=text (types=)."
        ) from None


def _retyped(stored: "pa.Table", wanted: dict[str, str], titles: dict[str, str]) -> "pa.Table":
    import pyarrow as pa

    columns = {}
    for title, column in zip(stored.column_names, stored.columns, strict=True):
        name = column_name(title)
        if wanted.get(name) == "text" and not pa.types.is_nested(column.type):
            column = column.cast(pa.large_string())
        elif name in wanted:
            kind, cells = ColumnType(name, wanted[name]), column.to_pylist()
            for cell in cells:
                kind.see("", cell)
            kind.settle()
            column = pa.array(list(map(kind.value, cells)))
        columns[titles[name]] = column
    return pa.table(columns)


def _from_rows(tables: list[Table], wanted: dict[str, str]) -> "pa.Table":
    import pyarrow as pa

    cells: dict[str, list[Any]] = {}
    bad: list[Fault] = []
    count = 0

    def see(row: Row | BadRow) -> None:
        nonlocal count
        if isinstance(row, BadRow):
            bad.append(Fault(f"{row.where}: {row.reason}."))
            return
        for name in row[1].keys() - cells.keys():
            cells[name] = [None] * count
        for name, values in cells.items():
            values.append(row[1].get(name))
        count += 1

    types = find_types(tables, wanted, see)
    faults = [kind.fault for kind in types.values() if kind.fault] + bad
    columns = {}
    for name, kind in types.items():
        values = list(map(kind.value, cells.pop(name)))
        try:
            array = pa.array(values, pa.large_string() if wanted.get(name) == "text" else None)
            columns[tables[0].titles.get(name, name)] = array
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            cause = f"The column {name} of {tables[0].path} mixes types of values ({error})."
            remedy = f"Write them all alike, or use --type {name}=text (types=)."
            faults.append(Fault(f"{cause} {remedy}", ("--type", f"{name}=text")))
    if faults:
        raise refusal(faults)
    if not columns:
        raise UsageError(f"{tables[0].path} has no rows. Check the file.")
    return pa.table(columns)
