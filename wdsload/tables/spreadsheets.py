"""Excel and OpenDocument workbooks. A sheet gives its stored values, read as CSV cells are."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from wdsload.errors import UsageError
from wdsload.tables.grid import Grid, GridRow
from wdsload.tables.xlsx_markup import markup_warnings

MAX_CELLS = 20 * 10**6  # in a sheet, up to its last filled row and column: it is held as a grid
MAX_UNPACKED_SIZE = 500 * 10**6
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,9})"[^>]*(?<!/)>')


class Spreadsheet(Grid):
    unit = "row"
    decimal_comma = True

    def __init__(self, path: str) -> None:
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
        sheets.sort(key=lambda sheet: -sheet.height * sheet.width)  # notes may come first
        self._rows = sheets[0].to_python(skip_empty_area=False) if sheets else []
        self.kind = f"the sheet {sheets[0].name!r}" if sheets else ""
        if others := [sheet.name for sheet in sheets[1:]]:
            self.warnings["sheets"] = (
                f"Only the largest sheet of {path} was read, {sheets[0].name}. It also has: "
                f"{', '.join(others)}."
            )
        self.find_columns()
        self.warnings |= markup_warnings(path, sheets[0].name)
        for (top, column), (bottom, _) in sheets[0].merged_cell_ranges or ():  # None in .ods
            self._fill_down(column, top, bottom)

    def lines(self) -> Iterator[GridRow]:
        for number, cells in enumerate(self._rows, 1):
            yield GridRow(number, [_text(cell).strip() for cell in cells])

    def _fill_down(self, column: int, top: int, bottom: int) -> None:
        """A cell that is merged down several samples belongs to each, but is stored only once."""
        rows = self._rows[top : bottom + 1]
        if top < self._first - (self._header is None) or not rows or column >= len(rows[0]):
            return  # a title, a column's name, or an empty cell outside the table
        for cells in rows[1:]:
            if cells[column] == "" and any(_text(cell).strip() for cell in cells):
                cells[column] = rows[0][column]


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
            widths = (sum((c - 64) * 26**n for n, c in enumerate(each[::-1])) for each in letters)
            if rows * max(widths, default=0) > MAX_CELLS:
                raise UsageError(f"A sheet of {path} spans over {MAX_CELLS:,} cells. {remedy}")


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell)
