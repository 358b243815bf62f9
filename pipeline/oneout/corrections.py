"""Corrections to values that earlier releases stored, and the cells that each can have changed.

Everything stored carries the `REVISION` of the code that computed it. A value is stale if a correction with
a higher revision names it and affects its cell. Append a row whenever a fix changes a stored value by more
than its stated error, and never change a row that has been released.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

SPECTRUM = "spectrum"  # in `Correction.facts`: the eigenvalues, D_λ and M_λ
EVERY_BOUND = "every bound"


@dataclass(frozen=True)
class CellDescription:
    """A cell as a run folder's manifest gives it, with no plug-in run."""

    problem: str  # a built-in's name, or a plug-in's name@digest
    parameters: Mapping[str, Any]  # as in the study, then the defaults; a formula in n is text
    loss: str  # a built-in's name, or a plug-in's name@digest
    s: float
    epsilon: float
    n: int
    c: float | None  # the value of c_n; None in a radius study
    radius: float | None
    # A file of the stored study, by the path in `parameters`. If it raises OSError, the cell is affected.
    read: Callable[[str], bytes] = field(default=lambda path: b"", compare=False, repr=False)


@dataclass(frozen=True)
class Correction:
    """What depends on a named value is stale with it, and need not be named.

    That is `excess_risk` with `risk` or `reference_risk`, a per-draw bound's sides with its constant, and
    users' own bounds and quantities with anything, since they may read anything.
    """

    revision: int
    what: str  # one sentence: what was wrong, and where
    affects: Callable[[CellDescription], bool]
    columns: tuple[str, ...] = ()  # quantities; and bounds, for the sides that they store with each draw
    facts: tuple[str, ...] = ()  # fields of the population; bounds, for their constants; `SPECTRUM`


CORRECTIONS: tuple[Correction, ...] = ()

REVISION = max((correction.revision for correction in CORRECTIONS), default=0)  # 0 is format 1's
