"""The squared loss in closed form.

With A = (G + I/C)⁻¹, α = A·y and the held-out residual is α_k / A_kk. Repeated inputs never enter a
matrix: on sites with counts w everything follows from B = (√w·G·√w + I/C)⁻¹.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
from scipy.linalg import blas, eigh, lapack

from oneout.arrays import Array
from oneout.model.losses import Loss
from oneout.solver.design import Design
from oneout.solver.fit import Fit
from oneout.solver.gram import EPS, Dense, Factored, cholesky, panels, stiffened

LONG_PATH = 8  # from this many weights on, one eigendecomposition is cheaper than a factorisation each
KEPT_SIZE = 512  # larger triangles are not kept for later, unless there is only one


class Inverse:
    """B for one weight."""

    diagonal: Array
    looseness = 1.0  # its backward error, in units of the Gram matrix's precision

    def times(self, v: Array) -> Array:
        raise NotImplementedError

    def squared_diagonal(self) -> Array:
        """The diagonal of B²."""
        raise NotImplementedError

    def release(self) -> None:
        """Give up memory that can be filled again."""


class _Triangular(Inverse):
    """B = C·TᵀT, where T is the inverse of the Cholesky factor of I + C·√w·G·√w."""

    def __init__(self, gram: Dense, counts: Array, weight: float) -> None:
        self.gram, self.scale, self.weight = gram, np.sqrt(weight * counts), weight
        self.diagonal = weight * np.einsum("ij,ij->j", self.triangle, self.triangle)

    @cached_property
    def triangle(self) -> Array:
        factor = cholesky(stiffened(self.gram.matrix, np.arange(len(self.scale)), self.scale))
        return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]

    def times(self, v: Array) -> Array:
        half = blas.dtrmv(self.triangle, v, lower=True)
        return self.weight * blas.dtrmv(self.triangle, half, lower=True, trans=True)

    def squared_diagonal(self) -> Array:
        squares = lapack.dlauum(self.triangle, lower=True)[0]
        squares *= squares
        return self.weight**2 * (squares.sum(axis=0) + squares.sum(axis=1) - squares.diagonal())

    def release(self) -> None:
        vars(self).pop("triangle", None)


class _Spectral(Inverse):
    """B = U·diag(values)·Uᵀ"""

    looseness = 4.0

    def __init__(self, vectors: Array, squares: Array, eigenvalues: Array, weight: float) -> None:
        self.vectors, self.squares = vectors, squares
        self.values = 1 / (np.maximum(eigenvalues, 0) + 1 / weight)
        self.diagonal = squares @ self.values

    def times(self, v: Array) -> Array:
        return self.vectors @ (self.values * (v @ self.vectors))

    def squared_diagonal(self) -> Array:
        return self.squares @ self.values**2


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
        for rows in panels(len(self.counts), len(self.vectors), 1 << 17):
            out[:, rows] = gains @ np.square(self.features[rows] @ self.vectors).T * self.counts[rows]
        return out


class _LowRank(Inverse):
    """B = C·(I − H), with the hat matrix H = √w·Φ·V·diag(gains)·Vᵀ·Φᵀ·√w."""

    looseness = 2.0

    def __init__(self, thin: _Thin, weight: float) -> None:
        self.thin, self.weight, self.index = thin, weight, thin.weights.index(weight)

    @property
    def diagonal(self) -> Array:  # type: ignore[override]
        return self.weight * (1 - self.thin.leverages[self.index])

    def times(self, v: Array) -> Array:
        thin = self.thin
        rotated = ((thin.root * v) @ thin.features) @ thin.vectors
        fitted = thin.features @ (thin.vectors @ (thin.gains[self.index] * rotated))
        return self.weight * (v - thin.root * fitted)

    def squared_diagonal(self) -> Array:
        thin = self.thin
        return self.weight**2 * (1 - 2 * thin.leverages[self.index] + thin.squared_leverages[self.index])


def inverses(design: Design, weights: Sequence[float]) -> Callable[[float], Inverse]:
    """B for any of these weights, with the work that they can share done once."""
    gram, counts = design.gram, design.counts
    if isinstance(gram, Factored):
        return partial(_LowRank, _Thin(gram, counts, weights))
    assert isinstance(gram, Dense)
    if len(weights) < LONG_PATH:
        return partial(_Triangular, gram, counts)
    scaled = gram.matrix * np.sqrt(counts) * np.sqrt(counts)[:, None]
    eigenvalues, vectors = eigh(scaled.T, driver="evd", overwrite_a=True, check_finite=False)
    return partial(_Spectral, vectors, vectors**2, eigenvalues)


class Ridge:
    """A for one weight, on points."""

    def __init__(self, design: Design, inverse: Inverse, weight: float, alone: bool = True) -> None:
        self.design, self.inverse, self.weight = design, inverse, weight
        self.keeps = alone or not isinstance(inverse, _Triangular) or len(design.counts) <= KEPT_SIZE

    def times(self, v: Array) -> Array:
        design = self.design
        if not design.merged:
            return self.inverse.times(v)
        mean, root = design.pool(v) / design.counts, np.sqrt(design.counts)
        return self.weight * (v - mean[design.site]) + (self.inverse.times(root * mean) / root)[design.site]

    def _on_points(self, diagonal: Array, within_site: float) -> Array:
        design = self.design
        if not design.merged:
            return diagonal
        return self._spread((within_site * (design.counts - 1) + diagonal) / design.counts)

    def diagonal(self) -> Array:
        return self._on_points(self.inverse.diagonal, self.weight)

    def expected_error(self, target: Array, variance: float) -> float:
        noise = variance * self._on_points(self.inverse.squared_diagonal(), self.weight**2)
        error = float(np.mean((self.times(target) ** 2 + noise) / self.diagonal() ** 2))
        self._tidy()
        return error

    def last_fold(self, alpha: Array) -> Array:
        unit = np.zeros(len(alpha))
        unit[-1] = 1
        column = self.times(unit)
        self._tidy()
        fold = alpha - alpha[-1] / column[-1] * column
        fold[-1] = 0
        return fold

    def _tidy(self) -> None:
        if not self.keeps:
            self.inverse.release()

    def fit(self, y: Array, loss: Loss) -> Fit:
        design, weight, diagonal = self.design, self.weight, self.diagonal()
        alpha = self.times(y)
        if isinstance(design.gram, Factored):  # I − H cancels, and G amplifies what that leaves in α
            alpha += self.times(y - alpha / weight - self._spread(design.gram.times(design.pool(alpha))))
        predictions, held_out = y - alpha / weight, alpha / diagonal
        certificate, distance = self._certify(y, alpha, held_out, diagonal)
        last_fold = partial(self.last_fold, alpha) if self.keeps else self.last_fold(alpha).copy
        return Fit(
            alpha=alpha,
            predictions=predictions,
            loo_predictions=y - held_out,
            certificate=certificate,
            norm_squared=max(float(alpha @ predictions), 0.0),
            distance=distance,
            _y=y,
            _loss=loss,
            _last_fold=last_fold,
            _expected_error=self.expected_error,
        )

    def _spread(self, values: Array) -> Array:
        """From sites to points."""
        return values[self.design.site] if self.design.merged else values

    def _certify(self, y: Array, alpha: Array, held_out: Array, diagonal: Array) -> tuple[Array, float]:
        """The computed numbers are exact for G + E, with ‖E‖ ≤ precision·(trace + 1/C).

        That moves held-out residual k by A_k·E·α^[k] / A_kk, where α^[k] = α − A_k·held_out_k.
        E acts on sites, and there ‖B_k‖² ≤ C·B_kk.
        """
        design, weight, own = self.design, self.weight, self.inverse.diagonal
        gram, counts, pooled = design.gram, design.counts, design.pool(alpha)
        trace = float(gram.diagonal @ counts)
        error = self.inverse.looseness * gram.precision * (trace + 4 / weight)
        if not (error * weight < 0.25 and own.min() > 0):
            return np.full(len(y), math.inf), math.inf
        size, rounding = math.sqrt(pooled @ (pooled / counts)), 8 * EPS * math.sqrt(y @ y)
        distance = (error * size + rounding) * math.sqrt(weight)
        if not isinstance(gram, Factored):
            row = self._spread(np.sqrt(weight * own / counts))
            shift = 2 * error * row * (size + row * np.abs(held_out))
            return shift / diagonal + rounding * np.sqrt(weight / diagonal), distance
        # Here |E_ij| ≤ precision·√(K_i K_j), and Σ_i |A_ki|·√K_i is far below its bound by norms.
        leverage = np.maximum(1 - own / weight, 0) / counts
        row = self._spread(weight * (gram.root + np.sqrt(leverage * trace)))
        shift = gram.precision * row * (np.abs(pooled) @ gram.root + row * np.abs(held_out))
        # The eigenvectors' error stays in the leverages, but refinement has squared it in α.
        drift = 4 * EPS * (trace * weight + 4)
        shift += weight * (
            drift * self._spread(leverage) * np.abs(held_out) + rounding * (1 + drift**2 / EPS)
        )
        return shift / diagonal, distance
