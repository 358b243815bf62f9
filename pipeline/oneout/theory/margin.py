"""Section 6 of the first paper: classification errors and support vector machines."""

import math

import numpy as np

from oneout.arrays import Array
from oneout.model.losses import Hinge
from oneout.theory.bound import FINITE_C, Bound, condition
from oneout.theory.fits import Fits
from oneout.theory.setting import Setting

_HINGE = condition(lambda at: isinstance(at.loss, Hinge) and at.s == 1, "it is about hinge with s = 1")


def _margin_errors(at: Setting, fits: Fits) -> Array:
    # With a diagonal Gram matrix every term is an exact tie, so rounding must not decide it.
    return (fits.y * fits.predictions - fits.deltas <= fits.tolerance + 1e-12 * fits.deltas).mean(axis=1)


def _soft_margin(at: Setting, fits: Fits) -> Array:
    top = fits.diagonal.max(axis=1)
    return (1 + at.c * top / at.n) * fits.train_error + fits.norm_squared * top / at.n


def _oracle(at: Setting) -> float:
    reach = at.c * at.sup_kernel
    return (max(at.n, reach) + reach) / at.n * at.oracle()


def _separable(at: Setting, fits: Fits) -> Array:
    norms = np.array([draw.separator_norm_squared for draw in fits.draws])
    return (at.n + 2 * at.c * fits.diagonal.max(axis=1)) * norms / (2 * at.c * at.n)


BOUNDS = (
    Bound(
        "loo_error_count",
        "draw",
        left="loo_misclassification",
        right=_margin_errors,
        needs=(condition(lambda at: at.loss.task == "classification", "it is about classification"),),
    ),
    Bound("svm_loo_hinge", "draw", right=_soft_margin, needs=(_HINGE, FINITE_C)),
    Bound("svm_oracle", "mean", constant=_oracle, needs=(_HINGE, FINITE_C), limits="risk"),
    Bound(
        "svm_separable",
        "draw",
        right=_separable,
        needs=(_HINGE, FINITE_C, condition(lambda at: at.problem.separable, "the problem is not separable")),
    ),
    Bound(
        "hard_margin_loo",
        "draw",
        right=lambda at, fits: fits.norm_squared * fits.diagonal.max(axis=1) / at.n,
        needs=(_HINGE, condition(lambda at: at.c == math.inf, 'it needs c_n = "inf"')),
    ),
)
