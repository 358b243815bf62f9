"""The exponents that the two papers predict, with c_n ∝ n^γ and eigenvalues μ_j ∝ j^(−b).

Each is a limit for large n. Where a condition is not known to hold, there is no prediction.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oneout.analysis.curves import Curve
from oneout.analysis.estimates import EXCESSES, RISKS, Measure
from oneout.analysis.powerlaw import exponent

RATE, UPPER = "rate", "upper bound"

_REGRESSION = ("squared", "absolute", "huber", "epsilon_insensitive")
_MARGIN = ("hinge", "modified_huber")
_LIKELIHOOD = ("logistic", "exponential")
_POWER = ("squared", "absolute", "epsilon_insensitive", "hinge")
_LIPSCHITZ = ("absolute", "huber", "epsilon_insensitive", "hinge", "modified_huber", "logistic")


class Prediction(NamedTuple):
    slope: float = math.nan
    kind: str = ""
    statement: str = ""


@dataclass(frozen=True)
class Regime:
    """What is known of one curve's problem, loss and schedule."""

    curve: Curve

    def _problem(self, key: str, default: object) -> object:
        return self.curve.setting("problem", key, default)

    @cached_property
    def s(self) -> float:
        return float(self.curve["s"][0])

    @cached_property
    def loss(self) -> str:
        name = self.curve.place.get("loss", "")
        if name == "epsilon_insensitive" and self.curve.setting("grid", "epsilon", 0) == 0:
            return {1.0: "absolute", 2.0: "squared"}.get(self.s, name)
        return name

    @cached_property
    def gamma(self) -> float:
        return exponent(self.curve.n, self.curve["c_value"])

    @cached_property
    def delta(self) -> float:
        """dim H ∝ n^δ; NaN if it is infinite."""
        return exponent(self.curve.n, self.curve["space_dimension"])

    @property
    def decay(self) -> float:
        return float(self.curve["spectral_decay"][0])

    @property
    def in_ball(self) -> bool:
        return "radius" in self.curve.place

    @cached_property
    def noise_free(self) -> bool:
        return bool((np.abs(self.curve["reference_risk"]) <= 1e-12 * self.curve["zero_risk"]).all())

    @property
    def built_in(self) -> bool:
        return ":" not in str(self._problem("name", ":"))

    @cached_property
    def well_specified(self) -> bool:
        """Whether some p in H, whose norm does not grow with n, has the reference risk."""
        if not np.allclose(self.curve["target_norm"], self.curve["target_norm"][0]):  # false for NaN
            return False
        if self.loss in _REGRESSION:
            return True
        if not self.built_in or self._problem("flip", 0) != 0:
            return False
        if self._problem("labels", "sigmoid") == "sigmoid":
            return self.loss in _LIKELIHOOD
        return self.loss in _MARGIN and self.noise_free and self._problem("margin", 0) not in (0, None)

    @property
    def bounded_kernel(self) -> bool:
        return self.built_in and self._problem("inputs", "bounded") == "bounded"

    @property
    def bounded_outputs(self) -> bool:
        quiet = self._problem("noise_law", "") == "uniform" or self._problem("noise", None) == 0
        return self.loss not in _REGRESSION or quiet or self._problem("name", "") == "dataset"

    @property
    def regular(self) -> bool:
        """Enough for every bound on a mean."""
        return self.bounded_kernel and self.curve["loss_moments"][0] > max(1, self.s - 1)

    def applies(self, bound: str, otherwise: bool = True) -> bool:
        """By its verdict, if the study has this bound."""
        if bound in self.curve.among.bounds:
            return bool(self.curve.of_bound(bound, "verdict")[-1] != "not_applicable")
        return otherwise and self.regular


def _oracle_exponents(at: Regime) -> dict[str, float]:
    """The first paper: each right side less the reference risk is 1/c_n plus a term for stability."""
    gamma, s = at.gamma, at.s
    if not at.well_specified or not gamma >= 0:
        return {}
    found = {}
    if at.loss in _LIPSCHITZ and s == 1:
        found["lipschitz_oracle"] = max(-gamma, gamma - 1)
    if at.loss in _POWER:
        growth = gamma - min(1, 2 / s)
        power = max(-gamma, gamma - min(s, 2) if at.noise_free else max(growth, s * growth))
        found["power_oracle"] = power
        found |= {"power_oracle_small_s": power} if s <= 2 else {}
        found |= {"power_oracle_large_s": power} if s >= 2 else {}
        found |= {"least_squares_oracle": power} if at.loss == "squared" else {}
    if at.loss == "hinge" and s == 1:
        found["svm_oracle"] = max(-gamma, -1)
    return {bound: value for bound, value in found.items() if at.applies(bound)}


def _variance_exponents(at: Regime) -> dict[str, float]:
    """(U_L² + c_n²)/n, where U_L² grows no faster than c_n."""
    if at.loss not in _LIPSCHITZ or at.s != 1 or not at.gamma >= 0:
        return {}
    return (
        {"lipschitz_variance": 2 * at.gamma - 1}
        if at.applies("lipschitz_variance", at.bounded_outputs)
        else {}
    )


