"""The type of a manifest's column. It has one, which all its cells decide together."""

import math
import re
from array import array
from dataclasses import dataclass, field
from typing import Any

_FILE_SUFFIX = re.compile(r"(^|_)(path|file|filename|filepath|file_name|file_path|fname)$")
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_WHOLE = "[-\u2212]?(0|[1-9][0-9]{0,17})"  # 007 and longer numbers are ids
_EXPONENT = "([eE][-+][0-9]{1,2})?"  # so is 1E5
FORMS = {
    "whole": re.compile(_WHOLE),
    "point": re.compile(rf"({_WHOLE}(\.[0-9]+)?|-?\.[0-9]+){_EXPONENT}"),
    "comma": re.compile(rf"{_WHOLE}(,[0-9]+)?{_EXPONENT}"),
    "truth": re.compile("true|false", re.IGNORECASE),
}
_THOUSANDS = re.compile(r"0|-?[1-9][0-9]{0,2}([.,][0-9]{3})?")
_EXAMPLES = 50


@dataclass
class Column:
    name: str
    role: str = "value"
    forms: list[str] = field(default_factory=list)  # those that every cell has, if all are text
    examples: list[Any] = field(default_factory=list)
    hashes: "array[int]" = field(default_factory=lambda: array("Q"))  # if it may be the key
    scalars: bool = True  # no lists or objects
    numbers: bool = True
    whole_numbers: bool = True
    _may_be_thousands: bool = True
    _number_cells: int = 0
    _other_cells: int = 0
    _first_other: str = ""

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
            self.forms = [form for form in self.forms if FORMS[form].fullmatch(cell)]
            self._may_be_thousands = self._may_be_thousands and bool(_THOUSANDS.fullmatch(cell))
            if self.whole_numbers and self.forms[:1] in (["point"], ["comma"]):
                self.whole_numbers = self.value(cell) % 1 == 0
            number = bool(self.forms) or cell.isdigit()
        else:
            number = cell.isdigit() or bool(FORMS["point"].fullmatch(cell))
        if number:
            self._number_cells += 1
        else:
            self._other_cells += 1
            self._first_other = self._first_other or f"{where} has {cell!r:.80}"

    def settle(self, all_text: bool, doubtful_forms: set[str]) -> str | None:
        """After the last cell. Returns a warning if this is not the type that was likely meant."""
        warning = None
        if self.forms and self.forms[0] in doubtful_forms and self._may_be_thousands:
            mark = "," if self.forms[0] == "comma" else "."
            example = next(cell for cell in [*self.examples, f"1{mark}234"] if mark in cell)
            self.forms = []
            warning = (
                f"The column {self.name} is kept as text: the mark in {example} may be for "
                "decimals or thousands. Write all numbers with decimal points and no grouping."
            )
        elif 0 < self._other_cells <= self._number_cells and not self.name.endswith("id"):
            result = "is kept as text" if all_text else "mixes numbers with other values"
            warning = f"The column {self.name} {result}: {self._first_other}, which is no number."
        if all_text:
            self.numbers = bool(self.forms)
            self.whole_numbers &= self.numbers
        return warning
