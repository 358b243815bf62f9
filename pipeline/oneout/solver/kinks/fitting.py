"""The full fit of a piecewise linear loss, with its certificate."""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.grams.base import Gram
from oneout.solver.kinks import bounds
from oneout.solver.kinks.active_set import Iterate, Subproblem, optimise
from oneout.solver.kinks.bounds import Candidate, Nearness
from oneout.solver.kinks.polyline import Polylines
from oneout.solver.kinks.smoothing import Smoothed
from oneout.solver.kinks.span import FreeSpan
from oneout.solver.kinks.whole import fit_whole
from oneout.solver.linalg import CACHED_PANEL, panels
from oneout.solver.precision import LONG_SUM, ROUNDING

WHOLE = 1024  # up to this many points, the active set works on all at once
FEW = 512  # undecided points, among which pivots are cheaper than more Newton steps on all
MOST_ROWS = 5000  # of a block of G: with its tableau and their temporaries it takes about 1 GB
LARGEST_PATCH = 10_000  # without features, since a fold on it takes a tenth of a second and 2 GB
MOST_ROUNDS = 30  # of widening the subset; each may double it
TOLERATED = 2.0  # roundings by which a point outside the subset may miss its staircase


class Solved(NamedTuple):
    """A fit to all m points."""

    fit: Candidate
    weights: Array  # the function's own weights on the features, (r,). Without features r = 0.
    drift: float  # a bound on its distance from Σ a_i·φ_i
    free: Indices  # the points of `bound.budget`
    span: FreeSpan | None  # their factor; None if too many tie
    bound: Nearness

    def errors(self) -> Array:
        """Of its predictions, by Lemma 1.1."""
        return self.bound.distance * self.fit.root + self.fit.rounding


