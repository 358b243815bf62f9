"""What a bound knows of the fits to a batch of draws. Every array has the draw as its first axis."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from oneout.arrays import Array
from oneout.errors import NotCertified
from oneout.model.losses import Hinge, Loss
from oneout.problems import Problem, Sample
from oneout.solver import Design, Fit, fit_only, solve
from oneout.theory.setting import Setting


def certified(design: Design, y: Array, loss: Loss, weight: float) -> Fit:
    (fit,) = solve(design, y, loss, [weight])
    if isinstance(fit, Exception):
        raise fit
    return fit


@dataclass
class Draw:
    """One training set, with the work that all its cells share."""

    problem: Problem
    sample: Sample
    _loo_errors: dict[tuple[Loss, float], float] = field(default_factory=dict)

    @cached_property
    def design(self) -> Design:
        self.problem.full_kernel.check(self.sample.x)  # certificates rest on it
        return Design.from_kernel(self.problem.full_kernel, self.sample.x)

    @cached_property
    def features(self) -> Array:
        return self.problem.basis(self.sample.x)

    @cached_property
    def covariance(self) -> Array:
        return self.features.T @ self.features / len(self.features)

    def outputs(self, loss: Loss) -> Array:
        if loss.task not in self.sample.y:
            raise ValueError(f"the loss {loss.name} needs labels of ±1, and the problem gave other outputs")
        return self.sample.y[loss.task]

    def loo_error(self, loss: Loss, c: float) -> float:
        """Z of another machine on this sample."""
        if (loss, c) not in self._loo_errors:
            fit = certified(self.design, self.outputs(loss), loss, c / self.design.n)
            self._loo_errors[loss, c] = fit.loo_error
        return self._loo_errors[loss, c]

    @cached_property
    def separator_norm_squared(self) -> float:
        """‖p(X_n)‖² of the shortest p with every margin at least 1, or else of the problem's own."""
        try:
            return float(
                self.design.norm_squared(fit_only(self.design, self.outputs(Hinge()), Hinge(), math.inf))
            )
        except (NotCertified, ValueError):
            return self.problem.separator_norm_squared(self.sample)


@dataclass(frozen=True)
class Fits:
    """Regularised fits with all their folds.

    In the `lenient` twin, each property is moved by its certificates in the direction that favours a bound:
    held-out errors down, everything else up. A draw breaks a bound only if its twin does.
    """

    setting: Setting
    draws: list[Draw]
    y: Array
    diagonal: Array  # K_k
    alpha: Array
    predictions: Array  # p_k
    loo_predictions: Array  # q_k
    certificate: Array  # of q_k
    distance: Array  # (draws,): certificate of the full fit, in the norm of H
    fitted_norm_squared: Array
    is_lenient: bool = False

    @cached_property
    def lenient(self) -> "Fits":
        return replace(self, is_lenient=True)

    @cached_property
    def _fit_error(self) -> Array:
        return self.distance[:, None] * np.sqrt(self.diagonal)

    def highest(self, p: Array, reach: Array) -> Array:
        """sup L(p + h, y) over |h| ≤ reach"""
        return np.maximum(
            self.setting.loss.value(p - reach, self.y), self.setting.loss.value(p + reach, self.y)
        )

    def lowest(self, p: Array, reach: Array) -> Array:
        """inf L(p + h, y) over |h| ≤ reach: at an end, or at y if that lies between."""
        loss, low, high = self.setting.loss, p - reach, p + reach
        ends = np.minimum(loss.value(low, self.y), loss.value(high, self.y))
        return np.minimum(ends, loss.value(np.clip(self.y, low, high), self.y))

    @cached_property
    def loo_losses(self) -> Array:
        if self.is_lenient:
            return self.lowest(self.loo_predictions, self.certificate)
        return self.setting.loss.value(self.loo_predictions, self.y)

    @cached_property
    def loo_error(self) -> Array:
        """Z"""
        return self.loo_losses.mean(axis=1)

    @cached_property
    def train_error(self) -> Array:
        """T"""
        if self.is_lenient:
            return self.highest(self.predictions, self._fit_error).mean(axis=1)
        return self.setting.loss.value(self.predictions, self.y).mean(axis=1)

    @property
    def norm_squared(self) -> Array:
        if self.is_lenient:
            return (np.sqrt(self.fitted_norm_squared) + self.distance) ** 2
        return self.fitted_norm_squared

    @cached_property
    def tolerance(self) -> Array:
        """How far p_k, q_k and δ_k may be off together."""
        return 2 * (self._fit_error + self.certificate)

    @cached_property
    def deltas(self) -> Array:
        """δ_k = |α_k|·K_k"""
        deltas = np.abs(self.alpha) * self.diagonal
        return deltas + self.tolerance if self.is_lenient else deltas

    @cached_property
    def loo_misclassification(self) -> Array:
        """A tie is an error, and a prediction within its certificate of zero is a tie."""
        return (self.y * self.loo_predictions <= self.certificate).mean(axis=1)

    @cached_property
    def deletions(self) -> tuple[Array, Array, Array]:
        """[j, draw, i]: α_i without point j; the prediction at i without both; its certificate."""
        count, n = self.y.shape
        tables = np.zeros((3, n, count, n))
        for index, (draw, y) in enumerate(zip(self.draws, self.y, strict=True)):
            for j in range(n):
                others = np.arange(n) != j
                fit = certified(draw.design.without(j), y[others], self.setting.loss, self.setting.c / n)
                tables[:, j, index, others] = fit.alpha, fit.loo_predictions, fit.certificate
        return tables[0], tables[1], tables[2]

    @cached_property
    def deletion_sum(self) -> Array:
        """S = Σ_j [Z − ((n − 1)/n)·Z^(j)]²"""
        _, q, certificate = self.deletions
        others = 1 - np.eye(len(q))[:, None, :]
        loss, own = self.setting.loss, self.loo_predictions
        terms = np.abs((loss.value(own, self.y) - others * loss.value(q, self.y)).mean(axis=2))
        if self.is_lenient:
            spread = self.highest(q, certificate) - self.lowest(q, certificate)
            spread += self.highest(own, self.certificate) - self.lowest(own, self.certificate)
            terms = np.maximum(terms - spread.mean(axis=2), 0)
        return np.ascontiguousarray(terms.T**2).sum(axis=1)


@dataclass(frozen=True)
class BallFits:
    """Empirical minimisers over the ball."""

    setting: Setting
    draws: list[Draw]
    coefficients: Array
    empirical_excess: Array  # L̂(p̂) − L̂(p_Ω)
