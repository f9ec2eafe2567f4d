"""JSON Lines, and JSON documents that hold one list of rows."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from wdsload.errors import UsageError
from wdsload.tables.table import BadRow, Row, Table, names_a_file
from wdsload.tables.text_file import TextFile

MAX_DEPTH = 256  # as for decoding
_TOO_DEEP = f"its lists and objects are nested more than {MAX_DEPTH} deep"


class JsonRows(Table):
    def __init__(self, path: str, encoding: str | None) -> None:
        super().__init__(path)
        self._text = TextFile(path, encoding)
        self._names: dict[tuple[str, ...], list[str]] = {}
        head = [line.strip() for line in islice(filter(str.strip, self._text), 2)] or [""]
        if re.search(r"\.json(\.gz)?$", path, re.IGNORECASE):
            self._by_line = len(head) == 2 and head[0].startswith("{") and head[0].endswith("}")
        else:
            self._by_line = not head[0].startswith("[")
        self.kind = "JSON Lines" if self._by_line else "JSON"

    def rows(self, with_files: bool = True) -> Iterator[Row | BadRow]:
        self.inputs.clear()
        if not self._by_line:
            for number, item in enumerate(self._items(), 1):
                self.inputs["items of samples"] += 1
                yield self._row(f"{self.path}, item {number}", item, check_depth=True)
            return
        for number, line in enumerate(self._text, 1):
            if line.isspace():
                self.inputs["blank lines"] += 1
                continue
            self.inputs["lines of samples"] += 1
            where = f"{self.path}, line {number}"
            try:
                value = _parse(line)
            except ValueError as error:
                yield BadRow(where, f"{error}. Each line must be one whole object")
                continue
            yield self._row(where, value, line.count("[") + line.count("{") > MAX_DEPTH)

    def _items(self) -> list[Any]:
        try:
            top = _parse("".join(self._text))
        except UsageError:
            raise
        except ValueError as error:
            line = getattr(error.__cause__, "lineno", 1)
            raise UsageError(f"{self.path}, line {line}: {error}. Correct the file.") from None
        if not isinstance(top, dict):
            return top if isinstance(top, list) else [top]
        if any(isinstance(value, str) and names_a_file(value) for value in top.values()):
            return [top]  # JSON Lines of one line
        if rows := _pandas_rows(top):
            return rows
        lists = {name: value for name, value in top.items() if isinstance(value, list) and value}
        if not lists:
            return [top]
        first, *others = lists.values()
        if others or not isinstance(first[0], dict):
            raise UsageError(
                f"{self.path} is an object with the lists {', '.join(islice(lists, 10))}, and not "
                "one list of rows. Save the rows as a list of objects, as pandas does with "
                'to_json(orient="records"). If it is one row, put it in [ ].'
            )
        return first

    def _row(self, where: str, value: Any, check_depth: bool) -> Row | BadRow:
        if not isinstance(value, dict):
            return BadRow(where, 'it is not an object, such as {"image": "a.jpg", "label": "dog"}')
        if check_depth and _is_too_deep(value):
            return BadRow(where, _TOO_DEEP)
        titles = tuple(value)
        if titles not in self._names:
            self._names[titles] = self.name_columns(where, titles)
        return where, dict(zip(self._names[titles], value.values(), strict=True))


def _pandas_rows(top: dict[str, Any]) -> list[Any] | None:
    """The rows of `DataFrame.to_json()`, with orient "split", "columns" or "index"."""
    titles, data = top.get("columns"), top.get("data")
    if isinstance(titles, list) and isinstance(data, list):
        if all(isinstance(row, list) and len(row) == len(titles) for row in data):
            return [_object(list(zip(map(str, titles), row, strict=True))) for row in data]
        return None
    if not top or not all(isinstance(value, dict) and value for value in top.values()):
        return None
    numbers = next(iter(top.values())).keys()
    if all(map(str.isdecimal, numbers)) and all(v.keys() == numbers for v in top.values()):
        return [{name: column[number] for name, column in top.items()} for number in numbers]
    return list(top.values()) if list(top) == list(map(str, range(len(top)))) else None


def _parse(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON: {error.msg}") from error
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


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (item for v in level for item in (v.values() if isinstance(v, dict) else v))
        level = [item for item in inner if isinstance(item, dict | list)]
        if not level:
            return False
    return True
