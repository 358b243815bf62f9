"""Section 4 of the first paper: f = c·L with bounded slopes, so that M_f·M_L = c·m²."""

import numpy as np

from oneout.arrays import Array
from oneout.model.losses import Exponential
from oneout.theory.bound import FINITE_C, THREE_POINTS, Bound, condition
from oneout.theory.fits import Fits
from oneout.theory.setting import Setting

_LIPSCHITZ = (FINITE_C, condition(lambda at: at.s == 1, "it needs s = 1"), lambda at: at.lipschitz)
_EXPONENTIAL = (condition(lambda at: isinstance(at.loss, Exponential), "it is about the exponential loss"),)


def _slopes(at: Setting) -> float:
    """M_f·M_L"""
    return at.c * at.lipschitz**2


def _expected_gap(at: Setting) -> float:
    return _slopes(at) * at.mean_kernel / at.n


def _oracle(at: Setting) -> float:
    return _expected_gap(at) + at.oracle()


def _variance(at: Setting, cap: float) -> float:
    return 2 / at.n * (cap**2 + (_slopes(at) * at.mean_kernel) ** 2)


def _deletion_sum_limit(at: Setting, fits: Fits) -> Array:
    cross = fits.diagonal.sum(axis=1) ** 2 - (fits.diagonal**2).sum(axis=1)  # Σ_{i≠j} K_i K_j
    return 2 / at.n * (at.loss_cap**2 + (_slopes(at) / at.n) ** 2 * cross)


BOUNDS = (
    Bound(
        "lipschitz_loo_gap",
        "draw",
        right=lambda at, fits: fits.train_error + _slopes(at) * fits.diagonal.mean(axis=1) / at.n,
        needs=_LIPSCHITZ,
    ),
    Bound(
        "lipschitz_deletion_sum",
        "draw",
        left=lambda at, fits: fits.deletion_sum,
        right=_deletion_sum_limit,
        needs=(*_LIPSCHITZ, THREE_POINTS, lambda at: at.loss_cap),
        leave_two_out=True,
    ),
    Bound(
        "lipschitz_expected_gap",
        "mean",
        right="train_error",
        constant=_expected_gap,
        needs=_LIPSCHITZ,
        limits="risk",
    ),
    Bound("lipschitz_variance", "variance", constant=lambda at: _variance(at, at.loss_cap), needs=_LIPSCHITZ),
    Bound("lipschitz_oracle", "mean", constant=_oracle, needs=_LIPSCHITZ, limits="risk"),
    Bound(
        "clipped_variance",
        "variance",
        left=lambda at, fits: np.minimum(fits.loo_losses, at.clip or 0.0).mean(axis=1),
        constant=lambda at: _variance(at, at.clip or 0.0),
        needs=(condition(lambda at: at.clip is not None, "the study sets no `clip`"), *_LIPSCHITZ),
        option="clip",
    ),
    # With m = U_L = exp(√(2c)·M), Corollary 4.3 is the general statement.
    Bound("exponential_oracle", "mean", constant=_oracle, needs=_EXPONENTIAL, limits="risk"),
    Bound(
        "exponential_variance", "variance", constant=lambda at: _variance(at, at.loss_cap), needs=_EXPONENTIAL
    ),
)
