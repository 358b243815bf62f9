"""Sharper certificates, for when the duality gap of `Objective.assess` is too coarse."""

import math
from contextlib import suppress

import numpy as np

from oneout.arrays import Array
from oneout.solver.linalg import cholesky
from oneout.solver.objective import Objective, Solution


def sharpen(objective: Objective, w: Array, solution: Solution, wanted: float) -> Solution:
    """Try to show that the distance is under `wanted`, where a few very stiff points T dominate the gap.

    With e = p − z and curvature at most h, ‖p − p*‖² ≤ eᵀ(G + 1/h)⁻¹e. Eliminating the other points
    bounds the root by 2‖√h·e‖ + ‖e_T‖ / √λ_min(S_TT), where S is the response with curvatures h off T.
    By continuity in e, it is enough that h holds within the radius that comes out.
    """
    gram, miss = objective.gram, np.abs(solution.p - solution.z) + solution.rounding
    for radius in (0.9 * wanted, wanted / 100):
        reach = 2 * miss + radius * gram.root
        if not (0 < radius < solution.distance and reach.max() < 0.5):
            continue
        curvatures = objective.curve.steepest(w, objective.y, solution.z, reach)
        terms = np.where(curvatures < 1e8 / (gram.diagonal + 1e-30), curvatures, math.inf) * (
            miss**2 + 1e-300
        )
        order = terms.argsort()
        tight = np.sort(order[np.cumsum(terms[order]) > (radius / 8) ** 2])
        curvatures[tight] = 0
        if len(tight) > 4096:
            continue
        # Half the radius is left for T. The eigenvalue that this takes is raised by S's own rounding.
        needed = 4 * (miss[tight] @ miss[tight]) / radius**2 + 2 * gram.precision * gram.diagonal[tight].sum()
        with suppress(np.linalg.LinAlgError):
            if len(tight):
                block = (gram.response(curvatures) if curvatures.any() else gram).block(tight)
                cholesky(block - needed * np.eye(len(tight)))
            return solution._replace(distance=radius)
    return solution
