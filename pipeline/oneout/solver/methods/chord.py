"""The method for curved losses: all folds iterate at once on the full fit's Hessian.

A smooth loss is certified from its residuals as it goes. If the curvature is unbounded (1 < s < 2) or the
Hessian ill-conditioned, a product with G itself verifies the result, and mends it if need be.
"""

import math
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh

from oneout.arrays import Array, Indices
from oneout.solver.curve import CompiledDualCurve
from oneout.solver.grams.base import Gram
from oneout.solver.linalg import panels
from oneout.solver.methods import chord_steps as steps
from oneout.solver.methods import newton
from oneout.solver.methods.base import FullFit
from oneout.solver.methods.block import settle
from oneout.solver.methods.refit import Refit, Trials
from oneout.solver.objective import Solution
from oneout.solver.precision import TOLERANCE
from oneout.solver.training import Training

SMALL = 100  # up to this size, one compiled call fits a whole sample
WHOLE = 2048  # up to this size, S is formed even if it has a short factor
CAPS = (1e10, 1e8, 1e6, 1e4)  # on W·K(x, x), to keep the Hessian within reach of float64
MOST_REFITS = 100_000  # beyond this, iterating where the closed form fails would take hours
AIM = (TOLERANCE / 2) ** 2


class Linearised(NamedTuple):
    """The problem near the full fit."""

    response: Gram  # S, for products
    rows: Array  # S, or its factor if S is too large
    fixed: Array  # the table of `chord_steps`
    doubtful: bool  # whether results must be verified with G


