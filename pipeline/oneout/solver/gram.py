"""A Gram matrix G, held whole or as features, and the linear algebra that the solvers ask of it."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import blas, lapack

from oneout.arrays import Array, Indices
from oneout.solver.compiled import compiled

EPS = float(np.finfo(float).eps)
ROUNDING = 2 * EPS  # a computed sum is taken to be off by at most this share of its terms' total size
SLACK = 1e-40  # stands for zero stiffness. Cholesky's method is blind to the scale of a row.


def panels(count: int, width: int, entries: int = 1 << 20) -> Iterator[slice]:
    """Cut `count` rows of this width into slices of about `entries` numbers."""
    step = max(entries // max(width, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix, in Fortran order, written over it.

    The other triangle is left as it was: SciPy takes half as long to clear it as LAPACK to factorise.
    """
    columns = matrix if matrix.flags.f_contiguous else matrix.T
    factor, failed = lapack.dpotrf(columns, lower=True, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("The matrix is not positive definite to working precision.")
    return factor


def outer(rows: Array) -> Array:
    """rows·rowsᵀ. NumPy would compute half of it, and take longer to mirror that if the rows are short."""
    return rows @ (rows.copy() if rows.shape[1] < 200 else rows).T


class Gram:
    """What both forms share."""

    diagonal: Array
    precision = ROUNDING  # entry (i, j) is good to precision·√(K_i K_j)

    @cached_property
    def root(self) -> Array:
        return np.sqrt(self.diagonal)

    @cached_property
    def largest_root(self) -> float:
        return float(self.root.max()) or 1.0

    @cached_property
    def trace(self) -> float:
        """An upper bound on the largest eigenvalue; positive."""
        return float(self.diagonal.sum()) or 1.0

    def times(self, a: Array) -> Array:
        """a·G, for a vector or for rows."""
        raise NotImplementedError

    def rounding(self, a: Array) -> Array:
        """A bound on the error of each entry of `times(a)`."""
        return self.precision * (np.abs(a) @ self.root) * self.root

    def spread(self, a: Array, rows: Indices) -> Array:
        """a·G[rows]"""
        raise NotImplementedError

    def block(self, rows: Indices) -> Array:
        """G[rows, rows] as a new matrix."""
        raise NotImplementedError

    def take(self, rows: Indices) -> "Gram":
        raise NotImplementedError

    def newton_step(self, stiffness: Array, force: Array) -> Array:
        """(I + W·G)⁻¹·force, with W = diag(stiffness)."""
        raise NotImplementedError

    def response(self, stiffness: Array) -> "Gram":
        """S = (G⁻¹ + W)⁻¹: how predictions move under a force, when springs W hold them."""
        raise NotImplementedError


class Dense(Gram):
    def __init__(self, matrix: Array, precision: float = ROUNDING) -> None:
        self.matrix = matrix
        self.precision = precision
        self.diagonal = np.maximum(matrix.diagonal(), 0)

    def times(self, a: Array) -> Array:
        return a @ self.matrix

    def rounding(self, a: Array) -> Array:
        if self.precision > ROUNDING:
            return super().rounding(a)
        return ROUNDING * absolute_product(self.matrix, a)

    def block(self, rows: Indices) -> Array:
        return _gather(self.matrix, rows)

    def take(self, rows: Indices) -> "Dense":
        return Dense(self.block(rows), self.precision)

    def newton_step(self, stiffness: Array, force: Array) -> Array:
        held = np.flatnonzero(stiffness > SLACK)
        step = np.where(stiffness > SLACK, 0.0, force)
        if len(held):
            scale = np.sqrt(stiffness[held])
            right = force[held] / scale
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

        # This many products cost about as much as the factorisation.
        budget = len(held) ** 3 // (16 * len(self.matrix) ** 2)
        if budget >= 12 and scale**2 @ self.diagonal[held] < 8 * budget**2:
            solution = _conjugate_gradients(apply, right, budget)
            if solution is not None:
                return solution
        return lapack.dpotrs(cholesky(stiffened(self.matrix, held, scale)), right, lower=True)[0]

    def response(self, stiffness: Array) -> "Dense":
        scale = np.sqrt(np.maximum(stiffness, SLACK))
        factor = cholesky(stiffened(self.matrix, np.arange(len(scale)), scale))
        inverse = lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T
        _response_from_inverse(inverse, self.matrix, scale)
        return Dense(inverse)


class Factored(Gram):
    """G = features·featuresᵀ, to the given precision."""

    def __init__(self, features: Array, precision: float = ROUNDING) -> None:
        self.features = features
        self.precision = precision
        self.diagonal = np.einsum("ij,ij->i", features, features)

    def times(self, a: Array) -> Array:
        return (a @ self.features) @ self.features.T

    def spread(self, a: Array, rows: Indices) -> Array:
        return (a @ self.features[rows]) @ self.features.T

    def block(self, rows: Indices) -> Array:
        chosen = self.features[rows]
        return outer(chosen)

    def take(self, rows: Indices) -> "Factored":
        return Factored(self.features[rows], self.precision)

    def moment(self, weights: Array) -> Array:
        """Φᵀ·diag(weights)·Φ"""
        count, rank = self.features.shape
        total = np.zeros((rank, rank))
        for rows in panels(count, rank, 1 << 17):
            scaled = self.features[rows] * np.sqrt(weights[rows, None])
            total += scaled.T @ scaled
        return total

    def _hessian_factor(self, stiffness: Array) -> Array:
        return cholesky(self.moment(stiffness) + np.eye(self.features.shape[1]))

    def newton_step(self, stiffness: Array, force: Array) -> Array:
        move = lapack.dpotrs(self._hessian_factor(stiffness), force @ self.features, lower=True)[0]
        return force - stiffness * (self.features @ move)

    def response(self, stiffness: Array) -> "Factored":
        return Factored(blas.dtrsm(1.0, self._hessian_factor(stiffness), self.features.T, lower=True).T)


def _conjugate_gradients(apply: Callable[[Array], Array], right: Array, budget: int) -> Array | None:
    """A solution good to five digits, or None. Newton's method mends the rest."""
    x, residual, direction = np.zeros_like(right), right.copy(), right.copy()
    size = first = residual @ residual
    for _ in range(budget):
        if size <= 1e-10 * first:
            return x
        image = apply(direction)
        length = size / (direction @ image)
        x += length * direction
        residual -= length * image
        size, previous = residual @ residual, size
        direction = residual + size / previous * direction
    return None


@compiled
def absolute_product(matrix: Array, a: Array) -> Array:
    """|matrix|·|a|"""
    out = np.empty(len(a))
    for i in range(len(a)):
        total = 0.0
        for j in range(len(a)):
            total += abs(matrix[i, j] * a[j])
        out[i] = total
    return out


@compiled
def _gather(matrix: Array, rows: Indices) -> Array:
    out = np.empty((len(rows), len(rows)))
    for i in range(len(rows)):
        for j in range(len(rows)):
            out[i, j] = matrix[rows[i], rows[j]]
    return out


@compiled
def stiffened(matrix: Array, rows: Indices, scale: Array) -> Array:
    """B = I + scale·G·scale on these rows, which rise. Below the diagonal it holds zeros."""
    count = len(rows)
    out = np.empty((count, count))
    for i in range(count):
        for j in range(i):
            out[i, j] = 0.0
        source, target, factors = matrix[rows[i]], out[i, i:], scale[i:]
        if count == len(matrix):
            source = source[i:]
            for j in range(count - i):
                target[j] = factors[0] * factors[j] * source[j]
        else:
            for j in range(count - i):
                target[j] = factors[0] * factors[j] * source[rows[i + j]]
        target[0] += 1
    return out


@compiled
def _response_from_inverse(inverse: Array, matrix: Array, scale: Array) -> None:
    """Turn the upper triangle of B⁻¹ into S = (I − B⁻¹) / (scale·scaleᵀ), in place."""
    count = len(scale)
    reciprocal, pivots = np.empty(count), np.empty(count)
    for i in range(count):
        reciprocal[i], pivots[i] = 1 / scale[i], inverse[i, i]
    for top in range(0, count, 8):  # strips keep the mirrored writes within cache lines
        for j in range(top, count):
            for i in range(top, min(top + 8, j)):
                inverse[j, i] = inverse[i, j] = -inverse[i, j] * reciprocal[i] * reciprocal[j]
    for i in range(count):
        if pivots[i] < 0.9:
            inverse[i, i] = (1 - pivots[i]) * reciprocal[i] ** 2
        else:  # 1 − B⁻¹ would cancel, so use S = G − G·W·S
            inverse[i, i] = total = 0.0
            for j in range(count):
                total += matrix[i, j] * scale[j] * scale[j] * inverse[i, j]
            inverse[i, i] = matrix[i, i] * pivots[i] - total
