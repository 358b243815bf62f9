"""G for a kernel on the line that is a polynomial in the distance, perhaps damped. All of it costs O(n)."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from oneout.arrays import Array, Indices
from oneout.model.kernels import Kernel
from oneout.solver.grams.base import VECTORS, Evaluator, Gram, Inverse, Product, RidgeErrors, kernel_matrix
from oneout.solver.grams.dense import Dense
from oneout.solver.grams.line import sweeps
from oneout.solver.grams.line.cascade import add_squares
from oneout.solver.grams.line.enclosure import Enclosure, factor_of
from oneout.solver.grams.line.order import Order
from oneout.solver.grams.line.sensitivity import LineSensitivity
from oneout.solver.grams.line.states import Line, slip
from oneout.solver.grams.sensitivity import Sensitivity
from oneout.solver.grams.truncated import Truncated
from oneout.solver.precision import EPS, ROUNDING

FEWEST_ROWS = 100  # below this size the whole matrix is cheaper
ENTRYWISE_ROWS = 2048  # up to this size, so it is for the methods that work on entries
ROUGH = 1e-9  # a factor that is off by more than this has its solutions refined
REFINEMENTS = 8  # each gains the digits that the factor has; with fewer than one, no fold can be certified


class Semiseparable(Gram):
    second_best = True

    def __init__(self, kernel: Kernel, inputs: Array) -> None:
        assert kernel.profile is not None
        self.kernel, self.inputs, self.profile = kernel, inputs, kernel.profile
        self.order = Order(inputs[:, 0])
        self.line = Line.of(self.profile, self.order.to_line(inputs[:, 0]))
        g = self.line.g
        self.diagonal = np.full(len(inputs), g[0])
        # Lemma 8.1 for one coefficient, at a distance of 1 or less, or where the decay has done its worst.
        self.precision = slip(g) * sum((2 + a) * abs(value) for a, value in enumerate(g)) / g[0]

    @classmethod
    def from_kernel(cls, kernel: Kernel, inputs: Array) -> "Semiseparable | None":
        applies = len(inputs) >= FEWEST_ROWS and inputs.shape[1] == 1 and kernel.profile is not None
        return cls(kernel, inputs) if applies else None

    def peak_bytes(self, n: int) -> float:
        m = len(self.line.g)
        cascade, rows = 2 * m**2 + 3 * m, min(n, ENTRYWISE_ROWS)  # with its Gramians, and the factor
        return 8 * n * (cascade + VECTORS) + super().peak_bytes(rows)

    @cached_property
    def entrywise(self) -> Gram:
        if len(self) > ENTRYWISE_ROWS:
            return self
        short = Truncated.from_kernel(self.kernel, self.inputs)
        return short or Dense(kernel_matrix(self.kernel, self.inputs, self.inputs))

    def times(self, a: Array) -> Array:
        return _by_rows(lambda row: self.order.to_sites(_product(self.line, self.order.to_line(row))), a)

    def rounding(self, a: Array) -> Array:
        return self.accurate_times(a).errors

    def accurate_times(self, a: Array) -> Product:
        errors = np.zeros(len(a))
        values = _product(self.line, self.order.to_line(a), errors)
        return Product(self.order.to_sites(values), self.order.to_sites(errors))

    def rows(self, rows: Indices) -> Array:
        return kernel_matrix(self.kernel, self.inputs[rows], self.inputs)

    def block(self, rows: Indices, columns: Indices | None = None) -> Array:
        return kernel_matrix(
            self.kernel, self.inputs[rows], self.inputs[rows if columns is None else columns]
        )

    def take(self, rows: Indices) -> "Semiseparable":
        return Semiseparable(self.kernel, self.inputs[rows])

    def newton_step(self, curvature: Array, residual: Array) -> Array:
        order = self.order
        factor = factor_of(self.line, order.to_line(curvature))
        return order.to_sites(_solve(self.line, factor, order.to_line(residual))[0])

    def response(self, curvature: Array) -> Gram:
        return _Response(self, factor_of(self.line, self.order.to_line(curvature)))

    def inverses(self, counts: Array, weights: Sequence[float]) -> Callable[[float], Inverse]:
        return partial(_Inverse, self, None if counts.max() == 1 else self.order.to_line(counts))

    def sensitivities(self) -> Callable[[Array], Sensitivity]:
        return partial(LineSensitivity, self.line, self.order)

    def at(self, kernel: Kernel, inputs: Array, points: Array) -> Evaluator:
        """The points join the line, with coefficients of 0. It takes least time if they are in order."""
        x = np.concatenate([self.order.to_line(inputs[:, 0]), points[:, 0]])
        merged, count = Order(x, kind="stable"), len(inputs)
        line = Line.of(self.profile, merged.to_line(x))
        places = merged.to_sites(np.arange(len(x)))
        of_sites, of_points = self.order.to_sites(places[:count]), places[count:]

        def evaluate(a: Array) -> Array:
            padded = np.zeros(len(places))
            padded[of_sites] = a
            return _product(line, padded)[of_points]

        return lambda a: _by_rows(evaluate, a.T).T


def _by_rows(function: Callable[[Array], Array], a: Array) -> Array:
    if a.ndim == 1:
        return function(a)
    return np.array([function(row) for row in a]) if len(a) else a.copy()


def _product(line: Line, a: Array, errors: Array | None = None) -> Array:
    out = np.zeros(len(a))
    for rising in (True, False):
        sweeps.add_half_product(line, a, rising, out, out[:0] if errors is None else errors)
    return out


def _solve(line: Line, factor: sweeps.Factor, v: Array) -> tuple[Array, Array]:
    """(I + W·G)⁻¹·v and S·v"""
    out, image = np.empty(len(v)), np.empty(len(v))
    sweeps.solve(line, factor, v, out, image)
    return out, image


class _Response(Gram):
    def __init__(self, gram: Semiseparable, factor: sweeps.Factor) -> None:
        self.line, self.order, self.factor, self.precision = gram.line, gram.order, factor, gram.precision
        forms = np.empty(len(gram))
        sweeps.inverse_diagonal(self.line, factor, 0.0, forms)
        diagonal = factor.keeps * (factor.columns[:, 0] - factor.keeps * forms)
        self.diagonal = self.order.to_sites(np.maximum(diagonal, 0))

    def times(self, a: Array) -> Array:
        line, factor, order = self.line, self.factor, self.order
        return _by_rows(lambda row: order.to_sites(_solve(line, factor, order.to_line(row))[1]), a)


class _Inverse(Inverse):
    """√w·B·√w = (G + 1/W)⁻¹ = W − W·S·W, with W = C·w. `counts` is w on the line, or None for ones."""

    def __init__(self, gram: Semiseparable, counts: Array | None, weight: float) -> None:
        self.line, self.order, self.weight = gram.line, gram.order, weight
        self.counts: Array | float = 1.0 if counts is None else counts
        self.curvature = weight * self.counts
        self.enclosure = Enclosure(self.line, np.full(len(gram), self.curvature))
        self.diagonal = self.order.to_sites(weight * self.enclosure.complements)

    def times(self, v: Array) -> Array:
        line, factor, root = self.line, self.enclosure.factor, np.sqrt(self.counts)
        right = self.weight * root * self.order.to_line(v)
        x, _ = _solve(line, factor, right)
        for _ in range(REFINEMENTS if self.enclosure.widest > ROUGH else 0):
            step, _ = _solve(line, factor, right - x - self.curvature * _product(line, x))
            x += step
            if step @ step <= ROUGH * (x @ x):  # the next step would be about the square of this one
                break
        x /= root
        return self.order.to_sites(x)

    def squared_diagonal(self) -> Array:
        (cascade, _), curvature = self.enclosure.cascade(), self.enclosure.factor.curvature
        squares = np.zeros(len(curvature))
        for rising in (True, False):
            add_squares(cascade, curvature, rising, squares, cascade.steps[:0])
        return self.order.to_sites(self.weight**2 * (self.enclosure.complements**2 + curvature * squares))

    def errors(self, pooled: Array, means: Array, y_norm: float, pivots: Array) -> RidgeErrors:
        """From the true residual of α, and the enclosure of B's diagonal (Lemma 8.3)."""
        order, weight, curvature = self.order, self.weight, self.curvature
        complements, radii = self.enclosure.complements, self.enclosure.radii
        pooled, pivots, misses = order.to_line(pooled), order.to_line(pivots), np.zeros(len(pooled))
        residuals = _product(self.line, pooled, misses)
        residuals -= order.to_line(means)
        misses += ROUNDING * np.abs(residuals)
        residuals += pooled / curvature
        misses += np.abs(residuals, out=residuals)
        size = math.sqrt(misses @ (curvature * misses))
        slack = weight / self.counts * radii
        least = pivots - slack
        if not least.min() > 0:
            return RidgeErrors(np.full(len(pooled), math.inf), np.zeros(len(pooled)), math.inf)
        misses += size * np.sqrt((1 - complements + radii) / curvature)
        np.minimum(misses, size * np.sqrt((complements + radii) / curvature), out=misses)
        misses += 8 * EPS * y_norm  # for α at a site's points, and the subtraction from y
        misses *= weight
        misses /= least
        slack /= least
        return RidgeErrors(order.to_sites(misses), order.to_sites(slack), size / 2)
