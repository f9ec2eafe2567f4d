"""What each column of a manifest is for."""

import ast
import json
import os
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wdsload.codecs.extensions import codec_of
from wdsload.errors import UsageError
from wdsload.packing.listing import text_hash
from wdsload.packing.sources.names import split_extension
from wdsload.tables import (
    BadRow,
    ColumnType,
    Fault,
    Row,
    Table,
    as_text,
    column_name,
    find_types,
    names_a_file,
)

FILE_ROLES = ("file", "optional-file", "shared-file")
_NAMES = {  # the first that a manifest has takes the role
    "key": ("key", "id", "sample_id", "uid"),
    "label": ("label", "class", "cls", "labels", "class_name", "category", "target", "class_id"),
    "text": ("caption", "text", "txt", "transcript", "transcription", "sentence"),
    "split": ("split",),
}
_MOST_DISTINCT = 200_000  # a column that may be a label can turn out to hold captions
_SPAN_ROLES = ("start", "end", "duration")
_SPAN_NAMES = ({"offset": "start", "duration": "duration"}, {"start": "start", "end": "end"})
ROLES = (*FILE_ROLES, *_NAMES, *_SPAN_ROLES, "value", "skip")
_FILE_SUFFIX = re.compile(r"(^|_)(path|file|filename|filepath|file_name|file_path|fname)$")
_PLAIN_STEMS = ("", "image", "img", "photo", "audio", "video", "name")


@dataclass
class ManifestColumn:
    name: str
    type: ColumnType
    role: str = "value"
    distinct: dict[Any, None] = field(default_factory=dict)  # cells, if it may be a label or split

    def stem(self, of_list: bool = False) -> str:
        """`mask_path` gives the field `mask.png`, and a list `mask_paths` gives `mask.0.png`."""
        singular = self.name.removesuffix("s") if of_list else self.name
        stem = _FILE_SUFFIX.sub("", singular)
        return stem if stem != singular or stem in _PLAIN_STEMS else self.name

    def is_plain(self, of_list: bool = False) -> bool:
        """Whether the name says no more than that it holds the sample's file."""
        return self.stem(of_list) in _PLAIN_STEMS or self.name.isdigit()

    def texts(self) -> list[str]:
        """Its different values, in the order in which they came."""
        values = (self.type.value(cell) for cell in self.distinct)
        texts = (plain_text(value) for value in values if value is not None)
        return list(dict.fromkeys(filter(None, texts)))

    def holds_recordings(self) -> bool:
        paths = [cell.strip() for cell in self.type.examples if isinstance(cell, str)]
        return any(codec_of(path).raster in ("audio", "video") for path in paths)


Columns = dict[str, ManifestColumn]


def find_columns(
    tables: list[Table], roles: Mapping[str, str], types: Mapping[str, str], root: str
) -> tuple[Columns, list[Fault]]:
    """`roles` and `types` are the user's. The rest follows from names and cells."""
    hashes: dict[str, array[int]] = defaultdict(lambda: array("Q"))
    watched = [*_NAMES["label"], "split", *(n for n in roles if roles[n] in ("label", "split"))]
    distinct: dict[str, dict[Any, None]] = {name: {} for name in watched}
    if not tables[0].has_header and len(tables[0].titles) == 2:
        distinct |= {"1": {}, "2": {}}
    rows = 0

    def see(row: Row | BadRow) -> None:
        nonlocal rows
        if isinstance(row, BadRow):
            return
        rows += 1
        for name, cell in row[1].items():
            if cell is None or cell != cell:
                continue
            if name in _NAMES["key"]:
                hashes[name].append(text_hash(str(cell)))
            has_room = name in distinct and len(distinct[name]) < _MOST_DISTINCT
            if has_room and isinstance(cell, str | int | float):
                distinct[name][cell] = None

    found = find_types(tables, types, see)
    embedded = [name for table in tables for name in table.embedded]
    columns = {name: ManifestColumn(name, ColumnType(name), "file") for name in embedded}
    for name, kind in found.items():
        columns[name] = ManifestColumn(name, kind, distinct=distinct.get(name, {}))
    if not columns:
        return columns, []
    for name in types:
        find_column(columns, name)
    _apply_given(columns, roles)
    free = {name: column for name, column in columns.items() if name not in roles}
    faults = []
    for column in free.values():
        faults += _find_files(column, root)
    for role, names in _NAMES.items():
        fitting = [free[name] for name in names if name in free and _fits(free[name], role)]
        if role == "key":
            fitting = [c for c in fitting if len(np.unique(np.asarray(hashes[c.name]))) == rows]
        if fitting and role not in roles.values():
            fitting[0].role = role
    if not tables[0].has_header:
        faults += _find_role_in_list(tables[0], columns, free)
    faults += _find_spans(columns, free) + _unshared_columns(tables, free)
    for column in columns.values():
        if column.type.fault and column.role in ("label", "value", *_SPAN_ROLES):
            faults.append(column.type.fault)
    return columns, faults


def find_column(columns: Columns, name: str) -> ManifestColumn:
    if column_name(name) not in columns:
        raise UsageError(f"The manifest has no column {name!r}. It has: {', '.join(columns)}.")
    return columns[column_name(name)]


def local_path(root: str, cell: str) -> str:
    """Failing the exact name, tries Windows' separator, and accents as macOS spells them."""
    path = os.path.normpath(os.path.join(root, cell))
    if (cell.isascii() and "\\" not in cell) or os.path.exists(path):
        return path
    cell = cell.replace("\\", "/")
    spellings = [cell, unicodedata.normalize("NFC", cell), unicodedata.normalize("NFD", cell)]
    paths = [os.path.normpath(os.path.join(root, spelling)) for spelling in spellings]
    return next(filter(os.path.exists, paths), paths[0])


