"""Starts for precise folds near a kink, where the chord method often finds what it cannot certify."""

from collections.abc import Iterator

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.methods import newton
from oneout.solver.methods.chord import Linearised
from oneout.solver.methods.chord_setup import compliances
from oneout.solver.methods.quick_chord import NearKinkChord
from oneout.solver.precision import NOTHING
from oneout.solver.training import Training

PROBES = 16  # folds that are tried first, from the least move to the largest
MOST_LOST = 0.2  # if a larger share of them fails, the others would cost more than they save


class Guide(NearKinkChord):
    """The chord method about a full fit (a, p) on groups. Nothing that it gives is trusted."""

    def __init__(self, training: Training, weight: float, a: Array, p: Array) -> None:
        super().__init__(training, weight)
        self.full = newton.land(self.objective, self.objective.weights(), a, p)
        self._least_eigenvalue = 0.0  # it would only sharpen certificates

    def moves(self) -> Array:
        """How far each group's fold moves its prediction, to first order, as a share of the largest |y|."""
        if (linear := self._linearised) is None:
            return np.ones(len(self.full.a))
        objective, response = self.objective, linear.response
        own = compliances(linear.anchor.curvature, response.diagonal, objective.gram.diagonal, True)
        return own * np.abs(self.full.a) / objective.counts / (np.abs(objective.y).max() + NOTHING)

    def folds_near(self, groups: Indices) -> Iterator[tuple[Indices, Array]]:
        """In panels, those of these groups whose folds converge, with the folds' coefficients."""
        if (linear := self._linearised) is None:
            return
        ordered, stride = groups[self.moves()[groups].argsort()], max(len(groups) // PROBES, 1)
        probes, found = ordered[stride // 2 :: stride], 0
        for near, a in self._converged(linear, probes):
            found += len(near)
            yield near, a
        if found >= (1 - MOST_LOST) * len(probes):
            yield from self._converged(linear, np.setdiff1d(groups, probes))

    def _converged(self, linear: Linearised, groups: Indices) -> Iterator[tuple[Indices, Array]]:
        notes = self._notes(groups, True, np.zeros(len(groups)), True)
        for part in linear.panels(len(groups)):
            panel = self._run(linear, notes[part], True)
            near = np.array([self.is_near(gap) for gap in panel.notes["gap"]])
            yield groups[part][near], panel.a[near]
