"""When one point is optimal: its prediction p and dual coefficient a lie on a falling staircase.

The dual minimises ½·aᵀGa − yᵀa + ε·‖a‖₁ over low ≤ a ≤ high. So a = high where p < y − ε, a = 0 inside
the tube, and a = low where p > y + ε. At a kink, p = y ± ε, the coefficient is free to take a range.
"""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import scalar


class Polylines(NamedTuple):
    """The staircases of m points. The arrays have shape (m,)."""

    y: Array
    low: Array
    high: Array
    epsilon: float

    @classmethod
    def of(cls, y: Array, weights: Array, one_sided: bool, epsilon: float) -> "Polylines":
        if not one_sided:
            return cls(y, -weights, weights, epsilon)
        signed = weights * y
        return cls(y, np.minimum(signed, 0), np.maximum(signed, 0), epsilon)

    def take(self, points: Indices) -> "Polylines":
        return Polylines(self.y[points], self.low[points], self.high[points], self.epsilon)

    def slack(self, p: Array) -> Array:
        """The distance of each prediction from the nearest kink."""
        return np.abs(np.abs(p - self.y) - self.epsilon)

    def room(self, a: Array) -> Array:
        """The distance of each coefficient from the nearest corner of its staircase."""
        room = np.minimum(a - self.low, self.high - a)
        return np.minimum(room, np.abs(a)) if self.epsilon else room

    def violation(self, a: Array, p: Array) -> Array:
        """How far each prediction lies outside the range in which its coefficient is optimal."""
        short = self.y - np.where(a >= 0, self.epsilon, -self.epsilon) - p
        over = p - self.y - np.where(a <= 0, self.epsilon, -self.epsilon)
        return np.maximum(short * (a < self.high), over * (a > self.low))

    def miss(self, a: Array, p: Array) -> Array:
        """For coefficients with room: how far each prediction must rise to lie on its kink."""
        return self.y - self.epsilon * np.sign(a) - p


class Kink(NamedTuple):
    """A vertical piece of a staircase: p = position, and least ≤ a ≤ most."""

    position: float
    least: float
    most: float


@scalar
def kink(lines: Polylines, i: int, a: float, rising: bool) -> Kink:
    """The kink that holds point i while its coefficient rises or falls from a."""
    y, low, high, epsilon = lines.y[i], lines.low[i], lines.high[i], lines.epsilon
    if epsilon == 0:
        return Kink(y, low, high)
    if a > 0 or (a == 0 and rising):
        return Kink(y - epsilon, 0.0, high)
    return Kink(y + epsilon, low, 0.0)


@scalar
def plateau(lines: Polylines, i: int, a: float) -> tuple[float, float]:
    """The least and the largest prediction for which the coefficient a is optimal at point i."""
    y, low, high, epsilon = lines.y[i], lines.low[i], lines.high[i], lines.epsilon
    below, above = y - epsilon if a >= 0 else y + epsilon, y + epsilon if a <= 0 else y - epsilon
    return below if a < high else -math.inf, above if a > low else math.inf


@scalar
def scale_box(lines: Polylines, whole: Polylines, i: int, share: float) -> None:
    """Give point i this share of the weight that it has in `whole`."""
    lines.low[i], lines.high[i] = share * whole.low[i], share * whole.high[i]
