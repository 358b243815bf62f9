"""Users' data: CSV files as people save them, and arrays. What cannot be read for certain is refused."""

from oneout.data.rows import Observations, from_arrays
from oneout.data.table import read_table

MAX_BYTES = 200_000_000  # of a file, or of an array in float64

__all__ = ["MAX_BYTES", "Observations", "from_arrays", "read_table"]
