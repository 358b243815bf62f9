"""A loss as the solvers see it: the curve b ∈ −w·∂L(z)/s on which each optimal point lies."""

import math
from functools import lru_cache

import numpy as np

from oneout.arrays import Array
from oneout.model.losses import POWER, Form, Loss, is_built_in
from oneout.solver import duals
from oneout.solver.precision import EPS, NOTHING

# The curvature of a user's loss is a difference quotient, over this share of a proximal step,
NUDGE = 1e-7
LEAST_NUDGE = 1e-14  # but over at least this share of |p| + |y|, which is some 50 ulp.
ULP = 1.04 * EPS  # a little over the widest relative spacing of floats, so that bisection ends
HALVINGS = 8  # between two tests of whether it has
NEAR_ZERO = 1 / 16  # a target is resolved no finer than one of this share of the largest


class DualCurve:
    """Any convex loss, through its `derivative` alone."""

    form: Form | None = None
    smooth = False  # the curvature is bounded on bounded sets
    polyline = False  # the loss is piecewise linear
    steep = False  # it has no kink, but its curvature is unbounded: 1 < s < 2
    quadratic = False

    def __init__(self, loss: Loss, unit: float = 1.0) -> None:
        """`unit` is that of y, p and the coefficients. Weights must then be multiplied by `weight_factor`."""
        self.loss, self.unit = loss, unit
        self.weight_factor = 1 / unit

    def dual(self, w: Array, y: Array, p: Array) -> Array:
        with np.errstate(over="ignore"):
            slope = np.clip(self.loss.derivative(self.unit * p, self.unit * y), -duals.RIGID, duals.RIGID)
        return -w / self.loss.s * slope

    def project(self, w: Array, y: Array, p: Array, a: Array, c: float) -> tuple[Array, Array, Array]:
        """(z, b) on the curve with z − p = c·(b − a), and the curvature −db/dz there."""
        nudge = NUDGE * c * (np.abs(a) + w) + LEAST_NUDGE * (np.abs(p) + np.abs(y))
        z, b = self._bisect(w, y, np.stack([p, p - nudge, p + nudge]), a, c)
        curvature = np.maximum(b[1] - b[2], 0) / np.maximum(z[2] - z[1], 1 / duals.RIGID)
        return z[0], b[0], curvature

    def swing(self, w: Array, y: Array, a: Array, p: Array, reach: Array) -> Array:
        """How far from a the coefficient can be, within reach of p."""
        return np.maximum(self.dual(w, y, p - reach) - a, a - self.dual(w, y, p + reach))

    def steepest(self, w: Array, y: Array, p: Array, reach: Array) -> Array:
        """A bound on the curvature within reach of p, for reach < ½."""
        return np.where(self.dual(w, y, p - reach) == self.dual(w, y, p + reach), 0.0, math.inf)

    def gaps(self, w: Array, y: Array, a: Array, z: Array, p: Array, rounding: Array) -> Array:
        """Lemma 2.1: bounds on each (a − a*)(p − p*), for (z, a) on the curve and p known to within rounding.

        The curve falls, so the product is positive only if p* lies between z and p. Then a* lies
        between a and the coefficient at p.
        """
        return (np.abs(p - z) + rounding) * self.swing(w, y, a, p, rounding)

    def total_gap(self, w: Array, y: Array, a: Array, z: Array, p: Array, rounding: Array) -> float:
        total = float(self.gaps(w, y, a, z, p, rounding).sum())
        return total if total >= 0 else math.inf

    def _bisect(self, w: Array, y: Array, p: Array, a: Array, c: float) -> tuple[Array, Array]:
        other = p + c * (self.dual(w, y, p) - a)
        low, high = np.minimum(p, other), np.maximum(p, other)
        size = np.abs(y) + NEAR_ZERO * np.abs(y).max() + NOTHING
        while np.any(high - low > ULP * (size + np.abs(low))):
            for _ in range(HALVINGS):
                middle = (low + high) / 2
                above = middle - p > c * (self.dual(w, y, middle) - a)
                low, high = np.where(above, low, middle), np.where(above, middle, high)
        # The curve crosses every value between those at the two ends, also where it jumps.
        margin = ULP * (size + np.abs(low))
        least, most = self.dual(w, y, high + margin), self.dual(w, y, low - margin)
        return low, np.clip(a + (low - p) / c, least, most)


class CompiledDualCurve(DualCurve):
    """A loss that offers its `form`."""

    form: Form

    def __init__(self, loss: Loss, form: Form, unit: float = 1.0) -> None:
        super().__init__(loss, unit)
        form = form._replace(epsilon=form.epsilon / unit, cap=form.cap / unit**form.degree)
        self.form = Form(*map(float, form))  # one type, so that compiled code has one signature
        self.weight_factor = unit ** (form.degree - 1)
        self.smooth = form.degree >= 1
        self.polyline = form.degree == 0
        self.steep = 0 < form.degree < 1
        self.quadratic = form == Form(POWER, 1.0, 0.0, one_sided=0.0, gain=1.0, cap=math.inf)

    def dual(self, w: Array, y: Array, p: Array) -> Array:
        return self.project(w, y, p, p, 0.0)[1]

    def project(self, w: Array, y: Array, p: Array, a: Array, c: float) -> tuple[Array, Array, Array]:
        b, h = np.empty(len(p)), np.empty(len(p))
        if c == 0:
            duals.duals_at(self.form, w, y, p, b, h)
            return p, b, h
        z = np.empty(len(p))
        duals.project(self.form, w, y, p, a, np.full(len(p), c), z, b, h)
        return z, b, h

    def steepest(self, w: Array, y: Array, p: Array, reach: Array) -> Array:
        (_, before, left), (_, after, right) = (
            self.project(w, y, end, p, 0.0) for end in (p - reach, p + reach)
        )
        if self.smooth:
            return 2 * np.maximum(left, right)
        return np.where((before * after <= 0) & (before != after), math.inf, np.maximum(left, right))

    def total_gap(self, w: Array, y: Array, a: Array, z: Array, p: Array, rounding: Array) -> float:
        return duals.total_gap(self.form, w, y, a, z, p, rounding)


@lru_cache(maxsize=256)
def _form_is_current(kind: type) -> bool:
    """False for a subclass that changes the derivative and inherits its parent's form."""
    return "form" in next(vars(base) for base in kind.__mro__ if {"form", "derivative"} & vars(base).keys())


def curve_of(loss: Loss, unit: float = 1.0) -> DualCurve:
    return _built_in_curve(loss, unit) if is_built_in(loss) else _curve(loss, unit)


def _curve(loss: Loss, unit: float) -> DualCurve:
    kind: type = type(loss)
    form = loss.form if _form_is_current(kind) else None
    # Lemma 4.1 looks for the greatest curvature at the ends of an interval, and would miss a narrower zone.
    is_narrow = form is not None and form.degree > 0 and form.cap < form.gain
    return DualCurve(loss, unit) if form is None or is_narrow else CompiledDualCurve(loss, form, unit)


_built_in_curve = lru_cache(maxsize=256)(_curve)  # making one is a tenth of a small fit
