"""Making a record of each row of a manifest."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import xxhash

from wdsload.errors import SampleError, UsageError
from wdsload.format import escape_key
from wdsload.packing.listing import text_hash
from wdsload.packing.records import File, Record, stat_file
from wdsload.packing.sources.manifest.roles import (
    FILE_ROLES,
    Columns,
    ManifestColumn,
    list_in,
    local_path,
    plain_text,
)
from wdsload.packing.sources.manifest.spans import Span
from wdsload.packing.sources.names import NO_EXTENSION, split_extension

Cells = Mapping[str, Any]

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


class RecordMaker:
    def __init__(self, columns: Columns, group: ManifestColumn | None) -> None:
        # Sorted, so that the order of the columns makes no difference.
        ordered = [columns[name] for name in sorted(columns)]
        self.files = [column for column in ordered if column.role in FILE_ROLES]
        self.single = {column.role: column for column in ordered}
        self._values = [column for column in ordered if column.role in ("value", "split")]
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
        if column.role in FILE_ROLES:
            cell = column.type.examples[0] if column.type.examples else None
            items = list_in(cell)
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
                "split": "the split",
                "value": f"{'numbers' if column.type.numbers else 'values'}, in the field json",
                "skip": "left out",
            }.get(column.role, f"the {column.role} of a span, in seconds")
        return f"  column {column.name}: {meaning}"

    def record(self, where: str, cells: Cells, root: str, split: str | None) -> Record:
        record = self._record_of_files(where, cells, root, split)
        values, label = self._field_values(cells), None
        key = values.pop("__key__", record.key)
        if isinstance(values.get("cls"), str):
            label = values.pop("cls")
        for name, value in values.items():
            text = value if name == "txt" else json.dumps(value, default=_as_json, sort_keys=True)
            _add(record.fields, name, text.encode("utf-8", "replace"))
        if not record.fields and label is None:
            raise SampleError("it has no fields")
        return record._replace(key=key, label=label)

    def span(
        self, where: str, cells: Cells, root: str, split: str | None, classes: Mapping[str, int]
    ) -> tuple[Record, Span]:
        """A record of the row's files, and all else that the row says."""
        start = self._seconds(cells, "start")
        if "end" in self.single:
            end = self._seconds(cells, "end")
        else:
            end = round(start + self._seconds(cells, "duration"), 9)
        if not 0 <= start < end < math.inf:
            raise SampleError(f"{start:g} to {end:g} seconds is no span")
        values = json.loads(json.dumps(self._field_values(cells), default=_as_json))
        if isinstance(values.get("cls"), str):
            if values["cls"] not in classes:
                raise SampleError(f"the label {values['cls']!r} is not among the classes")
            values["cls"] = classes[values["cls"]]
        record = self._record_of_files(where, cells, root, split)
        return record, {"start": start, "end": end, **values}

    def identities(self, cells: Cells, root: str, draws_splits: bool) -> list[int]:
        """A hash for each of the row's files that no other split may have.

        Its group and the contents of an embedded file count only where splits are drawn.
        """
        found = []
        if draws_splits and self._group and cells.get(self._group.name) is not None:
            found.append(text_hash("\0" + plain_text(cells[self._group.name]).casefold()))
        # Embedded masks can be equal by chance, so only a row's main content counts.
        main = min(self.files, key=lambda column: not column.is_plain(), default=None)
        for column in self.files:
            if column.role == "shared-file":
                continue
            for _, item in _cell_items(cells.get(column.name)):
                path, data = _path_and_data(item)
                if isinstance(data, bytes) and draws_splits and column is main:
                    found.append(xxhash.xxh3_64_intdigest(data))
                elif isinstance(path, str) and not isinstance(data, bytes) and path.strip():
                    found.append(text_hash(os.path.normcase(local_path(root, path.strip()))))
        return found

    def split_of(self, cells: Cells) -> str | None:
        if "split" not in self.single:
            return None
        column = self.single["split"]
        return plain_text(column.type.value(_needed(cells, column))).casefold()

    def _record_of_files(self, where: str, cells: Cells, root: str, split: str | None) -> Record:
        fields: dict[str, bytes | File] = {}
        key = None
        for column in self.files:
            if column.role == "optional-file" and _is_empty(cells.get(column.name)):
                continue
            for number, item in _cell_items(_needed(cells, column)):
                name, extension, content = _file(item, root)
                prefix = self._prefixes[column.name, bool(number)]
                _add(fields, prefix + number + extension, content)
                key = key or name
        group = plain_text(_needed(cells, self._group)).casefold() if self._group else None
        return Record(key and escape_key(key), fields, where, group=group, split=split)

    def _field_values(self, cells: Cells) -> dict[str, Any]:
        """The row's cells other than files, by field. `cls` is a number or a name."""
        values: dict[str, Any] = {}
        if column := self.single.get("key"):
            values["__key__"] = escape_key(plain_text(_needed(cells, column)))
        if column := self.single.get("label"):
            label = column.type.value(_needed(cells, column))
            if label is None:
                raise SampleError(f"{cells[column.name]!r} in the column {column.name} is no label")
            values["cls"] = int(label) if column.type.whole_numbers else plain_text(label)
        if column := self.single.get("text"):
            text = cells.get(column.name)
            values["txt"] = "" if text is None or text != text else str(text)  # NaN is pandas' None
        if self._values:
            values["json"] = {c.name: c.type.value(cells.get(c.name)) for c in self._values}
        return values

    def _seconds(self, cells: Cells, role: str) -> float:
        column = self.single[role]
        if column.name == "offset" and _is_empty(cells.get("offset")):
            return 0.0  # NeMo's manifests leave it out
        seconds = column.type.value(_needed(cells, column))
        if not isinstance(seconds, int | float):
            raise SampleError(
                f"{cells[column.name]!r} in the column {column.name} is no number of seconds. If "
                f"the rows are no spans, use --column {column.name}=value"
            )
        return float(seconds)


def _is_empty(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def _needed(cells: Cells, column: ManifestColumn) -> Any:
    cell = cells.get(column.name)
    if _is_empty(cell):
        start = next((other for other in cells.values() if isinstance(other, str)), "")
        reason = f"the column {column.name} is empty in the row that starts with {start!r:.40}"
        if column.role == "file":
            reason += f" (to allow that, use --column {column.name}=optional-file)"
        raise SampleError(reason)
    return cell


def _cell_items(cell: Any) -> Iterator[tuple[str, Any]]:
    """Each file of a cell, with its number in a list, as the start of a field's name."""
    items = list_in(cell)
    if items is None:
        yield "", cell
    for position, item in enumerate(items or ()):
        if item is not None:  # interleaved documents have gaps where their text goes
            yield f"{position}.", item


def _path_and_data(cell: Any) -> tuple[Any, Any]:
    return (cell.get("path"), cell.get("bytes")) if isinstance(cell, dict) else (cell, cell)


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
    path, data = _path_and_data(cell)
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
