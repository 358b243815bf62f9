"""The squared loss in closed form.

With A = (G + I/C)⁻¹, α = A·y and the held-out residual is α_k / A_kk. Repeated inputs never enter a
matrix: on sites with counts w everything follows from B = (√w·G·√w + I/C)⁻¹.
"""

import math
from functools import cached_property

import numpy as np

from oneout.arrays import Array, Indices
from oneout.errors import NotCertified
from oneout.solver.grams.base import Inverse
from oneout.solver.methods.base import ADVICE, Folds, FullFit, LeastSquares, require
from oneout.solver.precision import TOLERANCE, tolerance
from oneout.solver.training import Training


class Ridge(LeastSquares):
    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return training.curve.quadratic and weight < math.inf

    @cached_property
    def _inverse(self) -> Inverse:
        try:
            return self.training.inverse(self.weight)
        except np.linalg.LinAlgError:
            raise NotCertified(f"The ridge is lost in the rounding of the Gram matrix. {ADVICE}") from None

    def _times(self, v: Array) -> Array:
        """A·v"""
        design = self.training.design
        if not design.merged:
            return self._inverse.times(v)
        mean, root = design.pool(v) / design.counts, np.sqrt(design.counts)
        return self.weight * (v - mean[design.site]) + (self._inverse.times(root * mean) / root)[design.site]

    def _of_a_point(self, diagonal: Array, within_site: float) -> Array:
        """For each site, the diagonal entry of a power of A at one of its points, from that of B."""
        design = self.training.design
        return (within_site * (design.counts - 1) + diagonal) / design.counts if design.merged else diagonal

    @cached_property
    def _pivots(self) -> Array:
        return self._of_a_point(self._inverse.diagonal, self.weight)

    def fit(self) -> FullFit:
        design, y, inverse, pivots = self.training.design, self.training.y, self._inverse, self._pivots
        alpha = self._times(y)
        for _ in range(inverse.refinements):
            predictions = design.spread(design.gram.careful_times(design.pool(alpha)))
            alpha += self._times(y - alpha / self.weight - predictions)
        means = design.pool(y) / design.counts if design.merged else y
        offset, slope, distance = inverse.errors(design.pool(alpha), means, math.sqrt(y @ y), pivots)
        residuals = alpha / design.spread(pivots)
        errors = np.abs(residuals)  # in place from here, since fresh memory is slow at a million points
        errors *= design.spread(slope)
        errors += design.spread(offset)
        held_out = np.subtract(y, residuals, out=residuals)
        # The folds' certificate covers the fit, whose residuals are theirs times A_kk/C ≤ 1.
        if not (worst := errors.max()) <= TOLERANCE:
            require(worst, tolerance(held_out), "The closed form")
        self._alpha, self._held_out, self._errors = alpha, held_out, errors
        predictions = alpha / -self.weight
        predictions += y
        return FullFit(alpha, predictions, max(float(alpha @ predictions), 0.0), distance)

    def folds(self, points: Indices) -> Folds:
        held_out, errors, alpha = self._held_out, self._errors, self._alpha
        unit = np.zeros(len(alpha))
        unit[-1] = 1
        last = self._times(unit)
        last *= -alpha[-1] / last[-1]
        last += alpha
        last[-1] = 0
        if len(points) < len(alpha):
            held_out, errors = held_out[points], errors[points]
        return Folds(held_out, errors, last)

    def complements(self) -> Array:
        return self.training.design.spread(self._pivots)

    def integrated_loo_error(self, truth: Array, variance: float) -> float:
        spread = self.training.design.spread
        noise = variance * spread(self._of_a_point(self._inverse.squared_diagonal(), self.weight**2))
        return float(np.mean((self._times(truth) ** 2 + noise) / spread(self._pivots) ** 2))
