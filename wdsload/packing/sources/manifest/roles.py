"""What each column of a manifest is for."""

import os
import re
import unicodedata
from collections.abc import Iterable, Mapping

import numpy as np

from wdsload.errors import UsageError
from wdsload.packing.listing import text_hash
from wdsload.packing.records import Bad
from wdsload.packing.sources.manifest.cells import FORMS, Column
from wdsload.packing.sources.manifest.tables import Row, Table, column_name
from wdsload.packing.sources.names import names_a_file, split_extension

ROLES = ("key", "file", "optional-file", "label", "text", "value", "skip")
_NAMES = {  # the first that a manifest has takes the role
    "key": ("key", "id", "sample_id", "uid"),
    "label": ("label", "class", "cls", "labels", "class_name", "category", "target", "class_id"),
    "text": ("caption", "text", "txt", "transcript", "transcription", "sentence"),
}
_DECIMAL_COMMA = re.compile(r"-?[0-9.]+,[0-9]+")


def find_columns(
    tables: list[Table], given: Mapping[str, str], root: str, notes: list[str]
) -> dict[str, Column]:
    """Reads every row, since one cell such as 007 makes its whole column text."""
    first = tables[0]
    forms = [form for form in FORMS if form != "comma" or first.decimal_comma]
    columns = {name: Column(name, "file") for name in first.embedded}
    rows = 0
    for where, cells in _good_rows(tables):
        rows += 1
        for name, cell in cells.items():
            if name not in columns:
                columns[name] = Column(name, forms=list(forms) if first.all_text else [])
            if cell is not None and cell == cell:  # NaN is an empty cell too
                columns[name].see(where, cell, first.all_text)
                if name in _NAMES["key"]:
                    columns[name].hashes.append(text_hash(str(cell)))
    # Where one column has decimal commas, a point in another may group thousands.
    commas = first.decimal_comma and any(
        _DECIMAL_COMMA.fullmatch(cell) for column in columns.values() for cell in column.examples
    )
    for column in columns.values():
        if warning := column.settle(first.all_text, {"comma", "point"} if commas else set()):
            notes.append(warning)
        if not column.examples and column.name not in first.embedded:
            notes.append(f"The column {column.name} is empty in every row.")

    chosen = _apply_given(columns, given)
    free = {name: column for name, column in columns.items() if name not in chosen}
    for column in free.values():
        if _holds_paths(column, root):
            column.role = "file"
    for role, names in _NAMES.items():
        fitting = [free[name] for name in names if name in free and _fits(free[name], role, rows)]
        if fitting and role not in chosen.values():
            fitting[0].role = role
    return columns


def local_path(root: str, cell: str) -> str:
    """Failing the exact name, tries Windows' separator, and accents as macOS spells them."""
    path = os.path.normpath(os.path.join(root, cell))
    if (cell.isascii() and "\\" not in cell) or os.path.exists(path):
        return path
    cell = cell.replace("\\", "/")
    spellings = [cell, unicodedata.normalize("NFC", cell), unicodedata.normalize("NFD", cell)]
    paths = [os.path.normpath(os.path.join(root, spelling)) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])


def find_column(columns: Mapping[str, Column], name: str) -> Column:
    if column_name(name) not in columns:
        raise UsageError(f"The manifest has no column {name!r}. It has: {', '.join(columns)}.")
    return columns[column_name(name)]


def _good_rows(tables: list[Table]) -> Iterable[Row]:
    return (row for table in tables for row in table.rows(False) if not isinstance(row, Bad))


def _apply_given(columns: dict[str, Column], given: Mapping[str, str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for name, role in given.items():
        if role not in ROLES:
            raise UsageError(f"A column's role is one of {', '.join(ROLES)}, not {role!r}.")
        if role in _NAMES and role in chosen.values():
            raise UsageError(f"Only one column can be the {role}.")
        column = find_column(columns, name)
        column.role = chosen[column.name] = role
        if role == "label" and not _fits(column, role, 0):
            raise UsageError(f"A label is a name or a whole number, and {name!r} holds others.")
    return chosen


def _holds_paths(column: Column, root: str) -> bool:
    cells = [cell.strip() for cell in column.examples if isinstance(cell, str)]
    if not cells or len(cells) < len(column.examples):
        return False
    named = column.stem != column.name
    pathlike = [c for c in cells if named or "/" in c or "\\" in c or split_extension(c)[0] != c]
    if 2 * sum(os.path.isfile(local_path(root, cell)) for cell in pathlike) > len(cells):
        return True
    if 2 * sum(map(names_a_file, cells)) <= len(cells):
        return False
    if not any(os.path.isfile(local_path(root, cell)) for cell in cells):
        raise UsageError(
            f"The column {column.name} names files, but {local_path(root, cells[0])} does not "
            "exist. Say which folder the paths start from with --root, or keep them as text "
            f"with --column {column.name}=value."
        )
    return True


def _fits(column: Column, role: str, rows: int) -> bool:
    if column.role not in ("value", role) or not column.scalars or not column.examples:
        return False
    if role == "key":
        return len(np.unique(np.asarray(column.hashes))) == rows
    return role == "text" or column.whole_numbers or not column.numbers