class Fitter:
    """Fits one set of staircases on one Gram matrix."""

    def __init__(self, gram: Gram, lines: Polylines) -> None:
        self.gram, self.lines, self.features = gram, lines, gram.as_features()
        self.rank = 0 if self.features is None else self.features.shape[1]
        self.whole = len(gram) <= WHOLE or gram.as_matrix() is not None
        self.most_rows = len(gram) if self.rank or self.whole else min(len(gram), LARGEST_PATCH)

    def rows(self, points: Indices, patch: Indices) -> Array:
        """What the active set needs of these points: their features, or else their rows on the patch."""
        if self.features is None:
            return self.gram.block(points, patch)
        return np.ascontiguousarray(self.features[points])

    def from_smoothed(self, start: Smoothed) -> Solved:
        near = np.union1d(np.flatnonzero(start.undecided), nearest(self.lines.slack(start.p), FEW))
        return self._by_subsets(start.a, self.weights(start.a), self._no_span(), near)

    def refined(self, solved: Solved) -> Solved:
        """The same fit with a span, and as accurate as this Gram matrix allows."""
        if self.rank and solved.span is not None:
            return solved
        a = solved.fit.a.clip(self.lines.low, self.lines.high)
        if solved.span is None:
            some_ties = solved.free[:: len(solved.free) // FEW + 1]
            return self._by_subsets(a, solved.weights, self._no_span(), some_ties)
        count = len(a) if self.whole else FEW + 2 * len(solved.free)
        near = np.union1d(solved.free, nearest(self.lines.slack(solved.fit.p), count))
        return self._by_subsets(a, solved.weights, solved.span, near)

    def without(self, k: int, shrink: float) -> "Fitter":
        """For the fold in which point k keeps this share of its weight."""
        low, high = self.lines.low.copy(), self.lines.high.copy()
        low[k], high[k] = shrink * low[k], shrink * high[k]
        return Fitter(self.gram, self.lines._replace(low=low, high=high))

    def near(self, start: Candidate) -> Solved:
        """The fit with the predictions start.p + G·(a − start.a), as a base for folds. It is uncertified."""
        rows, count = self.rows(np.arange(len(start.a)), np.arange(len(start.a))), len(start.a)
        iterate = Iterate(start.a.copy(), np.empty(0), np.empty(count), np.empty(count))
        problem = Subproblem(self.lines, rows, self.gram.diagonal, start.a, start.p, start.rounding)
        span = _optimised(problem, iterate, self._no_span())
        fit = Candidate(self.lines, self.gram.root, iterate.a, iterate.p, iterate.rounding)
        return Solved(fit, iterate.move, 0.0, span.free, span, Nearness(math.inf, math.inf))

    def _no_span(self) -> FreeSpan:
        return FreeSpan(np.empty(0, np.intp), np.empty((0, 0)), np.empty((0, self.rank)))

    def weights(self, a: Array) -> Array:
        """Φᵀ·a"""
        if self.features is None:
            return np.empty(0)
        runs = np.array([a[run] @ self.features[run] for run in panels(len(a), 1, LONG_SUM)])
        return np.array([math.fsum(column) for column in runs.T])

    def from_scratch(self) -> Solved:
        """On all points at once. A long sum in its predictions is checked by a compensated one."""
        gram = self.gram
        rows = gram.as_matrix(len(gram)) if self.features is None else np.ascontiguousarray(self.features)
        a, p, rounding, weights, free, triangle, basis, drift, distance, budget = fit_whole(
            self.lines, rows, self.rank, gram.root, gram.truncation
        )
        fit, span = Candidate(self.lines, gram.root, a, p, rounding), FreeSpan(free, triangle, basis)
        solved = Solved(fit, weights, drift, free, span, Nearness(distance, budget))
        if len(gram) <= LONG_SUM or self.rank:
            return solved
        values, errors = gram.accurate_times(a)
        return solved if np.all(np.abs(values - p) + errors <= rounding) else self.refined(solved)

    def drift(self, a: Array, weights: Array) -> float:
        """A bound on ‖weights − Φᵀ·a‖."""
        if not self.rank:
            return 0.0
        return float(np.linalg.norm(weights - self.weights(a)) + ROUNDING * np.abs(a) @ self.gram.root)

    def evaluated(self, a: Array, weights: Array) -> Candidate:
        """With its predictions on all points, from the weights if there are features."""
        gram = self.gram
        if self.features is None:
            p, rounding = gram.accurate_times(a)
            # No sum is trusted beyond the rounding of its largest term: G is semidefinite only up to that.
            rounding = rounding + ROUNDING * (np.abs(a) * gram.root).max() * gram.root
        else:
            p, rounding = self.features @ weights, gram.truncation * (np.abs(a) @ gram.root) * gram.root
            for part in panels(len(a), self.rank, CACHED_PANEL):
                rounding[part] += ROUNDING * (np.abs(self.features[part]) @ np.abs(weights))
        return Candidate(self.lines, gram.root, a, p, rounding + ROUNDING * np.abs(self.lines.y))

    def _by_subsets(self, a: Array, weights: Array, span: FreeSpan, near: Indices) -> Solved:
        """Optimise a on the sorted points `near`, in place, and add those that then turn out wrong."""
        fit = self.evaluated(a, weights)
        for rounds_left in reversed(range(MOST_ROUNDS)):
            part, rows = fit.take(near), self.rows(near, near)
            problem = Subproblem(part.lines, rows, self.gram.diagonal[near], part.a, part.p, part.rounding)
            iterate = Iterate(part.a.copy(), np.zeros(self.rank), np.empty(len(near)), np.empty(len(near)))
            local = _optimised(problem, iterate, span._replace(free=np.searchsorted(near, span.free)))
            a[near], weights, span = iterate.a, weights + iterate.move, local._replace(free=near[local.free])
            fit = self.evaluated(a, weights)
            excess = self.lines.violation(a, fit.p) - TOLERATED * fit.rounding
            excess[near] = 0
            wrong = min(int(np.count_nonzero(excess > 0)), len(near), self.most_rows - len(near))
            if wrong <= 0 or not rounds_left:
                break
            near = np.union1d(near, nearest(-excess, wrong))
        gap, correction, rest = bounds.gaps(fit.take(near), rows, local, self.gram.truncation)
        outside = np.zeros(len(a))
        outside[near] = -math.inf
        gap += bounds.gap(fit, outside)
        if correction < math.inf:
            rest += bounds.gap(fit, outside + correction * fit.root)
        drift = self.drift(a, weights)
        bound = bounds.better(bounds.bound_of(drift, gap), bounds.bound_of(drift + correction, rest))
        return Solved(fit, weights, drift, span.free, span, bound)


def nearest(distances: Array, count: int) -> Indices:
    """The `count` points with the least distances, in no order."""
    if count >= len(distances):
        return np.arange(len(distances))
    return np.argpartition(distances, count)[:count]


def _optimised(problem: Subproblem, iterate: Iterate, start: FreeSpan) -> FreeSpan:
    size, rank = len(start.free), len(iterate.move)
    capacity = min(len(iterate.a), rank or len(iterate.a))
    free, triangle = np.empty(capacity, np.intp), np.empty((capacity, capacity))
    basis = np.empty((capacity, rank))
    if size:
        free[:size], triangle[:size, :size], basis[:size] = start
    size = optimise(problem, iterate, FreeSpan(free, triangle, basis), size)
    return FreeSpan(free[:size], triangle[:size, :size].copy(), basis[:size])
