"""The machine fitted to the population: inf_p E L(p(x), y) + (λ/2)‖p‖².

Every value is that of an explicit predictor, so a bound built on it holds even if the search stops short.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import brentq

from oneout.arrays import Array
from oneout.errors import NotApplicable
from oneout.model.losses import Loss
from oneout.problems.base import Problem


@lru_cache(maxsize=64)
def _minimiser(problem: Problem, loss: Loss, lam: float) -> Array:
    """Newton's method on conditional risks averaged over a window that shrinks until it stops mattering.

    The window rounds off kinks, and its derivatives are differences of values, so any convex loss will do.
    """
    law, features = problem.law, problem.comparators
    response = law.response(loss.task)

    def objective(w: Array) -> float:
        return float(law.risk(loss, features @ w) + lam / 2 * w @ w)

    def slopes(p: Array, window: float) -> Array:
        return (
            law.weights * (response.risks(loss, p + window) - response.risks(loss, p - window)) / (2 * window)
        )

    def newton_step(w: Array, window: float) -> tuple[Array, float]:
        p = features @ w
        gradient = features.T @ slopes(p, window) + lam * w
        curvature = (slopes(p + window / 8, window) - slopes(p - window / 8, window)) / (window / 4)
        curved = curvature > 1e-9 * curvature.max()
        scaled = features[curved] * np.sqrt(curvature[curved, None])
        hessian = scaled.T @ scaled
        hessian.flat[:: len(w) + 1] += lam + 1e-13 * hessian.trace()
        step = -cho_solve(cho_factor(hessian), gradient)
        change = features @ step

        def descent(t: float) -> float:
            return float(slopes(p + t * change, window) @ change + lam * (w + t * step) @ step)

        if not descent(0) < 0:
            return w, 0.0
        length = 1.0
        while not math.isfinite(end := descent(length)):
            length /= 2
        if end > 0:
            length = brentq(descent, 0, length, rtol=0.05, disp=False)
        return w + length * step, float(-gradient @ step)

    w = best = np.zeros(features.shape[1])
    previous, floor = objective(w), _least_risk(problem, loss)
    if not math.isfinite(previous):
        raise NotApplicable("the loss has no finite mean")
    window = 0.25 * (math.sqrt(law.average(response.mean**2)) or 1.0)
    with np.errstate(over="ignore", invalid="ignore"):
        for stage in range(10):
            for _ in range(30):
                w, decrement = newton_step(w, window)
                if decrement <= 1e-5 * (objective(w) - floor):
                    break
            best = min(best, w, key=objective)
            if stage > 1 and abs(objective(w) - previous) <= 1e-3 * (objective(w) - floor):
                break
            previous, window = objective(w), window / 4
    return best


def _least_risk(problem: Problem, loss: Loss) -> float:
    """A lower bound on the objective, against which its excess is judged."""
    if isinstance(loss, _Raised):
        return (_least_risk(problem, loss.base) + loss.shift) ** loss.q
    try:
        return float(problem.law.risk(loss, problem.reference(loss)))
    except NotApplicable:
        return 0.0


@dataclass(frozen=True)
class _Raised(Loss):
    """(L + shift)^q"""

    base: Loss = field(kw_only=True)
    shift: float = field(kw_only=True)
    q: float = field(kw_only=True)

    task = property(lambda self: self.base.task)  # type: ignore[assignment]
    kinks = property(lambda self: self.base.kinks)
    growth = property(lambda self: self.base.growth * self.q)

    def value(self, p: Array, y: Array) -> Array:
        return (self.base.value(p, y) + self.shift) ** self.q


@lru_cache(maxsize=256)
def regularised_risk(problem: Problem, loss: Loss, lam: float, q: float = 1.0) -> float:
    """Q_q = inf_p ‖L(p(x), y) + (λ/2)‖p‖²‖ in L_q. With q = 1 and s = 1 this is R*."""
    moments = problem.moments(loss.task)
    if moments < math.inf and loss.growth * q >= moments:
        raise NotApplicable(f"it needs a finite moment of order {loss.growth * q:g}")

    def moment(w: Array, order: float) -> float:
        raised = _Raised(base=loss, shift=float(lam / 2 * w @ w), q=order)
        return float(problem.law.risk(raised, problem.comparators @ w))

    w = _minimiser(problem, loss, lam)
    if q == 1:
        return float(problem.law.risk(loss, problem.comparators @ w) + lam / 2 * w @ w)
    # At the optimum, w minimises E (L + a)^q + qλ·E (L + a)^(q−1)·‖w‖²/2 with a held at (λ/2)‖w‖².
    values = [moment(w, q)]
    for _ in range(3):
        raised = _Raised(base=loss, shift=float(lam / 2 * w @ w), q=q)
        if (penalty := q * lam * moment(w, q - 1)) > 0:
            w = _minimiser(problem, raised, penalty)
            values.append(moment(w, q))
    return min(values) ** (1 / q)


@lru_cache(maxsize=8)
def _modes(problem: Problem) -> tuple[Array, Array]:
    """Eigenvalues μ_j of the modes that carry the target, and its squared coefficients f_j² on them."""
    weighted = problem.law.weights[:, None] * problem.comparators
    mu, vectors = np.linalg.eigh(problem.comparators.T @ weighted)
    kept = mu > 1e-14 * mu.max()
    return mu[kept], (problem.law.response("regression").mean @ weighted @ vectors[:, kept]) ** 2 / mu[kept]


def predicted_squared_risk(problem: Problem, loss: Loss, n: int, c: float) -> float:
    """The finite-n estimate of the mean risk of least squares ("eigenlearning", Simon et al.).

    With κ from Σ μ/(μ + κ) + ridge/κ = n and l = μ/(μ + κ), it is n/(n − Σ l²) · (Σ (1 − l)² f_j² + σ²).
    """
    mu, ridge = problem.spectrum.eigenvalues, n / c + problem.spectrum.tail
    low, high = 0.5 * ridge / n, 2 * (ridge + mu.sum()) / n
    kappa = brentq(lambda k: np.sum(mu / (mu + k)) + ridge / k - n, low, high, xtol=1e-10 * low)
    modes, power = _modes(problem)
    unlearnable = float(problem.law.risk(loss, np.zeros(len(problem.law.nodes)))) - power.sum()
    bias = np.sum((kappa / (modes + kappa)) ** 2 * power)
    return float(n / (n - np.sum((mu / (mu + kappa)) ** 2)) * (bias + unlearnable))
