"""Rows of features with their target, as values and as labels of ±1, from a table's cells or from arrays."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from oneout.arrays import Array, Mask
from oneout.data.cells import Mark, advice, counted, listing, number, quoted
from oneout.errors import Refused

Class = str | float
Positive = str | float | bool | None

# A column whose range is within this share of its size is constant up to rounding: a sum of many terms, or a
# number saved with 15 digits, is off by a few dozen units in the last place.
ROUNDING = 64 * float(np.finfo(float).eps)
SINGLE_ROUNDING = 8 * float(np.finfo(np.float32).eps)  # the same in float32, but real data can vary as little
WIDEST = 1e154  # the range of a column whose square still is a float64

TRUTH = {True: ("true", "yes", "t", "y"), False: ("false", "no", "f", "n")}


@dataclass(frozen=True, eq=False)
class Observations:
    """Complete rows, in order. Each `why_no_…` gives a remedy, or is empty if none is needed."""

    x: Array  # (rows, features), not standardised
    features: tuple[str, ...]
    values: Array | None  # (rows,), for regression losses; the labels, if the target is text
    labels: Array | None  # (rows,) of ±1, for classification losses
    why_no_values: str
    why_no_labels: str
    notices: tuple[str, ...]

    def _vary_within(self, share: float) -> Mask:
        """The columns that are not constant, but whose range is at most this share of their size."""
        spread = np.ptp(self.x, axis=0)
        return (spread > 0) & (spread <= share * np.abs(self.x).max(axis=0))

    @property
    def vary_by_rounding(self) -> Mask:
        return self._vary_within(ROUNDING)

    def standardized(self) -> Array:
        """Each column with mean 0 and variance 1; or zero, if it is constant up to rounding."""
        spread = np.ptp(self.x, axis=0)
        varies = (spread > 0) & ~self.vary_by_rounding
        for j in np.flatnonzero(varies & ((spread > WIDEST) | (spread < 1 / WIDEST))):
            raise Refused(
                f"The feature {self.features[j]!r} has a range of {spread[j]:.2g}, so its variance is beyond "
                "float64. Rescale it, or take its logarithm."
            )
        return varies * (self.x - self.x.mean(axis=0)) / np.where(varies, self.x.std(axis=0), 1)

    def scaling_notices(self) -> Iterator[str]:
        constant = self.vary_by_rounding
        for j in np.flatnonzero(self._vary_within(SINGLE_ROUNDING)):
            if constant[j]:
                yield f"The feature {self.features[j]!r} varies only by rounding, and is taken as constant."
            else:
                yield (
                    f"The feature {self.features[j]!r} varies only in its seventh digit or later, and "
                    "standardising magnifies that. If it is rounding, leave the column out."
                )


def from_arrays(x: Array, y: np.ndarray, missing: str, positive: Positive) -> Observations:
    """x is (rows, features), and y holds numbers or text. NaN and empty text are missing."""
    if len(x) != len(y):
        raise Refused(
            f"problem.x has {counted(len(x), 'row')} and problem.y has {len(y):,}. Give one y for each."
        )
    gaps = {"x": np.isnan(x).any(axis=1), "y": y == "" if y.dtype.kind == "U" else np.isnan(y)}
    keep = ~(gaps["x"] | gaps["y"])
    extent = f"{int((~keep).sum()):,} of {counted(len(keep), 'row')} with missing values"
    for key, gap in gaps.items():
        if gap.any() and (missing != "drop" or not keep.any()):
            raise Refused(
                f"problem.{key}: row {gap.argmax()} (from 0) has a missing value. The data have {extent}. "
                "Fill them in"
                + (', or set problem.missing = "drop" to leave those rows out.' if keep.any() else ".")
            )
    features = tuple(f"x[:, {j}]" for j in range(x.shape[1]))
    notices = [] if keep.all() else [f"Dropped {extent}."]
    return observations(x[keep], features, y[keep].tolist(), "problem.y", positive, notices)


def observations(
    x: Array,
    features: tuple[str, ...],
    y: Sequence[Class],
    subject: str,
    positive: Positive,
    notices: Sequence[str],
    mark: Mark = ".",
) -> Observations:
    """Complete rows, with their target as values and as labels. Messages call the target `subject`."""
    labels, remark = _label(y, positive, mark, subject)
    is_text = isinstance(y[0], str)
    values = labels if is_text else np.array(y, dtype=float)
    if labels is not None:
        notices = [
            *notices,
            remark,
            *[f"{subject} is text, so regression losses fit its labels of ±1."] * is_text,
        ]
    return Observations(
        x=x,
        features=features,
        values=values,
        labels=labels,
        why_no_values=f"{remark} Regression fits a text target by its labels." if values is None else "",
        why_no_labels=remark if labels is None else "",
        notices=tuple(notices),
    )


def _label(rows: Sequence[Class], positive: Positive, mark: Mark, subject: str) -> tuple[Array | None, str]:
    """+1 for the class `positive`, by default the later of two in `_order`, and −1 for the rest.

    The text says which class is +1, or why there are no labels.
    """
    counts = Counter(rows)
    classes = sorted(counts, key=_order)

    def census(some: Sequence[Class]) -> str:
        return listing([f"{_show(each)} ({counted(counts[each], 'row')})" for each in some])

    chosen = classes[-1] if positive is None else _find_class(classes, positive, mark, subject)
    if len(classes) == 1:
        return (None, f"{subject} is always {_show(chosen)}. Choose a target with two classes.")
    if len(classes) > 2 and positive is None:
        return (
            None,
            f"{subject} has {len(classes):,} different values: {census(classes)}. "
            "Set problem.positive to the class that is +1 against the rest.",
        )
    rest = [each for each in classes if each != chosen]
    notice = f"{subject} has the label +1 for {census([chosen])} and -1 for {census(rest)}."
    if slips := [each for each in rest if 4 * counts[each] < counts[chosen] and _resembles(each, chosen)]:
        notice += f" Check {census(slips)}: a misspelling of {_show(chosen)} counts as -1."
    return np.array([1.0 if row == chosen else -1.0 for row in rows]), notice


def _resembles(each: Class, chosen: Class) -> bool:
    if not (isinstance(each, str) and isinstance(chosen, str)):
        return False
    return chosen in each or SequenceMatcher(None, each, chosen).ratio() >= 0.8


def _order(each: Class) -> tuple[bool, Class, Class]:
    """Numbers by size and words by the alphabet, which puts true after false and yes after no; "+" last."""
    return each == "+", each.casefold() if isinstance(each, str) else each, each


def _find_class(classes: Sequence[Class], positive: str | float | bool, mark: Mark, subject: str) -> Class:
    names = [each if isinstance(each, str) else _show(each) for each in classes]
    if not isinstance(classes[0], str):
        value = number(positive.strip(), mark) if isinstance(positive, str) else positive
        found = [i for i, each in enumerate(classes) if each == value]
    elif isinstance(positive, bool):
        found = [i for i, name in enumerate(names) if name.casefold() in TRUTH[positive]]
    else:
        # Unlike in column names, hyphens count: "A-" is not the class "A".
        wanted = tidy_class(positive if isinstance(positive, str) else _show(positive)).casefold()
        found = [i for i, name in enumerate(names) if name == positive]
        found = found or [i for i, name in enumerate(names) if tidy_class(name).casefold() == wanted]
    if len(found) != 1:
        raise Refused(
            f"{subject} has no single class {positive!r} (problem.positive) in the rows that are used. "
            + advice(str(positive), names)
        )
    return classes[found[0]]


def tidy_class(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("\u200b", "").split())


def _show(each: Class) -> str:
    return quoted(each) if isinstance(each, str) else repr(each).removesuffix(".0")
