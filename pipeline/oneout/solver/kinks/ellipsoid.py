"""Lemmas 7.5 and 7.6: every prediction through its own row at once, from one response of the Gram matrix."""

import math

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.grams.base import Gram
from oneout.solver.kinks import bounds
from oneout.solver.kinks.fitting import Solved
from oneout.solver.linalg import panels
from oneout.solver.precision import UNDERFLOW

STIFFEST = 1e11  # Σ curvature·K(x, x). The response's diagonal then keeps about four digits,
ALLOWANCE = 1.1  # and this factor on it covers the rest.
MOST_ENTRIES = 1 << 24  # of S, that are worth computing to spare some refits


class Ellipsoid:
    """Curvatures h on the points that have room on a kink, and the diagonal of S = (G⁻¹ + diag h)⁻¹."""

    def __init__(self, solved: Solved, gram: Gram) -> None:
        """May raise `LinAlgError`."""
        self.solved, self.gram = solved, gram
        fit, (distance, budget) = solved.fit, solved.bound
        points = solved.free[fit.lines.room(fit.a)[solved.free] > 0]
        lines, root, a, p, rounding = fit.take(points)
        room, miss = lines.room(a), np.abs(lines.miss(a, p)) + rounding
        held = distance**2 / np.maximum(
            len(points) * miss**2, (budget / room) ** 2
        )  # the lemma's terms balance
        held *= STIFFEST / max(float(held @ root**2), STIFFEST)
        self.curvature = np.zeros(len(gram))
        self.curvature[points] = held
        least = gram.diagonal / (1 + STIFFEST)  # no true entry is less
        response = gram.response(self.curvature)
        self.response, self.factor = ALLOWANCE * np.maximum(response.diagonal, least), response.as_features()
        self.misses, self.weighted_misses = math.sqrt(held @ miss**2), float(room @ miss)
        self.steepest = float((np.sqrt(held) / room).max(initial=0))
        self.points, self.levers = points, held * np.sqrt(self.response[points]) / room

    def errors(self) -> Array:
        """Lemma 7.5, for the full fit's predictions."""
        distance, budget = self.solved.bound
        radius = math.hypot(distance, self.misses + self.steepest * budget)
        return radius * np.sqrt(self.response) + self.solved.fit.rounding

    def fold_errors(self, points: Indices, shrink: Array) -> Array:
        """Lemma 7.6: how far these folds can be from the full fit, if the others take over their load.

        Infinite where that would use up all of some point's room.
        """
        fit, response = self.solved.fit, self.response[points]
        kept = 1 - self.curvature[points] * response
        with np.errstate(divide="ignore", invalid="ignore"):
            drift = np.abs(fit.a[points]) * (1 - shrink) * np.sqrt(response) / kept
            used = drift * self.levers.max(initial=0)
            doubtful = np.flatnonzero((kept > 0) & (used > 0.5))
            if self.factor is not None and len(doubtful) * len(self.points) <= MOST_ENTRIES:
                used[doubtful] = drift[doubtful] * self._own_levers(points[doubtful], self.factor)
            drift += self.solved.drift
            budget = drift**2 / 4 + bounds.gap(fit, np.zeros(len(fit.a))) + used * self.weighted_misses
            radius = np.hypot(drift / 2 + np.sqrt(budget), self.misses + self.steepest * budget / (1 - used))
            errors = radius * np.sqrt(response / kept) + fit.rounding[points]
        return np.where((kept > 0) & (used < 1), errors, math.inf)

    def _own_levers(self, folds: Indices, factor: Array) -> Array:
        """For each fold k, the largest h_i·|S_ik|/(m_i·√S_kk) over i ≠ k, where S = factor·factorᵀ."""
        units, out = factor / np.sqrt(self.response + UNDERFLOW)[:, None], np.empty(len(folds))
        for part in panels(len(folds), len(self.points)):
            cosines = np.minimum(np.abs(units[folds[part]] @ units[self.points].T) + (ALLOWANCE - 1), 1)
            out[part] = (cosines * self.levers * (folds[part, None] != self.points)).max(axis=1, initial=0)
        return out
