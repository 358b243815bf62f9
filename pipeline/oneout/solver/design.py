"""One sample's geometry, prepared once and shared by every loss and weight."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from oneout.arrays import Array, Indices
from oneout.model.kernels import Kernel
from oneout.solver.gram import Dense, Factored, Gram, panels
from oneout.solver.lowrank import SMALLEST, pivoted_cholesky

Evaluator = Callable[[Array], Array]
KEPT_ENTRIES = 1 << 25  # kernel values that one evaluator may keep
LARGEST_RETRY = 6000


@dataclass(frozen=True, eq=False)
class Design:
    """Equal inputs share a site. `gram` is the Gram matrix of the sites, and point i sits at `site[i]`."""

    gram: Gram
    site: Indices
    kernel: Kernel | None = None
    inputs: Array | None = None  # of the sites
    landmarks: tuple[Array, Array] | None = None  # the inputs and features of a Cholesky factor's pivots
    given: Dense | None = None  # the matrix that a factor was taken from

    @classmethod
    def from_gram(cls, gram: Array) -> "Design":
        """From a symmetric positive semidefinite matrix, which is neither checked nor changed."""
        matrix = np.require(gram, float, ["C", "W", "A"])
        first, site = distinct_rows(matrix)
        dense = Dense(matrix) if len(first) == len(site) else Dense(matrix).take(first)
        factor = pivoted_cholesky(dense.diagonal, dense.matrix.__getitem__)
        return cls(factor[0], site, given=dense) if factor else cls(dense, site)

    @classmethod
    def from_kernel(cls, kernel: Kernel, x: Array) -> "Design":
        """From inputs of shape (n, d). The matrix is formed only if it has no short factor."""
        x = np.asarray(x, float)
        first, site = distinct_rows(x)
        inputs = x if len(first) == len(site) else x[first]
        first_features = kernel.features(inputs[:1])
        if first_features is not None and len(inputs) > max(64, 2 * first_features.size):
            features = np.empty((len(inputs), first_features.size))
            for rows in panels(len(inputs), first_features.size, 1 << 16):
                features[rows] = kernel.features(inputs[rows])
            return cls(Factored(features), site, kernel, inputs)
        if len(inputs) >= SMALLEST and (
            factor := pivoted_cholesky(
                kernel.diagonal(inputs), lambda i: kernel(inputs[i : i + 1], inputs)[0]
            )
        ):
            gram, pivots = factor
            return cls(gram, site, kernel, inputs, (inputs[pivots], gram.features[pivots]))
        return cls(Dense(_matrix(kernel, inputs, inputs)), site, kernel, inputs)

    @cached_property
    def untruncated(self) -> "Design | None":
        """The same sample on its whole matrix, which rounds less than a Cholesky factor, if that is small."""
        if len(self.counts) > LARGEST_RETRY:
            return None
        if self.landmarks and self.kernel and self.inputs is not None:
            return Design(Dense(_matrix(self.kernel, self.inputs, self.inputs)), self.site)
        return None if self.given is None else Design(self.given, self.site)

    @property
    def n(self) -> int:
        return len(self.site)

    @property
    def merged(self) -> bool:
        """Whether some inputs repeat. If not, point i is site i."""
        return len(self.gram.diagonal) < self.n

    @cached_property
    def counts(self) -> Array:
        """The number of points at each site."""
        return np.bincount(self.site).astype(float)

    @cached_property
    def diagonal(self) -> Array:
        """K(x_k, x_k) for each point."""
        return self.gram.diagonal[self.site]

    def pool(self, values: Array) -> Array:
        """Sum values of shape (n,) or (n, k) over each site."""
        if not self.merged:
            return values
        if values.ndim == 1:
            return np.asarray(np.bincount(self.site, values), float)
        return np.column_stack([np.bincount(self.site, column) for column in values.T])

    def norm_squared(self, alpha: Array) -> float:
        """‖Σ α_i K(x_i, ·)‖²"""
        pooled = self.pool(alpha)
        if isinstance(self.gram, Factored):
            return float(np.sum((pooled @ self.gram.features) ** 2))
        return max(float(pooled @ self.gram.times(pooled)), 0.0)

    def without(self, j: int) -> "Design":
        """The same sample less point j."""
        site = np.delete(self.site, j)
        kept, site = _in_order_of_appearance(*np.unique(site, return_index=True, return_inverse=True)[1:])
        sites = np.delete(self.site, j)[kept]
        inputs = None if self.inputs is None else self.inputs[sites]
        return Design(self.gram.take(sites), site, self.kernel, inputs, self.landmarks)

    def at(self, points: Array) -> Evaluator:
        """The map from α, of shape (n,) or (n, k), to Σ α_i K(x_i, ·) at these points."""
        if self.kernel is None or self.inputs is None:
            raise ValueError("A design made from a Gram matrix cannot be evaluated at new points.")
        if isinstance(self.gram, Factored):
            evaluate = self._through_features(self.kernel, self.inputs, self.gram.features, points)
        else:
            evaluate = _through_kernel(self.kernel, self.inputs, points)
        return lambda alpha: evaluate(self.pool(alpha))

    def _through_features(self, kernel: Kernel, inputs: Array, features: Array, points: Array) -> Evaluator:
        if self.landmarks is None:
            exact = np.asarray(kernel.features(points))
            return lambda a: exact @ (features.T @ a)
        pivots, triangle = self.landmarks
        new = solve_triangular(triangle, kernel(pivots, points), lower=True, check_finite=False).T
        # The sample's features do not describe points far from it, so those take the long way.
        diagonal = kernel.diagonal(points)
        far = np.flatnonzero(np.abs(diagonal - np.einsum("ij,ij->i", new, new)) > 1e-11 * diagonal)
        at_far = _through_kernel(kernel, inputs, points[far])

        def evaluate(a: Array) -> Array:
            values = new @ (features.T @ a)
            values[far] = at_far(a)
            return values

        return evaluate


def _matrix(kernel: Kernel, a: Array, b: Array) -> Array:
    """K(a, b) in panels, so that the kernel's temporaries stay small."""
    matrix = np.empty((len(a), len(b)))
    for rows in panels(len(a), len(b), 1 << 16):
        matrix[rows] = kernel(a[rows], b)
    return matrix


