"""What a reader should know before any table: first what is wrong, then what was found."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from oneout.analysis.curves import Curves, varying
from oneout.analysis.estimates import Measure
from oneout.analysis.exponents import RATE, UPPER
from oneout.analysis.rates import RateFit
from oneout.analysis.verdicts import FEWEST_DRAWS
from oneout.analysis.wording import counted, describe_place, interval


class Finding(NamedTuple):
    text: str
    alarming: bool = False


def _draws(curves: Curves, running: bool) -> Iterator[Finding]:
    asked, done, failed = (curves.array(f"draws_{name}") for name in ("asked", "done", "failed"))
    missing, cells = int((asked - done - failed).sum()), asked > 0
    if running:
        yield Finding("A run is still writing to this folder. These are the draws so far.", alarming=True)
    if missing or failed.any():
        counts = f"{failed.sum():,} failed and {missing:,} are missing"
        yield Finding(f"Of {counted(int(asked.sum()), 'draw')} over all cells, {counts}.", alarming=True)
    else:
        least, most = asked[cells].min(), asked.max()
        each = counted(most, "draw") if least == most else f"{least:,} to {most:,} draws"
        yield Finding(f"Complete: {counted(int(cells.sum()), 'cell')}, with {each} each. No draw failed.")
    if few := int((done[cells] < FEWEST_DRAWS).sum()):
        yield Finding(f"Under {FEWEST_DRAWS} draws in {counted(few, 'cell')}: intervals there are rough.")
    for note in sorted(set(curves.array("note").ravel().tolist()) - {""}):
        yield Finding(f"In some cells, {note}.")


def _rates(curves: Curves, measure: Measure) -> Iterator[Finding]:
    if len(curves.n) < 2:
        yield Finding("There are no slopes, because the study has only one n.")
        return
    rates: list[dict[str, Any]] = [RateFit(measure)(curve) | {"place": curve.place} for curve in curves]
    dims = varying([rate["place"] for rate in rates]) or ["loss"]
    fitted = sorted((rate for rate in rates if not math.isnan(rate["slope"])), key=lambda rate: rate["slope"])

    def described(rate: dict[str, Any]) -> str:
        limits = "" if math.isnan(rate["slope_se"]) else " " + interval(rate["slope_low"], rate["slope_high"])
        return f"{rate['slope']:z.3f}{limits} for {describe_place({dim: rate['place'][dim] for dim in dims})}"

    if len(fitted) == 1:
        yield Finding(f"The slope of the {measure.title} is {described(fitted[0])}.")
    elif fitted:
        yield Finding(
            f"The slope of the {measure.title} runs from {described(fitted[0])}, to {described(fitted[-1])}."
        )
    testable = [rate for rate in fitted if not math.isnan(rate["slope_se"])]
    if sharp := [rate for rate in testable if rate["predicted_kind"] == RATE]:
        inside = sum(rate["slope_low"] <= rate["predicted_slope"] <= rate["slope_high"] for rate in sharp)
        caveat = " A slope at finite n need not equal its limit." * (inside < len(sharp))
        yield Finding(
            f"The 95% interval holds the predicted rate on {inside} of "
            f"{counted(len(sharp), 'curve')} with such a prediction.{caveat}"
        )
    if capped := [rate for rate in testable if rate["predicted_kind"] == UPPER]:
        slower = sum(rate["slope_low"] > rate["predicted_slope"] for rate in capped)
        caveat = " That breaks no bound, whose exponent is a limit for large n." * (slower > 0)
        yield Finding(
            f"Of {counted(len(capped), 'curve')} with only an upper bound, {slower or 'none'} fell "
            f"clearly more slowly than its exponent.{caveat}"
        )
    if bent := sum(rate["lack_of_fit"] for rate in fitted):
        yield Finding(
            f"Not a power law over this range of n: {counted(bent, 'curve')}. See the local slopes."
        )
    if absent := len(rates) - len(fitted):
        yield Finding(f"No slope for {counted(absent, 'curve')}; the table says why.")
    if doubtful := sum(bool(rate["reason"]) for rate in fitted):
        yield Finding(f"A remark in the table qualifies {counted(doubtful, 'slope')}.")


def _bounds(curves: Curves) -> Iterator[Finding]:
    verdicts = {
        bound: Counter(curves.array("bound_verdict", bound).ravel().tolist()) for bound in curves.bounds
    }
    if broken := [
        f"{bound} ({counted(counts['violated'], 'cell')})"
        for bound, counts in verdicts.items()
        if counts["violated"]
    ]:
        yield Finding(f"Violated: {', '.join(broken)}.", alarming=True)
    total = sum(verdicts.values(), Counter[str]())
    if any(counts := [total[verdict] for verdict in ("holds", "vacuous", "inconclusive", "violated")]):
        yield Finding(
            "Bounds over all cells: {:,} hold, {:,} vacuous, {:,} inconclusive, {:,} violated.".format(
                *counts
            )
        )


def findings(curves: Curves, measure: Measure, running: bool) -> list[Finding]:
    found = [*_draws(curves, running), *_rates(curves, measure), *_bounds(curves)]
    return sorted(found, key=lambda finding: not finding.alarming)
