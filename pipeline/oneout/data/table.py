"""From the bytes of a CSV file to features and a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from oneout.arrays import Array, Mask
from oneout.data.cells import Mark
from oneout.data.classes import Positive, class_names, label
from oneout.data.columns import Column
from oneout.data.decimals import find_mark
from oneout.data.doubts import index_notices, missing_code_notices
from oneout.data.selection import default_features, find_column, named_features
from oneout.data.sheet import read_sheet
from oneout.data.text import decode
from oneout.data.words import counted, listing, on_lines
from oneout.errors import Refused


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of a file, in its order. Each `why_no_…` gives a remedy, or is empty if none is needed."""

    x: Array  # (rows, features), not standardised
    features: tuple[str, ...]
    values: Array | None  # (rows,), for regression losses; the labels, if the target is text
    labels: Array | None  # (rows,) of ±1, for classification losses
    why_no_values: str
    why_no_labels: str
    notices: tuple[str, ...]


def read_table(
    content: bytes,
    name: str,
    *,
    target: str,
    features: Sequence[str] | None = None,
    missing: Literal["refuse", "drop"] = "refuse",
    positive: Positive = None,
    decimal: Mark | None = None,
) -> Table:
    """Read a CSV file, called `name` in messages. The keywords are those of the `dataset` problem."""
    sheet = read_sheet(decode(content, name), name, target)
    outcome = find_column(sheet.columns, target, "problem.target")
    if features is None:
        inputs, left_out = default_features(sheet.columns, outcome)
    else:
        inputs, left_out = named_features(sheet.columns, outcome, features), []
    numeric = [*inputs, outcome] if outcome.is_numeric else inputs
    mark, grouping = (decimal, []) if decimal else find_mark(sheet.columns, numeric, sheet.delimiter)

    numbers = {
        column: column.numbers(mark, "Or leave the column out of problem.features.") for column in inputs
    }
    if outcome.is_numeric:
        numbers[outcome] = outcome.numbers(mark)
    gaps = {column: np.isnan(cells) for column, cells in numbers.items()}
    classes = numbers[outcome].tolist() if outcome.is_numeric else class_names(outcome)
    gaps.setdefault(outcome, np.array([each is None for each in classes]))
    keep, dropped = _complete_rows(gaps, missing)

    notices = [*sheet.notices, *left_out, *grouping, *dropped]
    for column in numeric:
        notices += missing_code_notices(column, numbers[column])
    for column in inputs:
        notices += index_notices(column, numbers[column])

    kept = [each for each in compress(classes, keep) if each is not None]
    labels, reason = label(outcome, kept, positive, mark)
    values = numbers[outcome][keep] if outcome.is_numeric else labels
    if labels is not None:
        notices.append(reason)
        if not outcome.is_numeric:
            notices.append(f"{name}: {outcome.name!r} is text, so regression losses fit its labels of ±1.")
    return Table(
        x=np.column_stack([numbers[column][keep] for column in inputs]),
        features=tuple(column.name for column in inputs),
        values=values,
        labels=labels,
        why_no_values=f"{reason} Regression fits a text target by its labels." if values is None else "",
        why_no_labels=reason if labels is None else "",
        notices=tuple(notices),
    )


def _complete_rows(gaps: dict[Column, Mask], missing: str) -> tuple[Mask, list[str]]:
    """The rows that have no gap in any column, and a notice of the others."""
    incomplete = np.any(list(gaps.values()), axis=0)
    if not incomplete.any():
        return ~incomplete, []
    row = int(incomplete.argmax())
    first = next(column for column, gap in gaps.items() if gap[row])
    columns = listing([repr(column.name) for column, gap in gaps.items() if gap.any()])
    lines = list(compress(first.lines, incomplete))
    extent = f"{len(lines):,} of {counted(len(incomplete), 'row')} with missing cells ({on_lines(lines)})"
    if incomplete.all():
        empty = listing([repr(column.name) for column, gap in gaps.items() if gap.all()])
        raise Refused(
            f"{first.file}: every row has a missing cell, in {empty or columns}. "
            "Fill them in, or choose other columns in problem.features and problem.target."
        )
    if missing != "drop":
        raise Refused(
            f"{first.cite(row)} is a missing value. The file has {extent}. "
            'Fill them in, or set problem.missing = "drop" to leave those rows out.'
        )
    return ~incomplete, [f"{first.file}: dropped {extent}, in {columns}."]
