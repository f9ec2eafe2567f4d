"""Tables whose cells are text under a row of column names, as in CSV and spreadsheets."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import mode
from typing import NamedTuple

from wdsload.errors import UsageError
from wdsload.tables.table import BadRow, Row, Table, has_usual_name

HEAD_LINES = 200  # looked at to find the separator and the header
IsData = Callable[[list[str]], bool]  # whether these cells are a sample's, and not column names

_MOST_TITLE_LINES = 10
_ROW_NUMBER = re.compile(r"0|[1-9][0-9]*|")
_PANDAS_INDEX = re.compile(r"unnamed_\d+(_\d+)?")


class GridRow(NamedTuple):
    """One row of cells. A quoted cell can make it span several lines of a text file."""

    number: int
    cells: list[str]
    span: int = 1
    fault: str = ""


class Grid(Table):
    """A subclass gives `lines`, blank ones too, and then calls `find_header`."""

    all_text = True
    unit = "line"

    def lines(self) -> Iterator[GridRow]:
        raise NotImplementedError

    def find_header(self, is_data: IsData | None) -> None:
        head = list(islice((line for line in self.lines() if any(line.cells)), HEAD_LINES))
        if not head:
            raise UsageError(f"{self.path} is empty. It needs column names, and rows below them.")
        at = _first_row(head)
        self.has_header = not (is_data and is_data(head[at].cells))
        if self.has_header:
            titles = head[at].cells
        else:  # with no header to mark its start, only comments can stand above a list
            at = next((n for n in range(at) if not head[n].cells[0].startswith("# ")), at)
            alike = (line for line in head[at:] if len(line.cells) == len(head[at].cells))
            titles = [str(n + 1) for n in range(max(map(_width, alike)))]
            self.kind += ", with no row of column names"
        self._first, self._header = head[at].number, head[at].cells
        self._names = self.name_columns(self.path, titles)
        self._row_numbers = set()
        body = [line.cells for line in head[at + 1 :] if line.cells != self._header]
        for column, name in enumerate(self._names):
            cells = [row[column] for row in body if row[column:]]
            is_index = _PANDAS_INDEX.fullmatch(name) or (not name and column == 0)
            if is_index and all(map(_ROW_NUMBER.fullmatch, cells)):
                self._row_numbers.add(column)
                self.titles.pop(name, None)
                self._names[column] = ""
                if any(cells):
                    self.kind += f", with row numbers in column {column + 1} that are left out"
            elif not name and column == 0:
                self._names[0] = self.titles["column1"] = "column1"
        self.titles.pop("", None)

    def rows(self, with_files: bool = True) -> Iterator[Row | BadRow]:
        self.inputs.clear()
        may_repeat = self.has_header and len(self.titles) > 1  # where files were joined
        for line in self.lines():
            if not any(line.cells):
                role = "blank {}s"
            elif line.number < self._first:
                role = "{}s above the table"
            elif (self.has_header and line.number == self._first) or (
                may_repeat and line.cells == self._header
            ):
                role = "{}s of column names"
                if line.fault:
                    raise UsageError(f"{self.path}, {self.unit} {line.number}: {line.fault}.")
            else:
                role = "{}s of samples"
                yield self._row(line)
            self.inputs[role.format(self.unit)] += line.span

    def _row(self, line: GridRow) -> Row | BadRow:
        where, names, cells = f"{self.path}, {self.unit} {line.number}", self._names, line.cells
        if line.fault:
            return BadRow(where, line.fault)
        if len(cells) != len(names) and (any(cells[len(names) :]) or any(names[len(cells) :])):
            if len(cells) < len(names):
                remedy = "Every row needs all its separators. The file may have been cut short"
            else:
                remedy = "A cell that holds the separator needs quotes. R needs row.names=FALSE"
            return BadRow(
                where,
                f"the table's first row, {self.unit} {self._first}, has {len(names)} cells, and "
                f"this one has {len(cells)}. {remedy}",
            )
        row = {}
        for column, (name, cell) in enumerate(zip(names, cells, strict=False)):
            if name:
                row[name] = cell or None
            elif cell and not (column in self._row_numbers and _ROW_NUMBER.fullmatch(cell)):
                return BadRow(
                    where,
                    f"it has a cell in column {column + 1}, which has no name in the header, "
                    f"{self.unit} {self._first}. The header must be one row",
                )
        return where, row


def _width(line: GridRow) -> int:
    """Up to the last cell that is filled."""
    return max(n for n, cell in enumerate(line.cells, 1) if cell)


def _first_row(head: list[GridRow]) -> int:
    """The position of the first row that is no title and no comment."""
    usual = mode(len(line.cells) for line in reversed(head))
    start = 0
    for at, line in enumerate(head[1 : _MOST_TITLE_LINES + 1], 1):
        if line.number > head[at - 1].number + head[at - 1].span:  # below a blank line
            if _width(line) > max(map(_width, head[:at])):
                start = at
            break
    for at, line in enumerate(head[start:], start):
        is_comment = line.cells[0].startswith("#") and (len(line.cells) != usual or usual == 1)
        is_short = len(line.cells) < usual and not has_usual_name(line.cells)
        is_alone = sum(map(bool, line.cells)) == 1 and usual > 1
        if line.cells in (["text"], ["caption"]) or not (is_comment or is_short or is_alone):
            return at
    return 0
