"""Rates of convergence: the slope of log mean against log n."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import xarray as xr

from oneout.analysis import powerlaw
from oneout.analysis.curves import Curve, Curves, Results, as_summary
from oneout.analysis.estimates import Measure, default_quantity
from oneout.analysis.exponents import floor, predict
from oneout.analysis.wording import counted, describe_sizes
from oneout.arrays import Array
from oneout.errors import Refused

LACK_OF_FIT_LEVEL = 0.01
_GAP = r"no \w+(?:, \w+)* on (?:any|some) draw"  # how `notes.gap_notes` begins

Weights = Literal["equal", "precision"]
Range = tuple[float | None, float | None]


def _variable(title: str, absent: Any = math.nan) -> Any:
    return field(default=absent, metadata={"title": title})


@dataclass(frozen=True)
class Rate:
    """Of one curve. Each field is a variable of `fit_rates`."""

    slope: float = _variable("log-log slope")
    slope_se: float = _variable("standard error of the slope")
    slope_low: float = _variable("lower 95% limit of the slope")
    slope_high: float = _variable("upper 95% limit of the slope")
    prefactor: float = _variable("factor in front of the fitted power of n")
    lack_of_fit: bool = _variable("the curve is not a power law", False)
    lack_of_fit_p: float = _variable("p-value of a power law")
    predicted_slope: float = _variable("predicted exponent")
    predicted_kind: str = _variable("whether the prediction is a rate or an upper bound", "")
    predicted_from: str = _variable("statement that the prediction comes from", "")
    finite_n_slope: float = _variable("slope of the finite-n prediction")
    reason: str = _variable("why there is no slope, or why it needs care", "")
    local_slope: Array = _variable("slope between neighbouring n")  # noqa: RUF009
    local_slope_se: Array = _variable("standard error of the local slope")  # noqa: RUF009


@dataclass(frozen=True)
class RateFit:
    measure: Measure
    log_power: float = 0.0
    weights: Weights = "equal"

    def _logarithm(self, n: Array, values: Array) -> Array:
        return np.log(values) - self.log_power * np.log(np.log(n))

    def __call__(self, curve: Curve) -> Rate:
        if len(curve.n) < 2:
            return Rate(reason="a slope needs at least two n")
        estimates, x = self.measure(curve), np.log(curve.n)
        mean = np.where(estimates.positive & np.isfinite(estimates.mean), estimates.mean, np.nan)
        y, variance = self._logarithm(curve.n, mean), (estimates.se / mean) ** 2  # the delta method
        weights = np.ones_like(x) if self.weights == "equal" else powerlaw.precisions(variance)
        predicted = predict(curve, self.measure)
        found = Rate(
            predicted_slope=predicted.slope,
            predicted_kind=predicted.kind,
            predicted_from=predicted.statement,
            finite_n_slope=float(powerlaw.contrast(x, weights) @ self._finite_n(curve)),
            local_slope=np.diff(y) / np.diff(x),
            local_slope_se=np.sqrt(variance[1:] + variance[:-1]) / np.diff(x),
        )
        if obstacle := self.measure.obstacle(curve):
            return replace(found, reason=obstacle)
        slope = powerlaw.slope(x, y, variance, estimates.df, weights)
        p = powerlaw.straightness(x, y, variance, estimates.df)
        return replace(
            found,
            slope=slope.value,
            slope_se=slope.se,
            slope_low=slope.low,
            slope_high=slope.high,
            prefactor=np.exp(np.average(y - slope.value * x, weights=weights)),
            lack_of_fit=p < LACK_OF_FIT_LEVEL,
            lack_of_fit_p=p,
            reason="; ".join(filter(None, self._cautions(curve, np.isnan(variance)))),
        )

    def _finite_n(self, curve: Curve) -> Array:
        offset = {"excess": 0, "risk": curve["reference_risk"]}.get(self.measure.nature, math.nan)
        values = curve["predicted_excess_risk"] + offset
        return self._logarithm(curve.n, np.where(values > 0, values, np.nan))

    def _of_concern(self, note: str) -> Iterator[str]:
        """The parts of a note, less those on the missing values of other quantities."""
        for part in re.split(f"; (?={_GAP})", note):
            gap = re.match(_GAP, part)
            if not gap or self.measure.quantity in gap.group().replace(",", "").split()[1:]:
                yield part

    def _cautions(self, curve: Curve, unsure: np.ndarray) -> list[str]:
        notes = [part for note in curve["note"].tolist() for part in self._of_concern(note) if part]
        cautions = [floor(curve, self.measure), *dict.fromkeys(notes)]
        if unsure.any():
            heavy = next((note for note in notes if note.startswith("heavy tails")), "")
            why = heavy or f"too few draws at {describe_sizes(curve.n[unsure])}"
            lacking = f"no {'interval' if self.weights == 'equal' else 'weights'}: {why}"
            cautions = [lacking, *(caution for caution in cautions if caution != heavy)]
        if failed := int(curve["draws_failed"].sum()):
            cautions.append(f"{counted(failed, 'draw')} failed, which may bias the means")
        return cautions


def _within(curves: Curves, n_range: Range) -> Curves:
    try:
        low, high = n_range
        kept = (curves.n >= (low or 0)) & (curves.n <= (math.inf if high is None else high))
    except (TypeError, ValueError):
        raise Refused(f"n_range is (lowest, highest), with None for an open end, not {n_range!r}.") from None
    if not kept.any():
        raise Refused(f"n_range={n_range!r} holds none of {describe_sizes(curves.n)}.")
    return Curves(curves.summary.isel(n=kept))


def fit_rates(
    dir: Results,
    quantity: str | None = None,
    *,
    bound: str | None = None,
    n_range: Range | None = None,
    log_power: float = 0.0,
    weights: Weights = "equal",
) -> xr.Dataset:
    """Fit mean = prefactor · n^slope · (ln n)^log_power at each place on the grid's other dimensions.

    `dir` is a run folder, its summary, or a selection from that; or any Dataset or DataArray with the
    dimensions `n` and `draw`. `quantity` is one of its variables, by default the excess risk, or
    "loo_variance"; with a `bound`, it is "gap", "excess" or "rhs". `n_range` is (lowest, highest), both
    included. Every n weighs the same, or with weights="precision" its inverse variance.

    The 95% interval is of the Monte Carlo error alone. No n is ever left out: if one has no positive mean,
    the slope is NaN and `reason` says why.
    """
    if weights not in ("equal", "precision"):
        raise Refused(f"weights is 'equal' or 'precision', not {weights!r}.")
    if not isinstance(log_power, Real) or not math.isfinite(log_power):
        raise Refused(f"log_power is a finite number, not {log_power!r}.")
    curves = Curves(as_summary(dir, quantity))
    curves = curves if n_range is None else _within(curves, n_range)
    fit = RateFit(Measure(quantity or default_quantity(curves), bound).checked(curves), log_power, weights)

    variables, n = {}, curves.n
    for each in fields(Rate):
        name, meaning, absent = each.name, each.metadata["title"], each.default
        sizes = dict(zip(curves.dims, curves.shape, strict=True))
        sizes |= {"n_mid": len(n) - 1} if name.startswith("local") else {}
        values = np.full(tuple(sizes.values()), absent, dtype=object if absent == "" else None)
        variables[name] = xr.Variable(tuple(sizes), values, {"long_name": meaning})
    variables["reason"].data[...] = "the grid has no such cell"
    for curve in curves:
        for name, value in vars(fit(curve)).items():
            variables[name].data[curve.index] = value

    coords: dict[Any, Any] = dict(
        curves.template.isel(n=0).drop_vars(["n", "c_value"], errors="ignore").coords
    )
    coords["n_mid"] = ("n_mid", np.sqrt(n[1:] * n[:-1]), {"long_name": "geometric mean of neighbouring n"})
    attrs = {
        "quantity": fit.measure.title,
        "n": n.astype(int).tolist(),
        "log_power": log_power,
        "weights": weights,
    }
    return xr.Dataset(variables, coords, attrs)
