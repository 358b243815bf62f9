"""Judging one bound in one cell."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv, ndtr, stdtrit

from oneout.analysis.moments import moments, tail_note
from oneout.arrays import Array
from oneout.facts import Claim, Population

VIOLATION_LEVEL = 1e-7
FEWEST_DRAWS = 30
_THREE_SIGMA = float(ndtr(-3))


@dataclass(frozen=True)
class Judgement:
    verdict: str
    reason: str = ""
    lhs: float = math.nan
    rhs: float = math.nan
    rhs_se: float = math.nan
    gap: float = math.nan
    gap_se: float = math.nan
    worst_gap: float = math.nan
    exceedance: float = math.nan


def judge(
    key: str,
    claim: Claim,
    population: Population,
    columns: Mapping[str, Array],
    *,
    failed: int,
    s: float,
    linearise: Callable[[Array, float, float], Array] | None = None,
) -> Judgement:
    """`linearise` is the bound's own. That of a plug-in is at hand only in a run."""
    if claim.reason:
        return Judgement("not_applicable", claim.reason)
    kind, left = claim.kind, columns[claim.left]
    right = columns[claim.right] if claim.right else np.zeros_like(left)
    there = ~(np.isnan(left) | np.isnan(right))
    if not there.any():
        return Judgement("inconclusive", "no draw has both sides yet")
    left, right, count = left[there], right[there], int(there.sum())
    finite = math.inf if claim.bounded else population.loss_moments

    if kind == "draw":
        broken = int(columns[f"{key}:broken"][there].sum())
        sides = replace(_sides(left, right, finite), worst_gap=float(columns[f"{key}:worst"][there].min()))
        return (
            replace(sides, verdict="violated", reason=f"{broken} of {count} draws break it")
            if broken
            else sides
        )

    if claim.linearised and linearise is None:
        return Judgement("inconclusive", "its right side needs its plug-in; run the study on this folder")
    right = linearise(right, claim.constant, s) if linearise else right + claim.constant
    if kind == "variance":
        left = (left - left.mean()) ** 2 * count / (count - 1) if count > 1 else np.full(1, math.nan)
        finite /= 2
    sides = _sides(left, right, finite)
    if not claim.right:
        sides = replace(sides, rhs=claim.constant, rhs_se=0.0)

    if kind == "probability":
        above = int((left > right).sum())
        sides = replace(sides, exceedance=above / count)
        violated = _least_share(above, count, VIOLATION_LEVEL) > claim.allowed
        holds = 1 - _least_share(count - above, count, _THREE_SIGMA) < claim.allowed
        doubt = f"{count} draws cannot place the share of exceedances on one side of {claim.allowed:.3g}"
    else:
        rounding = 1e-9 * abs(sides.lhs)
        # Some bounds are equalities on some problems. The solver's error must not tip those.
        solver = 4 * float(np.nanmean(columns["certificate"])) * max(1.0, abs(sides.lhs))
        violated = sides.gap + rounding + solver < stdtrit(count - 1, VIOLATION_LEVEL) * sides.gap_se
        holds = sides.gap > 3 * sides.gap_se + rounding or sides.rhs == math.inf
        heavy = tail_note(population.loss_moments) if finite <= 2 else ""
        doubt = heavy or "the gap is not positive by three standard errors"

    unsure = (
        f"{failed} draws failed" if failed else f"under {FEWEST_DRAWS} draws" if count < FEWEST_DRAWS else ""
    )
    if violated and not unsure:
        return replace(sides, verdict="violated", reason=f"significant at the level {VIOLATION_LEVEL:g}")
    if claim.limits and not (unsure and claim.right):
        trivial = population.zero_risk - (population.reference_risk if claim.limits == "excess" else 0)
        if sides.rhs >= trivial:
            return replace(sides, verdict="vacuous", reason=f"p = 0 achieves {trivial:.4g}")
    return sides if holds and not unsure else replace(sides, verdict="inconclusive", reason=unsure or doubt)


def _sides(left: Array, right: Array, finite: float) -> Judgement:
    lhs, rhs, gap = moments(left, finite), moments(right, finite), moments(right - left, finite)
    return Judgement("holds", lhs=lhs.mean, rhs=rhs.mean, rhs_se=rhs.se, gap=gap.mean, gap_se=gap.se)


def _least_share(hits: int, count: int, level: float) -> float:
    """Clopper and Pearson's one-sided lower limit."""
    return float(betaincinv(hits, count - hits + 1, level)) if hits else 0.0
