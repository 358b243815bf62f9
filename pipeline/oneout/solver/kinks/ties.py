"""Fits in which too many points lie on a kink for a factor of them. They need only products and solves."""

from contextlib import suppress
from operator import attrgetter

import numpy as np

from oneout.arrays import Array
from oneout.solver.grams.base import Gram
from oneout.solver.kinks import bounds
from oneout.solver.kinks.fitting import TOLERATED, Fitter, Solved
from oneout.solver.kinks.smoothing import Smoothed

PROXIMAL_STEPS = 6  # each gains two digits or more, from a start that has about six
PROXIMAL_STIFFNESS = 1e12  # Σ curvature·K(x, x), which leaves a solve three correct digits
PINNING = 1e10  # curvature·K(x, x) that holds a point on its kink, and that a solve on a line still resolves
EXCHANGES = 6  # they converge in three or four steps
RIDGE = 1e-12  # μ of Lemma 7.8, as a share of K(x, x): below the least eigenvalue of a rough kernel's matrix

_distance = attrgetter("bound.distance")


def levers_of(gram: Gram) -> Array | None:
    """Lemma 7.8: ℓ with |c_i| ≤ ℓ_i·‖Σ c_j·φ_j‖ for all c. None if G is too near singular."""
    ridge, ones = RIDGE * gram.largest_root**2, np.ones(len(gram))
    with suppress(np.linalg.LinAlgError):
        inverse = gram.inverses(ones, [1 / ridge])(1 / ridge)
        doubt = inverse.errors(0 * ones, 0 * ones, 0.0, inverse.diagonal)
        diagonal = inverse.diagonal * (1 + doubt.slope)
        if np.isfinite(doubt.distance) and (share := ridge * diagonal.sum()) < 0.5:
            return np.sqrt(diagonal / (1 - share))
    return None


class Ties:
    def __init__(self, fitter: Fitter, levers: Array | None = None) -> None:
        self.fitter, self.lines, self.gram, self.levers = fitter, fitter.lines, fitter.gram, levers

    def solve(self, start: Smoothed) -> Solved:
        """Bring the undecided points onto their kinks by proximal steps, which keep their room."""
        gram, lines, a, weights = self.gram, self.lines, start.a, self.fitter.weights(start.a)
        best = solved = self.certified(a, weights)
        with suppress(np.linalg.LinAlgError):
            for _ in range(PROXIMAL_STEPS):
                curvature = lines.room(a) ** 2
                curvature *= PROXIMAL_STIFFNESS / (curvature @ gram.diagonal or 1.0)
                step = gram.newton_step(curvature, curvature * lines.miss(a, solved.fit.p))
                step = step.clip(lines.low - a, lines.high - a)
                a, weights = (a + step).clip(lines.low, lines.high), weights + self.fitter.weights(step)
                solved = self.certified(a, weights)
                best = min(best, solved, key=_distance)
            if self.levers is not None:
                best = self.exchanged(best.fit.a, 0.0)
        return best

    def exchanged(self, a: Array, enough: float) -> Solved:
        """The best of a few steps from a, until the distance is small enough. For a rough kernel only.

        Each step pins the points that have room or are in the wrong, and frees those beyond a corner.
        """
        lines, no_weights, pinning = self.lines, np.empty(0), PINNING / self.gram.diagonal
        best = solved = self.certified(a.clip(lines.low, lines.high), no_weights)
        for _ in range(EXCHANGES):
            if best.bound.distance <= enough:
                break
            corner, rounding = solved.fit.a, solved.fit.rounding
            p = solved.fit.p + self.gram.times(a - corner)
            pinned = (a == corner) & ((lines.room(a) > 0) | (lines.violation(a, p) > TOLERATED * rounding))
            side = np.where(a, a, lines.y - p)
            residual = np.where(pinned, pinning * lines.miss(side, p), corner - a)
            a = np.where(pinned, a + self.gram.newton_step(pinning * pinned, residual), corner)
            corner = a.clip(lines.low, lines.high)
            if lines.epsilon:
                corner[a * side < 0] = 0
            solved = self.certified(corner, no_weights)
            best = min(best, solved, key=_distance)
        return best

    def certified(self, a: Array, weights: Array) -> Solved:
        """By Lemma 7.8, or without levers by the gap. All points that have room count as free."""
        lines, fit, drift = self.lines, self.fitter.evaluated(a, weights), self.fitter.drift(a, weights)
        no_shift = np.zeros(len(a))
        bound = bounds.bound_of(drift, bounds.gap(fit, no_shift))
        if self.levers is not None:
            levered = lines._replace(
                low=a - self.levers * (a > lines.low), high=a + self.levers * (a < lines.high)
            )
            bound = bounds.better(
                bound, bounds.bound_of(bounds.gap(fit._replace(lines=levered), no_shift), 0.0)
            )
        return Solved(fit, weights, drift, np.flatnonzero(lines.room(a) > 0), None, bound)
