"""The full fit of a piecewise linear loss, with its certificate."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.grams.base import Gram
from oneout.solver.kinks import bounds
from oneout.solver.kinks.active_set import Iterate, Subproblem, optimise
from oneout.solver.kinks.bounds import Candidate, Nearness
from oneout.solver.kinks.polyline import Polylines
from oneout.solver.kinks.smoothing import Smoothed, smoothed_fit
from oneout.solver.kinks.span import FreeSpan
from oneout.solver.kinks.whole import fit_whole
from oneout.solver.linalg import CACHED_PANEL, panels
from oneout.solver.precision import ROUNDING

WHOLE = 1024  # up to this many points, the active set works on all at once
FEW = 512  # undecided points, among which pivots are cheaper than more Newton steps on all
MOST_ROWS = 5000  # of a block of G: with its tableau and their temporaries it takes about 1 GB
MOST_ROUNDS = 30  # of widening the subset; each may double it
TOLERATED = 2.0  # roundings by which a point outside the subset may miss its staircase
PROXIMAL_STEPS = 6  # each gains two digits or more, from a start that has about six
PROXIMAL_STIFFNESS = 1e12  # Σ curvature·K(x, x), which leaves a solve three correct digits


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
        self.most_rows = len(gram) if self.rank or self.whole else MOST_ROWS

    def rows(self, points: Indices, patch: Indices) -> Array:
        """What the active set needs of these points: their features, or else their rows on the patch."""
        if self.features is None:
            return self.gram.block(points, patch)
        return np.ascontiguousarray(self.features[points])

    def solve(self) -> Solved:
        if self.whole:
            return self._from_scratch()
        start = smoothed_fit(self.gram, self.lines, FEW)
        undecided = np.flatnonzero(start.undecided)
        if len(undecided) > (max(WHOLE, 4 * self.rank) if self.rank else MOST_ROWS):
            return self._on_ties(start)
        near = np.union1d(undecided, nearest(self.lines.slack(start.p), FEW))
        return self._by_subsets(start.a, self._weights(start.a), self._no_span(), near)

    def on_ties(self) -> Solved:
        """The fit in which the points that tie on a kink share their load."""
        return self._on_ties(smoothed_fit(self.gram, self.lines, 0))

    def refined(self, solved: Solved) -> Solved:
        """The same fit with a span, and as accurate as this Gram matrix allows."""
        if self.rank and solved.span is not None:
            return solved
        if solved.span is not None:
            near = nearest(self.lines.slack(solved.fit.p), len(self.gram) if self.whole else FEW)
            return self._by_subsets(
                solved.fit.a.copy(), solved.weights, solved.span, np.union1d(solved.free, near)
            )
        tied = solved.free[:: len(solved.free) // FEW + 1]
        return self._by_subsets(solved.fit.a.copy(), solved.weights, self._no_span(), tied)

    def alone(self, solved: Solved, k: int, shrink: float) -> tuple["Fitter", Solved]:
        """Fold k as a fit of its own, from the refined full fit. Its sums are then just as accurate."""
        assert solved.span is not None
        low, high = self.lines.low.copy(), self.lines.high.copy()
        low[k], high[k] = shrink * low[k], shrink * high[k]
        fitter = Fitter(self.gram, self.lines._replace(low=low, high=high))
        start = solved._replace(fit=solved.fit._replace(a=solved.fit.a.clip(low, high)))
        return fitter, fitter.refined(fitter.refined(start))

    def _no_span(self) -> FreeSpan:
        return FreeSpan(np.empty(0, np.intp), np.empty((0, 0)), np.empty((0, self.rank)))

    def _weights(self, a: Array) -> Array:
        return np.empty(0) if self.features is None else a @ self.features

    def _from_scratch(self) -> Solved:
        gram = self.gram
        rows = gram.as_matrix(len(gram)) if self.features is None else np.ascontiguousarray(self.features)
        a, p, rounding, weights, free, triangle, basis, drift, distance, budget = fit_whole(
            self.lines, rows, self.rank, gram.root, gram.truncation
        )
        fit, span = Candidate(self.lines, gram.root, a, p, rounding), FreeSpan(free, triangle, basis)
        return Solved(fit, weights, drift, free, span, Nearness(distance, budget))

    def _drift(self, a: Array, weights: Array) -> float:
        if not self.rank:
            return 0.0
        return float(np.linalg.norm(weights - self._weights(a)) + ROUNDING * np.abs(a) @ self.gram.root)

    def _evaluated(self, a: Array, weights: Array) -> Candidate:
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
        fit = self._evaluated(a, weights)
        for rounds_left in reversed(range(MOST_ROUNDS)):
            part, rows = fit.take(near), self.rows(near, near)
            problem = Subproblem(part.lines, rows, self.gram.diagonal[near], part.a, part.p, part.rounding)
            iterate = Iterate(part.a.copy(), np.zeros(self.rank), np.empty(len(near)), np.empty(len(near)))
            local = _optimised(problem, iterate, span._replace(free=np.searchsorted(near, span.free)))
            a[near], weights, span = iterate.a, weights + iterate.move, local._replace(free=near[local.free])
            fit = self._evaluated(a, weights)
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
        drift = self._drift(a, weights)
        bound = bounds.better(bounds.bound_of(drift, gap), bounds.bound_of(drift + correction, rest))
        return Solved(fit, weights, drift, span.free, span, bound)

    def _on_ties(self, start: Smoothed) -> Solved:
        """Bring the undecided points onto their kinks by proximal steps, which keep their room."""
        gram, lines, a, weights = self.gram, self.lines, start.a, self._weights(start.a)
        best, fit = None, self._evaluated(a, weights)
        for _ in range(PROXIMAL_STEPS):
            curvature = lines.room(a) ** 2
            curvature *= PROXIMAL_STIFFNESS / (curvature @ gram.diagonal or 1.0)
            with suppress(np.linalg.LinAlgError):
                step = gram.newton_step(curvature, curvature * lines.miss(a, fit.p))
                step = step.clip(lines.low - a, lines.high - a)
                a, weights = (a + step).clip(lines.low, lines.high), weights + self._weights(step)
            fit, drift = self._evaluated(a, weights), self._drift(a, weights)
            bound = bounds.bound_of(drift, bounds.gap(fit, np.zeros(len(a))))
            if best is None or bound.distance < best.bound.distance:
                best = Solved(fit, weights, drift, np.flatnonzero(lines.room(a)), None, bound)
        assert best is not None
        return best


def nearest(distances: Array, count: int) -> Indices:
    """The `count` points with the least distances, in no order."""
    if count >= len(distances):
        return np.arange(len(distances))
    return np.argpartition(distances, count)[:count]


def _optimised(problem: Subproblem, iterate: Iterate, start: FreeSpan) -> FreeSpan:
    size, rank = len(start.free), len(iterate.move)
    capacity = min(len(iterate.a), rank or len(iterate.a))
    free, triangle, basis = (
        np.empty(capacity, np.intp),
        np.empty((capacity, capacity)),
        np.empty((capacity, rank)),
    )
    if size:
        free[:size], triangle[:size, :size], basis[:size] = start
    size = optimise(problem, iterate, FreeSpan(free, triangle, basis), size)
    return FreeSpan(free[:size], triangle[:size, :size].copy(), basis[:size])
