"""The type of a table's column. It has one, which all its cells decide together."""

import json
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wdsload.errors import UsageError
from wdsload.tables.faults import Fault
from wdsload.tables.table import BadRow, Row, Table, column_name

TYPES = ("text", "number", "decimal-comma")

_EXAMPLES = 50
_SIGN = "[-+\u2212]?"
_WHOLE = "(?:0|[1-9][0-9]*)"
_EXPONENT = "e[-+]?[0-9]{1,3}"
_SPACE = "' \u00a0\u202f"  # what groups thousands, besides points and commas
# A cell has the first shape that it fits. A column's shapes decide its type.
_SHAPES = {
    "small": f"{_SIGN}(?:0|[1-9][0-9]{{0,2}})",
    "code": rf"{_SIGN}0[0-9]+(?:\.[0-9]+)?|\+[0-9]{{7,}}",  # 007, or a telephone number
    "whole": f"{_SIGN}{_WHOLE}",
    "point_thousands": rf"{_SIGN}[1-9][0-9]{{0,2}}\.[0-9]{{3}}",  # 1.2, or 1200
    "point_padded": r"[1-9][0-9]*\.[0-9]0",  # 3.10
    "point_tenths": rf"{_WHOLE}\.[0-9]",
    "point": rf"{_SIGN}(?:{_WHOLE}\.[0-9]*|\.[0-9]+)(?:{_EXPONENT})?",
    "comma_thousands": f"{_SIGN}[1-9][0-9]{{0,2}},[0-9]{{3}}",
    "comma_padded": "[1-9][0-9]*,[0-9]0",
    "comma_tenths": f"{_WHOLE},[0-9]",
    "comma": f"{_SIGN}{_WHOLE},[0-9]+(?:{_EXPONENT})?",
    "float": f"{_SIGN}(?:{_WHOLE}{_EXPONENT}|inf|infinity)",
    "grouped": f"{_SIGN}[1-9][0-9]{{0,2}}(?:[.,{_SPACE}][0-9]{{3}})+(?:[.,][0-9]+)?",
    "missing": r"na|n/a|#n/a|<na>|-?nan|null|none|\\n",
    "truth": "true|false",
}
_SHAPE = re.compile("|".join(f"(?P<{name}>{form})" for name, form in _SHAPES.items()), re.I)
_NAME_OF_CODES = re.compile(r"(.*_)?(version|release|revision|section|code|id)")


