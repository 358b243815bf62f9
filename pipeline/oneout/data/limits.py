"""The largest input that is read."""

MAX_BYTES = 200_000_000
MAX_CELLS = 20_000_000  # each is a Python string while the file is read
MAX_COLUMNS = 100_000
MAX_TITLE_LINES = 100
