"""G = Φ·Φᵀ for a kernel with r explicit features: m·r numbers, and m·r² operations."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from scipy.linalg import blas, eigh, lapack

from oneout.arrays import Array, Indices
from oneout.model.kernels import Kernel
from oneout.solver import compensated
from oneout.solver.grams.base import VECTORS, Evaluator, Gram, Inverse, Product, RidgeErrors
from oneout.solver.grams.sensitivity import FEWEST_SITES, FeatureSensitivity, Sensitivity
from oneout.solver.linalg import CACHED_PANEL, cholesky, outer, panels
from oneout.solver.precision import EPS, LONG_SUM, RIDGE_TERMS, ROUNDING, SOLVE, WITHIN_RIDGE

FEWEST_ROWS = 64  # up to this size the whole matrix is cheaper
SITES_PER_FEATURE = 8  # the further sites that a sensitivity needs to pay
FACTORS = 4  # held at a fit's peak: the features, their response, and room for a rank that grows with n


class Factored(Gram):
    """G = features·featuresᵀ, to the given precision."""

    def __init__(self, features: Array, precision: float = ROUNDING) -> None:
        self.features = features
        self.precision = precision
        self.diagonal = np.einsum("ij,ij->i", features, features)

    @classmethod
    def from_kernel(cls, kernel: Kernel, inputs: Array) -> "Factored | None":
        first = kernel.features(inputs[:1])
        if first is None or len(inputs) <= max(FEWEST_ROWS, 2 * first.size):
            return None
        return cls.of_features(kernel, inputs, first.size)

    @classmethod
    def of_features(cls, kernel: Kernel, inputs: Array, rank: int) -> "Factored":
        features = np.empty((len(inputs), rank))
        for rows in panels(len(inputs), rank, CACHED_PANEL):
            features[rows] = kernel.features(inputs[rows])
        return cls(features)

    def as_features(self) -> Array:
        return self.features

    def norm_squared(self, a: Array) -> float:
        return float(np.sum((a @ self.features) ** 2))

    def rows(self, rows: Indices) -> Array:
        return self.features[rows] @ self.features.T

    def times(self, a: Array) -> Array:
        return (a @ self.features) @ self.features.T

    def careful_times(self, a: Array) -> Array:
        return (
            self.features @ compensated.combination(a, self.features) if len(a) > LONG_SUM else self.times(a)
        )

    def accurate_times(self, a: Array) -> Product:
        high, low = compensated.product(np.ascontiguousarray(self.features.T), a, np.zeros(len(a)))
        values = compensated.product(np.ascontiguousarray(self.features), high, low)[0]
        share = compensated.slip(sum(self.features.shape)) + self.truncation
        return Product(values, EPS * np.abs(values) + share * (np.abs(a) @ self.root) * self.root)

    def block(self, rows: Indices, columns: Indices | None = None) -> Array:
        chosen = self.features[rows]
        return outer(chosen) if columns is None else chosen @ self.features[columns].T

    def take(self, rows: Indices) -> "Factored":
        return Factored(self.features[rows], self.precision)

    def moment(self, weights: Array) -> Array:
        """Φᵀ·diag(weights)·Φ"""
        count, rank = self.features.shape
        total = np.zeros((rank, rank))
        for rows in panels(count, rank, 2 * CACHED_PANEL):
            scaled = self.features[rows] * np.sqrt(weights[rows, None])
            total += scaled.T @ scaled
        return total

    def _hessian_factor(self, curvature: Array) -> Array:
        return cholesky(self.moment(curvature) + np.eye(self.features.shape[1]))

    def newton_step(self, curvature: Array, residual: Array) -> Array:
        move = lapack.dpotrs(self._hessian_factor(curvature), residual @ self.features, lower=True)[0]
        return residual - curvature * (self.features @ move)

    def response(self, curvature: Array) -> "Factored":
        return Factored(blas.dtrsm(1.0, self._hessian_factor(curvature), self.features.T, lower=True).T)

    def inverses(self, counts: Array, weights: Sequence[float]) -> Callable[[float], Inverse]:
        return partial(_LowRank, self, _Thin(self, counts, weights))

    def sensitivities(self) -> Callable[[Array], Sensitivity] | None:
        pays = len(self) >= FEWEST_SITES + SITES_PER_FEATURE * self.features.shape[1]
        return partial(FeatureSensitivity, self) if pays else None

    def peak_bytes(self, n: int) -> float:
        return 8 * n * (FACTORS * self.features.shape[1] + VECTORS)

    def at(self, kernel: Kernel, inputs: Array, points: Array) -> Evaluator:
        new = np.asarray(kernel.features(points))
        return lambda a: new @ (self.features.T @ a)


class _Thin:
    """The eigenvectors V of ΦᵀwΦ, from which the leverages of all weights come in one pass over Φ."""

    def __init__(self, gram: Factored, counts: Array, weights: Sequence[float]) -> None:
        self.features, self.counts, self.root = gram.features, counts, np.sqrt(counts)
        eigenvalues, self.vectors = eigh(gram.moment(counts), driver="evd", check_finite=False)
        self.eigenvalues = np.maximum(eigenvalues, 0)
        self.weights = sorted(set(weights))
        self.gains = 1 / (self.eigenvalues + 1 / np.array(self.weights)[:, None])
        self.leverages = self._diagonals(self.gains)

    @cached_property
    def squared_leverages(self) -> Array:
        return self._diagonals(self.gains**2 * self.eigenvalues)

    def _diagonals(self, gains: Array) -> Array:
        out = np.empty((len(gains), len(self.counts)))
        for rows in panels(len(self.counts), len(self.vectors), 2 * CACHED_PANEL):
            out[:, rows] = gains @ np.square(self.features[rows] @ self.vectors).T * self.counts[rows]
        return out


class _LowRank(Inverse):
    """B = C·(I − H), with the hat matrix H = √w·Φ·V·diag(gains)·Vᵀ·Φᵀ·√w."""

    refinements = 1  # I − H cancels, and G amplifies what that leaves in α

    def __init__(self, gram: Factored, thin: _Thin, weight: float) -> None:
        self.gram, self.thin, self.weight, self.index = gram, thin, weight, thin.weights.index(weight)
        self.diagonal = weight * (1 - thin.leverages[self.index])

    def times(self, v: Array) -> Array:
        thin = self.thin
        rows = slice(None if v[:-1].any() else -1, None)  # the last fold asks for the last column
        rotated = ((thin.root[rows] * v[rows]) @ thin.features[rows]) @ thin.vectors
        out = thin.features @ (thin.vectors @ (thin.gains[self.index] * rotated))
        out *= thin.root  # in place, since fresh memory is slow at a million points
        out -= v
        out *= -self.weight
        return out

    def squared_diagonal(self) -> Array:
        thin = self.thin
        return self.weight**2 * (1 - 2 * thin.leverages[self.index] + thin.squared_leverages[self.index])

    def errors(self, pooled: Array, means: Array, y_norm: float, pivots: Array) -> RidgeErrors:
        """Lemma 3.2: as for a whole matrix, but with |E_ij| ≤ precision·√(K_i K_j) in place of a norm."""
        gram, counts, weight = self.gram, self.thin.counts, self.weight
        trace = float(gram.diagonal @ counts)
        error = 2 * gram.precision * (trace + RIDGE_TERMS / weight)
        if not (error * weight < WITHIN_RIDGE and self.diagonal.min() > 0):
            return RidgeErrors.unknown(len(gram))
        size, rounding = math.sqrt(pooled @ (pooled / counts)), SOLVE * y_norm
        leverage = np.maximum(1 - self.diagonal / weight, 0) / counts
        row = weight * (gram.root + np.sqrt(leverage * trace))
        # The eigenvectors' error stays in the leverages, but refinement has squared it in α.
        drift = 2 * ROUNDING * (trace * weight + RIDGE_TERMS)
        offset = gram.precision * row * (np.abs(pooled) @ gram.root) + weight * rounding * (
            1 + drift**2 / EPS
        )
        slope = gram.precision * row**2 + weight * drift * leverage
        return RidgeErrors(offset / pivots, slope / pivots, (error * size + rounding) * math.sqrt(weight))
