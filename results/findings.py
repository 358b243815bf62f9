"""One row of the results table, computed from a stored summary. The rules for verdicts are all here."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

import oneout

HERE = Path(__file__).parent
SLACK = 0.03  # by which a slope over finite n may miss a limit, beyond three standard errors
HEADER = [
    "claim",
    "predicted slope",
    "measured slope (95% interval)",
    "bound ÷ measured, at the largest n",
    "verdict",
]


@cache
def summary_of(study: str) -> xr.Dataset:
    summary = oneout.open_summary(HERE / study)
    if "lipschitz_expected_gap" not in summary.bound:
        return summary
    # That bound's gap is a constant less E Z − E T, so it carries the paired error of this difference.
    gap = summary.sel(bound="lipschitz_expected_gap", drop=True)
    return summary.assign(
        optimism_mean=gap.loo_error_mean - gap.train_error_mean, optimism_se=gap.bound_gap_se
    )


def signed(value: float, digits: int = 2) -> str:
    return f"{value:z.{digits}f}".replace("-", "−")


def times(ratio: float) -> str:
    return f"{ratio:.2g}×" if ratio < 10 or ratio >= 1e6 else f"{float(f'{ratio:.2g}'):,.0f}×"


@dataclass(frozen=True)
class Finding:
    """The slope of one curve against a prediction: a rate if `sharp`, else an upper bound, or None."""

    text: str
    study: str
    cell: dict = field(default_factory=dict)
    predicted: float | None = None
    bound: str | None = None
    quantity: str = "excess_risk"
    sharp: bool = False

    @property
    def curve(self) -> xr.Dataset:
        chosen = summary_of(self.study).sel(self.cell)
        if "s" in chosen.dims:
            chosen = chosen.isel(
                s=(chosen.draws_asked > 0).any([d for d in chosen.draws_asked.dims if d != "s"])
            )
        return chosen.squeeze([dim for dim in chosen.draws_asked.dims if dim != "n"])

    @property
    def rate(self) -> xr.Dataset:
        curve = self.curve
        if self.quantity == "optimism":  # fitted as the paired difference that it is
            curve = curve.assign(loo_excess_mean=curve.optimism_mean, loo_excess_se=curve.optimism_se)
            return oneout.fit_rates(curve, "loo_excess")
        return oneout.fit_rates(curve, self.quantity)

    def _prediction(self) -> str:
        if self.predicted is None:
            return "none"
        return signed(self.predicted) if self.sharp else f"≤ {signed(self.predicted)}"

    def _measurement(self, rate: xr.Dataset) -> str:
        if np.isnan(rate.slope):
            return f"none: {rate.reason.item()}"
        if np.isnan(rate.slope_se):
            return f"{signed(rate.slope.item())} (no interval exists)"
        interval = f"({signed(rate.slope_low.item())}, {signed(rate.slope_high.item())})"
        return f"{signed(rate.slope.item())} {interval}" + (", bends" if rate.lack_of_fit else "")

    def _looseness(self) -> str:
        if self.bound is None:
            return ""
        last = self.curve.isel(n=-1).sel(bound=self.bound)
        if last.bound_verdict == "not_applicable":
            return f"`{self.bound}`: {last.bound_reason.item()}"
        right, left = last.bound_rhs, last.bound_lhs
        if self.quantity == "optimism":
            right, left = right - last.train_error_mean, last.optimism_mean
        elif self.quantity in ("excess_risk", "integrated_excess") and last.bound_limits == "risk":
            right, left = right - last.reference_risk, last[f"{self.quantity}_mean"]
        return f"`{self.bound}`: " + (times(float(right / left)) if left > 0 else "the measurement is 0")

    def _verdict(self, rate: xr.Dataset) -> str:
        miss, allowed = rate.slope.item() - (self.predicted or 0), SLACK + 3 * rate.slope_se.item()
        if np.isnan(allowed):
            slope = "slope undecided"
        elif self.predicted is None:
            slope = "falls" if miss < -allowed else "does not clearly fall"
        elif abs(miss) <= allowed:
            slope = "slope agrees"
        elif miss > 0:
            slope = "**slower than predicted**"
        else:
            slope = "**faster than predicted**" if self.sharp else "faster than the bound"
        if self.bound is None:
            return slope
        counts = Counter(self.curve.bound_verdict.sel(bound=self.bound).values.tolist())
        words = {verdict: verdict.replace("_", " ") for verdict in counts}
        listed = [
            words[v] + (f" at {count} of {counts.total()} n" if len(counts) > 1 else "")
            for v, count in sorted(counts.items())
        ]
        return f"{slope}; bound {', '.join(listed)}"

    def row(self) -> list[str]:
        rate = self.rate
        return [
            self.text,
            self._prediction(),
            self._measurement(rate),
            self._looseness(),
            self._verdict(rate),
        ]


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)
