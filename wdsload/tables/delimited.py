"""CSV and its kin, as people and programs write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from wdsload.errors import UsageError
from wdsload.tables.grid import HEAD_LINES, Grid, GridRow
from wdsload.tables.table import names_a_file
from wdsload.tables.text_file import TextFile

_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's
_TEXT_ALONE = re.compile(r'"?(text|caption|sentence|prompt)"?\s*', re.IGNORECASE)
_FORMULA = re.compile(r'="([^"]*)"')  # how spreadsheets are made to keep leading zeros
_QUOTED = r' *"[^"]*(?:""[^"]*)*" *'


class Delimited(Grid):
    def __init__(self, path: str, encoding: str | None) -> None:
        super().__init__(path)
        csv.field_size_limit(max(csv.field_size_limit(), 10**8))
        self._text = TextFile(self, encoding)
        head = list(islice(self._text, HEAD_LINES))
        if head and head[0].startswith(("PK\x03\x04", "\xd0\xcf\x11\xe0", "\x1f\u2039")):
            raise UsageError(f"{path} is a spreadsheet or an archive. Give it its own extension.")
        self._stated = _SEPARATOR_LINE.fullmatch(head[0]) if head else None
        self._separator = separator = self._stated[1] if self._stated else _find_separator(head)
        self._path_list = separator == " " and not self._stated
        # Unlike CSV, these are often written with no quoting, and a quote is then just a character.
        literal = separator in "\t|" and _quotes_are_text(self._text, separator)
        self._quoting = not literal and not self._path_list
        self._well_formed = _row_pattern(separator, f'(?! *")[^{re.escape(separator)}\n]*')
        self.decimal_comma = separator != ","
        self.grouping_point = separator == ";"
        self.kind = f"text separated by {_SEPARATORS.get(separator, repr(separator))}"
        self.kind += ", in which quotes are part of the text" * literal
        self.find_columns()

    def lines(self) -> Iterator[GridRow]:
        number = 1
        try:
            for raw, cells in _records(self._text, self._separator, self._quoting):
                if self._path_list:
                    cells = raw[0].rsplit(None, 1)
                elif self._stated and number == 1:
                    cells = []
                fault = ""
                if self._quoting and cells and '"' in raw[0]:
                    cells, fault = self._check_quotes(number, raw, cells)
                cells = [cell.strip() for cell in cells]
                cells = [_FORMULA.sub(r"\1", c) if c.startswith('="') else c for c in cells]
                yield GridRow(number, cells, len(raw), fault)
                number += len(raw)
        except csv.Error:  # a cell of over 100 million characters
            raise self._open_quote(number) from None

    def _check_quotes(self, number: int, raw: list[str], cells: list[str]) -> tuple[list[str], str]:
        """The csv module forgives a stray quote, by dropping it or by swallowing the rows below."""
        separator = self._separator
        pieces = raw[0].rstrip("\n").split(separator)
        if not self._well_formed.fullmatch("".join(raw)):
            if len(raw) > 1:
                raise self._open_quote(number)
            if len(pieces) != len(cells) or any(p.count('"') % 2 for p in pieces):
                return cells, 'a quote opens a cell, and none closes it. Write a quote as ""'
            whole = [bool(re.fullmatch(_QUOTED, piece)) for piece in pieces]
            return [c if w else p for c, w, p in zip(cells, whole, pieces, strict=True)], ""
        if len(raw) > 1:
            below = [line.split(separator) for cell in cells for line in cell.split("\n")[1:]]
            if any(len(row) > 1 or len(cells) == 1 for row in below) and any(
                names_a_file(part.strip(' "')) for row in below for part in row
            ):
                raise self._open_quote(number)
            if _looks_like_rows(raw, cells, separator):
                self.warnings.setdefault(
                    "quote",
                    f"{self.path}, lines {number} to {number + len(raw) - 1} look like rows, but "
                    'quotes make them one. If those quotes are text, write each as "" in quotes.',
                )
        return cells, ""

    def _open_quote(self, number: int) -> UsageError:
        return UsageError(
            f"{self.path}, line {number}: a quote opens a cell here, and takes in the lines below. "
            'Close it, or if it is part of the text, write it as "" within a quoted cell.'
        )


def _records(
    lines: Iterable[str], separator: str, quoting: bool = True
) -> Iterator[tuple[list[str], list[str]]]:
    """Each row's lines, and its cells."""
    taken: list[str] = []

    def take() -> Iterator[str]:
        for line in filter(None, lines):
            taken.append(line.replace("\0", ""))
            yield taken[-1]

    rule: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    for cells in csv.reader(take(), delimiter=separator, quoting=rule, skipinitialspace=True):
        raw, taken = taken, []
        yield raw, cells


