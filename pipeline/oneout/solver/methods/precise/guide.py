"""Starts for precise folds near a kink, where the chord method often finds what it cannot certify."""

from collections.abc import Iterator

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.methods import newton
from oneout.solver.methods.quick_chord import NearKinkChord
from oneout.solver.training import Training


class Guide(NearKinkChord):
    """The chord method about a full fit (a, p) on groups. Nothing that it gives is trusted."""

    def __init__(self, training: Training, weight: float, a: Array, p: Array) -> None:
        super().__init__(training, weight)
        self.full = newton.land(self.objective, self.objective.weights(), a, p)
        self._least_eigenvalue = 0.0  # it would only sharpen certificates

    def folds_near(self, groups: Indices) -> Iterator[tuple[Indices, Array]]:
        """In panels, those of these groups whose folds converge, with the folds' coefficients."""
        if (linear := self._linearised) is None:
            return
        notes = self._notes(groups, True, np.zeros(len(groups)), True)
        for part in linear.panels(len(groups)):
            panel = self._run(linear, notes[part], True)
            near = np.array([self.is_near(gap) for gap in panel.notes["gap"]])
            yield groups[part][near], panel.a[near]
