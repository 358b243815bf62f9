"""G held whole. It serves every kernel, at m² numbers and m³ operations."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, eigh, lapack

from oneout.arrays import Array, Indices
from oneout.solver import compensated
from oneout.solver.grams.base import Gram, Inverse, Product, RidgeErrors
from oneout.solver.grams.loops import (
    absolute_product,
    dense_ridge_errors,
    gather,
    response_from_inverse,
    shifted,
)
from oneout.solver.grams.truncated import pivoted_cholesky
from oneout.solver.linalg import cholesky
from oneout.solver.precision import EPS, HOUSEHOLDER, LONG_SUM, ROUNDING

FLAT = 1e-40  # stands for zero curvature. Cholesky's method is blind to the scale of a row.
QUICK_INVERSE = 128  # up to this size, inverting all of a matrix is quickest
FEW_HELD = 1 / 3  # beyond it, only the rows with curvature are inverted, if they are under this share
LONG_PATH = 8  # from this many weights on, one eigendecomposition is cheaper than a factorisation each
MANY_ROWS = 2048  # beyond this, a few sites that repeat are better held as a factor

# Conjugate gradients may spend as many products as cost one factorisation.
CUBES_A_SQUARE = 16  # a factorisation of size m takes as long as m / 16 products
FEWEST_PRODUCTS = 12  # with fewer they seldom finish
TRACE_A_SQUARE = 8  # k products serve up to a trace of about 8·k², since they go by the root of the condition
REDUCTION = 1e-10  # of the squared residual. Newton's method mends the rest.


class Dense(Gram):
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self.diagonal = np.maximum(matrix.diagonal(), 0)

    def times(self, a: Array) -> Array:
        return a @ self.matrix

    def careful_times(self, a: Array) -> Array:
        return compensated.combination(a, self.matrix) if len(a) > LONG_SUM else self.times(a)

    def rounding(self, a: Array) -> Array:
        return ROUNDING * absolute_product(self.matrix, a)

    def accurate_times(self, a: Array) -> Product:
        values = compensated.product(self.matrix, a, np.zeros(len(a)))[0]
        return Product(
            values, EPS * np.abs(values) + compensated.slip(len(a)) * absolute_product(self.matrix, a)
        )

    def block(self, rows: Indices, columns: Indices | None = None) -> Array:
        return gather(self.matrix, rows, rows if columns is None else columns)

    def rows(self, rows: Indices) -> Array:
        return self.matrix[rows]

    def as_matrix(self, most_rows: int = 0) -> Array:
        return self.matrix

    def take(self, rows: Indices) -> Gram:
        few_sites = len(rows) > max(MANY_ROWS, 2 * len(self))
        if few_sites and (factor := pivoted_cholesky(self.diagonal, self.matrix.__getitem__, any_rank=True)):
            return factor.take(rows)
        return Dense(self.block(rows))

    def newton_step(self, curvature: Array, residual: Array) -> Array:
        held = np.flatnonzero(curvature > FLAT)
        step = np.where(curvature > FLAT, 0.0, residual)
        if len(held):
            scale = np.sqrt(curvature[held])
            right = residual[held] / scale
            if step.any():
                right -= scale * self.times(step)[held]
            step[held] = scale * self._solve(held, scale, right)
        return step

    def _solve(self, held: Indices, scale: Array, right: Array) -> Array:
        """(I + scale·G·scale)⁻¹·right on the held points."""
        padded = np.zeros(len(self.matrix))

        def apply(x: Array) -> Array:
            padded[held] = scale * x
            return x + scale * blas.dsymv(1.0, self.matrix.T, padded)[held]

        budget = len(held) ** 3 // (CUBES_A_SQUARE * len(self.matrix) ** 2)
        if budget >= FEWEST_PRODUCTS and scale**2 @ self.diagonal[held] < TRACE_A_SQUARE * budget**2:
            solution = _conjugate_gradients(apply, right, budget)
            if solution is not None:
                return solution
        return lapack.dpotrs(cholesky(shifted(self.matrix, held, scale)), right, lower=True)[0]

    def response(self, curvature: Array) -> "Dense":
        held = np.flatnonzero(curvature > FLAT)
        if 0 < len(held) < FEW_HELD * (len(self) - QUICK_INVERSE):
            return self._response_of_few(held, curvature[held])
        scale = np.sqrt(np.maximum(curvature, FLAT))
        factor = cholesky(shifted(self.matrix, np.arange(len(scale)), scale))
        inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T
        response_from_inverse(inverse, self.matrix, scale)
        return Dense(inverse)

    def _response_of_few(self, held: Indices, curvature: Array) -> "Dense":
        """S = G − HᵀH with H = L⁻¹·√W·G, where LLᵀ = I + √W·G·√W on the points that have curvature.

        That would cancel in their own rows, which are L⁻ᵀH/√W, and in their own block.
        """
        scale = np.sqrt(curvature)
        factor = cholesky(shifted(self.matrix, held, scale))
        half = blas.dtrsm(1.0, factor, scale[:, None] * self.matrix[held], lower=True)
        response = blas.dgemm(-1.0, half, half, 1.0, self.matrix.T, trans_a=True).T
        response[held] = rows = blas.dtrsm(1.0, factor, half, lower=True, trans_a=True) / scale[:, None]
        response[:, held] = rows.T
        response[np.ix_(held, held)] = Dense(self.block(held)).response(curvature).matrix
        return Dense(response)

    def inverses(self, counts: Array, weights: Sequence[float]) -> Callable[[float], Inverse]:
        if len(weights) < LONG_PATH:
            return partial(_Triangular, self, counts)
        scaled = self.matrix * np.sqrt(counts) * np.sqrt(counts)[:, None]
        eigenvalues, vectors = eigh(scaled.T, driver="evd", overwrite_a=True, check_finite=False)
        return partial(_Spectral, self, counts, _Eigenpairs(eigenvalues, vectors, vectors**2))


def _conjugate_gradients(apply: Callable[[Array], Array], right: Array, budget: int) -> Array | None:
    """A solution within this many products, or None."""
    x, residual, direction = np.zeros_like(right), right.copy(), right.copy()
    size = first = residual @ residual
    for _ in range(budget):
        if size <= REDUCTION * first:
            return x
        image = apply(direction)
        length = size / (direction @ image)
        x += length * direction
        residual -= length * image
        size, previous = residual @ residual, size
        direction = residual + size / previous * direction
    return None


class _DenseInverse(Inverse):
    looseness = 1.0  # its backward error, in units of the Gram matrix's precision

    def __init__(self, gram: Dense, counts: Array, weight: float) -> None:
        self.gram, self.counts, self.weight = gram, counts, weight

    def errors(self, pooled: Array, means: Array, y_norm: float, pivots: Array) -> RidgeErrors:
        """Lemma 3.1"""
        gram, precision = self.gram, self.looseness * self.gram.precision
        found = dense_ridge_errors(
            gram.diagonal, self.counts, self.weight, precision, self.diagonal, pooled, y_norm, pivots
        )
        return RidgeErrors(*found)


class _Triangular(_DenseInverse):
    """B = C·TᵀT, where T is the inverse of the Cholesky factor of I + C·√w·G·√w."""

    def __init__(self, gram: Dense, counts: Array, weight: float) -> None:
        super().__init__(gram, counts, weight)
        factor = cholesky(shifted(gram.matrix, np.arange(len(gram)), np.sqrt(weight * counts)))
        self.triangle = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        self.diagonal = weight * np.vecdot(self.triangle.T, self.triangle.T)

    def times(self, v: Array) -> Array:
        half = blas.dtrmv(self.triangle, v, lower=True)
        return self.weight * blas.dtrmv(self.triangle, half, lower=True, trans=True)

    def squared_diagonal(self) -> Array:
        squares = lapack.dlauum(self.triangle, lower=True)[0]
        squares *= squares
        return self.weight**2 * (squares.sum(axis=0) + squares.sum(axis=1) - squares.diagonal())


class _Eigenpairs(NamedTuple):
    values: Array
    vectors: Array
    squares: Array  # of the vectors' entries


class _Spectral(_DenseInverse):
    """B = U·diag(values)·Uᵀ"""

    looseness = HOUSEHOLDER / ROUNDING

    def __init__(self, gram: Dense, counts: Array, pairs: _Eigenpairs, weight: float) -> None:
        super().__init__(gram, counts, weight)
        self.vectors, self.squares = pairs.vectors, pairs.squares
        self.values = 1 / (np.maximum(pairs.values, 0) + 1 / weight)
        self.diagonal = self.squares @ self.values

    def times(self, v: Array) -> Array:
        return self.vectors @ (self.values * (v @ self.vectors))

    def squared_diagonal(self) -> Array:
        return self.squares @ self.values**2
