"""From a target's classes to labels of ±1."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array
from oneout.data.cells import DASHES, MISSING, Mark, number
from oneout.data.columns import Column
from oneout.data.words import counted, listing, quoted
from oneout.errors import Refused, suggest

Class = str | float
Positive = str | float | bool | None

TRUTH = {True: ("true", "yes", "t", "y"), False: ("false", "no", "f", "n")}


class Labelling(NamedTuple):
    """Labels and a notice of which class is +1, or None and the reason why there are none."""

    labels: Array | None
    reason: str


def class_names(column: Column) -> list[str | None]:
    """The class of each row of a text target, or None where it is missing."""
    missing = MISSING if "+" in column.cells else MISSING | DASHES
    spellings: dict[str, str] = {}
    names: dict[str, str | None] = {}
    for cell in dict.fromkeys(column.cells):
        name = _tidy(cell)
        key = name.casefold()
        first = spellings.setdefault(key, name)
        if first != name and key not in {*missing, "true", "false", "yes", "no"}:
            raise Refused(
                f"{column.cite(column.cells.index(cell))} differs from {quoted(first)} only in letter case. "
                "Spell each class of problem.target one way, and give different classes different names."
            )
        names[cell] = None if key in missing else first
    return [names[cell] for cell in column.cells]


def label(column: Column, rows: Sequence[Class], positive: Positive, mark: Mark) -> Labelling:
    """+1 for the class `positive`, by default the later of two in `_order`, and −1 for the rest."""
    counts = Counter(rows)
    classes = sorted(counts, key=_order)
    subject = f"{column.file}: {column.name!r} (problem.target)"

    def census(some: Sequence[Class]) -> str:
        return listing([f"{_show(each)} ({counted(counts[each], 'row')})" for each in some])

    chosen = classes[-1] if positive is None else _find_class(classes, positive, mark, subject)
    if len(classes) == 1:
        return Labelling(None, f"{subject} is always {_show(chosen)}. Choose a target with two classes.")
    if len(classes) > 2 and positive is None:
        return Labelling(
            None,
            f"{subject} has {len(classes):,} different values: {census(classes)}. "
            "Set problem.positive to the class that is +1 against the rest.",
        )
    rest = [each for each in classes if each != chosen]
    notice = f"{subject} has the label +1 for {census([chosen])} and -1 for {census(rest)}."
    if slips := [each for each in rest if 4 * counts[each] < counts[chosen] and _resembles(each, chosen)]:
        notice += f" Check {census(slips)}: a misspelling of {_show(chosen)} counts as -1."
    return Labelling(np.array([1.0 if row == chosen else -1.0 for row in rows]), notice)


def _resembles(each: Class, chosen: Class) -> bool:
    if not (isinstance(each, str) and isinstance(chosen, str)):
        return False
    return chosen in each or SequenceMatcher(None, each, chosen).ratio() >= 0.8


def _order(each: Class) -> tuple[bool, Class]:
    """Numbers by size and words by the alphabet, which puts true after false and yes after no; "+" last."""
    return each == "+", each.casefold() if isinstance(each, str) else each


def _find_class(classes: Sequence[Class], positive: str | float | bool, mark: Mark, subject: str) -> Class:
    names = [each if isinstance(each, str) else _show(each) for each in classes]
    if not isinstance(classes[0], str):
        value = number(positive.strip(), mark) if isinstance(positive, str) else positive
        found = [i for i, each in enumerate(classes) if each == value]
    elif isinstance(positive, bool):
        found = [i for i, name in enumerate(names) if name.casefold() in TRUTH[positive]]
    else:
        # Unlike in column names, hyphens count: "A-" is not the class "A".
        wanted = _tidy(positive if isinstance(positive, str) else _show(positive)).casefold()
        found = [i for i, name in enumerate(names) if name.casefold() == wanted]
    if len(found) != 1:
        raise Refused(
            f"{subject} has no single class {positive!r} (problem.positive) in the rows that are used. "
            + suggest(str(positive), names[:100])
        )
    return classes[found[0]]


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("\u200b", "").split())


def _show(each: Class) -> str:
    return quoted(each) if isinstance(each, str) else repr(each).removesuffix(".0")
