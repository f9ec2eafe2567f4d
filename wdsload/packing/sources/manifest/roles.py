"""What each column of a manifest is for."""

import os
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wdsload.errors import UsageError
from wdsload.packing.listing import text_hash
from wdsload.packing.sources.names import split_extension
from wdsload.tables import ColumnType, Table, column_name, find_types, names_a_file

ROLES = ("key", "file", "optional-file", "label", "text", "value", "skip")
_NAMES = {  # the first that a manifest has takes the role
    "key": ("key", "id", "sample_id", "uid"),
    "label": ("label", "class", "cls", "labels", "class_name", "category", "target", "class_id"),
    "text": ("caption", "text", "txt", "transcript", "transcription", "sentence"),
}
_FILE_SUFFIX = re.compile(r"(^|_)(path|file|filename|filepath|file_name|file_path|fname)$")
_PLAIN_STEMS = ("", "image", "img", "photo", "audio", "video", "name")
_WORDS = re.compile(r"""[^\s'",;|\[\]{}]+""")


@dataclass
class ManifestColumn:
    name: str
    type: ColumnType
    role: str = "value"

    def stem(self, of_list: bool = False) -> str:
        """`mask_path` gives the field `mask.png`, and a list `mask_paths` gives `mask.0.png`."""
        singular = self.name.removesuffix("s") if of_list else self.name
        stem = _FILE_SUFFIX.sub("", singular)
        return stem if stem != singular or stem in _PLAIN_STEMS else self.name

    def is_plain(self, of_list: bool = False) -> bool:
        """Whether the name says no more than that it holds the sample's file."""
        return self.stem(of_list) in _PLAIN_STEMS


def find_columns(
    tables: list[Table], given: Mapping[str, str], root: str, notes: list[str]
) -> dict[str, ManifestColumn]:
    hashes: dict[str, array[int]] = defaultdict(lambda: array("Q"))
    rows = 0

    def see(cells: dict[str, Any]) -> None:
        nonlocal rows
        rows += 1
        for name in _NAMES["key"]:
            if (cell := cells.get(name)) is not None and cell == cell:
                hashes[name].append(text_hash(str(cell)))

    types, doubts = find_types(tables, see)
    columns = {name: ManifestColumn(name, ColumnType(name), "file") for name in tables[0].embedded}
    columns |= {name: ManifestColumn(name, kind) for name, kind in types.items()}
    chosen = _apply_given(columns, given)
    free = {name: column for name, column in columns.items() if name not in chosen}
    for column in free.values():
        if _holds_paths(column, root):
            column.role = "file"
    for role, names in _NAMES.items():
        fitting = [free[name] for name in names if name in free and _fits(free[name], role)]
        if role == "key":
            fitting = [c for c in fitting if len(np.unique(np.asarray(hashes[c.name]))) == rows]
        if fitting and role not in chosen.values():
            fitting[0].role = role

    notes += _unshared_columns(tables, columns)
    notes += [note for name, note in doubts.items() if _doubt_matters(columns[name])]
    for column in free.values():
        if column.role == "value" and (name := _file_within(column, root)):
            notes.append(
                f"The column {column.name} is stored as text, though it mentions the file {name}. "
                f"If its cells are paths, or JSON lists of paths, use --column {column.name}=file."
            )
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


def find_column(columns: Mapping[str, ManifestColumn], name: str) -> ManifestColumn:
    if column_name(name) not in columns:
        raise UsageError(f"The manifest has no column {name!r}. It has: {', '.join(columns)}.")
    return columns[column_name(name)]


def _apply_given(columns: dict[str, ManifestColumn], given: Mapping[str, str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for name, role in given.items():
        if role not in ROLES:
            raise UsageError(f"A column's role is one of {', '.join(ROLES)}, not {role!r}.")
        if role in _NAMES and role in chosen.values():
            raise UsageError(f"Only one column can be the {role}.")
        column = find_column(columns, name)
        column.role = chosen[column.name] = role
        if role == "label" and not _fits(column, role):
            raise UsageError(f"A label is a name or a whole number, and {name!r} holds others.")
    return chosen


def _doubt_matters(column: ManifestColumn) -> bool:
    """A key or a caption is always text, even if its cells look like numbers."""
    if column.role == "text" and column.type.examples:
        return not column.type.numbers
    return column.role not in ("key", "skip")


def _unshared_columns(tables: list[Table], columns: Mapping[str, ManifestColumn]) -> list[str]:
    """Warnings of columns that only some of the manifests have, perhaps under another name."""
    notes = []
    for name, column in columns.items():
        lacking = [table.path for table in tables if table.titles and name not in table.titles]
        if lacking and column.role not in ("skip", "optional-file"):
            more = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
            notes.append(
                f"The column {name} is missing from {lacking[0]}{more}, and counts as empty there. "
                "If it has another name there, rename it."
            )
    unread = {name: t.path for t in tables for name in t.embedded if name not in columns}
    return notes + [
        f"The files in the column {name} of {path} are left out, since {tables[0].path} has no "
        "such column. Give all the manifests the same columns."
        for name, path in unread.items()
    ]


def _holds_paths(column: ManifestColumn, root: str) -> bool:
    lists = any(isinstance(cell, list) for cell in column.type.examples)
    items = [i for c in column.type.examples for i in (c if isinstance(c, list) else [c])]
    cells = [item.strip() for item in items if isinstance(item, str)]
    if not cells or len(cells) < len(items) - items.count(None):
        return False
    named = column.stem(lists) not in (column.name, column.name[:-1])
    pathlike = [c for c in cells if named or "/" in c or "\\" in c or split_extension(c)[0] != c]
    if 2 * sum(os.path.isfile(local_path(root, cell)) for cell in pathlike) > len(cells):
        return True
    if 2 * sum(map(names_a_file, cells)) <= len(cells):
        return False
    if any(os.path.isfile(local_path(root, cell)) for cell in cells):
        return True
    if lists and not column.is_plain(lists):
        return False
    raise UsageError(
        f"The column {column.name} names files, but {local_path(root, cells[0])} does not exist. "
        "Say which folder the paths start from with --root, or keep them as text with "
        f"--column {column.name}=value."
    )


def _file_within(column: ManifestColumn, root: str) -> str | None:
    words = (word for cell in column.type.examples for word in _WORDS.findall(str(cell)[:1000]))
    return next((w for w in words if names_a_file(w) and os.path.isfile(local_path(root, w))), None)


def _fits(column: ManifestColumn, role: str) -> bool:
    kind = column.type
    if column.role not in ("value", role) or not kind.scalars or not kind.examples:
        return False
    return role != "label" or kind.whole_numbers or not kind.numbers
