"""CSV files as people save them, read from bytes. What cannot be read for certain is refused."""

from oneout.data.limits import MAX_BYTES, MAX_CELLS, MAX_COLUMNS
from oneout.data.table import Table, read_table
from oneout.data.text import decode

__all__ = ["MAX_BYTES", "MAX_CELLS", "MAX_COLUMNS", "Table", "decode", "read_table"]
