"""Manifests: a row for each sample."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.records import Bad, File, Record, RecordSource, stat_file
from wdsload.packing.sources.manifest.cells import Column
from wdsload.packing.sources.manifest.delimited import read_delimited
from wdsload.packing.sources.manifest.roles import find_column, find_columns, local_path
from wdsload.packing.sources.manifest.tables import Table, read_json_lines, read_parquet
from wdsload.packing.sources.names import NO_EXTENSION, split_extension

_FILE_ROLES = ("file", "optional-file")
_PLAIN_STEMS = ("", "image", "img", "photo", "audio", "video", "name")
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


def open_manifest(
    paths: list[str],
    roles: Mapping[str, str],
    root: str | None,
    encoding: str | None,
    group_by: str | None,
) -> RecordSource:
    tables = [_read_table(path, encoding) for path in paths]
    if len({table.all_text for table in tables}) > 1:
        raise UsageError("The manifests are of different formats. Pack one, and append the next.")
    roots = [os.path.abspath(root or os.path.dirname(path)) for path in paths]
    notes = [note for table in tables for note in table.notes]
    columns = find_columns(tables, roles, roots[0], notes)
    maker = _RecordMaker(columns, None if group_by is None else find_column(columns, group_by))
    if columns and not maker.files and not roles and "text" not in maker.single:
        raise UsageError(
            f"No column of {paths[0]} names files that exist under {roots[0]}. Its columns are: "
            f"{', '.join(columns)}. Check the separator and the paths, or say what a column is "
            "with --column NAME=file. To pack values alone, use --column NAME=value."
        )

    def records() -> Iterator[Record | Bad]:
        for table, folder in zip(tables, roots, strict=True):
            for row in table.rows(True):
                try:
                    yield row if isinstance(row, Bad) else maker.record(*row, folder)
                except SampleError as error:
                    yield Bad(row[0], str(error))

    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    label = maker.single.get("label")
    return RecordSource(
        [f"{paths[0]}{more}: {tables[0].kind}", *map(maker.describe, columns.values())],
        records(),
        tables[0].class_names.get(label.name) if label else None,
        repeated_keys="refuse" if "key" in maker.single else "rename",
        notes=notes,
    )


def _read_table(path: str, encoding: str | None) -> Table:
    extension = split_extension(path)[1]
    if extension in ("parquet", "pq"):
        return read_parquet(path)
    if extension in ("jsonl", "ndjson", "json"):
        return read_json_lines(path, encoding)
    return read_delimited(path, encoding)


class _RecordMaker:
    def __init__(self, columns: Mapping[str, Column], group: Column | None) -> None:
        # Sorted, so that the order of the columns makes no difference.
        ordered = [columns[name] for name in sorted(columns)]
        self.files = [column for column in ordered if column.role in _FILE_ROLES]
        self.single = {column.role: column for column in ordered}
        self._values = [column for column in ordered if column.role == "value" and column.examples]
        self._group = group
        stems = [column.stem for column in self.files]
        self._prefixes = {
            column.name: (stem if stem and stems.count(stem) == 1 else column.name) + "."
            for column, stem in zip(self.files, stems, strict=True)
        }
        if len(stems) == 1 and stems[0] in _PLAIN_STEMS:
            self._prefixes = {self.files[0].name: ""}

    def describe(self, column: Column) -> str:
        if column.role in _FILE_ROLES:
            examples = [os.path.basename(str(cell)) for cell in column.examples[:1]]
            extension = split_extension(examples[0].strip())[1] if examples else "*"
            meaning = f"files, as the field {self._prefixes[column.name]}{extension}"
        else:
            meaning = {
                "key": "the key",
                "label": f"class {'numbers' if column.whole_numbers else 'names'}, as cls",
                "text": "text, as the field txt",
                "value": f"{'numbers' if column.numbers else 'values'}, in the field json",
                "skip": "left out",
            }[column.role]
        return f"  column {column.name}: {meaning}"

    def record(self, where: str, cells: Mapping[str, Any], root: str) -> Record:
        fields: dict[str, bytes | File] = {}
        key = label = None
        for column in self.files:
            if column.role == "optional-file" and cells.get(column.name) in (None, ""):
                continue
            name, extension, content = _file(_needed(cells, column), root)
            fields[self._prefixes[column.name] + extension] = content
            key = key or name
        if found := self.single.get("key"):
            key = _text(_needed(cells, found))
        if found := self.single.get("label"):
            if (value := found.value(_needed(cells, found))) is None:
                raise SampleError(f"it has no label in the column {found.name}")
            if found.whole_numbers:
                _add(fields, "cls", b"%d" % value)
            else:
                label = _text(value)
        if found := self.single.get("text"):
            text = cells.get(found.name)
            _add(fields, "txt", ("" if text is None else str(text)).encode("utf-8", "replace"))
        if self._values:
            values = {column.name: column.value(cells.get(column.name)) for column in self._values}
            _add(fields, "json", json.dumps(values, default=str, sort_keys=True).encode())
        if not fields and label is None:
            raise SampleError("it has no fields")
        group = _text(_needed(cells, self._group)).casefold() if self._group else None
        return Record(key and escape_key(key), fields, where, label, group)


def _needed(cells: Mapping[str, Any], column: Column) -> Any:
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


def _add(fields: dict[str, bytes | File], name: str, data: bytes) -> None:
    if name in fields:
        raise UsageError(f"Two columns would both be the field {name!r}. Rename the files' column.")
    fields[name] = data


def _file(cell: Any, root: str) -> tuple[str | None, str, bytes | File]:
    """A name that can serve as the key, the extension, and the content."""
    path, data = (cell.get("path"), cell.get("bytes")) if isinstance(cell, dict) else (cell, cell)
    if isinstance(data, bytes):
        name, extension = split_extension(path) if isinstance(path, str) else (None, NO_EXTENSION)
        known = (kind for kind, start in _SIGNATURES.items() if re.match(start, data, re.DOTALL))
        return name or None, next(known, extension), data
    if not isinstance(path, str):
        raise SampleError(f"{path!r} is not a path")
    file = stat_file(local_path(root, path.strip()))
    folder, base = os.path.split(file[0])
    stem, extension = split_extension(base)
    inside = os.path.join(folder, stem).removeprefix(os.path.join(root, ""))
    return os.path.splitdrive(inside)[1].replace(os.sep, "/").lstrip("/"), extension, file
