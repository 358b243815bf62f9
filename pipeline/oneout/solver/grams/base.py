"""Everything that a method may ask of a Gram matrix G, whatever its form.

G has one row for each of m sites. W is a diagonal matrix of curvatures, and C the weight c_n/n.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.model.kernels import Kernel
from oneout.solver.grams.sensitivity import Sensitivity
from oneout.solver.linalg import CACHED_PANEL, panels
from oneout.solver.precision import ROUNDING

Evaluator = Callable[[Array], Array]
KEPT_ENTRIES = 1 << 25  # kernel values that one evaluator may keep: 256 MB
MATRICES = 6  # of the size of G that a fit holds at its peak
VECTORS = 60  # of length n that a draw holds at its peak


class Product(NamedTuple):
    values: Array
    errors: Array  # a bound for each value


class RidgeErrors(NamedTuple):
    """The certificate of least squares. A held-out residual r at site i is good to offset_i + slope_i·|r|."""

    offset: Array
    slope: Array
    distance: float  # a bound on ‖p − p*‖ for the full fit

    @classmethod
    def unknown(cls, sites: int) -> "RidgeErrors":
        return cls(np.full(sites, np.inf), np.zeros(sites), np.inf)


class Inverse:
    """B = (√w·G·√w + I/C)⁻¹ for one weight C, where w counts the points at each site."""

    diagonal: Array
    refinements = 0  # steps of iterative refinement that `errors` takes α to have had

    def times(self, v: Array) -> Array:
        """B·v"""
        raise NotImplementedError

    def squared_diagonal(self) -> Array:
        """The diagonal of B²."""
        raise NotImplementedError

    def errors(self, pooled: Array, means: Array, y_norm: float, pivots: Array) -> RidgeErrors:
        """From the sum of α and the mean of y at each site, ‖y‖, and A_kk of a point at each site.

        A = (G + I/C)⁻¹ on points, which is B if no input repeats. Infinite if nothing can be shown.
        """
        raise NotImplementedError


class Gram:
    """A form gives `diagonal` and what raises `NotImplementedError` here. It may speed up the rest."""

    diagonal: Array
    precision = ROUNDING  # entry (i, j) is good to precision·√(K_i K_j)
    diagonal_doubt = 0.0  # beyond `precision`, the share of itself by which a diagonal entry may be too large
    truncation = 0.0  # the part of `precision` that is left out on purpose, and is not rounding
    second_best = False  # whether the whole matrix may certify what this form cannot

    @classmethod
    def from_kernel(cls, kernel: Kernel, inputs: Array) -> "Gram | None":
        """This form for distinct inputs of shape (m, d), or None if it does not apply or does not pay."""
        return None

    @classmethod
    def from_matrix(cls, matrix: Array) -> "Gram | None":
        """The same for a given matrix with distinct rows."""
        return None

    def __len__(self) -> int:
        return len(self.diagonal)

    @property
    def nbytes(self) -> int:
        """The memory that it holds."""
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    def peak_bytes(self, n: int) -> float:
        """About the most memory that a fit of n such points takes in this form."""
        return MATRICES * 8 * n * n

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

    def careful_times(self, a: Array) -> Array:
        """a·G for a vector, within `rounding(a)` however long the sums are."""
        return self.times(a)

    def rounding(self, a: Array) -> Array:
        """A bound on the error of each entry of `times(a)`."""
        return self.precision * (np.abs(a) @ self.root) * self.root

    def accurate_times(self, a: Array) -> Product:
        """G·a for a vector, as accurately as this form can, at several times the cost."""
        return Product(self.times(a), self.rounding(a))

    def norm_squared(self, a: Array) -> float:
        """aᵀ·G·a"""
        return max(float(a @ self.times(a)), 0.0)

    def rows(self, rows: Indices) -> Array:
        """G[rows] as a new matrix."""
        units = np.zeros((len(rows), len(self)))
        units[np.arange(len(rows)), rows] = 1
        return self.times(units)

    def block(self, rows: Indices, columns: Indices | None = None) -> Array:
        """G[rows, columns] as a new matrix. Without `columns` it is square."""
        columns = rows if columns is None else columns
        out = np.empty((len(rows), len(columns)))
        for part in panels(len(rows), len(self)):
            out[part] = self.rows(rows[part])[:, columns]
        return out

    def as_matrix(self, most_rows: int = 0) -> Array | None:
        """G, not to be written to, if that is free or has at most this many rows."""
        return self.block(np.arange(len(self))) if len(self) <= most_rows else None

    def as_features(self) -> Array | None:
        """Φ of shape (m, rank) with G = Φ·Φᵀ, not to be written to, if that is free."""
        return None

    @property
    def entrywise(self) -> "Gram":
        """The same matrix, in the form that best serves methods that work on rows and entries."""
        return self

    def take(self, rows: Indices) -> "Gram":
        """The Gram matrix of these sites, in this order. They may repeat."""
        raise NotImplementedError

    def newton_step(self, curvature: Array, residual: Array) -> Array:
        """(I + W·G)⁻¹·residual, with W = diag(curvature) ≥ 0. May raise `LinAlgError`."""
        raise NotImplementedError

    def response(self, curvature: Array) -> "Gram":
        """S = (G⁻¹ + W)⁻¹, the inverse Hessian between the sites. May raise `LinAlgError`.

        Only its diagonal, products, rows and blocks are asked for.
        """
        raise NotImplementedError

    def inverses(self, counts: Array, weights: Sequence[float]) -> Callable[[float], Inverse]:
        """B for any of these weights, with their shared work done once. A call may raise `LinAlgError`."""
        raise NotImplementedError

    def sensitivities(self) -> Callable[[Array], Sensitivity] | None:
        """From curvatures W > 0 to S with error bounds, if that is far cheaper than all of S.

        A call may raise `LinAlgError`.
        """
        return None

    def at(self, kernel: Kernel, inputs: Array, points: Array) -> Evaluator:
        """The map from a, of shape (m,) or (m, k), to Σ a_i·K(inputs_i, ·) at these points.

        This one keeps as many kernel values as it may, and computes the rest at each call.
        """
        count = KEPT_ENTRIES // len(inputs)
        kept, rest = kernel_matrix(kernel, points[:count], inputs), points[count:]

        def evaluate(a: Array) -> Array:
            if not len(rest):
                return kept @ a
            others = (kernel(rest[rows], inputs) @ a for rows in panels(len(rest), len(inputs), CACHED_PANEL))
            return np.concatenate([kept @ a, *others])

        return evaluate


def kernel_matrix(kernel: Kernel, a: Array, b: Array) -> Array:
    """K(a, b) in panels, so that the kernel's temporaries stay small."""
    matrix = np.empty((len(a), len(b)))
    for rows in panels(len(a), len(b), CACHED_PANEL):
        matrix[rows] = kernel(a[rows], b)
    return matrix
