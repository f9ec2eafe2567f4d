"""Reading tables as people save them: CSV, JSON Lines, Parquet and spreadsheets.

`read_table` streams the rows of a manifest for packing. `read_arrow` gives a whole table with typed
columns, for joins.
"""

from wdsload.tables.cells import ColumnType, find_types
from wdsload.tables.formats import holds_table, is_table, read_arrow, read_table
from wdsload.tables.table import BadRow, Row, Table, column_name, names_a_file

__all__ = [
    "BadRow",
    "ColumnType",
    "Row",
    "Table",
    "column_name",
    "find_types",
    "holds_table",
    "is_table",
    "names_a_file",
    "read_arrow",
    "read_table",
]
