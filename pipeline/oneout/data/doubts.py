"""Notices about numbers that were read correctly but may not be measurements."""

import re

import numpy as np

from oneout.arrays import Array
from oneout.data.columns import Column

IDENTIFIER = re.compile(r"(.*[\W_])?(id|idx|index|row|rowid|no|nr)\.?", re.IGNORECASE)
MISSING_CODES = (-99999, -9999, -999, -99, 9999, 99999)


def index_notices(column: Column, values: Array) -> list[str]:
    """A notice if a feature counts the rows, or has an identifier's name and whole values."""
    counts_rows = len(values) > 3 and np.all(np.diff(np.sort(values)) == 1)
    if counts_rows or (IDENTIFIER.fullmatch(column.name) and np.all(values == np.round(values))):
        return [
            f"{column.file}: {column.name!r} looks like a row number or an identifier, and is used as a "
            "feature. To leave it out, list the other columns in problem.features."
        ]
    return []


def missing_code_notices(column: Column, values: Array) -> list[str]:
    """A notice if a column's least or greatest value is a customary code for a missing one."""
    extremes = np.nanmin(values), np.nanmax(values)
    return [
        f"{column.cite(int(np.argmax(values == code)))} is used as a number. "
        "If it stands for a missing value, leave such cells empty."
        for code in MISSING_CODES
        if code in extremes
    ]