class Chord(Refit):
    def __init__(self, training: Training, weight: float, earlier: FullFit | None = None) -> None:
        super().__init__(training, weight, earlier)
        assert isinstance(training.curve, CompiledDualCurve)
        self.form = training.curve.numbers

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        if training.curve.quadratic and training.design.n > MOST_REFITS:
            return len(training.groups.y) <= MOST_REFITS and weight < math.inf
        return training.curve.form is not None and weight < math.inf

    def refit(self, w: Array, start: Array, push: Array | None = None) -> Solution:
        objective, gram = self.objective, self.objective.gram
        if len(w) <= SMALL and (matrix := gram.as_matrix()) is not None:
            p = gram.times(start if push is None else start + push)
            table = np.array([w, objective.y, 0 * w, gram.diagonal + 1e-30, p, start])
            settle(self.form, matrix, table, 1e-30)
            solution = newton.land(objective, w, table[5], table[4], push)
            if solution.converged:
                return solution
        return newton.minimise(objective, w, start, push)

    @cached_property
    def _linearised(self) -> Linearised | None:
        objective, full, gram = self.objective, self.full, self.objective.gram
        w = objective.weights()
        curvature = objective.curve.project(w, objective.y, full.z, full.a, gram.trace)[2]
        for cap in CAPS:
            curvatures = np.minimum(curvature, cap / (gram.diagonal + 1e-30))
            with suppress(np.linalg.LinAlgError):
                response = gram.response(curvatures)
                if _is_accurate(gram, response, curvatures):
                    break
        else:
            return None
        compliance = response.diagonal / np.maximum(1 - curvatures * response.diagonal, 1e-14) + 1e-30
        if (
            not objective.curve.smooth
        ):  # a point held by a stiff neighbour must be able to follow when it lets go
            compliance = np.maximum(compliance, gram.diagonal / (3 * len(w)))
        fixed = np.array([w, objective.y, curvatures, compliance, full.p, full.a, gram.root, full.rounding])
        rows = response.as_matrix(WHOLE)
        rows = response.as_features() if rows is None else rows
        if rows is None:
            return None
        doubtful = not objective.curve.smooth or gram.precision * (curvatures @ gram.diagonal) > 1e-8
        return Linearised(response, np.ascontiguousarray(rows), fixed, bool(doubtful))

    @cached_property
    def _least_eigenvalue(self) -> float:
        """A lower bound. It is worth its price only where the gap comes close to the tolerance."""
        gram = self.objective.gram
        if (matrix := gram.as_matrix()) is None or self.full.gap * gram.diagonal.max() < AIM / 4:
            return 0.0
        return float(eigvalsh(matrix, subset_by_index=(0, 0))[0]) - gram.precision * gram.trace

    def _notes(self, points: Indices, drop: bool, push: Array | float, verified: bool) -> Array:
        objective, notes = self.objective, np.zeros((len(points), 9))
        notes[:, steps.OWN_WEIGHT] = objective.weight * (objective.counts[points] - drop)
        notes[:, steps.PUSH], notes[:, steps.BEST], notes[:, steps.GAP] = push, math.inf, math.inf
        notes[:, steps.AIM] = AIM / (4 * objective.gram.diagonal.max() + 1e-30) if verified else AIM
        if not verified:
            notes[points == self.last, steps.AIM] = -AIM / 25  # negative: the aim is for the whole fit
        return notes

    def attempt(self, points: Indices, drop: bool, push: Array) -> Trials:
        if self._linearised is None:
            return super().attempt(points, drop, push)
        plain, last = drop and not push.any(), None
        verified = self._linearised.doubtful or not plain
        notes, count = self._notes(points, drop, push, verified), len(self.objective.y)
        for part in panels(len(points), count, max(1 << 18, 64 * count)):
            states = self._run(self._linearised, points[part], notes[part], verified)
            for row in np.flatnonzero(points[part] == self.last) if plain else ():
                note = notes[part][row]
                if self.is_near(note[steps.GAP if verified else steps.BEST]):
                    last = states[row, 0].copy()
        return Trials(notes[:, steps.PREDICTION], notes[:, steps.ERROR], notes[:, steps.GAP], last)

    def fold(self, k: int) -> Solution:
        if self._linearised is not None:
            points = np.array([k])
            notes = self._notes(points, True, 0.0, True)
            a, z = self._run(self._linearised, points, notes, True)[0]
            solution = self.objective.assess(self.objective.weights(without=k), a, z)
            if solution.converged:
                return solution
            if solution.gap < 1e-6:
                return self.refit(self.objective.weights(without=k), a)
        return super().fold(k)

    def _run(self, linear: Linearised, points: Indices, notes: Array, verified: bool) -> Array:
        """Fill the notes of one panel of folds. Returns their states."""
        gram, active = self.objective.gram, np.arange(len(points))
        states = np.empty((len(points), 2, len(gram.diagonal)))
        blocks = np.zeros((len(points), 1 + steps.BLOCK), np.intp)
        for chances in (2, 1, 0):
            self._converge(linear, points, notes, blocks, states, active, verified)
            if not verified:
                break
            change = states[active, 0] - self.full.a
            change[np.arange(len(active)), points[active]] += notes[active, steps.PUSH]
            moves, noise = gram.times(change), gram.precision * (np.abs(change) @ gram.root)
            least = self._least_eigenvalue
            steps.verify(self.form, linear.fixed, points, notes, states, active, moves, noise, least)
            gaps = notes[active, steps.GAP]
            hopeful = (gaps < 1.0) & ((gaps > 2 * self.full.gap) | (least > 0))
            again = hopeful & ((notes[active, steps.ERROR] > TOLERANCE) | (notes[active, steps.PUSH] != 0))
            if not (chances and again.any()):
                break
            active = active[again]
            states[active, 1] = moves[again]
            notes[active, steps.BEST], notes[active, steps.STALLS] = math.inf, 0
            notes[active, steps.AIM] /= 1e3
        return states

    def _converge(
        self,
        linear: Linearised,
        points: Indices,
        notes: Array,
        blocks: Indices,
        states: Array,
        active: Indices,
        verified: bool,
    ) -> None:
        gram, (response, rows, fixed, _) = self.objective.gram, linear
        own_rows = rows[points] if len(rows) == rows.shape[1] else rows[points] @ rows.T
        scales = (gram.trace, gram.precision, gram.largest_root)
        active, requests = active.copy(), np.empty((len(active), len(rows)))
        moves = requests[:0]
        for products in range(steps.ROUNDS + 1):
            if products == steps.ROUNDS:
                notes[active, steps.BEST], notes[active, steps.STALLS] = 0.0, math.inf
            going = steps.advance(
                *(self.form, rows, fixed, scales, verified, points, own_rows),
                *(notes, blocks, states, active, requests, moves),
            )
            if not going:
                break
            active, moves = active[:going], response.times(requests[:going])


def _is_accurate(gram: Gram, response: Gram, curvatures: Array) -> bool:
    """Whether a step that mends an error in p leaves p = G·a much less wrong than that error."""
    if curvatures @ gram.diagonal < 1e6:
        return True
    forces = curvatures * np.cos(np.arange(len(curvatures)) ** 2)
    move = response.times(forces)
    return bool(np.abs(gram.times(forces - curvatures * move) - move).max() < 0.03)
