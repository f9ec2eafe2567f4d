"""The type of a table's column. It has one, which all its cells decide together."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from wdsload.tables.table import BadRow, Table

_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_WHOLE = "[-\u2212]?(0|[1-9][0-9]{0,17})"  # 007 and longer numbers are ids
_EXPONENT = "([eE][-+][0-9]{1,2})?"  # so is 1E5
_FORMS = {
    "whole": re.compile(_WHOLE),
    "point": re.compile(rf"({_WHOLE}(\.[0-9]+)?|-?\.[0-9]+){_EXPONENT}"),
    "comma": re.compile(rf"{_WHOLE}(,[0-9]+)?{_EXPONENT}"),
    "truth": re.compile("true|false", re.IGNORECASE),
}
_THOUSANDS = re.compile(r"0|-?[1-9][0-9]{0,2}([.,][0-9]{3})?")
_DECIMAL_COMMA = re.compile(r"-?[0-9.]+,[0-9]+")
_VERSION = re.compile(r"[0-9]+(\.(0|[1-9][0-9]?))?")
_NAME_OF_CODES = re.compile(r"(.*_)?(version|ver|release|revision|section|code|id)")
_EXAMPLES = 50


@dataclass
class ColumnType:
    """Sees each cell that is not empty, and is then settled."""

    name: str
    forms: list[str] = field(default_factory=list)  # those that every cell has, if all are text
    examples: list[Any] = field(default_factory=list)
    scalars: bool = True  # no lists or objects
    numbers: bool = True
    whole_numbers: bool = True
    _may_be_thousands: bool = True
    _may_be_versions: bool = True
    _decimals: set[int] = field(default_factory=set)  # how many, in cells that have some
    _over_one: bool = False
    _some_whole: bool = False  # some cells have no decimals
    _closing_zero: str = ""  # the first cell such as 3.10, which as a number would be 3.1
    _number_cells: int = 0
    _other_cells: int = 0
    _first_other: str = ""

    def value(self, cell: Any) -> Any:
        if isinstance(cell, float) and math.isnan(cell):
            return None
        if cell is None or not self.forms:
            return cell
        if cell.lower() in _MISSING:
            return None
        if self.forms[0] == "truth":
            return cell.lower() == "true"
        cell = cell.replace("\u2212", "-")
        return int(cell) if self.forms[0] == "whole" else float(cell.replace(",", "."))

    def see(self, where: str, cell: Any, all_text: bool) -> None:
        if len(self.examples) < _EXAMPLES:
            self.examples.append(cell)
        if not all_text:
            number = type(cell) in (int, float, bool)
            self.numbers &= number
            self.whole_numbers &= number and cell % 1 == 0
            self.scalars &= number or isinstance(cell, str)
        elif cell.lower() in _MISSING:
            return
        elif self.forms:
            self.forms = [form for form in self.forms if _FORMS[form].fullmatch(cell)]
            self._may_be_thousands = self._may_be_thousands and bool(_THOUSANDS.fullmatch(cell))
            if self.whole_numbers and self.forms[:1] in (["point"], ["comma"]):
                self.whole_numbers = self.value(cell) % 1 == 0
            if self.forms[:1] in (["point"], ["comma"]) and ("." in cell or "," in cell):
                self._see_decimals(cell)
            else:
                self._some_whole = True
            number = bool(self.forms) or cell.isdigit()
        else:
            number = cell.isdigit() or any(_FORMS[f].fullmatch(cell) for f in ("point", "comma"))
        if number:
            self._number_cells += 1
        else:
            self._other_cells += 1
            self._first_other = self._first_other or f"{where} has {cell!r:.80}"

    def settle(self, all_text: bool, doubtful_forms: set[str], grouping_point: bool) -> str | None:
        """After the last cell. Returns a warning if this is not the type that was likely meant."""
        warning = None
        if self.forms and self.forms[0] in doubtful_forms and self._may_be_thousands:
            example = self._example_with("," if self.forms[0] == "comma" else ".")
            self.forms = []
            warning = (
                f"The column {self.name} is kept as text: the mark in {example} may be for "
                "decimals or thousands. Write all numbers with decimal points and no grouping."
            )
        elif self.forms and self._holds_versions():
            self.forms = []
            warning = (
                f"The column {self.name} is kept as text, since {self._closing_zero} may be a "
                "version, a code or a list. If it holds numbers, leave out the zeros at their ends."
            )
        elif 0 < self._other_cells <= self._number_cells and not self.name.endswith("id"):
            result = "is kept as text" if all_text else "mixes numbers with other values"
            warning = f"The column {self.name} {result}: {self._first_other}, which is no number."
        elif self.forms and self.examples:
            warning = self._doubt_about_numbers(grouping_point)
        if all_text:
            self.numbers = bool(self.forms)
            self.whole_numbers &= self.numbers
        return warning

    def _doubt_about_numbers(self, grouping_point: bool) -> str | None:
        """Signs that are too weak to make a column text, since true numbers can show them too."""
        as_text = "To keep such cells as text, use JSON Lines or Parquet."
        if not self._number_cells:
            return (
                f"The column {self.name} is null in every row, since {self.examples[0]} is read "
                f"as a missing value. {as_text}"
            )
        uneven = self._closing_zero and self._some_whole  # 1.200 beside 950, and not 950.000
        if self.forms[0] == "point" and self._may_be_thousands and (grouping_point or uneven):
            return (
                f"In the column {self.name}, the point in {self._example_with('.')} is read as a "
                "decimal point. If it groups thousands, write the numbers without it."
            )
        if self._zeros_may_matter():
            return (
                f"The column {self.name} is read as numbers, so {self._closing_zero} loses the "
                f"zeros at its end, which would matter in a code. {as_text}"
            )
        return None

    def _example_with(self, mark: str) -> str:
        return next((cell for cell in self.examples if mark in cell), f"1{mark}234")

    def _see_decimals(self, cell: str) -> None:
        whole, _, decimals = cell.replace(",", ".").partition(".")
        if len(decimals) > 1 and decimals.endswith("0") and decimals.isdigit():
            self._closing_zero = self._closing_zero or cell
        if self._may_be_versions:
            self._may_be_versions = bool(_VERSION.fullmatch(cell.replace(",", ".")))
        if decimals.isdigit():  # with no exponent
            self._decimals.add(len(decimals))
            self._over_one |= bool(whole.strip("-\u22120"))

    def _zeros_may_matter(self) -> bool:
        """Numbers with zeros at their ends have a fixed count of decimals, unlike 3.9 and 3.10."""
        return bool(self._closing_zero) and self._over_one and len(self._decimals) > 1

    def _holds_versions(self) -> bool:
        by_cells = self._may_be_versions and self._zeros_may_matter()
        return bool(self._closing_zero and (by_cells or _NAME_OF_CODES.fullmatch(self.name)))


def find_types(
    tables: Sequence[Table], see: Callable[[dict[str, Any]], None] | None = None
) -> tuple[dict[str, ColumnType], dict[str, str]]:
    """The type of each column, and warnings by column. `see` is shown each row.

    Reads every row, since one cell such as 007 makes its whole column text.
    """
    first = tables[0]
    forms = [form for form in _FORMS if form != "comma" or first.decimal_comma]
    types: dict[str, ColumnType] = {}
    for row in (row for table in tables for row in table.rows(with_files=False)):
        if isinstance(row, BadRow):
            continue
        where, cells = row
        for name, cell in cells.items():
            if name not in types:
                types[name] = ColumnType(name, list(forms) if first.all_text else [])
            if cell is not None and cell == cell:  # NaN is an empty cell too
                types[name].see(where, cell, first.all_text)
        if see:
            see(cells)
    # Where one column has decimal commas, a point in another may group thousands.
    commas = first.decimal_comma and any(
        _DECIMAL_COMMA.fullmatch(cell) for kind in types.values() for cell in kind.examples
    )
    doubtful_forms = {"comma", "point"} if commas else set()
    notes = {}
    for name, kind in types.items():
        if warning := kind.settle(first.all_text, doubtful_forms, first.grouping_point):
            notes[name] = warning
        elif not kind.examples:
            notes[name] = f"The column {name} is empty in every row."
    return types, notes
