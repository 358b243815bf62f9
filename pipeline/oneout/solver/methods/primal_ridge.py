"""The squared loss on explicit features of very unequal size, where G has lost the small ones.

Ridge regression is least squares on the columns [√(C·w)·Φ; I] = Q·R. Householder's method errs on each column
in proportion to that column alone, so the features' units do not matter. See Lemma 3.4.
"""

import math
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, qr

from oneout.arrays import Array
from oneout.solver.grams.base import Inverse, RidgeErrors
from oneout.solver.methods.base import FullFit
from oneout.solver.methods.ridge import Ridge
from oneout.solver.precision import FIRST_ORDER, HOUSEHOLDER, PROJECTION
from oneout.solver.training import Training


class _Orthogonal(Inverse):
    """B = C·(I − Q₁·Q₁ᵀ), where Q₁ is the rows of Q that belong to the sites."""

    def __init__(self, features: Array, counts: Array, weight: float) -> None:
        self.counts, self.weight = counts, weight
        columns = np.vstack([features * np.sqrt(weight * counts)[:, None], np.eye(features.shape[1])])
        lengths = np.linalg.norm(columns, axis=0)
        self.basis, triangle = qr(columns, mode="economic", overwrite_a=True, check_finite=False)
        self.top, self.back = self.basis[: len(counts)], lapack.dtrtri(triangle)[0]
        self.tilt = HOUSEHOLDER * float(lengths @ np.linalg.norm(self.back, axis=1))  # of the columns' span
        self.leverages = np.einsum("ij,ij->i", self.top, self.top)
        self.diagonal = weight * (1 - self.leverages)

    def times(self, v: Array) -> Array:
        rest = np.append(v, np.zeros(len(self.back)))
        for _ in range(2):  # the second pass removes what the first one's rounding left in the span
            rest -= self.basis @ (rest @ self.basis)
        return self.weight * rest[: len(v)]

    def squared_diagonal(self) -> Array:
        squares = np.einsum("ij,ij->i", self.top @ (self.top.T @ self.top), self.top)
        return self.weight**2 * (1 - 2 * self.leverages + squares)

    def errors(self, pooled: Array, means: Array, y_norm: float, pivots: Array) -> RidgeErrors:
        complements = pivots / self.weight
        if not (self.tilt < FIRST_ORDER and complements.min() * FIRST_ORDER > self.tilt + PROJECTION):
            return RidgeErrors.unknown(len(pivots))
        outside, inside = np.sqrt(complements), np.sqrt(self.leverages / self.counts)
        offset = 2 * (self.tilt * (outside + inside) + PROJECTION) * y_norm / complements
        slope = 2 * (self.tilt * outside * inside + PROJECTION) / complements
        reach = min(float(np.linalg.norm(self.back)), 1.0) * math.sqrt(self.weight)
        return RidgeErrors(offset, slope, 4 * reach * (self.tilt + PROJECTION) * y_norm)


class PrimalRidge(Ridge):
    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return super().supports(training, weight) and training.design.has_few_features

    @cached_property
    def _inverse(self) -> _Orthogonal:
        design = self.training.design
        assert design.features is not None
        return _Orthogonal(design.features, design.counts, self.weight)

    def fit(self) -> FullFit:
        full, design, inverse = super().fit(), self.training.design, self._inverse
        targets = design.pool(self.training.y) * np.sqrt(self.weight / design.counts)
        primal = inverse.back @ (targets @ inverse.top)
        return full._replace(norm_squared=float(primal @ primal), primal=primal)
