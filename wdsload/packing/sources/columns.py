"""What each column of a manifest is for."""

import math
import os
import re
from array import array
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wdsload.errors import UsageError
from wdsload.packing.listing import text_hash
from wdsload.packing.records import Bad
from wdsload.packing.sources.names import names_a_file, split_extension
from wdsload.packing.sources.tables import Row, Table, column_name

ROLES = ("key", "file", "optional-file", "label", "text", "value", "skip")
_NAMES = {  # the first that a manifest has takes the role
    "key": ("key", "id", "sample_id", "uid"),
    "label": ("label", "class", "cls", "labels", "class_name", "category", "target", "class_id"),
    "text": ("caption", "text", "txt", "transcript", "transcription", "sentence"),
}
_FILE_SUFFIX = re.compile(r"(^|_)(path|file|filename|filepath|file_name|file_path|fname)$")
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_FORMS = {
    "whole": re.compile(r"-?(0|[1-9][0-9]{0,17})"),
    "point": re.compile(r"-?((0|[1-9][0-9]{0,17})(\.[0-9]+)?|\.[0-9]+)([eE][-+][0-9]{1,2})?"),
    "comma": re.compile(r"-?(0|[1-9][0-9]{0,17})(,[0-9]+)?([eE][-+][0-9]{1,2})?"),
    "truth": re.compile("true|false", re.IGNORECASE),
}
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}(,[0-9]{3})?")
_EXAMPLES = 50


@dataclass
class Column:
    name: str
    role: str = "value"
    forms: list[str] = field(default_factory=list)  # those that every cell has, if all are text
    examples: list[Any] = field(default_factory=list)
    whole_numbers: bool = True
    scalars: bool = True  # whole numbers or text, so it can be a label or a key
    numbers: bool = True
    may_be_thousands: bool = True
    odd_cell: str | None = None  # the first that is no number, after some that are
    hashes: "array[int]" = field(default_factory=lambda: array("Q"))

    @property
    def stem(self) -> str:
        """`mask_path` gives the field `mask.png`."""
        return _FILE_SUFFIX.sub("", self.name)

    def value(self, cell: Any) -> Any:
        if isinstance(cell, float) and not math.isfinite(cell):
            return None
        if cell is None or not self.forms:
            return cell
        if cell.lower() in _MISSING:
            return None
        if self.forms[0] == "truth":
            return cell.lower() == "true"
        return int(cell) if self.forms[0] == "whole" else float(cell.replace(",", "."))

    def see(self, where: str, cell: Any, all_text: bool) -> None:
        if len(self.examples) < _EXAMPLES:
            self.examples.append(cell)
        if self.name in _NAMES["key"]:
            self.hashes.append(text_hash(str(cell)))
        if not all_text:
            number = type(cell) in (int, float)
            self.numbers &= number
            self.whole_numbers &= isinstance(cell, bool) or (number and cell % 1 == 0)
            self.scalars &= number or isinstance(cell, str | bool)
        elif self.forms and cell.lower() not in _MISSING:
            numeric = "truth" not in self.forms
            self.forms = [form for form in self.forms if _FORMS[form].fullmatch(cell)]
            self.may_be_thousands = self.may_be_thousands and bool(_THOUSANDS.fullmatch(cell))
            if self.whole_numbers and self.forms[:1] not in ([], ["whole"], ["truth"]):
                self.whole_numbers = self.value(cell) % 1 == 0
            if numeric and not self.forms and not cell.isdigit():
                self.odd_cell = f"{where} has {cell!r}"


def find_columns(
    tables: list[Table], given: Mapping[str, str], root: str, notes: list[str]
) -> dict[str, Column]:
    """Reads every row, since one cell such as 007 makes its whole column text."""
    first = tables[0]
    forms = [form for form in _FORMS if form != "comma" or first.decimal_comma]
    columns = {name: Column(name, "file") for name in first.embedded}
    rows = 0
    for where, cells in _good_rows(tables):
        rows += 1
        for name, cell in cells.items():
            if name not in columns:
                columns[name] = Column(name, forms=list(forms) if first.all_text else [])
            if cell is not None and cell == cell:  # NaN is an empty cell too
                columns[name].see(where, cell, first.all_text)
    for column in columns.values():
        if first.all_text:
            _settle_form(column, notes)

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
    """Backslashes are Windows' separator, unless a file really has them in its name."""
    path = os.path.normpath(os.path.join(root, cell))
    if "\\" in path and os.sep == "/" and not os.path.exists(path):
        return os.path.normpath(os.path.join(root, cell.replace("\\", "/")))
    return path


def find_column(columns: Mapping[str, Column], name: str) -> Column:
    if column_name(name) not in columns:
        raise UsageError(f"The manifest has no column {name!r}. It has: {', '.join(columns)}.")
    return columns[column_name(name)]


def _good_rows(tables: list[Table]) -> Iterable[Row]:
    return (row for table in tables for row in table.rows(False) if not isinstance(row, Bad))


def _settle_form(column: Column, notes: list[str]) -> None:
    if column.forms[:1] == ["comma"] and column.may_be_thousands:
        column.forms = []
        example = next(cell for cell in [*column.examples, "1,234"] if "," in cell)
        notes.append(
            f"The column {column.name} is kept as text: the comma in {example} may mark decimals "
            "or thousands. Write the numbers with a decimal point."
        )
    elif column.odd_cell and not column.name.endswith("id"):
        notes.append(f"The column {column.name} is kept as text, because {column.odd_cell}.")
    column.numbers = bool(column.forms)
    column.whole_numbers &= column.numbers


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
