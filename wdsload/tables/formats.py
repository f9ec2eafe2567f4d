"""Choosing a table's reader by its extension."""

import re
from collections.abc import Collection

from wdsload.storage import basename
from wdsload.tables.delimited import Delimited
from wdsload.tables.grid import IsData
from wdsload.tables.json_rows import JsonRows
from wdsload.tables.spreadsheets import Spreadsheet
from wdsload.tables.table import Table

_NAME = re.compile(
    r".+\.(?:(?P<parquet>parquet|pq)|(?P<sheet>xls[xmb]?|ods)"
    r"|(?:(?P<json>jsonl|ndjson|json)|csv|tsv|tab|txt|lst|list)(?:\.gz)?)",
    re.IGNORECASE | re.DOTALL,
)


def is_table(url: str) -> bool:
    return bool(_NAME.fullmatch(basename(url)))


def read_table(
    path: str,
    encoding: str | None = None,
    *,
    typed: Collection[str] = (),
    is_data: IsData | None = None,
) -> Table:
    """Opens a local file. One of an unknown extension is taken for CSV.

    `typed` are the columns whose type the user gave. Without `is_data`, a header is required.
    """
    match = _NAME.fullmatch(path)
    if match and match["parquet"]:
        from wdsload.tables.parquet import Parquet  # pyarrow is slow to import

        return Parquet(path)
    if match and match["sheet"]:
        return Spreadsheet(path, is_data)
    if match and match["json"]:
        return JsonRows(path, encoding)
    return Delimited(path, encoding, typed, is_data)
