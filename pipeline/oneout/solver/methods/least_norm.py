"""The squared loss at c_n = ∞: least squares of least norm, α = G⁺y. See Lemma 3.3.

P projects on the null space of G, and is what C⁻¹·(G + I/C)⁻¹ tends to. A point that the others span has the
held-out residual (P·y)_k / P_kk. Any other is interpolated, and has α_k / G⁺_kk.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, svd

from oneout.arrays import Array, Indices
from oneout.errors import NotCertified
from oneout.model.kernels import Polynomial, WithIntercept
from oneout.solver.design import LARGEST_RETRY, Design
from oneout.solver.grams.factored import Factored
from oneout.solver.linalg import panels
from oneout.solver.methods.base import Folds, FullFit, LeastSquares
from oneout.solver.precision import FIRST_ORDER, HOUSEHOLDER, PROJECTION, UNDERFLOW, tolerance
from oneout.solver.training import Training

CANCELS = 0.01  # below this, 1 − leverage is taken from the projected unit vector itself
ADVICE = "The Gram matrix is too nearly singular for c_n = inf in float64: use a large finite c_n."


class Size(NamedTuple):
    """Two norms of a vector v, or of one vector for each fold."""

    plain: Array | float  # ‖v‖
    energy: Array | float  # √(vᵀGv)


class Range(NamedTuple):
    """√w·G·√w = vectors·diag(values)·vectorsᵀ on sites with counts w, exactly so for a nearby G."""

    vectors: Array  # (sites, rank)
    values: Array  # positive
    matrix_error: float  # in norm
    feature_error: float  # in norm, of Φ where G = Φ·Φᵀ

    def coupling(self, u: Size, v: Size) -> Array:
        """A bound on |uᵀ·E·v|, where E is the change to that nearby G."""
        through_features = self.feature_error * (u.plain * v.energy + u.energy * v.plain)
        return np.asarray(self.matrix_error * u.plain * v.plain + through_features)


def _range_of_matrix(design: Design, matrix: Array) -> Range:
    root = np.sqrt(design.counts)
    values, vectors = eigh(
        (matrix * root * root[:, None]).T, driver="evd", overwrite_a=True, check_finite=False
    )
    error = (HOUSEHOLDER + design.gram.precision) * float(design.gram.diagonal @ design.counts)
    return Range(vectors[:, values > error], values[values > error], error, 0.0)


def _range_of_features(design: Design, features: Array) -> Range:
    vectors, roots, _ = svd(
        features * np.sqrt(design.counts)[:, None], full_matrices=False, check_finite=False
    )
    trace = float(roots @ roots)
    error, left_out = HOUSEHOLDER * math.sqrt(trace), design.gram.truncation * trace
    kept = roots > max(error, math.sqrt(left_out))
    return Range(vectors[:, kept], roots[kept] ** 2, left_out, error)


def _range_of(design: Design) -> Range:
    if (features := design.gram.as_features()) is not None:
        return _range_of_features(design, features)
    if (matrix := design.gram.as_matrix(LARGEST_RETRY)) is not None:
        return _range_of_matrix(design, matrix)
    raise NotCertified(f"c_n = inf takes at most {LARGEST_RETRY} distinct inputs with this kernel.")


def _rank_in_even_units(design: Design) -> int:
    """The rank after a change of units that cannot alter it, or 0 if the kernel is known to allow none.

    A direction that is merely small in the sample's own units then shows.
    """
    if design.features is not None:
        even = design.features / np.maximum(np.abs(design.features).max(axis=0), UNDERFLOW)
        return len(_range_of(Design(Factored(even), design.site)).values)
    kernel = design.kernel.base if isinstance(design.kernel, WithIntercept) else design.kernel
    if not isinstance(kernel, Polynomial) or design.inputs is None:
        return 0
    even = (design.inputs - design.inputs.min(axis=0)) / np.maximum(np.ptp(design.inputs, axis=0), UNDERFLOW)
    standard = Polynomial(math.sqrt(even.shape[1]), kernel.degree)
    return len(_range_of(Design.from_kernel(standard, 2 * even - 1)).values)


class LeastNorm(LeastSquares):
    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return training.curve.quadratic and weight == math.inf

    @cached_property
    def _range(self) -> Range:
        design = self.training.design
        found = _range_of(design)
        # A lost eigenvalue counts as 0 only if nothing better is known of it.
        lost = len(found.values) < len(design.gram)
        if lost and design.kernel and (design.kernel.full_rank or design.featured not in (None, design)):
            raise NotCertified(ADVICE)
        if lost and _rank_in_even_units(design) > len(found.values):
            raise NotCertified("A direction of the inputs is lost in rounding: centre and rescale them.")
        least = found.values.min(initial=math.inf)
        if found.matrix_error / least + 2 * found.feature_error / math.sqrt(least) > FIRST_ORDER:
            raise NotCertified(ADVICE)
        return found

    def _coordinates(self, v: Array) -> Array:
        design = self.training.design
        return (design.pool(v) / np.sqrt(design.counts)) @ self._range.vectors

    def _combine(self, coordinates: Array) -> Array:
        design = self.training.design
        return design.spread(self._range.vectors @ coordinates / np.sqrt(design.counts))

    def _pseudo_inverse(self, v: Array) -> Array:
        return self._combine(self._coordinates(v) / self._range.values)

    def _null_part(self, v: Array) -> Array:
        """P·v. The second pass removes what the first one's rounding left in the range."""
        if len(self._range.values) == len(v):
            return np.zeros(len(v))
        once = v - self._combine(self._coordinates(v))
        return once - self._combine(self._coordinates(once))

    @cached_property
    def _powers(self) -> Array:
        """Row j is the diagonal of (G⁺)^j on points, for j = 0 to 4. Row 0 holds the leverages."""
        design, (vectors, values, *_) = self.training.design, self._range
        return design.spread(vectors**2 @ values[:, None] ** -np.arange(5.0) / design.counts[:, None]).T

    @cached_property
    def _null_diagonal(self) -> Array:
        """P_kk, and 0 for a point that is off the others' span by more than rounding."""
        design, vectors = self.training.design, self._range.vectors
        if len(self._range.values) == design.n:
            return np.zeros(design.n)
        diagonal = 1 - self._powers[0]
        close = np.flatnonzero(diagonal < CANCELS)  # each is alone at its site
        for part in panels(len(close), len(vectors)):
            sites = design.site[close[part]]
            columns = -vectors[sites] @ vectors.T
            columns[np.arange(len(sites)), sites] += 1
            diagonal[close[part]] = np.square(columns - columns @ vectors @ vectors.T).sum(axis=1)
        doubt = PROJECTION + self._range.coupling(Size(1.0, 0.0), self._row_of_power(1))
        return np.where(diagonal > doubt**2, diagonal, 0.0)

    def _row_of_power(self, j: int) -> Size:
        """Of each row of (G⁺)^j."""
        return Size(np.sqrt(self._powers[2 * j]), np.sqrt(self._powers[2 * j - 1]))

    @cached_property
    def _pivots(self) -> Array:
        """What each held-out residual is divided by. A point with K(x, x) = 0 has P_kk = 1."""
        return np.where(self._null_diagonal > 0, self._null_diagonal, self._powers[1])

    def _residuals(self, v: Array) -> Array:
        return np.where(self._null_diagonal > 0, self._null_part(v), self._pseudo_inverse(v)) / self._pivots

    @cached_property
    def _held_out(self) -> tuple[Array, Array]:
        """Every fold's prediction, and a bound on its error."""
        y, coupling, row = self.training.y, self._range.coupling, self._row_of_power(1)
        residuals, null_root = self._residuals(y), np.sqrt(self._null_diagonal)
        lengths, alpha, misfit = np.abs(residuals), self._alpha_size, self._misfit
        fold = Size(alpha.plain + lengths * row.plain, alpha.energy + lengths * row.energy)
        rounding = PROJECTION * (np.linalg.norm(y) + 2 * lengths)
        spanned = coupling(Size(null_root, 0.0), fold) + coupling(row, misfit) + PROJECTION * misfit.plain
        spanned += rounding * np.minimum(null_root / math.sqrt(CANCELS), 1)
        alone = coupling(row, fold) + coupling(self._row_of_power(2), misfit)
        alone += rounding * row.plain + PROJECTION * fold.plain
        return y - residuals, 2 * np.where(null_root > 0, spanned, alone) / self._pivots

    @cached_property
    def _alpha_size(self) -> Size:
        coordinates, values = self._coordinates(self.training.y), self._range.values
        return Size(math.sqrt(coordinates**2 @ values**-2), math.sqrt(coordinates**2 @ (1 / values)))

    @cached_property
    def _misfit(self) -> Size:
        return Size(float(np.linalg.norm(self._null_part(self.training.y))), 0.0)

    def fit(self) -> FullFit:
        y, found, size = self.training.y, self._range, self._alpha_size
        held_out, errors = self._held_out
        if not errors.max() <= tolerance(held_out):
            raise NotCertified(ADVICE)
        reach = 1 / math.sqrt(found.values.min(initial=math.inf))
        distance = found.coupling(Size(reach, 1.0), size) + found.coupling(
            Size(reach**3, reach**2), self._misfit
        )
        distance += PROJECTION * (reach * np.linalg.norm(y) + math.sqrt(found.values.sum()) * size.plain)
        return FullFit(
            self._pseudo_inverse(y), y - self._null_part(y), float(size.energy**2), 2 * float(distance)
        )

    def folds(self, points: Indices) -> Folds:
        held_out, errors = self._held_out
        # A fold is the fit in which its point has the held-out prediction as its target.
        last = self._pseudo_inverse(np.append(self.training.y[:-1], held_out[-1]))
        if self._null_diagonal[-1] > 0:
            column = self._null_part(1.0 * (np.arange(len(last)) == len(last) - 1))
            last -= last[-1] / column[-1] * column
        last[-1] = 0
        return Folds(held_out[points], errors[points], last)

    def complements(self) -> Array:
        return self._null_diagonal if self._null_diagonal.any() else self._pivots

    def integrated_loo_error(self, truth: Array, variance: float) -> float:
        noise = variance * np.where(self._null_diagonal > 0, self._null_diagonal, self._powers[2])
        return float(np.mean(self._residuals(truth) ** 2 + noise / self._pivots**2))
