"""Reading tables as people save them: CSV, JSON Lines, Parquet and spreadsheets.

`read_table` streams the rows of a manifest for packing. `read_arrow` gives a whole table with typed
columns, for joins. What fits none of the rules in docs/tables.md is refused.
"""

from wdsload.tables.cells import ColumnType, as_text, check_types, find_types
from wdsload.tables.faults import Fault, TableError, refusal
from wdsload.tables.formats import is_table, read_table
from wdsload.tables.table import BadRow, Row, Table, column_name, has_usual_name, names_a_file
from wdsload.tables.to_arrow import holds_table, read_arrow

__all__ = [
    "BadRow",
    "ColumnType",
    "Fault",
    "Row",
    "Table",
    "TableError",
    "as_text",
    "check_types",
    "column_name",
    "find_types",
    "has_usual_name",
    "holds_table",
    "is_table",
    "names_a_file",
    "read_arrow",
    "read_table",
    "refusal",
]
