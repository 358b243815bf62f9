"""A column of cells, and its reading as numbers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse

import numpy as np

from oneout.arrays import Array
from oneout.errors import Refused
from oneout.tables.cells import INFINITY, MISSING_NUMBER, NUMBER, NUMBER_LIKE, Mark, number
from oneout.tables.words import quoted


@dataclass(frozen=True, eq=False)
class Column:
    """The cells under one name, with the lines of `file` that they come from."""

    file: str
    name: str
    cells: Sequence[str]
    lines: Sequence[int]

    def cite(self, row: int) -> str:
        return f"{self.file}, line {self.lines[row]}: {quoted(self.cells[row])} in column {self.name!r}"

    @cached_property
    def present(self) -> list[str]:
        """The cells that do not stand for a missing number."""
        return [cell for cell in self.cells if cell.lower() not in MISSING_NUMBER]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether at least half of the cells that are present were meant as numbers."""
        words = list(filterfalse(NUMBER_LIKE.fullmatch, self.present))
        return bool(self.present) and 2 * len(words) <= len(self.present)

    def numbers(self, mark: Mark, remedy: str = "") -> Array:
        """Finite values, with NaN for missing cells. Any other cell is refused, with `remedy` added."""
        values = _convert(self.cells, mark)
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            cell = self.cells[row]
            if cell.lower() in MISSING_NUMBER:
                continue
            if np.isinf(values[row]) or INFINITY.fullmatch(cell):
                fault = "is infinite. Give a finite number, or leave the cell empty."
            elif any(pattern.fullmatch(cell) for pattern in NUMBER.values()):
                fault = f"is not a number with the decimal mark {mark!r}. Correct it, or set problem.decimal."
            else:
                fault = "is not a number. Write a bare number, without units or symbols, or leave it empty."
            raise Refused(f"{self.cite(row)} {fault} {remedy}".rstrip())
        return values


def _convert(cells: Sequence[str], mark: Mark) -> Array:
    """`number` of every cell."""
    # Over these characters `float` accepts just what `number` does, and it is several times faster.
    if re.fullmatch(rf"[-+0-9eE{mark}]*", "".join(cells)):
        with suppress(ValueError):
            return np.array([float(cell.replace(mark, ".") or "nan") for cell in cells])
    return np.array([number(cell, mark) for cell in cells])
