"""The method for piecewise linear losses: an active set for the full fit, and a tableau for its folds.

A large sample with a short factor is worked on in subsets, since only points near a kink can change
sides. Every result is then checked on all points.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from oneout.arrays import Array, Indices, Mask
from oneout.solver.linalg import outer, panels
from oneout.solver.methods import active_set, newton, tableau
from oneout.solver.methods.base import FullFit
from oneout.solver.methods.refit import Refit, Trials
from oneout.solver.objective import Objective, Solution
from oneout.solver.precision import ROUNDING
from oneout.solver.training import Training

NEAR = 512  # points in a subset, at first
Basis = tuple[Indices, Array]  # the free points, and the upper Cholesky factor of their Gram matrix


class Pivoting(Refit):
    basis: Basis

    def __init__(self, training: Training, weight: float, earlier: FullFit | None = None) -> None:
        super().__init__(training, weight)  # it fits afresh, since its folds need the basis
        objective = self.objective
        form, gram = objective.curve.form, objective.gram
        assert form is not None
        self.epsilon, self.one_sided = float(form.epsilon), bool(form.one_sided)
        self.everyone = np.arange(len(objective.y))
        self.matrix = gram.as_matrix(2 * NEAR)
        self.box = self._box(objective.weights())

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return training.curve.polyline and weight < math.inf and not _interpolates(training.objective(weight))

    def _box(self, w: Array) -> tuple[Array, Array]:
        if not self.one_sided:
            return -w, w
        signed = w * self.objective.y
        return np.minimum(signed, 0), np.maximum(signed, 0)

    def minimise(self) -> Solution:
        a = self._start()
        solution, self.basis = self._optimise(self.box, a, None, (self.everyone[:0], np.empty((0, 0))))
        free = np.zeros(len(a), bool)
        free[self.basis[0]] = True
        return self._certified(self.box, solution, free, self._inverse[1])

    def _start(self) -> Array:
        """Coefficients within the box, and mostly at the right bounds."""
        objective, w = self.objective, self.objective.weights()
        if self.matrix is None:
            return newton.approach(objective, w)
        a = np.zeros(len(w))
        active_set.descend_coordinates(self.matrix, objective.y, self.epsilon, *self.box, a, a.copy(), 20)
        return a

    def refit(self, w: Array, start: Array, push: Array | None = None) -> Solution:
        box = self._box(w)
        solution, _ = self._optimise(box, np.clip(start, *box), push, self.basis)
        return self._certified(box, solution, np.zeros(len(w), bool), 0.0)

    def _certified(self, box: tuple[Array, Array], solution: Solution, free: Mask, norm: float) -> Solution:
        a, z, p, rounding = solution[:4]
        gram = self.objective.gram
        gap, distance = tableau.certify(
            self.objective.y,
            self.epsilon,
            *box,
            gram.root,
            a,
            p,
            rounding,
            free,
            norm,
            gram.precision,
            gram.largest_root,
        )
        return Solution(a, z, p, rounding, gap, distance)

    def _nearest(self, box: tuple[Array, Array], a: Array, p: Array) -> Array:
        """The predictions closest to p for which a is optimal."""
        return active_set.nearest(self.objective.y, self.epsilon, *box, a, p)

    def _optimise(
        self, box: tuple[Array, Array], a: Array, push: Array | None, basis: Basis
    ) -> tuple[Solution, Basis]:
        """Make a optimal, in place. The solution has no certificate yet."""
        gram, y = self.objective.gram, self.objective.y
        if self.matrix is not None:
            offset = np.zeros(len(a)) if push is None else gram.times(push)
            basis = self._optimise_rows(self.matrix, offset, y, box, a, basis)
        for attempt in range(100):
            total = a if push is None else a + push
            p = gram.times(total)
            z, rounding = self._nearest(box, a, p), gram.rounding(total) + ROUNDING * (np.abs(p) + np.abs(y))
            wrong = np.abs(p - z) > (1 + attempt / 8) * rounding
            if self.matrix is not None or (attempt and not wrong.any()) or attempt == 99:
                break
            urgency = np.where(wrong, -np.abs(p - z), self._slack(p))
            urgency[basis[0]] = -math.inf
            rows = np.sort(np.argsort(urgency, kind="stable")[: 2 * NEAR + len(basis[0])])
            block, part = gram.block(rows), a[rows]
            free, factor = self._optimise_rows(
                *(block, p[rows] - block @ part, y[rows], (box[0][rows], box[1][rows]), part),
                (np.searchsorted(rows, basis[0]), basis[1]),
            )
            a[rows], basis = part, (rows[free], factor)
        return Solution(a, z, p, rounding, math.inf, math.inf), basis

    def _optimise_rows(
        self, matrix: Array, offset: Array, y: Array, box: tuple[Array, Array], a: Array, basis: Basis
    ) -> Basis:
        size = len(basis[0])
        free, factor = np.empty(len(a), np.intp), np.empty(matrix.shape)
        free[:size], factor[:size, :size] = basis
        size = active_set.optimise(matrix, offset, y, self.epsilon, *box, a, factor, free, size)
        return free[:size], factor[:size, :size].copy()

    def _slack(self, p: Array) -> Array:
        """How far the fit must move, in norm, before each point meets a kink."""
        return np.abs(np.abs(p - self.objective.y) - self.epsilon) / (self.objective.gram.root + 1e-100)

    @cached_property
    def _inverse(self) -> tuple[Array, float]:
        """The inverse Gram matrix of the free points, and a bound on its norm."""
        free, factor = self.basis
        if not len(free):
            return factor, 0.0
        inverse = lapack.dpotri(factor.T, lower=True)[0].T
        return inverse, tableau.symmetrise(inverse)

    def _tableau(self, matrix: Array, free: Indices) -> Array:
        if not len(free):
            return matrix
        lower = self.basis[1].T
        half = blas.dtrsm(1.0, lower, matrix[free].T, side=1, lower=True, trans_a=True)
        swept = outer(half)
        weights = blas.dtrsm(1.0, lower, half, side=1, lower=True, overwrite_b=True)
        tableau.assemble(swept, matrix, free, weights.T, self._inverse[0])
        return swept

    def attempt(self, points: Indices, drop: bool, push: Array) -> Trials:
        shrink = 1 - drop / self.objective.counts[points]
        out, last = np.empty((3, len(points))), None
        if self.matrix is not None:
            swept = self._tableau(self.matrix, self.basis[0])
            for part in panels(len(points), len(swept), 1 << 18):
                trials = self._follow(swept, self.everyone, points[part], shrink[part], push[part])
                out[:, part], last = trials[:3], last if trials.last is None else trials.last
            return Trials(out[0], out[1], out[2], last)
        slack = self._slack(self.full.p)
        slack[self.basis[0]] = -1
        order, waiting = np.argsort(slack, kind="stable"), np.arange(len(points))
        for near in (NEAR, 4 * NEAR):
            for part in panels(len(waiting), len(order), min(256 * len(order), 1 << 24)):
                chosen = waiting[part]
                rows = np.union1d(order[: near + len(self.basis[0])], points[chosen])
                swept = self._tableau(self.objective.gram.block(rows), np.searchsorted(rows, self.basis[0]))
                trials = self._follow(swept, rows, points[chosen], shrink[chosen], push[chosen])
                out[:, chosen], last = trials[:3], last if trials.last is None else trials.last
            waiting = np.flatnonzero([not self.is_near(gap) for gap in out[2]])
        return Trials(out[0], out[1], out[2], last)

    def _follow(self, swept: Array, rows: Indices, points: Indices, shrink: Array, push: Array) -> Trials:
        """Trace the paths of these points within the subset `rows`, and certify them on all points."""
        gram, full, y = self.objective.gram, self.full, self.objective.y
        free = np.zeros(len(y), bool)
        free[self.basis[0]] = True
        state = (*self.box, full.a, full.p, full.rounding, free)
        whole = len(rows) == len(y)
        places = points if whole else np.searchsorted(rows, points)
        coefficients, freed, growth, change = tableau.follow(
            *(swept, y[rows], self.epsilon),
            *(state if whole else (v[rows] for v in state)),
            places,
            shrink,
            push,
        )
        if self.matrix is None:
            moves = gram.spread(change, rows)
        elif 10 * len(self.basis[0]) < len(y):
            moves = tableau.sparse_product(change, self.matrix)
        else:
            moves = gram.times(change)
        noise = gram.precision * (np.abs(change, out=change) @ gram.root[rows])
        out = tableau.certify_rows(
            *(y, self.epsilon, *self.box, gram.root, full.a, full.p, full.rounding, points, shrink),
            *(
                rows,
                coefficients,
                freed,
                moves,
                noise,
                self._inverse[1] + growth,
                gram.precision,
                gram.largest_root,
            ),
        )
        last = None
        for row in np.flatnonzero(points == self.last):
            if shrink[row] < 1 and not push[row] and self.is_near(out[2, row]):
                last = full.a.copy()
                last[rows] = coefficients[row]
        return Trials(out[0], out[1], out[2], last)


def _interpolates(objective: Objective) -> bool:
    """Whether a few features fit every target. Then all points are on a kink, and every pivot is a tie."""
    gram, loss, y = objective.gram, objective.curve.loss, objective.y
    if gram.as_features() is None or loss.task != "regression" or loss.epsilon:
        return False
    curvatures = np.full(len(y), 1e10 / gram.trace)
    a = gram.newton_step(curvatures, curvatures * y)
    a += gram.newton_step(curvatures, curvatures * (y - gram.times(a)))
    return bool(np.all(np.abs(a) < objective.weights() / 2))