class ColumnType:
    """Sees each cell, and is then settled. `given` is the user's choice among TYPES."""

    def __init__(self, name: str, given: str | None = None, table: Table | None = None) -> None:
        self.name = name
        self.given = given
        self.kind = "stored"  # or "text", "truth", "int" or "float"
        self.fault: Fault | None = None
        self.examples: list[Any] = []
        self.scalars = True  # no lists or objects
        self.numbers = False
        self.whole_numbers = True
        self._table = table or Table("")
        self._mark = "," if given == "decimal-comma" else "."
        self._counts = Counter[str]()
        self._texts_differ = False  # one text among numbers, such as ?, is a stray however common
        self._firsts: dict[str, tuple[str, Any]] = {}  # the place and cell of each shape's first

    def see(self, where: str, cell: Any) -> None:
        if cell is None or cell != cell:  # NaN is an empty cell too
            return
        if len(self.examples) < _EXAMPLES:
            self.examples.append(cell)
        if self.given in ("number", "decimal-comma"):
            cell = self._number(cell)
            if cell is None:
                return
        shape = self._shape(cell)
        self._counts[shape] += 1
        if shape not in self._firsts:
            self._firsts[shape] = where, cell
        elif shape == "other" and cell != self._firsts[shape][1]:
            self._texts_differ = True

    def _shape(self, cell: Any) -> str:
        if isinstance(cell, bool):
            return "whole"
        if isinstance(cell, int | float):
            self.whole_numbers &= cell % 1 == 0
            return "whole" if isinstance(cell, int) else "float"
        if not isinstance(cell, str):
            self.scalars = False
            return "other"
        match = _SHAPE.fullmatch(cell) if self._table.all_text and self.given != "text" else None
        shape = match.lastgroup if match and match.lastgroup else "other"
        if shape == "whole" and len(cell) > 15:
            if len(cell) > 20 or abs(_int(cell)) >= 2**63:
                return "code"
            if abs(_int(cell)) > 2**53:
                return "long"
        if self.whole_numbers and shape.startswith(("point", "comma", "float")):
            self.whole_numbers = _float(cell.replace(",", ".")) % 1 == 0
        if shape.endswith("thousands") and cell.endswith("0"):
            self._firsts.setdefault("closing zero", ("", cell))
        return shape

    def settle(self) -> None:
        counts = self._counts
        others = counts["other"] + counts["truth"]
        numbers = counts.total() - others - counts["missing"]
        is_mostly_text = numbers < others and self._texts_differ
        if self.given == "text":
            self.kind = "text"
        elif counts["code"] or not self.scalars or is_mostly_text or not numbers:
            if counts["truth"] and not numbers and not counts["other"]:
                self.kind = "truth"
            elif self.given:
                self.kind = "float"
        else:
            self.fault = None if self.given else self._find_fault()
            self.numbers = True
            if self._table.all_text or self.given:
                is_int = set(counts) <= {"small", "whole", "long", "missing", "other", "truth"}
                self.kind = "int" if is_int else "float"
                if not self.given and self._first("comma"):
                    self._mark = ","
        self.numbers |= self.kind == "truth"
        self.whole_numbers &= self.numbers

    def value(self, cell: Any) -> Any:
        if cell is None or cell != cell:
            return None
        if self.kind == "stored":
            return None if self.fault and isinstance(cell, str) else cell
        if self.kind == "text":
            return as_text(cell)
        if self.kind == "truth":
            return {"true": True, "false": False}.get(cell.lower())
        if not self.given and cell[-1].isdigit():
            try:  # most cells need no closer look
                return int(cell) if self.kind == "int" else float(cell)
            except ValueError:
                pass
        number = self._number(cell)
        return float(number) if number is not None and self.kind == "float" else number

    def _number(self, cell: Any) -> int | float | None:
        """None for a cell that is no number."""
        if not isinstance(cell, str):
            return cell if isinstance(cell, int | float) else None
        match = _NUMBERS[self._mark].fullmatch(cell.strip())
        if not match:
            return None
        text = match[0]
        if match["groups"]:
            text = text.replace(match["groups"][0], "")
        if match["decimals"] or match["exponent"] or not match["digits"]:
            return _float(text.replace(",", "."))
        return _int(text)

    def _first(self, prefix: str) -> tuple[str, Any] | None:
        return next((first for s, first in self._firsts.items() if s.startswith(prefix)), None)

    def _find_fault(self) -> Fault | None:
        firsts = self._firsts
        point, comma = self._first("point"), self._first("comma")
        # A comma that separates cells is hardly a decimal mark.
        likely = "decimal-comma" if self._table.decimal_comma and comma else "number"
        if stray := firsts.get("other") or firsts.get("truth"):
            return self._fault(stray, "is no number", likely)
        if "grouped" in firsts:
            is_comma = re.search(r"[^\d,].*\d,|\..*\.", firsts["grouped"][1][1:])
            likely = "decimal-comma" if is_comma else "number"
            return self._fault(firsts["grouped"], "may have its thousands grouped", likely)
        if comma and (point or not self._table.decimal_comma):
            is_grouped = "comma_thousands" in firsts and not self._table.grouping_point
            likely = "number" if is_grouped else "decimal-comma"
            return self._fault(comma, "may be a list, or have decimals or thousands", likely)
        if "long" in firsts and (point or comma or "float" in firsts):
            return self._fault(firsts["long"], "has more digits than a float keeps", "text")
        mark = "comma" if comma else "point"
        if set(self._counts) - {"small", "missing"} == {f"{mark}_thousands"}:
            uneven = "small" in firsts and "closing zero" in firsts  # 1.200 by 950, not 950.000
            if comma or uneven or self._table.grouping_point:
                cause = "may have decimals or thousands"
                likely = "number" if comma and not self._table.grouping_point else "decimal-comma"
                return self._fault(firsts[f"{mark}_thousands"], cause, likely)
        padded = firsts.get(f"{mark}_padded")
        if padded and (f"{mark}_tenths" in firsts or _NAME_OF_CODES.fullmatch(self.name)):
            return self._fault(padded, "may be a version or a code, whose last 0 matters", likely)
        return None

    def _fault(self, first: tuple[str, Any], cause: str, likely: str) -> Fault:
        where, cell = first
        return Fault(
            f"{where}: the column {self.name} holds numbers, and {cell!r:.80} {cause}. Correct it, "
            f"or give the type (types=): --type {self.name}=text keeps the cells as they are; "
            "=number reads 1,234.5 and =decimal-comma reads 1.234,5, and other cells as null.",
            ("--type", f"{self.name}={likely}"),
        )


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    groups = f"(?P<groups>(?P<by>[{grouping}{_SPACE}])[0-9]{{3}}(?:(?P=by)[0-9]{{3}})*)"
    start = f"(?=[{mark}]?[0-9])(?!0[{grouping}])"
    digits = rf"{start}(?P<digits>[0-9]{{0,300}}){groups}?(?P<decimals>[{mark}][0-9]*)?"
    return re.compile(f"{_SIGN}(?:{digits}(?P<exponent>{_EXPONENT})?|inf|infinity)", re.I)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def _int(text: str) -> int:
    return int(text.replace("\u2212", "-"))


def _float(text: str) -> float:
    return float(text.replace("\u2212", "-"))


def as_text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def check_types(types: Mapping[str, str] | None) -> dict[str, str]:
    if types is not None and not isinstance(types, Mapping):
        raise UsageError(f"types must be a dict such as {{'code': 'text'}}, not {types!r}.")
    for kind in (types or {}).values():
        if kind not in TYPES:
            raise UsageError(f"A column's type is one of {', '.join(TYPES)}, not {kind!r}.")
    return {column_name(str(name)): kind for name, kind in (types or {}).items()}


def find_types(
    tables: Sequence[Table],
    given: Mapping[str, str],
    see: Callable[[Row | BadRow], None],
) -> dict[str, ColumnType]:
    """The type of each column. `see` is shown each row.

    Reads every row, since one cell such as 007 makes its whole column text.
    """
    types: dict[str, ColumnType] = {}
    for table in tables:
        for row in table.rows(with_files=False):
            see(row)
            if isinstance(row, BadRow):
                continue
            where, cells = row
            for name, cell in cells.items():
                if name not in types:
                    types[name] = ColumnType(name, given.get(name), table)
                types[name].see(where, cell)
    for kind in types.values():
        kind.settle()
    return types
