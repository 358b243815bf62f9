"""CSV files as people save them, read from bytes. What cannot be read for certain is refused."""

from oneout.tables.limits import MAX_BYTES, MAX_CELLS, MAX_COLUMNS
from oneout.tables.table import Table, read_table
from oneout.tables.text import decode

__all__ = ["MAX_BYTES", "MAX_CELLS", "MAX_COLUMNS", "Table", "decode", "read_table"]
