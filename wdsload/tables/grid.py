"""Tables whose cells are text under a row of column names, as in CSV and spreadsheets."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from wdsload.errors import UsageError
from wdsload.tables.table import BadRow, Row, Table, column_name, names_a_file

HEAD_LINES = 200  # looked at to find the header

_ROW_NUMBER = re.compile(r"0|[1-9][0-9]*|")
_UNNAMED = re.compile(r"unnamed_\d+(_\d+)?|")  # what pandas and R call their row numbers
_USUAL_NAME = re.compile(
    r"(\w*_)?(image|img|photo|audio|video|mask|path|filepath|file|filename|name|key|u?id|label"
    r"|class|category|target|caption|text|sentence|transcript)s?"
)
_PATH = re.compile(r".*\.[A-Za-z][A-Za-z0-9]{1,4}|\S*[/\\]\S*")


class GridRow(NamedTuple):
    """One row of cells. A quoted cell can make it span several lines of a text file."""

    number: int
    cells: list[str]
    span: int = 1
    fault: str = ""


class Grid(Table):
    """A subclass gives `lines`, blank ones too, and then calls `find_columns`."""

    all_text = True
    unit = "line"

    def lines(self) -> Iterator[GridRow]:
        raise NotImplementedError

    def find_columns(self) -> None:
        head = list(islice((line for line in self.lines() if any(line.cells)), HEAD_LINES))
        if not head:
            raise UsageError(
                f"{self.path} is empty. It needs a row of column names, and a row for each sample."
            )
        at, is_header = _find_header([line.cells for line in head])
        self._first, body = head[at].number, [line.cells for line in head[at + is_header :]]
        self._header = head[at].cells if is_header else None
        self._names = self.name_columns(self.path, self._header or self._invent_header(body))
        self._starts_with_file = 2 * sum(names_a_file(cells[0]) for cells in body) > len(body)
        self._unnamed: set[int] = set()  # columns that are empty, or hold row numbers
        for column, name in enumerate(self._names):
            cells = [row[column] for row in body if row[column:] and row != self._header]
            cells = [cell for cell in cells if not cell.startswith("#")]
            if _UNNAMED.fullmatch(name) and all(map(_ROW_NUMBER.fullmatch, cells)):
                self._unnamed.add(column)
                if any(cells):
                    self.kind += f", with row numbers in column {column + 1} that are left out"
            elif not name and column == 0:
                self._names[0] = self.titles["column1"] = "column1"
            elif not name:
                self._unnamed.add(column)
        for line in head[:at]:
            if sum(map(bool, line.cells)) > 1 and not line.cells[0].startswith("#"):
                self.warnings["title"] = (
                    f"{self._where(line.number)} was taken for a title, and {self.unit} "
                    f"{self._first} for the start of the table."
                )

    def rows(self, with_files: bool = True) -> Iterator[Row | BadRow]:
        self.inputs.clear()
        for line in self.lines():
            role = self._role(line)
            self.inputs[role.format(self.unit + "s")] += line.span
            if role == "{} of samples":
                yield self._row(line)

    def _role(self, line: GridRow) -> str:
        cells = line.cells
        if not any(cells):
            return "blank {}"
        if line.number < self._first:
            return "{} above the table"
        if cells == self._header:
            return "{} of column names"
        remark = (
            cells[0].startswith(("#", "```")) and not any(cells[1:]) and not names_a_file(cells[0])
        )
        # One that could be a whole row is a row, and the hash is part of its text.
        if remark and (len(cells) < len(self._names) or self._starts_with_file):
            note = f"{self._where(line.number)} was taken for a comment, and left out."
            self.warnings.setdefault("comment", note)
            return "{} of comments"
        return "{} of samples"

    def _row(self, line: GridRow) -> Row | BadRow:
        where, names, cells = self._where(line.number), self._names, line.cells
        if line.fault:
            return BadRow(where, line.fault)
        if any(cells[len(names) :]):
            return BadRow(
                where,
                f"it has {len(cells)} cells under {len(names)} column names. A cell that holds "
                "the separator needs quotes, and R's write.table needs row.names=FALSE",
            )
        if any(names[len(cells) :]):
            note = f"{where} has fewer cells than there are columns. The rest count as empty."
            self.warnings.setdefault("short", note)
        row = {}
        for column, name in enumerate(names):
            cell = cells[column] if column < len(cells) else ""
            if column not in self._unnamed:
                row[name] = cell or None
            elif not _ROW_NUMBER.fullmatch(cell):
                return BadRow(where, f"it has a cell in column {column + 1}, which has no name")
        return where, row

    def _invent_header(self, rows: list[list[str]]) -> list[str]:
        """For a list of paths, each perhaps with a label of one word."""
        width = max(sum(map(bool, cells)) for cells in rows[:1])
        labels = [cells[1] for cells in rows if cells[1:]]
        if width > 2 or any(" " in label or names_a_file(label) for label in labels):
            raise UsageError(
                f"{self._where(self._first)}: this names a file, and no row above it names the "
                "columns. Add one, such as: image,label"
            )
        self.kind += ", with no column names"
        return ["path", "label"][:width]

    def _where(self, number: int) -> str:
        return f"{self.path}, {self.unit} {number}"


def _find_header(rows: list[list[str]]) -> tuple[int, bool]:
    """The table's first row, below any titles and remarks, and whether it names the columns."""
    lower = rows[len(rows) // 2 :]
    width = Counter(map(len, lower)).most_common(1)[0][0]
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = Counter(filled[len(rows) // 2 :]).most_common(1)[0][0]
    wide = [n for n, count in enumerate(filled) if count >= max(min(2, usual), usual - 1)]
    with_files = [n for n in wide if any(map(names_a_file, rows[n]))]
    above = [n for n in wide if not with_files or n < with_files[0]][:10]
    if not above:
        return wide[0], False
    lists_files = 2 * len(with_files) > len(wide) - len(above)
    files = (
        [c for c, cell in enumerate(rows[with_files[0]]) if names_a_file(cell)]
        if lists_files
        else []
    )

    def is_usual(cell: str) -> bool:
        return "/" not in cell and bool(_USUAL_NAME.fullmatch(column_name(cell)))

    def is_data(n: int) -> bool:
        """A path with an extension that we do not know, where the rows below have paths."""
        cells = (cell for column, cell in enumerate(rows[n]) if column in files)
        return any(_PATH.fullmatch(cell) and not is_usual(cell) for cell in cells)

    def likeness(n: int) -> tuple[int, ...]:
        cells = rows[n]
        return (
            not is_data(n),
            min(filled[n] + (not cells[0]), width),  # a column of row numbers has no name
            not cells[0].startswith("#"),
            any(map(is_usual, cells)),
            not any(cell.isdigit() for cell in cells),
            -sum(" " in cell for cell in cells) if files else 0,
        )

    best = max(above, key=likeness)  # the first, among equals
    return (above[0], False) if is_data(best) else (best, True)
