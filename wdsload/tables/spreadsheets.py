"""Excel and OpenDocument workbooks. A sheet gives what saving it as CSV would."""

import datetime
from collections.abc import Iterator
from typing import Any

from wdsload.errors import UsageError
from wdsload.tables.grid import Grid, Line


class Spreadsheet(Grid):
    unit = "row"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        try:
            import python_calamine as calamine
        except ImportError:
            raise UsageError(
                f'Reading {path} needs: pip install "wdsload[xlsx]". Or save it as CSV.'
            ) from None
        try:
            with calamine.CalamineWorkbook.from_path(path) as book:
                visible = calamine.SheetVisibleEnum.Visible
                names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
                sheets = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.height]
        except (calamine.CalamineError, OSError) as error:
            raise UsageError(
                f"{path} cannot be read as a spreadsheet ({error}). Save it again, or as CSV."
            ) from None
        self._rows = sheets[0].to_python(skip_empty_area=False) if sheets else []
        self.kind = f"the sheet {sheets[0].name!r}" if sheets else ""
        if others := [sheet.name for sheet in sheets[1:]]:
            self.warnings["sheets"] = (
                f"Only {self.kind} of {path} was read. It also has: {', '.join(others)}."
            )
        self.find_columns()

    def lines(self) -> Iterator[Line]:
        for number, cells in enumerate(self._rows, 1):
            yield Line(number, [_text(cell).strip() for cell in cells])


def _text(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return str(int(cell))
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    return str(cell)