def plain_text(cell: Any) -> str:
    return unicodedata.normalize("NFC", as_text(cell).strip())


def list_in(cell: Any) -> list[Any] | None:
    """The items of a list, which a CSV cell holds as JSON or as pandas writes it."""
    if isinstance(cell, str) and re.fullmatch(r"""\[(["'].*["'])?\]""", cell):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return list(ast.literal_eval(cell) if cell[1] == "'" else json.loads(cell))
    return cell if isinstance(cell, list) else None


def _apply_given(columns: Columns, roles: Mapping[str, str]) -> None:
    for name, role in roles.items():
        if role not in ROLES:
            raise UsageError(f"A column's role is one of {', '.join(ROLES)}, not {role!r}.")
        if role in (*_NAMES, *_SPAN_ROLES) and list(roles.values()).count(role) > 1:
            raise UsageError(f"Only one column can be the {role}.")
        column = find_column(columns, name)
        column.role = role
        if role == "label" and not _fits(column, role):
            raise UsageError(
                f"A label is a name or a whole number, and {name!r} holds others. To take them "
                f"for names, use --type {name}=text."
            )


def _fits(column: ManifestColumn, role: str) -> bool:
    kind = column.type
    if column.role not in ("value", role) or not kind.scalars or not kind.examples:
        return False
    if role == "split":
        return len({text.casefold() for text in column.texts()}) > 1
    return role != "label" or kind.whole_numbers or not kind.numbers


def _unshared_columns(tables: list[Table], columns: Columns) -> list[Fault]:
    faults = []
    for name, column in columns.items():
        lacking = [table.path for table in tables if table.titles and name not in table.titles]
        if lacking:
            role = "optional-file" if column.role == "file" else column.role
            text = (
                f"{lacking[0]} lacks the column {name}, which another manifest has. If it has "
                f"another name there, rename it. Otherwise give its role: --column {name}={role}."
            )
            faults.append(Fault(text, ("--column", f"{name}={role}")))
    return faults


def _find_files(column: ManifestColumn, root: str) -> list[Fault]:
    """A column holds files if one of its first cells names a file that exists."""
    examples = column.type.examples
    lists = [items for items in map(list_in, examples) if items is not None]
    items = [item for items in lists for item in items] or examples
    cells = [item.strip() for item in items if isinstance(item, str)]
    named = column.stem(bool(lists)) not in (column.name, column.name[:-1])
    paths = [c for c in cells if named or "/" in c or "\\" in c or split_extension(c)[0] != c]
    if column.name in _NAMES["text"] and 2 * len(paths) <= len(cells):
        return []  # captions from the web are sometimes the names of their files
    if any(os.path.isfile(local_path(root, cell)) for cell in paths):
        column.role = "file"
    elif 2 * sum(map(names_a_file, cells)) > len(cells):
        column.role = "skip"
        text = (
            f"The column {column.name} names files, but {local_path(root, cells[0])} does not "
            "exist. Say which folder the paths start from with --root, or keep them as text with "
            f"--column {column.name}=value."
        )
        return [Fault(text, ("--root", "FOLDER"))]
    return []


def _find_role_in_list(table: Table, columns: Columns, free: Columns) -> list[Fault]:
    """With no header, only `path label` and `path|text` are plain."""
    for column in columns.values():
        first = str(column.type.examples[0]) if column.type.examples else ""
        if column.role in ("label", "text") and names_a_file(first):
            return [Fault(f"Column {column.name} holds paths, as {first}. Positions count from 1.")]
    unclear = [column for column in free.values() if column.role == "value"]
    if len(columns) == 2 and len(unclear) == 1:
        column, taken = unclear[0], [other.role for other in columns.values()]
        words = all(len(text.split()) == 1 for text in column.texts())
        if words and _fits(column, "label") and "label" not in taken:
            column.role = "label"
            return []
        if not words and "bars" in table.kind and "text" not in taken:
            column.role = "text"
            return []
    if not unclear or len(free) < len(columns):  # the user has named those that matter
        return []
    wordy = [column for column in unclear if not column.type.numbers]
    likely = f"{wordy[-1].name}=text" if wordy else f"{unclear[-1].name}=label"
    text = (
        f"{table.path} has no header (a first row of column names), and the roles of its columns "
        "are not plain. Add one, such as image,label, or give them by position, as in --column "
        f"{likely}. The roles are text, label, key, value and skip."
    )
    return [Fault(text, ("--column", likely))]


def _find_spans(columns: Columns, free: Columns) -> list[Fault]:
    """A start, with an end or a duration, makes each row a span of its sound or video."""
    files = [column for column in columns.values() if column.role in FILE_ROLES]
    others = [column.name for column in files if not column.holds_recordings()]
    if len(others) < len(files) and not any(c.role in _SPAN_ROLES for c in columns.values()):
        for pair in _SPAN_NAMES:
            if all(name in free and free[name].type.examples for name in pair):
                for name, role in pair.items():
                    free[name].role = role
                break
    spans = {column.role: column.name for column in columns.values() if column.role in _SPAN_ROLES}
    if not spans:
        return []
    if len(spans) != 2 or "start" not in spans:
        return [Fault("A span needs a column for its start, and one for its end or its duration.")]
    if others or not files:
        text = (
            f"The columns {' and '.join(spans.values())} make each row a span of a recording, so "
            "every column of files must hold paths of sounds or videos. To pack each row as a "
            f"sample of its own, use --column {spans['start']}=value."
        )
        return [Fault(text, ("--column", f"{spans['start']}=value"))]
    return []
