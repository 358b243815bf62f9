"""Choosing the target and the features among the columns."""

import re
from collections import Counter
from collections.abc import Sequence

from oneout.data.columns import Column
from oneout.data.words import counted, listing, matches, quoted
from oneout.errors import Refused, suggest

NAMELESS = re.compile(r"|Unnamed: \d+")  # the second is what pandas makes of the first


def find_column(columns: Sequence[Column], wanted: str, key: str) -> Column:
    """The one column that the study's `key` means by `wanted`."""
    file, names = columns[0].file, [column.name for column in columns]
    match matches(wanted, names):
        case [position]:
            return columns[position]
        case []:
            raise Refused(f"{file} has no column {wanted!r} ({key}). {suggest(wanted, filter(None, names))}")
        case several:
            found = listing([f"{names[i]!r} (column {i + 1})" for i in several])
            raise Refused(f"{file}: {wanted!r} ({key}) fits {found}. Spell it exactly, or rename a column.")


def named_features(columns: Sequence[Column], target: Column, wanted: Sequence[str]) -> list[Column]:
    """The columns that `problem.features` lists, in its order."""
    chosen = [find_column(columns, name, "problem.features") for name in wanted]
    if not chosen:
        raise Refused(f"{target.file}: problem.features is empty. List some columns, or remove the key.")
    if target in chosen:
        raise Refused(
            f"{target.file}: {target.name!r} is problem.target, so it cannot be a feature. "
            "Remove it from problem.features."
        )
    if twice := _repeated(chosen):
        raise Refused(f"{target.file}: problem.features lists {twice!r} more than once. List it once.")
    return chosen


def default_features(columns: Sequence[Column], target: Column) -> tuple[list[Column], list[str]]:
    """The named numeric columns besides the target, and notices of those left out."""
    chosen: list[Column] = []
    left_out: dict[str, list[str]] = {"text column": [], "empty column": [], "nameless column": []}
    for position, column in enumerate(columns, start=1):
        if column is target:
            continue
        if NAMELESS.fullmatch(column.name):
            if column.present:
                left_out["nameless column"].append(f"column {position}")
        elif column.is_numeric:
            chosen.append(column)
        elif column.present:
            left_out["text column"].append(f"{column.name!r} (such as {quoted(column.present[0])})")
        else:
            left_out["empty column"].append(repr(column.name))
    notices = [
        f"{target.file}: left out {counted(len(names), kind)}: {listing(names)}."
        for kind, names in left_out.items()
        if names
    ]
    if not chosen:
        advice = "Add one, or code a text column as numbers."
        raise Refused(
            " ".join([f"{target.file} has no numeric column for problem.features.", advice, *notices])
        )
    if twice := _repeated(chosen):
        raise Refused(
            f"{target.file} has several columns named {twice!r}. "
            "Rename them, or list other columns in problem.features."
        )
    return chosen, notices


def _repeated(columns: Sequence[Column]) -> str | None:
    [(name, count)] = Counter(column.name for column in columns).most_common(1)
    return name if count > 1 else None