def _row_pattern(separator: str, unquoted: str) -> re.Pattern[str]:
    cell = f"(?:{_QUOTED}|{unquoted})"
    return re.compile(rf"{cell}(?:{re.escape(separator)}{cell})*\n?")


def _looks_like_rows(raw: list[str], cells: list[str], separator: str) -> bool:
    """Whether each line of a row that spans several would be a whole row by itself."""
    widths = {line.count(separator) + 1 for line in raw if line.strip()}
    return len(widths) == 1 and widths.pop() >= len(cells)


def _quotes_are_text(lines: Iterable[str], separator: str) -> bool:
    """Whether the quotes stand where no program that quotes its cells would have put them."""
    as_programs_write = _row_pattern(separator, f'(?:="[^"]*"|[^"\n{re.escape(separator)}]*)')
    needless: set[int] = set()  # columns with a cell that is quoted for no reason
    bare: set[int] = set()  # and those with a cell that is not quoted
    needed = swallows = False
    rows = 0
    try:
        for raw, cells in _records(lines, separator):
            if len(cells) < 2 and raw[0].startswith("#"):
                continue
            rows += any(cells)
            if '"' in raw[0] and not as_programs_write.fullmatch("".join(raw)):
                return True
            if rows == 1:  # the header
                if raw[0].startswith('"'):
                    return False
            elif len(raw) > 1 and _looks_like_rows(raw, cells, separator):
                swallows = True
            elif len(raw) > 1 or len(pieces := raw[0].split(separator)) != len(cells):
                needed = needed or bool(cells)
            else:
                for column, (piece, cell) in enumerate(zip(pieces, cells, strict=True)):
                    if not piece.lstrip().startswith('"'):
                        bare.update([column] if cell.strip() not in ("", "NA") else [])
                    elif '"' in cell:
                        needed = True
                    elif cell and "," not in cell and ";" not in cell:  # Excel quotes those
                        needless.add(column)
    except csv.Error:
        return True
    return not needed and (swallows or bool(needless & bare))


def _find_separator(head: list[str]) -> str:
    """The one that splits the most rows into the same number of cells."""
    lines = [line for line in head if line.strip()]
    if lines and _TEXT_ALONE.fullmatch(lines[0]):
        return "\t"  # a single column, whose commas are text

    def score(separator: str) -> tuple[int, int]:
        scores = [(0, 0)]
        for quoting in (True, False) if separator in "\t|" else (True,):
            widths = [len(cells) for _, cells in _records(lines, separator, quoting)]
            for width, rows in Counter(widths).items():
                if width > 1 and (3 * rows > len(lines) or rows == len(widths) > 1):
                    scores.append((rows, width))
        return max(scores)

    best = max(_SEPARATORS, key=score)
    pairs = [line.rsplit(None, 1) for line in lines if best not in line.rsplit(None, 1)[-1]]
    labelled = sum(len(pair) == 2 and names_a_file(pair[0]) for pair in pairs)
    if 2 * labelled >= len(lines) > 0 and labelled > score(best)[0]:
        return " "  # `path label`, in which the path may have spaces too
    return best if score(best)[0] else ","
