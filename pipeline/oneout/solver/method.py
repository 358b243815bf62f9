"""The sure method, which refits fold by fold. Faster methods extend it and fall back on it."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import eigvalsh

from oneout.arrays import Array, Indices
from oneout.solver import newton
from oneout.solver.gram import EPS
from oneout.solver.sample import Sample, Solution


class Method:
    """Solves one sample at one weight."""

    def __init__(self, sample: Sample, last: int) -> None:
        self.sample = sample
        self.last = last  # the group whose fold is wanted whole
        self.last_fold: Array | None = None

    @cached_property
    def full(self) -> Solution:
        return self.fit()

    def fit(self) -> Solution:
        sample = self.sample
        return newton.minimise(sample, sample.weights(), np.zeros(len(sample.y)))

    def refit(self, w: Array, start: Array, push: Array | None = None) -> Solution:
        """The fit with other weights, and perhaps an outside force."""
        return newton.minimise(self.sample, w, start, push)

    def folds(self, groups: Indices, tolerance: float) -> tuple[Array, Array]:
        """A quick attempt at many folds: their predictions and certificates."""
        return np.zeros(len(groups)), np.full(len(groups), math.inf)

    def fold(self, k: int) -> Solution:
        start = self.full.a.copy()
        start[k] *= 1 - 1 / self.sample.counts[k]
        return self.refit(self.sample.weights(without=k), start)

    def predict(self, w: Array, solution: Solution, k: int, tolerance: float) -> tuple[float, float]:
        """Prediction k of a solution, with the first certificate that is good enough."""
        root, blur = self.sample.gram.root[k], solution.blur[k]
        error = solution.distance * root + blur
        if error > tolerance:
            error = min(error, self._bracket(w, solution, k, tolerance))
        if error > tolerance:
            error = min(error, sharpen(self.sample, w, solution).distance * root + blur)
        return solution.p[k], error

    def _bracket(self, w: Array, solution: Solution, k: int, tolerance: float) -> float:
        """Push on point k, up and then down. The exact prediction lies between the two results.

        With a force t added at k, 0 ≤ ‖p − p*‖² ≤ t·(p_k − p*_k) + gap. This is linear in the gap, and
        asks nothing of the rank of G or of ties.
        """
        if not 0 < solution.gap < math.inf:
            return math.inf
        best, push = math.inf, np.zeros(len(w))
        for strength in (4.0, 1.5, 16.0):
            size, error = strength * solution.gap / tolerance, 0.0
            for sign in (1, -1):
                push[k] = sign * size
                pushed = self.refit(w, solution.a, push)
                error = max(error, sign * (pushed.p[k] - solution.p[k]) + pushed.gap / size + pushed.blur[k])
            best = min(best, error)
            if best <= tolerance:
                break
        return best


def sharpen(sample: Sample, w: Array, solution: Solution) -> Solution:
    """A better distance where points at a kink dominate the gap and are linearly independent.

    On those points T, Σ (a − a*)(p − z) ≤ ν·‖Σ_T (a − a*) K(x, ·)‖ with ν = ‖p − z‖ / √λ_min(G_TT).
    The norm differs from ‖p − p*‖ by what the other coefficients can swing, which shrinks with it.
    """
    a, z, p, blur, gap, distance = solution
    gram, gaps = sample.gram, sample.gaps(w, a, z, p, blur)
    tight = np.flatnonzero(gaps > 1e-5 * gap / len(a))
    if not (0 < len(tight) <= 4096 and math.isfinite(gap)):
        return solution
    spectrum = eigvalsh(gram.block(tight), check_finite=False)
    least = spectrum[0] - 2 * EPS * spectrum[-1] - (gram.precision - 2 * EPS) * spectrum.sum()
    if least <= 0:
        return solution
    nu = float(np.linalg.norm((np.abs(p - z) + blur)[tight])) / math.sqrt(least)
    others = np.ones(len(a))
    others[tight] = 0
    for _ in range(4):
        swing = sample.swing(w, a, p, blur + distance * gram.root) * others
        rest = gaps @ others + nu * (swing @ gram.root)
        distance = min(distance, nu / 2 + math.sqrt(nu**2 / 4 + rest))
    return solution._replace(distance=distance)
