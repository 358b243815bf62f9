"""Section 6 of the first paper: classification errors and support vector machines."""

import math

import numpy as np

from oneout.arrays import Array
from oneout.experiment.cell import Cell
from oneout.experiment.fits import FoldedFits
from oneout.model.losses import Hinge
from oneout.theory.bound import FINITE_C, Bound, condition
from oneout.theory.regime import Regime

_HINGE = condition(lambda at: isinstance(at.loss, Hinge) and at.s == 1, "it is about hinge with s = 1")


def _margin_errors(at: Cell, fits: FoldedFits) -> Array:
    # With a diagonal Gram matrix every term is an exact tie, so rounding must not decide it.
    return (fits.y * fits.predictions - fits.deltas <= fits.tolerance + 1e-12 * fits.deltas).mean(axis=1)


def _soft_margin(at: Cell, fits: FoldedFits) -> Array:
    top = fits.diagonal.max(axis=1)
    return (1 + at.c * top / at.n) * fits.train_error + fits.norm_squared * top / at.n


def _oracle(at: Cell) -> float:
    reach = at.c * at.sup_kernel
    return (max(at.n, reach) + reach) / at.n * at.oracle()


def _separable(at: Cell, fits: FoldedFits) -> Array:
    norms = np.array([draw.training.separator_norm_squared for draw in fits.draws])
    return (at.n + 2 * at.c * fits.diagonal.max(axis=1)) * norms / (2 * at.c * at.n)


def _oracle_rate(at: Regime) -> float:
    return max(-at.gamma, -1) if at.has("margin", "lipschitz") and at.learns else math.nan


def _hard_margin_rate(at: Regime) -> float:
    return -1 if at.has("margin", "well_specified") and at.gamma == math.inf else math.nan


BOUNDS = (
    Bound(
        "loo_error_count",
        "draw",
        left="loo_misclassification",
        right=_margin_errors,
        needs=(condition(lambda at: at.loss.task == "classification", "it is about classification"),),
        formula="#{y_k q_k ≤ 0} ≤ #{y_k p_k − δ_k ≤ 0}",
        source="Lemma 6.1",
    ),
    Bound(
        "svm_loo_hinge",
        "draw",
        right=_soft_margin,
        needs=(_HINGE, FINITE_C),
        formula="Z ≤ (1 + cM̂²/n)·T + ‖p̂‖²M̂²/n",
        source="Theorem 6.2",
        weakens="loo_perturbed_loss",
    ),
    Bound(
        "svm_oracle",
        "mean",
        constant=_oracle,
        needs=(_HINGE, FINITE_C),
        limits="risk",
        formula="E Z ≤ (max(n, cM²) + cM²)/n · R*",
        source="Corollary 6.2",
        weakens="svm_loo_hinge",
        exponent=_oracle_rate,
    ),
    Bound(
        "svm_separable",
        "draw",
        right=_separable,
        needs=(_HINGE, FINITE_C, condition(lambda at: at.problem.separable, "the problem is not separable")),
        formula="Z ≤ (n + 2cM̂²)·‖p(X_n)‖²/(2cn), for a p with every margin at least 1",
        source="after Corollary 6.2",
        weakens="svm_loo_hinge",
    ),
    Bound(
        "hard_margin_loo",
        "draw",
        right=lambda at, fits: fits.norm_squared * fits.diagonal.max(axis=1) / at.n,
        needs=(_HINGE, condition(lambda at: at.c == math.inf, 'it needs c_n = "inf"')),
        formula="Z ≤ ‖p̂‖²M̂²/n",
        source="after Corollary 6.2",
        weakens="loo_perturbed_loss",
        exponent=_hard_margin_rate,
    ),
)
