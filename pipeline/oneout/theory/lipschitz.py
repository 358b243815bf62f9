"""Section 4 of the first paper: f = c·L with bounded slopes, so that M_f·M_L = c·m²."""

import math
from collections.abc import Callable

import numpy as np

from oneout.arrays import Array
from oneout.experiment.cell import Cell
from oneout.experiment.fits import FoldedFits
from oneout.model.losses import Exponential
from oneout.theory.bound import FINITE_C, THREE_POINTS, Bound, condition
from oneout.theory.regime import Regime

_LIPSCHITZ = (FINITE_C, condition(lambda at: at.s == 1, "it needs s = 1"), lambda at: at.lipschitz)
_EXPONENTIAL = (condition(lambda at: isinstance(at.loss, Exponential), "it is about the exponential loss"),)


def _slopes(at: Cell) -> float:
    """M_f·M_L"""
    return at.c * at.lipschitz**2


def _expected_gap(at: Cell) -> float:
    return _slopes(at) * at.mean_kernel / at.n


def _oracle(at: Cell) -> float:
    return _expected_gap(at) + at.oracle()


def _variance(at: Cell, cap: float) -> float:
    return 2 / at.n * (cap**2 + (_slopes(at) * at.mean_kernel) ** 2)


def _deletion_sum_limit(at: Cell, fits: FoldedFits) -> Array:
    cross = fits.diagonal.sum(axis=1) ** 2 - (fits.diagonal**2).sum(axis=1)  # Σ_{i≠j} K_i K_j
    return 2 / at.n * (at.loss_cap**2 + (_slopes(at) / at.n) ** 2 * cross)


def _stability_tail(at: Cell) -> float:
    """Removing a point moves the loss by at most β anywhere, so replacing one moves risk − T by at most
    4β + U_L/n. Its mean is at most 2β, and McDiarmid's inequality gives the rest."""
    beta = _slopes(at) * at.sup_kernel / at.n
    return 2 * beta + (4 * at.n * beta + at.loss_cap) * math.sqrt(-math.log(1 - at.confidence) / (2 * at.n))


def _rate(stability: float) -> Callable[[Regime], float]:
    """Of 1/c_n + c_n·n^stability."""
    return lambda at: max(-at.gamma, at.gamma + stability) if at.has("lipschitz") and at.learns else math.nan


def _variance_rate(at: Regime) -> float:
    """Of (U_L² + c_n²)/n, where U_L² grows no faster than c_n."""
    return 2 * at.gamma - 1 if at.has("lipschitz") and at.gamma >= 0 else math.nan


BOUNDS = (
    Bound(
        "lipschitz_loo_gap",
        "draw",
        right=lambda at, fits: fits.train_error + _slopes(at) * fits.diagonal.mean(axis=1) / at.n,
        needs=_LIPSCHITZ,
        formula="Z ≤ T + cm²·mean K_k / n",
        source="Theorem 4.1, (10)",
        weakens="loo_perturbed_loss",
    ),
    Bound(
        "lipschitz_deletion_sum",
        "draw",
        left=lambda at, fits: fits.deletion_sum,
        right=_deletion_sum_limit,
        needs=(*_LIPSCHITZ, THREE_POINTS, lambda at: at.loss_cap),
        leave_two_out=True,
        formula="S ≤ (2/n)·[U_L² + (cm²/n)²·Σ_{i≠j} K_i K_j]",
        source="Theorem 4.1, (11)",
    ),
    Bound(
        "lipschitz_expected_gap",
        "mean",
        right="train_error",
        constant=_expected_gap,
        needs=_LIPSCHITZ,
        limits="risk",
        formula="E Z ≤ E T + cm²·EK/n",
        source="Corollary 4.1",
        weakens="lipschitz_loo_gap",
    ),
    Bound(
        "lipschitz_variance",
        "variance",
        constant=lambda at: _variance(at, at.loss_cap),
        needs=_LIPSCHITZ,
        formula="Var Z ≤ (2/n)·[U_L² + (cm²·EK)²]",
        source="Corollaries 4.1 and 4.2",
        exponent=_variance_rate,
    ),
    Bound(
        "lipschitz_oracle",
        "mean",
        constant=_oracle,
        needs=_LIPSCHITZ,
        limits="risk",
        formula="E Z ≤ R* + cm²·EK/n",
        source="(12), (14) and Corollary 4.2",
        weakens="lipschitz_expected_gap",
        exponent=_rate(stability=-1),
    ),
    Bound(
        "clipped_variance",
        "variance",
        left=lambda at, fits: np.minimum(fits.loo_losses, at.clip or 0.0).mean(axis=1),
        constant=lambda at: _variance(at, at.clip or 0.0),
        needs=(condition(lambda at: at.clip is not None, "the study sets no `clip`"), *_LIPSCHITZ),
        option="clip",
        formula="Var Z ≤ (2/n)·[U² + (cm²·EK)²], with L clipped at U",
        source="(13)",
    ),
    # With m = U_L = exp(√(2c)·M), Corollary 4.3 is the general statement.
    Bound(
        "exponential_oracle",
        "mean",
        constant=_oracle,
        needs=_EXPONENTIAL,
        limits="risk",
        formula="E Z ≤ R* + c·exp(√(8c)·M)·EK/n",
        source="Corollary 4.3",
        weakens="lipschitz_expected_gap",
    ),
    Bound(
        "exponential_variance",
        "variance",
        constant=lambda at: _variance(at, at.loss_cap),
        needs=_EXPONENTIAL,
        formula="Var Z ≤ (2/n)·[exp(√(8c)·M) + c²·exp(√(32c)·M)·(EK)²]",
        source="Corollary 4.3",
    ),
    Bound(
        "uniform_stability_tail",
        "probability",
        left="risk",
        right="train_error",
        constant=_stability_tail,
        needs=_LIPSCHITZ,
        limits="risk",
        formula="risk ≤ T + 2β + (4nβ + U_L)·√(ln(1/η)/2n), with β = cm²M²/n",
        source="after Bousquet and Elisseeff (2002); the rival at (15)",
        exponent=_rate(stability=-0.5),
    ),
)
