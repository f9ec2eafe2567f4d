"""Making a record of each row of a manifest."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import Bad, File, Record, RecordSource, stat_file
from wdsload.packing.sources.manifest.roles import (
    ManifestColumn,
    find_column,
    find_columns,
    local_path,
)
from wdsload.packing.sources.names import NO_EXTENSION, split_extension
from wdsload.tables import BadRow, read_table

_FILE_ROLES = ("file", "optional-file")
_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8",
    "tiff": rb"II\*\0|MM\0\*",
    "npy": rb"\x93NUMPY",
    "wav": rb"RIFF....WAVE",
    "flac": rb"fLaC",
    "ogg": rb"OggS",
    "mp3": rb"ID3",
}
_WEAK_SIGNATURES = {  # other formats begin alike, so a file's own extension comes first
    "m4a": rb"....ftypM4A",
    "mp4": rb"....ftyp(isom|iso2|mp4|avc1)",
    "webm": rb"\x1aE\xdf\xa3.{0,40}webm",
}


def open_manifest(
    paths: list[str],
    roles: Mapping[str, str],
    root: str | None,
    encoding: str | None,
    group_by: str | None,
    splits: list[str] | None = None,
    types: Mapping[str, str] | None = None,
) -> RecordSource:
    """`splits` has the split of each manifest, if their names say so."""
    tables = [read_table(path, encoding) for path in paths]
    if len({table.all_text for table in tables}) > 1:
        raise UsageError("The manifests are of different formats. Pack one, and append the next.")
    roots = [os.path.abspath(root or os.path.dirname(path)) for path in paths]
    notes: list[str] = []
    columns = find_columns(tables, roles, roots[0], notes)
    notes[:0] = [note for table in tables for note in table.warnings.values()][:20]
    maker = _RecordMaker(columns, None if group_by is None else find_column(columns, group_by))
    if columns and not maker.files and not roles and "text" not in maker.single:
        raise UsageError(
            f"No column of {paths[0]} names files that exist under {roots[0]}. Its columns are: "
            f"{', '.join(columns)}. Check the separator and the paths, or say what a column is "
            "with --column NAME=file. To pack values alone, use --column NAME=value."
        )

    def records() -> Iterator[Record | Bad]:
        for number, table in enumerate(tables):
            split = splits[number] if splits else None
            for row in table.rows():
                try:
                    if isinstance(row, BadRow):
                        raise SampleError(row.reason)
                    yield maker.record(*row, roots[number], split)
                except SampleError as error:
                    yield Bad(row[0], str(error))
            source.inputs += table.inputs

    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    label = maker.single.get("label")
    classes = [table.class_names.get(label.name) if label else None for table in tables]
    if any(names != classes[0] for names in classes):
        raise UsageError("The manifests number their classes differently. Pack them one by one.")
    source = RecordSource(
        [f"{paths[0]}{more}: {tables[0].kind}", *map(maker.describe, columns.values())],
        records(),
        classes[0],
        list(dict.fromkeys(splits or ())),
        repeated_keys="refuse" if "key" in maker.single else "rename",
        notes=notes,
    )
    return source


class _RecordMaker:
    def __init__(self, columns: Mapping[str, ManifestColumn], group: ManifestColumn | None) -> None:
        # Sorted, so that the order of the columns makes no difference.
        ordered = [columns[name] for name in sorted(columns)]
        self.files = [column for column in ordered if column.role in _FILE_ROLES]
        self.single = {column.role: column for column in ordered}
        self._values = [
            column for column in ordered if column.role == "value" and column.type.examples
        ]
        self._group = group
        self._prefixes = {
            (column.name, of_list): self._prefix(column, of_list)
            for column in self.files
            for of_list in (False, True)
        }

    def _prefix(self, column: ManifestColumn, of_list: bool) -> str:
        if len(self.files) == 1 and column.is_plain(of_list):
            return ""
        stem = column.stem(of_list)
        shared = any(other.stem(of_list) == stem for other in self.files if other is not column)
        return f"{column.name if shared or not stem else stem}."

    def describe(self, column: ManifestColumn) -> str:
        if column.role in _FILE_ROLES:
            cell = column.type.examples[0] if column.type.examples else None
            items = _items(cell)
            first = next(filter(None, [cell] if items is None else items), None)
            extension = split_extension(first.strip())[1] if isinstance(first, str) else "*"
            prefix = self._prefixes[column.name, items is not None]
            if items is None:
                meaning = f"files, as the field {prefix}{extension}"
            else:
                meaning = f"lists of files, as the fields {prefix}0.{extension} and so on"
        else:
            meaning = {
                "key": "the key",
                "label": f"class {'numbers' if column.type.whole_numbers else 'names'}, as cls",
                "text": "text, as the field txt",
                "value": f"{'numbers' if column.type.numbers else 'values'}, in the field json",
                "skip": "left out",
            }[column.role]
        return f"  column {column.name}: {meaning}"

    def record(self, where: str, cells: Mapping[str, Any], root: str, split: str | None) -> Record:
        fields: dict[str, bytes | File] = {}
        key = label = None
        for column in self.files:
            if column.role == "optional-file" and cells.get(column.name) in (None, ""):
                continue
            cell = cells.get(column.name)
            items = _items(cell)
            prefix = self._prefixes[column.name, items is not None]
            for position, item in enumerate([_needed(cells, column)] if items is None else items):
                if item is not None:  # interleaved documents have gaps where their text goes
                    name, extension, content = _file(item, root)
                    number = "" if items is None else f"{position}."
                    _add(fields, prefix + number + extension, content)
                    key = key or name
        if found := self.single.get("key"):
            key = _text(_needed(cells, found))
        if found := self.single.get("label"):
            if (value := found.type.value(_needed(cells, found))) is None:
                raise SampleError(f"it has no label in the column {found.name}")
            if found.type.whole_numbers:
                _add(fields, "cls", b"%d" % value)
            else:
                label = _text(value)
        if found := self.single.get("text"):
            text = cells.get(found.name)
            empty = text is None or text != text  # pandas gives NaN for a missing text
            _add(fields, "txt", b"" if empty else str(text).encode("utf-8", "replace"))
        if self._values:
            values = {
                column.name: column.type.value(cells.get(column.name)) for column in self._values
            }
            _add(fields, "json", json.dumps(values, default=_as_json, sort_keys=True).encode())
        if not fields and label is None:
            raise SampleError("it has no fields")
        group = _text(_needed(cells, self._group)).casefold() if self._group else None
        return Record(key and escape_key(key), fields, where, label, group, split)


def _needed(cells: Mapping[str, Any], column: ManifestColumn) -> Any:
    cell = cells.get(column.name)
    if cell is None or cell != cell or (isinstance(cell, str) and not cell.strip()):
        start = next((other for other in cells.values() if isinstance(other, str)), "")
        remedy = f" (to allow that, use --column {column.name}=optional-file)"
        raise SampleError(
            f"the column {column.name} is empty in the row that starts with {start!r:.40}"
            + remedy * (column.role == "file")
        )
    return cell


def _text(cell: Any) -> str:
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return unicodedata.normalize("NFC", text.strip())


def _items(cell: Any) -> list[Any] | None:
    """The items of a list, which a CSV cell holds as JSON."""
    if (isinstance(cell, str) and cell.startswith('["') and cell.endswith('"]')) or cell == "[]":
        with suppress(ValueError, RecursionError):
            return list(json.loads(cell))
    return cell if isinstance(cell, list) else None


def _as_json(value: Any) -> str:
    """Dates, decimals and the like become text."""
    if isinstance(value, bytes):
        raise SampleError(
            "a column has bytes inside its values, which JSON cannot hold. Give them a column of "
            "their own, or leave that one out with --column NAME=skip"
        )
    return str(value)


def _add(fields: dict[str, bytes | File], name: str, data: bytes | File) -> None:
    if name in fields:
        raise UsageError(f"Two columns would both be the field {name!r}. Rename the files' column.")
    fields[name] = data


def _file(cell: Any, root: str) -> tuple[str | None, str, bytes | File]:
    """A name that can serve as the key, the extension, and the content."""
    path, data = (cell.get("path"), cell.get("bytes")) if isinstance(cell, dict) else (cell, cell)
    if isinstance(data, bytes):
        name, extension = split_extension(path) if isinstance(path, str) else (None, NO_EXTENSION)
        signatures = _SIGNATURES | (_WEAK_SIGNATURES if extension == NO_EXTENSION else {})
        known = (kind for kind, start in signatures.items() if re.match(start, data, re.DOTALL))
        return name or None, next(known, extension), data
    if not isinstance(path, str):
        raise SampleError(f"{path!r} is not a path")
    file = stat_file(local_path(root, path.strip()))
    folder, base = os.path.split(file[0])
    stem, extension = split_extension(base)
    inside = os.path.join(folder, stem).removeprefix(os.path.join(root, ""))
    return os.path.splitdrive(inside)[1].replace(os.sep, "/").lstrip("/"), extension, file
