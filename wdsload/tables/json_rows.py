"""JSON Lines, and JSON documents that hold a list of objects."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from wdsload.errors import UsageError
from wdsload.tables.table import BadRow, Row, Table, names_a_file
from wdsload.tables.text_file import TextFile

MAX_DEPTH = 256  # as for decoding
_TOO_DEEP = f"its lists and objects are nested more than {MAX_DEPTH} deep"
# Where two values meet with no comma. No string has a line break, so this is never inside one.
_BETWEEN = re.compile(r"(?:(?<=[\]}])(?=\n)|(?<=\n[\]}]))(?=\s*[\[{])")
_WRAPPERS = ("data", "rows", "records", "items", "samples")


class JsonRows(Table):
    kind = "JSON Lines"

    def __init__(self, path: str, encoding: str | None) -> None:
        super().__init__(path)
        self._text = TextFile(self, encoding)
        self._names: dict[tuple[str, ...], list[str]] = {}
        self._named_json = bool(re.search(r"\.json(\.gz)?$", path, re.IGNORECASE))

    def rows(self, with_files: bool = True) -> Iterator[Row | BadRow]:
        self.inputs.clear()
        lines = self._lines()
        head = list(islice(lines, 2))
        first = head[0][1] if head else "{}"
        unclosed = self._named_json and not first.endswith(("}", "},"))
        if unclosed or first.startswith("[") or first.endswith(("[", "{")):
            numbers, texts = zip(*chain(head, lines), strict=True)
            self.kind = "JSON"
            try:
                values = _parse("\n".join(texts))
            except ValueError as error:
                line = numbers[min(getattr(error, "lineno", 1), len(numbers)) - 1]
                raise UsageError(f"{self.path}, line {line}: {_reason(error)}.") from None
            items = [item for v in values for item in (v if isinstance(v, list) else [v])]
            yield from self._items(self._unwrap(values) or items)
            return
        for number, text in chain(head, lines):
            where = f"{self.path}, line {number}"
            try:
                values = _parse(text)
            except ValueError as error:
                yield BadRow(where, _reason(error))
                continue
            if len(head) == 1 and (wrapped := self._unwrap(values)):
                yield from self._items(wrapped)
            else:
                check = text.count("[") + text.count("{") > MAX_DEPTH
                yield from (self._row(where, value, check) for value in values)

    def _lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(filter(None, self._text), 1):
            line = line.strip()
            if not line:
                self.inputs["blank lines"] += 1
            elif line.startswith(("#", "//", "```")):
                self.inputs["lines of comments"] += 1
            else:
                self.inputs["lines of samples"] += 1
                yield number, line

    def _items(self, items: list[Any]) -> Iterator[Row | BadRow]:
        for number, item in enumerate(items, 1):
            yield self._row(f"{self.path}, item {number}", item, check_depth=True)

    def _unwrap(self, values: list[Any]) -> list[Any] | None:
        """The rows, if the file is one object such as {"data": [...]} and not itself a row."""
        top = values[0] if len(values) == 1 and isinstance(values[0], dict) else {}
        if any(isinstance(value, str) and names_a_file(value) for value in top.values()):
            return None
        if isinstance(top.get("columns"), list) and isinstance(top.get("data"), list):  # pandas'
            titles = list(map(str, top["columns"]))
            if all(isinstance(row, list) and len(row) == len(titles) for row in top["data"]):
                return [dict(zip(titles, row, strict=True)) for row in top["data"]]
        if self._named_json and (numbered := _pandas_rows(top)):
            return numbered
        lists = [
            name for name, v in top.items() if isinstance(v, list) and v and isinstance(v[0], dict)
        ]
        if len(lists) > 1 or not (self._named_json or len(top) == 1):
            usual = [name for name in lists if name in _WRAPPERS]
            if len(usual) != 1 and len(lists) > 1 and self._named_json:
                raise UsageError(
                    f"{self.path} holds several lists of rows: {', '.join(lists)}. Save the one "
                    "that you want in a file of its own."
                )
            lists = usual
        if len(lists) != 1:
            if length := _column_length(top):  # or a clip's frames and times: only the user knows
                self.warnings["columns"] = (
                    f"{self.path} is read as one row, which holds lists of {length}. If those are "
                    'columns, save them with pandas.DataFrame(...).to_json(path, orient="records").'
                    " If it is one row, put it in [ ]."
                )
            return None
        if others := [name for name in top if name != lists[0]]:
            self.warnings["wrapper"] = (
                f"The rows of {self.path} are those under {lists[0]!r}. Left out: "
                f"{', '.join(others[:10])}."
            )
        return list(top[lists[0]])

    def _row(self, where: str, value: Any, check_depth: bool) -> Row | BadRow:
        if not isinstance(value, dict):
            return BadRow(where, 'it is not an object, such as {"image": "a.jpg", "label": "dog"}')
        if check_depth and _is_too_deep(value):
            return BadRow(where, _TOO_DEEP)
        if (titles := tuple(value)) not in self._names:
            self._names[titles] = self.name_columns(where, titles)
        return where, dict(zip(self._names[titles], value.values(), strict=True))


def _pandas_rows(top: dict[str, Any]) -> list[dict[str, Any]] | None:
    """The rows of `DataFrame.to_json()`, which goes by column and then row number, or by row."""
    if not top or not all(isinstance(value, dict) and value for value in top.values()):
        return None
    numbers = next(iter(top.values())).keys()
    if all(map(str.isdecimal, numbers)) and all(v.keys() == numbers for v in top.values()):
        return [{name: column[number] for name, column in top.items()} for number in numbers]
    return list(top.values()) if list(top) == list(map(str, range(len(top)))) else None


def _column_length(top: dict[str, Any]) -> int:
    """The length of the object's lists, if they could be the columns of a table. Otherwise 0."""
    lengths = [len(value) for value in top.values() if isinstance(value, list)]
    alike = len(set(lengths)) == 1 and len(lengths) >= min(2, len(top))
    return lengths[0] if alike and lengths[0] > 1 else 0


def _parse(text: str) -> list[Any]:
    """The values in the text. Commas between and after them are optional."""
    text = _BETWEEN.sub(",", text) if "\n" in text else text
    try:
        return list(_DECODER.decode(f"[{text.rstrip(',')}]"))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for name, value in pairs:
            if value != found[name]:
                raise ValueError(f"an object has two values for {name!r}")
    return found


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_object)


def _reason(error: ValueError) -> str:
    return f"it is not JSON: {error.msg}" if isinstance(error, json.JSONDecodeError) else str(error)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (item for v in level for item in (v.values() if isinstance(v, dict) else v))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return False
    return True
