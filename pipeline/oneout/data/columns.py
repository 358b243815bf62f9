"""A column of cells, and its reading as numbers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oneout.arrays import Array
from oneout.data.cells import INFINITY, MISSING_NUMBER, NUMBER, OTHER, Mark, count_numbers, number
from oneout.data.words import quoted
from oneout.errors import Refused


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
    def characters(self) -> str:
        """All the cells in one string, to search them at once."""
        return "".join(self.cells)

    @cached_property
    def present(self) -> list[str]:
        """The cells that do not stand for a missing number."""
        return [cell for cell in self.cells if cell.lower() not in MISSING_NUMBER]

    @cached_property
    def is_numeric(self) -> bool:
        """Whether at least half of the cells that are present were meant as numbers."""
        if not self.present:
            return False
        return self._plain_numbers is not None or 2 * count_numbers(self.present) >= len(self.present)

    def numbers(self, mark: Mark, remedy: str = "") -> Array:
        """Finite values, with NaN for missing cells. Any other cell is refused, with `remedy` added."""
        values = self._convert(mark)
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

    def _convert(self, mark: Mark) -> Array:
        """`number` of every cell."""
        if self._plain_numbers is None or OTHER[mark] in self.characters:
            return np.array([number(cell, mark) for cell in self.cells])
        if len(self.present) == len(self.cells):
            return self._plain_numbers
        values = np.full(len(self.cells), np.nan)
        values[[cell.lower() not in MISSING_NUMBER for cell in self.cells]] = self._plain_numbers
        return values

    @cached_property
    def _plain_numbers(self) -> Array | None:
        """The present cells, with either mark as a decimal one, if `float` can read them all."""
        # Over these characters `float` accepts no more than `number` does, and is several times faster.
        if re.fullmatch(r"[-+0-9eE.,]*", "".join(self.present)):
            with suppress(ValueError):
                return np.array([float(cell.replace(",", ".")) for cell in self.present])
        return None
