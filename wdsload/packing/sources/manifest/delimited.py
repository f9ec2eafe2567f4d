"""CSV and its kin, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from wdsload.errors import UsageError
from wdsload.packing.records import Bad
from wdsload.packing.sources.manifest.tables import (
    Row,
    Table,
    column_names,
    find_encoding,
    text_lines,
)
from wdsload.packing.sources.names import names_a_file

_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's
_INDEX = re.compile(r"unnamed_\d+(_\d+)?|")  # what pandas and R call their row numbers
_FORMULA = re.compile(r'="([^"]*)"')  # how spreadsheets are made to keep leading zeros
_HEAD_LINES = 200


def read_delimited(path: str, encoding: str | None) -> Table:
    notes: list[str] = []
    encoding = encoding or find_encoding(path, notes)
    csv.field_size_limit(max(csv.field_size_limit(), 10**8))
    head = list(islice(text_lines(path, encoding), _HEAD_LINES))
    separator = _find_separator(head)
    header_line, header = _find_header(path, list(_cells(head, separator)))
    names = column_names(path, header)

    def parsed(quotes: bool) -> Iterator[tuple[int, list[str]]]:
        lines = islice(text_lines(path, encoding), header_line, None)
        for line, cells in _cells(lines, separator, quotes):
            yield header_line + line, cells

    # Tab-separated files are often written with no quoting, and a quote is then just a character.
    quotes = separator != "\t" or not any(_swallowed(c, names, "\t") for _, c in parsed(True))

    def rows(_: bool) -> Iterator[Row | Bad]:
        for line, cells in parsed(quotes):
            where = f"{path}, line {line}"
            if cells == header or (cells[0].startswith("#") and not any(cells[1:])):
                continue
            if _swallowed(cells, names, separator):
                raise UsageError(f"{where}: a quote opens here and does not close. Mend it.")
            if any(cells[len(names) :]):
                yield Bad(
                    where,
                    f"it has {len(cells)} cells under {len(names)} column names. A cell with "
                    f"{_SEPARATORS.get(separator, 'separators')} in it needs quotes",
                )
                continue
            cells += [""] * (len(names) - len(cells))
            pairs = list(zip(names, cells, strict=False))
            if any(cell and not cell.isdigit() for name, cell in pairs[1:] if not name):
                yield Bad(where, "it has a cell in a column that has no name")
                continue
            yield (
                where,
                {
                    name or "column1": cell or None
                    for name, cell in pairs
                    if not _INDEX.fullmatch(name) or (cell and not cell.isdigit())
                },
            )

    kind = f"text separated by {_SEPARATORS.get(separator, repr(separator))}"
    return Table(kind, rows, all_text=True, decimal_comma=separator != ",", notes=notes)


def _cells(
    lines: Iterable[str], separator: str, quotes: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    lines = (line.replace("\0", "") for line in lines)
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
    line = 1
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield line, [_FORMULA.sub(r"\1", c) if c.startswith('="') else c for c in cells]
        line = reader.line_num + 1


def _swallowed(cells: list[str], names: list[str], separator: str) -> bool:
    """Whether a stray quote has taken the rows below into one cell."""
    for cell in cells:
        if "\n" in cell:
            later = [line.split(separator) for line in cell.split("\n")[1:]]
            if any(len(row) > 1 or len(names) == 1 for row in later) and any(
                names_a_file(part.strip(' "')) for row in later for part in row
            ):
                return True
    return False


def _find_separator(head: list[str]) -> str:
    """The one that splits the most rows into the same number of cells."""
    if head and (stated := _SEPARATOR_LINE.fullmatch(head[0])):
        return stated[1]

    def score(separator: str) -> tuple[int, int]:
        widths = Counter(len(cells) for _, cells in _cells(head, separator) if len(cells) > 1)
        return max(((rows, width) for width, rows in widths.items()), default=(0, 0))

    best = max(_SEPARATORS, key=score)
    return best if 3 * score(best)[0] > sum(1 for line in head if line.strip()) else ","


def _find_header(path: str, rows: list[tuple[int, list[str]]]) -> tuple[int, list[str]]:
    """Titles and remarks may stand above it. It is the last full row before files are named."""
    rows = [(line, cells) for line, cells in rows if not _SEPARATOR_LINE.match(cells[0] + " ")]
    if not rows:
        raise UsageError(f"{path} is empty. It needs a row of column names, and a row a sample.")
    filled = [sum(map(bool, cells)) for _, cells in rows]
    usual = Counter(filled[len(filled) // 2 :]).most_common(1)[0][0]
    wide = [n for n, count in enumerate(filled) if count >= max(min(2, usual), usual - 1)]
    data = next((n for n in wide if any(map(names_a_file, rows[n][1]))), None)
    if data == wide[0]:
        raise UsageError(
            f"{path}, line {rows[data][0]}: this names a file, and no row above it names the "
            "columns. Add one, such as: image,label"
        )
    above = [n for n in wide if data is None or n < data][:10]
    # A row with a number in it is data. Among the rest, a title is no fuller than the header.
    wordy = [n for n in above if not any(cell.isdigit() for cell in rows[n][1])] or above
    most = max(filled[n] for n in wordy)
    fullest = [n for n in wordy if filled[n] == most]
    chosen = fullest[-1] if data is not None and data <= above[-1] + 1 else fullest[0]
    return rows[chosen]
