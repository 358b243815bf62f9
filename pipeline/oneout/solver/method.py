"""The sure method, which refits fold by fold. Faster methods extend it and fall back on it."""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver import newton
from oneout.solver.gram import cholesky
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

    def is_near(self, gap: float) -> bool:
        """Whether a quick try has come about as close to its solution as the full fit has."""
        return gap <= 1e3 * self.full.gap + 2.5e-13

    def fold(self, k: int) -> Solution:
        start = self.full.a.copy()
        start[k] *= 1 - 1 / self.sample.counts[k]
        return self.refit(self.sample.weights(without=k), start)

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
        if error > allowed and solution is not self.full:
            error = sharpen(self.sample, w, solution, (allowed - blur) / root).distance * root + blur
        for strength in STRENGTHS:
            if error <= allowed or not 0 < solution.gap < math.inf:
                return error
            size, reaches = strength * solution.gap / allowed, []
            for sign in (1, -1):  # as in `bracket`
                push[k] = sign * size
                pushed = self.refit(w, solution.a, push)
                reaches.append(sign * (pushed.p[k] - solution.p[k]) + pushed.gap / size + pushed.blur[k])
            error = np.fmin(error, np.max(reaches))  # a push that ends in NaN proves nothing
        return error


def sharpen(sample: Sample, w: Array, solution: Solution, wanted: float) -> Solution:
    """Try to show that the distance is under `wanted`, where a few very stiff points T dominate the gap.

    With e = p − z and stiffness at most h, ‖p − p*‖² ≤ eᵀ(G + 1/h)⁻¹e. Eliminating the other points
    bounds the root by 2‖√h·e‖ + ‖e_T‖ / √λ_min(S_TT), where S is the response with springs h off T.
    By continuity in e, it is enough that h holds within the radius that comes out.
    """
    gram, miss = sample.gram, np.abs(solution.p - solution.z) + solution.blur
    for radius in (0.9 * wanted, wanted / 100):
        reach = 2 * miss + radius * gram.root
        if not (0 < radius < solution.distance and reach.max() < 0.5):
            continue
        springs = sample.curve.steepest(w, sample.y, solution.z, reach)
        terms = np.where(springs < 1e8 / (gram.diagonal + 1e-30), springs, math.inf) * (miss**2 + 1e-300)
        order = terms.argsort()
        tight = np.sort(order[np.cumsum(terms[order]) > (radius / 8) ** 2])
        springs[tight] = 0
        if len(tight) > 4096:
            continue
        # Half the radius is left for T. The eigenvalue that this takes is raised by S's own rounding.
        needed = 4 * (miss[tight] @ miss[tight]) / radius**2 + 2 * gram.precision * gram.diagonal[tight].sum()
        with suppress(np.linalg.LinAlgError):
            if len(tight):
                block = (gram.response(springs) if springs.any() else gram).block(tight)
                cholesky(block - needed * np.eye(len(tight)))
            return solution._replace(distance=radius)
    return solution
