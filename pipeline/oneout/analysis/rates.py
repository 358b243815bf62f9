"""Rates of convergence: the slope of log mean against log n."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import xarray as xr

from oneout.analysis import powerlaw
from oneout.analysis.curves import Curve, Curves, Results, as_summary
from oneout.analysis.estimates import Measure
from oneout.analysis.exponents import floor, predict
from oneout.analysis.wording import counted, describe_sizes
from oneout.arrays import Array
from oneout.errors import Refused

LACK_OF_FIT_LEVEL = 0.01

Weights = Literal["equal", "precision"]
Range = tuple[float | None, float | None]

_VARIABLES: dict[str, tuple[str, Any]] = {  # name: long name, and the value where there is none
    "slope": ("log-log slope", math.nan),
    "slope_se": ("standard error of the slope", math.nan),
    "slope_low": ("lower 95% limit of the slope", math.nan),
    "slope_high": ("upper 95% limit of the slope", math.nan),
    "prefactor": ("factor in front of the fitted power of n", math.nan),
    "lack_of_fit": ("the curve is not a power law", False),
    "lack_of_fit_p": ("p-value of a power law", math.nan),
    "predicted_slope": ("predicted exponent", math.nan),
    "predicted_kind": ("whether the prediction is a rate or an upper bound", ""),
    "predicted_from": ("statement that the prediction comes from", ""),
    "finite_n_slope": ("slope of the finite-n prediction", math.nan),
    "reason": ("why there is no slope, or why it needs care", ""),
    "local_slope": ("slope between neighbouring n", math.nan),
    "local_slope_se": ("standard error of the local slope", math.nan),
}


@dataclass(frozen=True)
class RateFit:
    measure: Measure
    log_power: float = 0.0
    weights: Weights = "equal"

    def _logarithm(self, n: Array, values: Array) -> Array:
        return np.log(values) - self.log_power * np.log(np.log(n))

    def __call__(self, curve: Curve) -> dict[str, Any]:
        """Every variable of `fit_rates`, for one curve."""
        found = {name: absent for name, (_, absent) in _VARIABLES.items()}
        if len(curve.n) < 2:
            return found | {"reason": "a slope needs at least two n"}
        estimates, x = self.measure(curve), np.log(curve.n)
        mean = np.where(estimates.positive & np.isfinite(estimates.mean), estimates.mean, np.nan)
        y, variance = self._logarithm(curve.n, mean), (estimates.se / mean) ** 2  # the delta method
        weights = np.ones_like(x) if self.weights == "equal" else powerlaw.precisions(variance)
        found["predicted_slope"], found["predicted_kind"], found["predicted_from"] = predict(
            curve, self.measure
        )
        found["finite_n_slope"] = float(powerlaw.contrast(x, weights) @ self._finite_n(curve))
        found["local_slope"] = np.diff(y) / np.diff(x)
        found["local_slope_se"] = np.sqrt(variance[1:] + variance[:-1]) / np.diff(x)
        if obstacle := self.measure.obstacle(curve):
            return found | {"reason": obstacle}
        slope = powerlaw.slope(x, y, variance, estimates.df, weights)
        p = powerlaw.straightness(x, y, variance, estimates.df)
        return found | {
            **dict(zip(("slope", "slope_se", "slope_low", "slope_high"), slope, strict=True)),
            "prefactor": np.exp(np.average(y - slope.value * x, weights=weights)),
            "lack_of_fit": p < LACK_OF_FIT_LEVEL,
            "lack_of_fit_p": p,
            "reason": "; ".join(filter(None, self._cautions(curve, np.isnan(variance)))),
        }

    def _finite_n(self, curve: Curve) -> Array:
        offset = {"excess": 0, "risk": curve["reference_risk"]}.get(self.measure.nature, math.nan)
        values = curve["predicted_excess_risk"] + offset
        return self._logarithm(curve.n, np.where(values > 0, values, np.nan))

    def _cautions(self, curve: Curve, unsure: np.ndarray) -> list[str]:
        cautions = [floor(curve, self.measure)]
        if unsure.any():
            why = curve["note"][unsure][0] or f"too few draws at {describe_sizes(curve.n[unsure])}"
            cautions.insert(0, f"no {'interval' if self.weights == 'equal' else 'weights'}: {why}")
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
    quantity: str = "excess_risk",
    *,
    bound: str | None = None,
    n_range: Range | None = None,
    log_power: float = 0.0,
    weights: Weights = "equal",
) -> xr.Dataset:
    """Fit mean = prefactor · n^slope · (ln n)^log_power at each place on the grid's other dimensions.

    `dir` is a run folder, its summary, or a selection from that. `quantity` is one of the summary's or
    "loo_variance"; with a `bound`, it is "gap", "excess" or "rhs". `n_range` is (lowest, highest), both
    included. Every n weighs the same, or with weights="precision" its inverse variance.

    The 95% interval is of the Monte Carlo error alone. No n is ever left out: if one has no positive mean,
    the slope is NaN and `reason` says why.
    """
    if weights not in ("equal", "precision"):
        raise Refused(f"weights is 'equal' or 'precision', not {weights!r}.")
    if not isinstance(log_power, Real) or not math.isfinite(log_power):
        raise Refused(f"log_power is a finite number, not {log_power!r}.")
    curves = Curves(as_summary(dir))
    curves = curves if n_range is None else _within(curves, n_range)
    fit = RateFit(Measure(quantity, bound).checked(curves), log_power, weights)

    variables, n = {}, curves.n
    for name, (meaning, absent) in _VARIABLES.items():
        sizes = dict(zip(curves.dims, curves.shape, strict=True))
        sizes |= {"n_mid": len(n) - 1} if name.startswith("local") else {}
        values = np.full(tuple(sizes.values()), absent, dtype=object if absent == "" else None)
        variables[name] = xr.Variable(tuple(sizes), values, {"long_name": meaning})
    variables["reason"].data[...] = "the grid has no such cell"
    for curve in curves:
        for name, value in fit(curve).items():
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
