"""One curve of a stored summary, and what can be said of it. Every number on the pages comes through here."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import xarray as xr

import oneout
from oneout.analysis import readings
from oneout.analysis.curves import Curve, Curves, select
from oneout.analysis.estimates import Measure
from oneout.analysis.wording import estimate, signed, times

HERE = Path(__file__).parent
DRIFT = 0.02  # a slope that moves by less from one decade to the next has settled, however precise it is


@cache
def summary_of(study: str) -> xr.Dataset:
    return oneout.open_summary(HERE / study)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """In Markdown, without the columns that hold nothing."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    first, *others = zip(*columns, strict=True)
    lines = [first, ["---"] * len(first), *others]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def slope_between(n: np.ndarray, values: np.ndarray) -> float:
    """Of a curve that has no Monte Carlo error."""
    return float(np.polyfit(np.log(n), np.log(values), 1)[0]) if (values > 0).all() else math.nan


def decade(n: np.ndarray, end: float) -> tuple[float, float] | None:
    """The shortest stretch of the grid that ends there and spans a factor of ten."""
    return (n[n <= end / 10][-1], end) if n[0] <= end / 10 else None


@dataclass(frozen=True)
class Case:
    """A curve against a predicted exponent, which is a rate if `sharp` and otherwise an upper bound."""

    text: str
    study: str
    cell: dict = field(default_factory=dict)
    _: KW_ONLY
    predicted: float = math.nan
    sharp: bool = False
    bound: str | None = None
    quantity: str = "excess_risk"

    @cached_property
    def curve(self) -> Curve:
        (only,) = Curves(select(summary_of(self.study), self.cell))
        return only

    def _fit(self, n_range: tuple[float, float] | None) -> xr.Dataset:
        among = self.curve.among
        summary = among.summary.isel(dict(zip(among.dims, self.curve.index, strict=True)))
        return oneout.fit_rates(summary, self.quantity, n_range=n_range)

    def rate(self, n_range: tuple[float, float] | None = None) -> readings.Comparison:
        found = self._fit(n_range)
        limits = (found[name].item() for name in ("slope", "slope_low", "slope_high"))
        return readings.Comparison(*limits, self.predicted, self.sharp, found.finite_n_slope.item())

    @property
    def last_decade(self) -> tuple[float, float] | None:
        return decade(self.curve.n, self.curve.n[-1])

    @cached_property
    def last(self) -> readings.Comparison:
        return self.rate(self.last_decade)

    @cached_property
    def before(self) -> readings.Comparison | None:
        """Over the decade before the last, or as much of it as the grid has."""
        n, end = self.curve.n, (self.last_decade or self.curve.n)[0]
        return self.rate(decade(n, end) or (n[0], end)) if end > n[0] else None

    @property
    def moving(self) -> bool:
        if self.before is None:
            return False
        apart = self.last.low > self.before.high or self.last.high < self.before.low
        return apart and abs(self.last.slope - self.before.slope) > DRIFT

    @property
    def verdict(self) -> str:
        if math.isnan(self.last.low):
            return "undecided"
        return self.last.verdict or ("falls" if self.last.high < 0 else "does not clearly fall")

    @property
    def optimum_slope(self) -> float:
        """Of the regularised optimum's excess over the last decade."""
        late = self.curve.n >= (self.last_decade or self.curve.n)[0]
        return slope_between(self.curve.n[late], self.curve["regularised_excess"][late])

    @property
    def doubt(self) -> str:
        """Why the last decade gives no slope, or not yet the limit. Empty if nothing says so."""
        if math.isnan(self.last.low):
            return self._fit(self.last_decade).reason.item()
        if not self.moving and not self.last.misses:
            return ""
        facts = [f"the slope went from {self.before} to {self.last}"] * self.moving
        optimum = self.optimum_slope
        if self.quantity in ("excess_risk", "risk", "loo_error") and not math.isnan(optimum):
            facts.append(
                f"the regularised optimum, which needs no sample, ends with the slope {signed(optimum)}"
            )
        return "; ".join(facts)

    @property
    def value(self) -> str:
        """At the largest n."""
        found = Measure(self.quantity)(self.curve)
        return estimate(found.mean[-1], found.margin[-1])

    @property
    def looseness(self) -> float:
        """At the largest n."""
        return float(self.curve.of_bound(self.bound, "looseness")[-1])

    def slope_row(self) -> list[str]:
        verdict = f"**{self.verdict}**" if self.last.misses else self.verdict
        slopes = str(self.rate()), str(self.last)
        finite_n = "" if math.isnan(self.last.finite_n) else signed(self.last.finite_n, 4)
        return [self.text, *slopes, self.last.prediction, finite_n, verdict + ", still moving" * self.moving]

    def bound_row(self) -> list[str]:
        verdicts = Counter(readings.verdicts_of(self.curve, self.bound).tolist())
        if verdicts.keys() == {"not_applicable"}:
            return [self.text, f"`{self.bound}`", "", self.curve.of_bound(self.bound, "reason")[-1]]
        counts = ", ".join(f"{verdict.replace('_', ' ')} at {count}" for verdict, count in verdicts.items())
        looseness = "" if math.isnan(self.looseness) else times(self.looseness)
        return [self.text, f"`{self.bound}`", looseness, f"{counts} of {verdicts.total()} n"]


def looseness_range(cases: Iterable[Case]) -> str:
    """As in: 3.3× to 4.1×"""
    values = [case.looseness for case in cases if case.bound]
    return " to ".join(dict.fromkeys(times(extreme(values)) for extreme in (np.nanmin, np.nanmax)))


def against_bounds(cases: Iterable[Case]) -> str:
    """How the cases whose prediction is an upper bound fared over their last decade."""
    counts = Counter(case.last.verdict for case in cases if not case.sharp)
    words = {readings.FASTER: "steeper than it", readings.SAME: "at it", readings.SLOWER: "flatter than it"}
    total = sum(counts[verdict] for verdict in words)
    parts = [f"{word} ({counts[verdict]} of {total})" for verdict, word in words.items() if counts[verdict]]
    return f"the curves with a promised rate end {' or '.join(parts)}"