def _through_kernel(kernel: Kernel, inputs: Array, points: Array) -> Evaluator:
    """Keeps as many kernel values as it may, and computes the rest at each call."""
    count = KEPT_ENTRIES // len(inputs)
    kept, rest = _matrix(kernel, points[:count], inputs), points[count:]

    def evaluate(a: Array) -> Array:
        if not len(rest):
            return kept @ a
        others = (kernel(rest[rows], inputs) @ a for rows in panels(len(rest), len(inputs), 1 << 16))
        return np.concatenate([kept @ a, *others])

    return evaluate


def distinct_rows(matrix: Array) -> tuple[Indices, Indices]:
    """The first row of each kind, in order, and the kind of each row."""
    count, width = matrix.shape
    for columns in sorted({min(width, 3), width}):
        key = np.zeros(count)  # summed by columns, so that equal rows round alike
        for j in range(columns):
            key += matrix[:, j] * (j + 2) ** 0.37
        ordered = np.sort(key)
        rises = ordered[1:] != ordered[:-1]
        if rises.all():
            return np.arange(count), np.arange(count)
        values = np.append(ordered[0], ordered[1:][rises])
        kind, first = np.searchsorted(values, key), np.full(len(values), count)
        np.minimum.at(first, kind, np.arange(count))
        if all(np.array_equal(matrix[rows], matrix[first[kind[rows]]]) for rows in panels(count, width)):
            return _in_order_of_appearance(first, kind)
    _, first, kind = np.unique(matrix + 0.0, axis=0, return_index=True, return_inverse=True)
    return _in_order_of_appearance(first, kind.ravel())


def _in_order_of_appearance(first: Indices, kind: Indices) -> tuple[Indices, Indices]:
    order = first.argsort()
    return first[order], order.argsort()[kind]
