"""Section 3 of the first paper: any convex loss."""

import numpy as np

from oneout.arrays import Array
from oneout.experiment.cell import Cell
from oneout.experiment.fits import FoldedFits
from oneout.theory.bound import HAS_DUAL, THREE_POINTS, Bound


def _deletion_sum_limit(at: Cell, fits: FoldedFits) -> Array:
    """(2n − 1)/n² · [mean L(q_i)² + Σ_{i≠j} Δ_ij²], where q_i moves by at most |α_j^[i]|·√(K_i K_j)."""
    alpha, _, certificate = fits.deletions
    roots = np.sqrt(fits.diagonal)
    reach = np.abs(alpha).transpose(2, 1, 0) * roots * roots.T[:, :, None]  # [j, draw, i]
    if fits.is_lenient:
        reach = reach + fits.tolerance + certificate
    q = fits.loo_predictions
    own = at.loss.value(q, fits.y)
    changes = np.maximum(fits.highest(q, reach) - own, own - fits.lowest(q, reach))
    return (2 * at.n - 1) / at.n**2 * (own**2 / at.n + (changes**2).sum(axis=0)).sum(axis=1)


BOUNDS = (
    Bound(
        "parameter_stability",
        "draw",
        left=lambda at, fits: np.abs(fits.predictions - fits.loo_predictions),
        right=lambda at, fits: fits.deltas,
        needs=(HAS_DUAL,),
        formula="|p_k − q_k| ≤ δ_k for each k",
        source="Lemma 3.1",
    ),
    Bound(
        "loo_perturbed_loss",
        "draw",
        right=lambda at, fits: fits.highest(fits.predictions, fits.deltas).mean(axis=1),
        needs=(HAS_DUAL,),
        formula="Z ≤ mean_k sup L(p_k + h, y_k) over |h| ≤ δ_k",
        source="Theorem 3.2",
    ),
    Bound(
        "efron_stein_variance",
        "variance",
        right=lambda at, fits: fits.deletion_sum,
        needs=(THREE_POINTS,),
        leave_two_out=True,
        formula="Var Z ≤ E S",
        source="Lemma 3.2",
    ),
    Bound(
        "loo_deletion_sum",
        "draw",
        left=lambda at, fits: fits.deletion_sum,
        right=_deletion_sum_limit,
        needs=(
            HAS_DUAL,
            THREE_POINTS,
        ),
        leave_two_out=True,
        formula="S ≤ (2n − 1)/n² · [mean_i L(q_i, y_i)² + Σ_{i≠j} Δ_ij²]",
        source="Theorem 3.3",
    ),
)
