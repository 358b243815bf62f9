"""Sharper certificates, for when the duality gap of `Objective.assess` is too coarse."""

import math
from contextlib import suppress

import numpy as np

from oneout.arrays import Array
from oneout.solver.linalg import cholesky
from oneout.solver.objective import Objective, Solution
from oneout.solver.precision import NOTHING, UNDERFLOW

RADII = (0.9, 0.01)  # to try, as shares of the distance wanted. Within the smaller, fewer points meet a kink.
LOCAL = 0.5  # `DualCurve.steepest` holds within this move of a prediction
STIFFEST = 1e8  # h·K(x, x) beyond which a point joins T, since S would lose half of its digits
LOOSE_SHARE = 1 / 8  # of the radius, for the points off T
MOST_TIGHT = 4096  # the block of T is factorised, which takes about a second at this size


def sharpen(objective: Objective, w: Array, solution: Solution, wanted: float) -> Solution:
    """Lemma 2.3: try to show a distance under `wanted`, where a few very stiff points T dominate the gap.

    With e = p − z and curvature at most h, ‖p − p*‖² ≤ eᵀ(G + 1/h)⁻¹e. Eliminating the other points
    bounds the root by ‖√h·e‖ + ‖e_T‖ / √λ_min(S_TT), where S is the response with curvatures h off T.
    By continuity in e, it is enough that h holds within the radius that comes out.
    """
    gram, miss = objective.gram, np.abs(solution.p - solution.z) + solution.rounding
    for radius in (share * wanted for share in RADII):
        reach = 2 * miss + radius * gram.root
        if not (0 < radius < solution.distance and reach.max() < LOCAL):
            continue
        curvatures = objective.curve.steepest(w, objective.y, solution.z, reach)
        terms = np.where(curvatures < STIFFEST / (gram.diagonal + NOTHING), curvatures, math.inf) * (
            miss**2 + UNDERFLOW
        )
        order = terms.argsort()
        tight = np.sort(order[np.cumsum(terms[order]) > (LOOSE_SHARE * radius) ** 2])
        curvatures[tight] = 0
        if len(tight) > MOST_TIGHT:
            continue
        # Half the radius is left for T. The eigenvalue that this takes is raised by S's own rounding.
        needed = 4 * (miss[tight] @ miss[tight]) / radius**2 + 2 * gram.precision * gram.diagonal[tight].sum()
        with suppress(np.linalg.LinAlgError):
            if len(tight):
                block = (gram.response(curvatures) if curvatures.any() else gram).block(tight)
                cholesky(block - needed * np.eye(len(tight)))
            return solution._replace(distance=radius)
    return solution
