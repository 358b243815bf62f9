"""Telling a decimal mark from a thousands separator, once for the whole file."""

from collections.abc import Iterator, Sequence
from itertools import islice

from oneout.data.cells import NUMBER, OTHER, Mark
from oneout.data.columns import Column
from oneout.data.words import quoted
from oneout.errors import Refused


def find_mark(columns: Sequence[Column], used: Sequence[Column], delimiter: str) -> tuple[Mark, list[str]]:
    """The decimal mark and its notices. Any column can settle it: 39,1 shows that 3.750 is 3750."""
    numeric = [column for column in columns if column.is_numeric]
    proofs = {mark: found for mark in OTHER if (found := next(_proofs(numeric, mark), None))}
    if len(proofs) == 2:
        (column, row), (rival, rival_row) = proofs[","], proofs["."]
        raise Refused(
            f"{column.cite(row)} has a decimal comma, but {quoted(rival.cells[rival_row])} in column "
            f"{rival.name!r} on line {rival.lines[rival_row]} has a decimal point. Use one mark throughout "
            "or, if one of these columns is left out of problem.features, set problem.decimal."
        )
    if proofs:
        [(mark, (witness, at))] = proofs.items()
        return mark, [
            f"{column.cite(row)} is read with {OTHER[mark]!r} between thousands, since "
            f"{quoted(witness.cells[at])} on line {witness.lines[at]} has the decimal mark {mark!r}."
            for column, row in islice(_numbers_with(OTHER[mark], used, mark), 1)
        ]
    # Where commas separate the cells, a point is the decimal mark unless something shows otherwise.
    for sign in [","] if delimiter == "," else [",", "."]:
        for column, row in _numbers_with(sign, used, "."):
            raise Refused(
                f"{column.cite(row)} is ambiguous: {sign!r} may mark decimals or thousands. "
                'Set problem.decimal to "." or ",".'
            )
    return ".", []


def _proofs(columns: Sequence[Column], mark: Mark) -> Iterator[tuple[Column, int]]:
    """The cells that contain this decimal mark and are no numbers under the other."""
    for column, row in _numbers_with(mark, columns, mark):
        if not NUMBER[OTHER[mark]].fullmatch(column.cells[row]):
            yield column, row


def _numbers_with(sign: str, columns: Sequence[Column], mark: Mark) -> Iterator[tuple[Column, int]]:
    """The cells that contain `sign` and are numbers under the decimal mark `mark`."""
    for column in columns:
        if sign in column.characters:
            for row, cell in enumerate(column.cells):
                if sign in cell and NUMBER[mark].fullmatch(cell):
                    yield column, row