def _ball_exponents(at: Regime) -> dict[str, float]:
    """The second paper's four rates, which hold in probability."""
    if not at.in_ball or at.loss not in ("squared", "logistic"):
        return {}
    found = {"worst_case_rate": -0.5}
    if not math.isnan(at.delta):
        found["finite_dimension_rate"] = at.delta - 1
    elif at.decay == math.inf:
        found["exponential_kernel_rate"] = -1.0
    elif at.decay > 1:
        found["spline_rate"] = -at.decay / (at.decay + 1)
    # Their other conditions are on n, or on the constants of one particular kernel.
    return found if at.bounded_kernel and at.bounded_outputs else {}


def _effective_dimension(at: Regime) -> Prediction | None:
    """The second paper's λ + D_λ/n, read at λ = 1/c_n."""
    gamma, b = at.gamma, at.decay
    curved = at.loss in ("squared", "logistic")
    if not (curved or at.loss in ("absolute", "huber")) or at.noise_free or not at.well_specified:
        return None
    if not (gamma > 0 and b > 1 and at.regular):
        return None
    if not math.isnan(at.delta):
        growth, sharp, law = min(at.delta, gamma), at.delta == 0 and gamma >= 1, "D_λ ≤ dim H"
    elif b == math.inf:
        growth, sharp, law = 0.0, gamma >= 1, "up to the factor D_λ ~ ln n / ln ln n"
    else:  # the splines' targets lie only just inside H, so both terms are attained
        growth, sharp, law = gamma / b, abs(gamma - b / (b + 1)) < 1e-3, f"D_λ ~ λ^(-1/{b:g})"
    statement = f"λ + D_λ/n at λ = 1/c_n, {law}" + ("" if curved else "; by analogy, for this loss")
    return Prediction(max(-gamma, growth - 1), RATE if sharp else UPPER, statement) if growth < 1 else None


def _of_excess(at: Regime) -> Prediction:
    oracles = _oracle_exponents(at)
    # With as many atoms as c_n, up to rounding, least squares attains the first paper's bound.
    if "power_oracle" in oracles and at.loss == "squared" and abs(at.delta - at.gamma) < 0.05 < at.gamma <= 1:
        return Prediction(oracles["power_oracle"], RATE, "power_oracle, in its worst case")
    found = [_effective_dimension(at)]
    found += [
        Prediction(value, UPPER, _named(bound)) for bound, value in (oracles | _ball_exponents(at)).items()
    ]
    if at.loss == "hinge" and at.well_specified and (at.curve["c_value"] == math.inf).all():
        found.append(Prediction(-1.0, UPPER, "hard_margin_loo") if at.applies("hard_margin_loo") else None)
    return min(filter(None, found), key=lambda each: round(each.slope, 9), default=Prediction())


def _named(bound: str) -> str:
    return bound + (", up to a factor ln n / ln ln n" if bound == "exponential_kernel_rate" else "")


def predict(curve: Curve, measure: Measure) -> Prediction:
    at, quantity = Regime(curve), measure.quantity
    if measure.bound is not None:
        own = _variance_exponents(at) | _ball_exponents(at)
        if quantity == "excess" or at.noise_free:
            own |= _oracle_exponents(at) | {"approximation_rate": -min(at.s, 2) / 2}
        applies = (curve.of_bound(measure.bound, "verdict") != "not_applicable").any()
        if quantity != "gap" and measure.bound in own and applies:
            return Prediction(own[measure.bound], RATE, f"the formula of {_named(measure.bound)}")
    elif quantity == "loo_variance":
        for bound, value in _variance_exponents(at).items():
            return Prediction(value, UPPER, bound)
    elif quantity in EXCESSES or (quantity in RISKS and at.noise_free):
        return _of_excess(at)
    return Prediction()


def floor(curve: Curve, measure: Measure) -> str:
    """Why the curve may level off above zero, so that its slope is no rate of convergence."""
    at, quantity = Regime(curve), measure.quantity
    if quantity in RISKS and (curve["reference_risk"] > 0).all() and not at.noise_free:
        return "it cannot fall below the reference risk, so fit an excess for a rate"
    if quantity not in (*EXCESSES, *RISKS) or at.in_ball:
        return ""
    c, best = curve["c_value"], curve["regularised_excess"]
    if not (np.isfinite(c) & (best > 0)).all():
        return ""
    if c[-1] <= c[0]:
        return "c_n does not grow, so the penalty may leave a floor"
    # If H holds the reference predictor, the regularised optimum's excess ends up falling like 1/c_n.
    if not at.well_specified and best[-1] >= best[-2] * (c[-1] / c[-2]) ** -0.25:
        return "there may be a floor: the best p in H barely nears the reference predictor as c_n grows"
    return ""
