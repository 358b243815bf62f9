"""The method for curved losses: all folds iterate at once on the full fit's Hessian.

A smooth loss is certified from its residuals as it goes. If the stiffness is unbounded (1 < s < 2) or the
Hessian ill-conditioned, a product with G itself verifies the result, and mends it if need be.
"""

import math
from functools import cached_property

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver import chord_steps as steps
from oneout.solver import newton
from oneout.solver.block import settle
from oneout.solver.curve import CompiledCurve
from oneout.solver.fit import TOLERANCE
from oneout.solver.gram import Dense, Factored, Gram, panels
from oneout.solver.method import Method
from oneout.solver.sample import Sample, Solution

SMALL = 100  # up to this size, one compiled call fits a whole sample
WHOLE = 2048  # up to this size, S is formed even if it has a short factor
STIFFEST = 1e10  # the cap on W·K(x, x), which keeps the Hessian within reach of float64
AIM = (TOLERANCE / 2) ** 2


class Chord(Method):
    def __init__(self, sample: Sample, last: int) -> None:
        super().__init__(sample, last)
        assert isinstance(sample.curve, CompiledCurve)
        self.form = sample.curve.numbers

    def fit(self) -> Solution:
        return self.refit(self.sample.weights(), np.zeros(len(self.sample.y)))

    def refit(self, w: Array, start: Array, push: Array | None = None) -> Solution:
        sample, gram = self.sample, self.sample.gram
        if isinstance(gram, Dense) and len(w) <= SMALL:
            p = gram.times(start if push is None else start + push)
            table = np.array([w, sample.y, 0 * w, gram.diagonal + 1e-30, p, start])
            settle(self.form, gram.matrix, table, 40, 1e-30)
            solution = newton.land(sample, w, table[5], table[4], push)
            if solution.converged:
                return solution
        return newton.minimise(sample, w, start, push)

    @cached_property
    def _linearised(self) -> tuple[Gram, Array, Array, bool]:
        """S for products, S or its factor for rows, the table of the full fit, and whether to verify."""
        sample, full, gram = self.sample, self.full, self.sample.gram
        w = sample.weights()
        stiffness = sample.curve.project(w, sample.y, full.z, full.a, gram.trace)[2]
        springs = np.minimum(stiffness, STIFFEST / (gram.diagonal + 1e-30))
        response = gram.response(springs)
        compliance = response.diagonal / np.maximum(1 - springs * response.diagonal, 1e-14) + 1e-30
        fixed = np.array([w, sample.y, springs, compliance, full.p, full.a, gram.root, full.blur])
        if isinstance(response, Factored):
            rows = response.block(np.arange(len(w))) if len(w) <= WHOLE else response.features
        else:
            assert isinstance(response, Dense)
            rows = response.matrix
        verified = not sample.curve.smooth or gram.precision * (springs @ gram.diagonal) > 1e-8
        return response, np.ascontiguousarray(rows), fixed, bool(verified)

    def attempt(self, points: Indices, drop: bool, push: Array) -> Array:
        try:
            verified = self._linearised[3] or not drop or bool(push.any())
        except np.linalg.LinAlgError:
            return super().attempt(points, drop, push)
        sample, out = self.sample, np.empty((3, len(points)))
        notes = np.zeros((len(points), 9))
        notes[:, steps.OWN_WEIGHT] = sample.weight * (sample.counts[points] - drop)
        notes[:, steps.PUSH], notes[:, steps.BEST], notes[:, steps.GAP] = push, math.inf, math.inf
        notes[:, steps.AIM] = AIM / (4 * sample.gram.diagonal.max() + 1e-30) if verified else AIM
        wanted = drop and not push.any()
        if wanted and not verified:
            notes[points == self.last, steps.AIM] = -AIM / 25  # negative: the aim is for the whole fit
        for part in panels(len(points), len(sample.y), max(1 << 18, 64 * len(sample.y))):
            states = self._run(points[part], notes[part], verified)
            for row in np.flatnonzero(points[part] == self.last) if wanted else ():
                note = notes[part][row]
                if note[steps.GAP] <= 1e3 * self.full.gap + AIM if verified else note[steps.BEST] <= AIM:
                    self.last_fold = states[row, 0].copy()
        out[:] = notes[:, steps.PREDICTION :].T
        return out

    def _run(self, points: Indices, notes: Array, verified: bool) -> Array:
        """Fill the notes of one panel of folds. Returns their states."""
        gram, fixed = self.sample.gram, self._linearised[2]
        states = np.empty((len(points), 2, len(gram.diagonal)))
        blocks = np.zeros((len(points), 1 + steps.BLOCK), np.intp)
        active = np.arange(len(points))
        for _ in range(3):
            self._converge(points, notes, blocks, states, active, verified)
            if not verified:
                break
            change = states[active, 0] - self.full.a
            change[np.arange(len(active)), points[active]] += notes[active, steps.PUSH]
            noise = gram.precision * (np.abs(change) @ gram.root)
            steps.verify(self.form, fixed, points, notes, states, active, gram.times(change), noise)
            active = active[notes[active, steps.GAP] > 4 * notes[active, steps.AIM] + 2 * self.full.gap]
            if not len(active):
                break
            notes[active, steps.BEST], notes[active, steps.STALLS] = math.inf, 0
            notes[active, steps.AIM] /= 4
        return states

    def _converge(
        self, points: Indices, notes: Array, blocks: Indices, states: Array, active: Indices, verified: bool
    ) -> None:
        gram, (response, rows, fixed, _) = self.sample.gram, self._linearised
        own_rows = rows[points] if len(rows) == rows.shape[1] else rows[points] @ rows.T
        scales = (gram.trace, gram.precision, float(gram.root.max()))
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
