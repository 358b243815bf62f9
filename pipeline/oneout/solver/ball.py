"""The second paper's estimator: minimise a smooth risk over the ball ‖w‖ ≤ R, on explicit features."""

import math
from collections.abc import Callable

import numpy as np
import scipy

from oneout.arrays import Array
from oneout.errors import NotCertified
from oneout.solver.precision import UNDERFLOW

_PANEL = 4096  # rows at a time, so that no second copy of the features is made
_STEPS = 200  # of Newton's method, which needs about 10
_SPANNED = 1e-14  # the share of the largest eigenvalue below which a direction is rounding
_EXACT = 1e-12  # a gap of this share of the gradient's terms is rounding,
_STALLED = 1e-8  # and so is one of this share that has stopped halving
_FRESH = 4  # a Hessian is kept while each step divides the gap by this
_NUDGE = 2**-10  # curvature is a central difference over ±this, which is exact in binary
_OVERSHOOT = 0.1  # a full step stands unless it ends on an upward slope of this share of the first


def _quadratic_in_ball(values: Array, vectors: Array, b: Array, radius: float) -> Array:
    """argmin ½wᵀHw − bᵀw over the ball, from H's eigenpairs: w = (H + ν)⁻¹b with the least ν that fits."""
    projected = vectors.T @ b
    floor = _SPANNED * max(
        values[-1], UNDERFLOW / _SPANNED
    )  # directions that the data does not span stay at zero

    def coordinates(nu: float) -> Array:
        return np.where(values + nu > floor, projected / np.maximum(values + nu, floor), 0.0)

    if np.linalg.norm(coordinates(0)) <= radius:
        return vectors @ coordinates(0)
    top = 2 * np.linalg.norm(b) / radius
    nu = scipy.optimize.brentq(
        lambda nu: np.linalg.norm(coordinates(nu)) - radius,
        0,
        top,
        xtol=UNDERFLOW,
        rtol=_SPANNED,
        maxiter=500,
    )
    w = vectors @ coordinates(nu)
    return w * min(1.0, radius / float(np.linalg.norm(w)))


def minimise_in_ball(
    features: Array, weights: Array, slopes: Callable[[Array], Array], radius: float
) -> tuple[Array, float]:
    """The w that minimises Σ weights·ℓ(features·w), given ℓ' as `slopes`, and a bound on its excess.

    Newton steps, each the ball-constrained quadratic; a Hessian is kept for as long as it works well. The
    bound is the Frank–Wolfe gap g·w + R‖g‖ of Lemma 2.4.
    """
    w = np.zeros(features.shape[1])
    scale = gap = math.inf
    for _ in range(_STEPS):
        p = features @ w
        slope = slopes(p)
        gradient = features.T @ (weights * slope)
        previous, gap = gap, float(gradient @ w + radius * np.linalg.norm(gradient))
        if scale == math.inf:
            scale = radius * float(
                weights @ (np.abs(slope) * np.sqrt(np.einsum("ij,ij->i", features, features)))
            )
        if gap <= _EXACT * scale or (gap <= _STALLED * scale and gap > previous / 2):
            return w, max(gap, 0.0)
        if previous == math.inf or gap > previous / _FRESH:
            hessian = _hessian(features, weights * (slopes(p + _NUDGE) - slopes(p - _NUDGE)) / (2 * _NUDGE))
            values, vectors = np.linalg.eigh(hessian)
        step = _quadratic_in_ball(np.maximum(values, 0), vectors, hessian @ w - gradient, radius) - w
        w = w + _length(weights, slopes, p, features @ step) * step
    raise NotCertified(f"the fit in the ball of radius {radius:g} stopped at a gap of {gap:.1e}")


def _hessian(features: Array, curvature: Array) -> Array:
    total = np.zeros((features.shape[1],) * 2)
    for i in range(0, len(features), _PANEL):
        scaled = features[i : i + _PANEL] * np.sqrt(np.maximum(curvature[i : i + _PANEL, None], 0))
        total += scaled.T @ scaled
    return total


def _length(weights: Array, slopes: Callable[[Array], Array], p: Array, change: Array) -> float:
    """A full step, unless the risk has clearly turned upwards before its end."""

    def descent(t: float) -> float:
        return float((weights * change) @ slopes(p + t * change))

    start, end = descent(0), descent(1)
    overshoots = start < 0 and end > -_OVERSHOOT * start
    return float(scipy.optimize.brentq(descent, 0, 1, rtol=0.01)) if overshoots else 1.0
