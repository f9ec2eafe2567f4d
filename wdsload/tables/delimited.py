"""CSV and its kin, as people and programs write them."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

from wdsload.errors import UsageError
from wdsload.tables.faults import Fault, refusal
from wdsload.tables.grid import HEAD_LINES, Grid, GridRow, IsData
from wdsload.tables.table import names_a_file
from wdsload.tables.text_file import TextFile

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's
_FORMULA = re.compile(r'^="([^"]*)"$')  # how spreadsheets are made to keep leading zeros
_QUOTED = r' *"[^"]*(?:""[^"]*)*" *'
_PATH_AND_MARK = re.compile(r'"?([^\t;|"]*?\.[A-Za-z]\w{1,4})"?( *[\t;|,]| +(?=\S))')
_PATH_AND_REST = re.compile(r"(.*?\.[A-Za-z]\w{1,4}|\S+)\s+(.*)")
_BAD_QUOTE = (
    "a quote opens a cell, and does not close it. Put the whole cell in quotes, and write each "
    'quote within it as ""'
)


class Delimited(Grid):
    def __init__(
        self, path: str, encoding: str | None, typed: Collection[str], is_data: IsData | None
    ) -> None:
        super().__init__(path)
        csv.field_size_limit(max(csv.field_size_limit(), 10**8))
        self._text = TextFile(path, encoding)
        head = list(islice(self._text, HEAD_LINES))
        self._stated = _SEPARATOR_LINE.fullmatch(head[0]) if head else None
        self._separator = separator = self._stated[1] if self._stated else _find_separator(head)
        self._well_formed = _row_pattern(separator, f'(?! *")[^{re.escape(separator)}\n]*')
        self._typed = typed
        self._names: list[str] = []
        self._by_program: bool | None = None
        self.decimal_comma = separator != ","
        self.grouping_point = separator == ";"
        self.kind = f"text separated by {_SEPARATORS.get(separator, repr(separator))}"
        # Unlike CSV, these are often written with no quoting, and a quote is then just a character.
        self._quoting = separator not in "\t|" or self._quoted_by_program()
        self.find_header(is_data)

    def lines(self) -> Iterator[GridRow]:
        if self._separator == " " and not self._stated:
            yield from (GridRow(n, _split_path(line)) for n, line in enumerate(self._text, 1))
            return
        number = 1
        try:
            for raw, cells in _records(self._text, self._separator, self._quoting):
                fault = ""
                if self._stated and number == 1:
                    cells = []
                elif '"' in raw[0]:
                    fault = self._quote_fault(number, raw, cells) if self._quoting else ""
                    cells = [_FORMULA.sub(r"\1", cell.strip()) for cell in cells]
                yield GridRow(number, [cell.strip() for cell in cells], len(raw), fault)
                number += len(raw)
        except csv.Error:  # a cell of over 100 million characters
            raise UsageError(f"{self.path}, line {number}: {_BAD_QUOTE}.") from None

    def _quote_fault(self, number: int, raw: list[str], cells: list[str]) -> str:
        """The csv module forgives a stray quote, by dropping it or by swallowing the rows below."""
        if not self._well_formed.fullmatch("".join(raw)):
            if len(raw) > 1:  # no telling where the next row starts, so it cannot be skipped
                raise UsageError(f"{self.path}, line {number}: {_BAD_QUOTE}.")
            return _BAD_QUOTE
        if _looks_like_rows(raw, cells, self._separator) and not self._quoted_by_program():
            for name, cell in zip(self._names, cells, strict=False):
                if "\n" in cell and name not in self._typed:
                    text = (
                        f"{self.path}, lines {number} to {number + len(raw) - 1} look like rows, "
                        'but quotes make them one. Write a quote that is text as "" within quotes. '
                        f"If they are one row, say so with --type {name}=text (types=)."
                    )
                    raise refusal([Fault(text, ("--type", f"{name}=text"))])
        return ""

    def _quoted_by_program(self) -> bool:
        if self._by_program is None:
            self._by_program = _is_quoted_by_program(self._text, self._separator)
        return self._by_program


def _records(
    lines: Iterable[str], separator: str, quoting: bool = True
) -> Iterator[tuple[list[str], list[str]]]:
    """Each row's lines, and its cells."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    rule: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    for cells in csv.reader(take(), delimiter=separator, quoting=rule, skipinitialspace=True):
        raw, taken = taken, []
        yield raw, cells


def _row_pattern(separator: str, unquoted: str) -> re.Pattern[str]:
    cell = f"(?:{_QUOTED}|{unquoted})"
    return re.compile(rf"{cell}(?:{re.escape(separator)}{cell})*\n")


def _looks_like_rows(raw: list[str], cells: list[str], separator: str) -> bool:
    """Whether each line of a row that spans several would be a whole row by itself."""
    first, *rest = (line.count(separator) + 1 for line in raw if line.strip())
    return bool(rest) and first >= len(cells) and set(rest) == {len(cells)}


def _is_quoted_by_program(lines: Iterable[str], separator: str) -> bool:
    """Whether all quotes stand where a CSV writer puts them, and some can be nothing else."""
    as_written = _row_pattern(separator, f'(?:="[^"]*"|[^"\n{re.escape(separator)}]*)')
    is_proved = is_excel = has_bare_comma = False
    try:
        for number, (raw, cells) in enumerate(_records(lines, separator)):
            text = "".join(raw)
            if '"' not in text:
                has_bare_comma |= "," in text
            elif not as_written.fullmatch(text):
                return False
            elif len(raw) > 1:
                is_proved |= '""' in text or not _looks_like_rows(raw, cells, separator)
            elif number == 0 or any('"' in cell and cell[0] != "=" for cell in cells):
                is_proved = True
            elif separator in "\t|":
                is_proved |= any(separator in cell for cell in cells)
                quoted = re.findall(_QUOTED, text)
                is_excel |= all("," in cell or ";" in cell for cell in quoted)
    except csv.Error:
        return False
    return is_proved or (is_excel and not has_bare_comma)


def _split_path(line: str) -> list[str]:
    """`path label`, in which both may have spaces. Several numbers are a column each."""
    match = _PATH_AND_REST.fullmatch(line.strip())
    if not match:
        return [line.strip()]
    if re.fullmatch(r"[-\d.\s]+", match[2]):
        return [match[1], *match[2].split()]
    return [match[1], match[2]]


def _find_separator(head: list[str]) -> str:
    """The one that splits the largest share of the rows into the same number of cells."""
    lines = [line for line in head if line.strip() and not line.startswith("# ")]

    def share(separator: str) -> float:
        shares = [0.0]
        for quoting in (True, False) if separator in "\t|" else (True,):
            widths = Counter(len(cells) for _, cells in _records(lines, separator, quoting))
            shares += [rows / widths.total() for width, rows in widths.items() if width > 1]
        return max(shares)

    # In a list with no header, the texts may all have commas. What follows the paths settles it.
    starts = [_PATH_AND_MARK.match(line) for line in lines]
    marks = [m[2][-1] if m and names_a_file(m[1]) and "," not in m[1] else "" for m in starts]
    if marks and marks[0] and marks[0] != " ":
        return marks[0]
    best = max(_SEPARATORS, key=share)
    if marks and marks.count(" ") / len(marks) >= max(share(best), 0.5):
        return " "
    return best if share(best) > 1 / 3 else ","
