"""What an .xlsx sheet shows that its values lack. The library that reads them gives no more."""

import posixpath
import re
import zipfile
from xml.etree import ElementTree

from wdsload.tables.faults import Fault, refusal

_CELL = re.compile(
    rb'<c r="([A-Z]+)([0-9]+)"([^>]*)(?<!/)>(<f[^>]*/>|<f[^>]*>[^<]*</f>)?(<v>[^<]*)?'
)
_STYLE = re.compile(rb' s="([0-9]+)"')
_NOT_A_NUMBER = re.compile(rb' t="(?!n")')
_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|\\.')
# Two digits that are always shown, before any point. Times such as mm:ss.00 are no numbers.
_PADDING = re.compile(r"[^.;Ee0:]*0[^.;Ee0]*0")
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def shown_cells(path: str, sheet: str) -> dict[tuple[int, int], str]:
    """Errors such as #DIV/0!, and numbers with their leading zeros, by row and column from 0.

    Other formats of workbook give none.
    """
    try:
        with zipfile.ZipFile(path) as book:
            workbook = ElementTree.fromstring(book.read("xl/workbook.xml"))
            markup = book.read(_sheet_part(book, workbook, sheet))
            padding = _padding_styles(book)
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError):
        return {}
    if not padding and b"</f>" not in markup and b' t="e"' not in markup:
        return {}
    # A program that cannot calculate saves no result or a 0, and asks Excel to do it on opening.
    stale = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    no_results = (None, b"<v>", b"<v>0") if stale else (None, b"<v>")
    shown = {}
    faults: dict[bytes, Fault] = {}  # the first of each column
    for cell in _CELL.finditer(markup):
        column, row, attributes, formula, value = cell.groups()
        where = f"{path}, cell {(column + row).decode()}"
        position = int(row) - 1, column_number(column) - 1
        text = (value or b"").removeprefix(b"<v>").decode()
        style = _STYLE.search(attributes)
        number_format = padding.get(int(style[1])) if style else None
        if formula and value in no_results and (stale or b't="str"' not in attributes):
            remedy = "Open the file in a spreadsheet program, and save it again."
            faults.setdefault(column, Fault(f"{where}: its formula has no saved result. {remedy}"))
        elif text and b' t="e"' in attributes:
            shown[position] = text
        elif text and number_format and not _NOT_A_NUMBER.search(attributes):
            if text.isdigit() and not number_format.strip("0"):
                shown[position] = text.zfill(len(number_format))
            else:
                cause = f"the format {number_format} shows zeros that the number {text} lacks"
                remedy = "Store that column as text, or save the sheet as CSV."
                faults.setdefault(column, Fault(f"{where}: {cause}. {remedy}"))
    if faults:
        raise refusal(list(faults.values()))
    return shown


def column_number(letters: bytes) -> int:
    """A is 1, and AA is 27."""
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _sheet_part(book: zipfile.ZipFile, workbook: ElementTree.Element, sheet: str) -> str:
    ids = {each.get("name"): each.get(_RELATION) for each in workbook.iterfind(".//{*}sheet")}
    relations = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    targets = {each.get("Id"): each.attrib["Target"] for each in relations}
    return posixpath.join("xl", targets[ids[sheet]]).lstrip("/")


def _padding_styles(book: zipfile.ZipFile) -> dict[int, str]:
    """The number format of each style that has one like 00000."""
    if "xl/styles.xml" not in book.namelist():
        return {}
    styles = ElementTree.fromstring(book.read("xl/styles.xml"))
    formats = {
        each.get("numFmtId"): each.attrib["formatCode"]
        for each in styles.iterfind("{*}numFmts/*")
        if _PADDING.match(_LITERAL.sub("", each.attrib["formatCode"]))
    }
    used = (style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/*"))
    return {number: formats[each] for number, each in enumerate(used) if each in formats}
