"""What an .xlsx sheet shows that its values lack. The library that reads them gives no more."""

import posixpath
import re
import zipfile
from xml.etree import ElementTree

_CELL = re.compile(
    rb'<c r="([A-Z]+)([0-9]+)"([^>]*)(?<!/)>(<f[^>]*/>|<f[^>]*>[^<]*</f>)?(<v>[^<]*)?'
)
_STYLE = re.compile(rb' s="([0-9]+)"')
_NOT_A_NUMBER = re.compile(rb' t="(?!n")')
_LITERAL = re.compile(r'"[^"]*"|\[[^\]]*\]|\\.')
_PADDING = re.compile(r"[^.;Ee0]*0[^.;Ee0]*0")  # two digits that are always shown, before any point
_RELATION = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"


def markup_warnings(path: str, sheet: str) -> dict[str, str]:
    """Warnings by kind. Other formats of workbook give none."""
    try:
        with zipfile.ZipFile(path) as book:
            workbook = ElementTree.fromstring(book.read("xl/workbook.xml"))
            markup = book.read(_sheet_part(book, workbook, sheet))
            padding = _padding_styles(book)
    except (zipfile.BadZipFile, KeyError, ElementTree.ParseError):
        return {}
    if not padding and b"</f>" not in markup:
        return {}
    # A program that cannot calculate saves no result or a 0, and asks Excel to do it on opening.
    stale = workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    no_results = (None, b"<v>", b"<v>0") if stale else (None, b"<v>")
    formulas: dict[bytes, bytes] = {}  # the first such row of each column
    padded: dict[bytes, bytes] = {}
    for cell in _CELL.finditer(markup):
        column, row, attributes, formula, value = cell.groups()
        if formula and value in no_results and (stale or b't="str"' not in attributes):
            formulas.setdefault(column, row)
        style = _STYLE.search(attributes)
        if value and style and int(style[1]) in padding and not _NOT_A_NUMBER.search(attributes):
            padded.setdefault(column, row)
    warnings = {}
    if formulas:
        warnings["formulas"] = (
            f"{path} has formulas with no saved result, as in {_cells(formulas)}. They are read as "
            "empty, or as 0. Recalculate it in a spreadsheet program, and save it again."
        )
    if padded:
        warnings["zeros"] = (
            f"{path} shows numbers with leading zeros, as in {_cells(padded)}. They are read "
            "without them. To keep the zeros, store those cells as text, or save it as CSV."
        )
    return warnings


def _sheet_part(book: zipfile.ZipFile, workbook: ElementTree.Element, sheet: str) -> str:
    ids = {each.get("name"): each.get(_RELATION) for each in workbook.iterfind(".//{*}sheet")}
    relations = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    targets = {each.get("Id"): each.attrib["Target"] for each in relations}
    return posixpath.join("xl", targets[ids[sheet]]).lstrip("/")


def _padding_styles(book: zipfile.ZipFile) -> set[int]:
    """The styles whose number format is like 00000."""
    if "xl/styles.xml" not in book.namelist():
        return set()
    styles = ElementTree.fromstring(book.read("xl/styles.xml"))
    formats = {
        each.get("numFmtId")
        for each in styles.iterfind("{*}numFmts/*")
        if _PADDING.match(_LITERAL.sub("", each.get("formatCode", "")))
    }
    used = (style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/*"))
    return {number for number, format_id in enumerate(used) if format_id in formats}


def _cells(rows: dict[bytes, bytes]) -> str:
    return b", ".join([column + row for column, row in rows.items()][:10]).decode()
