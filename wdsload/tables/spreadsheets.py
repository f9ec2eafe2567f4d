"""Excel and OpenDocument workbooks. A sheet gives its stored values, read as CSV cells are."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from wdsload.errors import UsageError
from wdsload.tables.grid import Grid, GridRow, IsData
from wdsload.tables.table import column_name, names_a_file
from wdsload.tables.xlsx_markup import column_number, shown_cells

MAX_CELLS = 20 * 10**6  # in a sheet, up to its last filled row and column: it is held as a grid
MAX_UNPACKED_SIZE = 500 * 10**6
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,9})"[^>]*(?<!/)>')


class Spreadsheet(Grid):
    unit = "row"
    decimal_comma = True

    def __init__(self, path: str, is_data: IsData | None) -> None:
        super().__init__(path)
        try:
            import python_calamine as calamine
        except ImportError:
            raise UsageError(
                f'Reading {path} needs: pip install "wdsload[xlsx]". Or save it as CSV.'
            ) from None
        try:
            _check_size(path)
            with calamine.CalamineWorkbook.from_path(path) as book:
                visible = calamine.SheetVisibleEnum.Visible
                names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
                sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
        except (calamine.CalamineError, OSError, zipfile.BadZipFile, zlib.error) as error:
            raise UsageError(
                f"{path} cannot be read as a spreadsheet ({error}). Save it again, or as CSV."
            ) from None
        if not sheets:
            raise UsageError(f"{path} is empty. It needs a row of column names, and rows below.")
        sheet = _only_table(path, sheets)
        self.kind = f"the sheet {sheet.name!r}"
        self._rows = sheet.to_python(skip_empty_area=False)
        for (row, column), text in shown_cells(path, sheet.name).items():
            self._rows[row][column] = text
        self.find_header(is_data)
        for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():  # None in .ods
            self._fill_down(column, top, bottom)

    def lines(self) -> Iterator[GridRow]:
        for number, cells in enumerate(self._rows, 1):
            yield GridRow(number, [_text(cell).strip() for cell in cells])

    def _fill_down(self, column: int, top: int, bottom: int) -> None:
        """A cell that is merged down several samples belongs to each, but is stored only once."""
        rows = self._rows[top : bottom + 1]
        if top < self._first - (not self.has_header) or not rows or column >= len(rows[0]):
            return  # a title, a column's name, or an empty cell outside the table
        for cells in rows[1:]:
            if cells[column] == "" and any(_text(cell).strip() for cell in cells):
                cells[column] = rows[0][column]


def _only_table(path: str, sheets: list[Any]) -> Any:
    """Beside a sheet of several columns, one of a single column of remarks is no table."""
    tables = [sheet for sheet in sheets if sheet.width > 1] or sheets
    titles = {column_name(_text(cell)) for row in tables[0].to_python(nrows=10) for cell in row}
    for sheet in sheets:
        if sheet not in tables:
            first, *rest = (_text(row[0]) for row in sheet.to_python())
            if column_name(first) in titles or any(map(names_a_file, rest)):
                tables.append(sheet)
    if len(tables) > 1:
        raise UsageError(
            f"{path} has tables on several sheets: {', '.join(sheet.name for sheet in tables)}. "
            "Hide all but one, or save each as a file of its own."
        )
    return tables[0]


def _check_size(path: str) -> None:
    """The library ends the whole process if it cannot allocate a sheet."""
    if not zipfile.is_zipfile(path):
        return
    remedy = "Delete any stray cells far from the table, or save it as CSV."
    with zipfile.ZipFile(path) as book:
        if sum(part.file_size for part in book.infolist()) > MAX_UNPACKED_SIZE:
            raise UsageError(f"{path} unpacks to over {MAX_UNPACKED_SIZE:,} bytes. {remedy}")
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, book.namelist()):
            letters, rows = set(), 0
            for cell in _FILLED_CELL.finditer(book.read(name)):
                letters.add(cell[1])
                rows = max(rows, int(cell[2]))
            if rows * max(map(column_number, letters), default=0) > MAX_CELLS:
                raise UsageError(f"A sheet of {path} spans over {MAX_CELLS:,} cells. {remedy}")


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell)
