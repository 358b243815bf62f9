"""Sections 5 and 6 of the first paper: L = D^s. Both sides are raised to the power s.

The Hölder exponents are the paper's best: t' = v = s/(2 − s) and ℓ = 1 for s < 2, and t' = v = ∞ and
ℓ = 2/s beyond.
"""

import math

import numpy as np

from oneout.arrays import Array
from oneout.theory.bound import FINITE_C, Bound, condition
from oneout.theory.fits import Fits
from oneout.theory.setting import Setting

_IS_POWER = condition(lambda at: at.loss.is_power, "it is about the losses D^s")
_POWER = (_IS_POWER, FINITE_C)
_TRAIN_MOMENT = condition(
    lambda at: at.problem.moments(at.loss.task) > at.s * max(1, at.s - 1),
    "the tails are too heavy for the moment of T that it needs",
)


def _v(s: float) -> float:
    return s / (2 - s) if s < 2 else math.inf


def _norms(values: Array, order: float) -> Array:
    """Of each row, scaled first so that a large order cannot overflow."""
    top = values.max(axis=1)
    if order == math.inf:
        return top
    return top * ((values / np.where(top > 0, top, 1)[:, None]) ** order).sum(axis=1) ** (1 / order)


def _minkowski(at: Setting, fits: Fits) -> Array:
    return (fits.train_error ** (1 / at.s) + _norms(fits.deltas, at.s) / at.n ** (1 / at.s)) ** at.s


def _holder(at: Setting, fits: Fits) -> Array:
    total = at.n * fits.train_error
    move = at.c / at.n * total ** (1 - 1 / at.s) * _norms(fits.diagonal, _v(at.s))  # 0^0 = 1, as s = 1 needs
    return (total ** (1 / at.s) + move) ** at.s / at.n


def _scale(at: Setting) -> float:
    """n^(−ℓ)·‖K(x, x)‖ in L_v"""
    return at.kernel_moment(_v(at.s)) / at.n ** min(1, 2 / at.s)


def _expected_gap(train: Array, factor: float, s: float) -> Array:
    """((E T)^(1/s) + factor·(E T^q)^e)^s, expanded to first order about the sample means."""
    q, e = (1.0, 1 - 1 / s) if s <= 2 else (s - 1, 1 / s)
    first, second = train.mean(), (train**q).mean()
    root = first ** (1 / s) + factor * second**e
    if second == 0:
        return np.full_like(train, root**s)
    change = first ** (1 / s) / s * (train / first - 1) + factor * e * second**e * (train**q / second - 1)
    return root**s + s * root ** (s - 1) * change


def _oracle(at: Setting) -> float:
    factor = at.c * _scale(at)
    return (at.oracle() ** (1 / at.s) + factor * at.oracle(max(1.0, at.s - 1)) ** (1 - 1 / at.s)) ** at.s


def _size(at: Setting) -> float:
    """a = s‖p*‖²/2"""
    return at.s * at.problem.target_norm**2 / 2


def approximation_c(at: Setting) -> float:
    """The c_n at which the approximation bound's two terms balance."""
    return _scale(at) ** (-at.s / 2) * _size(at) ** (1 - at.s / 2)


def _approximation_error(at: Setting, fits: Fits) -> Array:
    c = approximation_c(at)
    return np.array([draw.loo_error(at.loss, c) for draw in fits.draws])


BOUNDS = (
    Bound("power_loo_minkowski", "draw", right=_minkowski, needs=(_IS_POWER,)),
    Bound("power_loo_holder", "draw", right=_holder, needs=_POWER),
    Bound(
        "power_expected_gap",
        "mean",
        right="train_error",
        constant=lambda at: at.c * _scale(at),
        linearise=_expected_gap,
        needs=(*_POWER, _TRAIN_MOMENT),
        limits="risk",
    ),
    Bound("power_oracle", "mean", constant=_oracle, needs=_POWER, limits="risk"),
    Bound(
        "power_oracle_small_s",
        "mean",
        constant=_oracle,
        needs=(*_POWER, condition(lambda at: at.s <= 2, "it needs s ≤ 2")),
        limits="risk",
    ),
    Bound(
        "power_oracle_large_s",
        "mean",
        constant=_oracle,
        needs=(*_POWER, condition(lambda at: at.s >= 2, "it needs s ≥ 2")),
        limits="risk",
    ),
    Bound(
        "least_squares_oracle",
        "mean",
        constant=lambda at: (1 + at.c * at.sup_kernel / at.n) ** 2 * at.oracle(),
        needs=(condition(lambda at: at.loss.half_curvatures(0) == (1, 1), "it is about least squares"),),
        limits="risk",
    ),
    Bound(
        "approximation_rate",
        "mean",
        left=_approximation_error,
        constant=lambda at: (2 * math.sqrt(_size(at) * _scale(at))) ** at.s,
        needs=(
            _IS_POWER,
            condition(
                lambda at: at.loss.task == "regression" and not at.loss.epsilon, "it needs L = |p − y|^s"
            ),
            condition(lambda at: at.problem.noise_variance == 0, "it needs y = f*(x), with no noise"),
        ),
        limits="risk",
    ),
)
