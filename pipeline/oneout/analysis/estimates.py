"""What can be followed along n: a quantity's mean, the LOO variance, or a side of a bound."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from oneout.analysis.curves import Curve, Curves
from oneout.analysis.wording import describe_sizes
from oneout.arrays import Array
from oneout.errors import Refused, suggest
from oneout.experiment.quantities import Nature, described

OF_BOUNDS = {"gap": "gap", "excess": "excess", "rhs": "right side"}


class Estimates(NamedTuple):
    """Along n."""

    mean: Array
    se: Array
    df: Array  # degrees of freedom of `se`
    resolution: Array  # a mean below this may be rounding, or the solver's error

    @property
    def margin(self) -> Array:
        """Half the width of a 95% interval."""
        return np.where(self.se == 0, 0.0, stdtrit(self.df, 0.975) * self.se)

    @property
    def positive(self) -> np.ndarray:
        return self.mean > np.fmax(self.margin, self.resolution)


@dataclass(frozen=True)
class Measure:
    quantity: str
    bound: str | None = None

    def checked(self, curves: Curves) -> "Measure":
        known = [*curves.quantities, *["loo_variance"] * ("loo_error_var_se" in curves.summary)]
        if self.bound is None:
            if self.quantity in OF_BOUNDS:
                raise Refused(f"The quantity {self.quantity!r} is a bound's. Name one with bound=.")
            if self.quantity not in known:
                raise Refused(f"There is no quantity {self.quantity!r}. {suggest(str(self.quantity), known)}")
        elif self.bound not in curves.bounds:
            advice = suggest(str(self.bound), curves.bounds) if curves.bounds else "Add it to `bounds`."
            raise Refused(f"The study has no bound {self.bound!r}. {advice}")
        elif self.quantity not in OF_BOUNDS:
            raise Refused(f"With a bound, the quantity is 'gap', 'excess' or 'rhs', not {self.quantity!r}.")
        return self

    @property
    def title(self) -> str:
        if self.bound is not None:
            return f"{OF_BOUNDS[self.quantity]} of {self.bound}"
        if self.quantity == "loo_variance":
            return "variance of the leave-one-out error"
        return described(self.quantity).title

    @property
    def nature(self) -> Nature:
        return described(self.quantity).nature

    def __call__(self, curve: Curve) -> Estimates:
        df = np.maximum(curve["draws_done"] - 1.0, 1)
        if self.bound is not None:
            mean, se, resolution = self._of_bound(curve, self.bound)
        elif self.quantity == "loo_variance":
            mean, se = curve["loo_error_var"], curve["loo_error_var_se"]
            resolution = _loss_resolution(curve) ** 2
        else:
            mean, se = curve[f"{self.quantity}_mean"], curve[f"{self.quantity}_se"]
            is_loss = self.nature in ("excess", "risk", "loss")
            resolution = _loss_resolution(curve) if is_loss else np.zeros_like(df)
        return Estimates(mean, se, df, resolution)

    def _of_bound(self, curve: Curve, bound: str) -> tuple[Array, Array, Array]:
        side = "gap" if self.quantity == "gap" else "rhs"
        mean, se = curve.of_bound(bound, side), curve.of_bound(bound, f"{side}_se")
        if self.quantity == "gap":  # some bounds are equalities on some problems
            return mean, se, np.fmax(1e-9 * np.abs(curve.of_bound(bound, "lhs")), _loss_resolution(curve))
        if self.quantity == "excess" and is_on_risk(curve, bound):
            return mean - curve["reference_risk"], se, _loss_resolution(curve)
        return mean, se, np.zeros_like(mean)

    def obstacle(self, curve: Curve) -> str:
        """Why some n has no logarithm worth fitting; empty if all have."""
        found, n = self(curve), curve.n
        if self.bound and (out := curve.of_bound(self.bound, "verdict") == "not_applicable").any():
            why = curve.of_bound(self.bound, "reason")[out][0]
            return f"the bound does not apply{_at(n, out)}: {why}"
        if (out := ~(curve["draws_done"] > 0)).any():
            return f"no draws are done{_at(n, out)}"
        if (out := np.isnan(found.mean)).any():
            known = "it is not defined for this loss and problem, or needs more draws"
            return f"no estimate{_at(n, out)}: {curve['note'][out][0] or known}"
        if (out := np.isinf(found.mean)).any():
            return f"it is infinite{_at(n, out)}"
        if (out := found.mean < -np.fmax(found.margin, found.resolution)).any():
            return f"it is negative{_at(n, out)}"
        if (out := ~found.positive).any():
            return f"not distinguishable from zero{_at(n, out)}"
        return ""


def _at(n: Array, chosen: np.ndarray) -> str:
    return "" if chosen.all() else f" at {describe_sizes(n[chosen])}"


def _loss_resolution(curve: Curve) -> Array:
    """Rounding in a difference of risks, or the loss of a prediction that is off by its certificate."""
    solver = np.nan_to_num(np.fmax(curve["certificate_mean"], 1e-14) ** curve["s"])
    return np.fmax(1e-12 * np.abs(curve["reference_risk"]), solver)


def bounds_mean_of(curve: Curve, bound: str, quantity: str) -> bool:
    """Whether the bound's left side is this quantity."""
    left = curve.of_bound(bound, "lhs")
    there = ~np.isnan(left)
    same = np.allclose(left[there], curve[f"{quantity}_mean"][there], rtol=1e-9, atol=0)
    return bool(there.any() and same and curve.of_bound(bound, "kind")[0] != "variance")


def is_on_risk(curve: Curve, bound: str) -> bool:
    return curve.of_bound(bound, "limits")[0] == "risk" or bounds_mean_of(curve, bound, "loo_error")


def main_quantity(curves: Curves) -> str:
    """The excess risk where the problem knows it, and otherwise the nearest thing."""
    known = (name for name in ("excess_risk", "risk") if not np.isnan(curves.array(f"{name}_mean")).all())
    return next(known, "loo_error" if (curves.array("draws_done") > 0).any() else "excess_risk")


def default_quantity(curves: Curves) -> str:
    """The excess risk, unless these are draws of something else."""
    return "excess_risk" if "excess_risk" in curves.quantities else curves.quantities[0]


def tuning_quantity(curves: Curves) -> str:
    """By which to rank schedules. Each radius has its own reference, so excesses will not do there."""
    return main_quantity(curves) if curves.estimator.shares_reference else "risk"
