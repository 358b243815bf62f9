"""What a reader is told of slopes and bounds. The terminal, the report and the results all say the same."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from oneout.analysis.curves import Curve, Curves
from oneout.analysis.estimates import Measure, is_on_risk, tuning_quantity
from oneout.analysis.exponents import RATE
from oneout.analysis.wording import counted, describe_slope, signed

AGREES, AGREES_AT_FINITE_N = "agrees", "agrees at finite n"
SLOWER = "slower than bound"


def slope_of(rate: dict[str, Any]) -> str:
    return describe_slope(rate["slope"], rate["slope_high"] - rate["slope"])


def prediction_of(rate: dict[str, Any]) -> str:
    """An upper bound on the exponent is marked with ≤. Empty if there is no prediction."""
    if math.isnan(rate["predicted_slope"]):
        return ""
    return "≤ " * (rate["predicted_kind"] != RATE) + signed(rate["predicted_slope"])


def against_theory(rate: dict[str, Any]) -> str:
    """A slope agrees with a number only if its 95% interval holds that number."""
    low, high, predicted = rate["slope_low"], rate["slope_high"], rate["predicted_slope"]
    if math.isnan(low) or math.isnan(predicted):
        return ""
    if rate["predicted_kind"] != RATE:
        return SLOWER if low > predicted else "faster than bound" if high < predicted else "same as bound"
    if low <= predicted <= high:
        return AGREES
    if low <= rate["finite_n_slope"] <= high:
        return AGREES_AT_FINITE_N
    miss = rate["slope"] - predicted
    return f"{'slower' if miss > 0 else 'faster'} by {abs(miss):.2g}"


def schedule_of(curves: Curves) -> str:
    return "radius" if "radius" in curves.summary.coords else "c_n"


def by_schedule(curves: Iterable[Curve]) -> list[list[Curve]]:
    """In groups that differ in their schedule alone."""
    groups = defaultdict(list)
    for curve in curves:
        others = (value for dim, value in curve.place.items() if dim != schedule_of(curve.among))
        groups[tuple(others)].append(curve)
    return list(groups.values())


def best_schedules(curves: Curves) -> list[Curve]:
    """Of each such group, the curve that is lowest at the largest n."""
    ranking = Measure(tuning_quantity(curves))
    return [
        min(group, key=lambda curve: np.nan_to_num(ranking(curve).mean[-1], nan=math.inf))
        for group in by_schedule(curves)
    ]


def verdicts_of(curve: Curve, bound: str) -> np.ndarray:
    """Along n. The stored verdict on every draw knows no "vacuous", but a reader should be told of it."""
    stored = curve.of_bound(bound, "verdict")
    if not is_on_risk(curve, bound):
        return stored
    return np.where(
        (stored == "holds") & (curve.of_bound(bound, "rhs") >= curve["zero_risk"]), "vacuous", stored
    )


def count_verdicts(curves: Curves, bound: str) -> Counter[str]:
    return Counter(verdict for curve in curves for verdict in verdicts_of(curve, bound).tolist())


def violations(curves: Curves) -> str:
    """Empty if there are none."""
    cells = {
        bound: int((curves.array("bound_verdict", bound) == "violated").sum()) for bound in curves.bounds
    }
    return ", ".join(f"{bound} ({counted(count, 'cell')})" for bound, count in cells.items() if count)


def tally_of_bounds(curves: Curves) -> str:
    """Each bound counts once in each cell to which it applies. Empty if none applies."""
    every, on_risk = Counter[str](), Counter[str]()
    for curve in curves:
        for bound in curves.bounds:
            verdicts = verdicts_of(curve, bound).tolist()
            every.update(verdicts)
            if is_on_risk(curve, bound) or curve.of_bound(bound, "limits")[0]:
                on_risk.update(verdicts)
    checks, of_risks = (total.total() - total["not_applicable"] - total[""] for total in (every, on_risk))
    if not checks:
        return ""
    text = (
        f"Bounds over all cells: {counted(checks, 'check')}, {every['violated']:,} violated, "
        f"{every['inconclusive']:,} inconclusive."
    )
    if of_risks:
        text += (
            f" Of the {of_risks:,} on a risk, {on_risk['holds']:,} hold and beat p = 0, "
            f"and {on_risk['vacuous']:,} are vacuous."
        )
    return text
