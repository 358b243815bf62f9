"""The sure method, which refits fold by fold. Faster methods extend it and fall back on it."""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import eigvalsh

from oneout.arrays import Array, Indices
from oneout.solver import newton
from oneout.solver.gram import EPS
from oneout.solver.sample import Sample, Solution

STRENGTHS = (4.0, 1.5, 16.0)  # of a push, in units of gap / tolerance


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

    def attempt(self, points: Indices, drop: bool, push: Array) -> Array:
        """A quick try at many fits, each with a push on one point, whose count is lowered if `drop`.

        Returns three rows: the prediction at that point, a bound on its error, and the gap.
        """
        return np.array([[0.0], [math.inf], [math.inf]]).repeat(len(points), axis=1)

    def fold(self, k: int) -> Solution:
        start = self.full.a.copy()
        start[k] *= 1 - 1 / self.sample.counts[k]
        solution = self.refit(self.sample.weights(without=k), start)
        if k == self.last:
            self.last_fold = solution.a
        return solution

    def bracket(self, points: Indices, drop: bool, estimates: Array, allowed: float) -> Array:
        """New error bounds for these estimates, by quick tries with a push up and a push down.

        With a force t added at k, 0 ≤ ‖p − p*‖² ≤ t·(p_k − p*_k) + gap. So the exact prediction lies
        between the two results, give or take gap/t. That is linear in the gap, and asks nothing of the
        rank of G or of ties.
        """
        predictions, errors, gaps = estimates.copy()
        for strength in STRENGTHS:
            open_ = np.flatnonzero((errors > allowed) & (gaps > 0) & (gaps < 1e3 * self.full.gap + 1e-9))
            if not len(open_):
                break
            sign = np.repeat([1.0, -1.0], len(open_))
            twice = np.tile(open_, 2)
            size = strength * gaps[twice] / allowed
            pushed, _, gap = self.attempt(points[twice], drop, sign * size)
            reach = sign * (pushed - predictions[twice]) + gap / size + 2 * self.full.blur[points[twice]]
            errors[open_] = np.fmin(errors[open_], reach.reshape(2, -1).max(axis=0))
        return errors

    def certify(self, w: Array, solution: Solution, k: int, allowed: float) -> float:
        """A bound on the error of prediction k: the first one found that is small enough."""
        root, blur = self.sample.gram.root[k], solution.blur[k]
        error, push = solution.distance * root + blur, np.zeros(len(w))
        for strength in STRENGTHS:
            if error <= allowed or not 0 < solution.gap < math.inf:
                return error
            size, reach = strength * solution.gap / allowed, 0.0
            for sign in (1, -1):  # as in `bracket`
                push[k] = sign * size
                pushed = self.refit(w, solution.a, push)
                reach = max(reach, sign * (pushed.p[k] - solution.p[k]) + pushed.gap / size + pushed.blur[k])
            error = min(error, reach)
        if error <= allowed:
            return error
        return min(error, sharpen(self.sample, w, solution).distance * root + blur)


def sharpen(sample: Sample, w: Array, solution: Solution) -> Solution:
    """A better distance where points at a kink dominate the gap and are linearly independent.

    On those points T, Σ (a − a*)(p − z) ≤ ν·‖Σ_T (a − a*) K(x, ·)‖ with ν = ‖p − z‖ / √λ_min(G_TT).
    The norm differs from ‖p − p*‖ by what the other coefficients can swing. If they cannot swing
    far enough to reach some radius, then by continuity in p − z the exact solution lies inside it.
    """
    a, z, p, blur, gap, distance = solution
    gram, gaps = sample.gram, sample.curve.gaps(w, sample.y, a, z, p, blur)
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
    radius = 1.5 * (nu + math.sqrt(gaps @ others))
    while 0 < radius < distance:
        swing = sample.curve.swing(w, sample.y, a, p, np.abs(p - z) + blur + radius * gram.root) * others
        bound = nu / 2 + math.sqrt(nu**2 / 4 + gaps @ others + nu * (swing @ gram.root))
        if bound < radius:
            return solution._replace(distance=bound)
        radius = 1.5 * bound
    return solution
