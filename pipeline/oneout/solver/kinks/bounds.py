"""The certificates of a piecewise linear loss: section 7 of docs/certificates.md.

They speak of a function f with |f(x_i) − p_i| ≤ rounding_i and ‖f − Σ a_i·φ_i‖ ≤ drift, and of the exact
fit f*. F is a set of f points that lie on a kink, up to their misses.
"""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import compiled, inner
from oneout.solver.kinks.polyline import Polylines, kink
from oneout.solver.kinks.span import FreeSpan, backward, project, substitute
from oneout.solver.precision import ROUNDING
from oneout.solver.vectors import dot

PANEL = 64  # columns of an inverse at a time
MOST_DOUBT = 0.5  # the share of G_FF's least eigenvalue that may be rounding, for Lemma 7.2 to be used


class Candidate(NamedTuple):
    """An approximate fit on m points. The arrays have shape (m,)."""

    lines: Polylines
    root: Array  # √K(x, x)
    a: Array
    p: Array
    rounding: Array

    def take(self, points: Indices) -> "Candidate":
        lines, root, a, p, rounding = self
        return Candidate(lines.take(points), root[points], a[points], p[points], rounding[points])


class Free(NamedTuple):
    """The points F. The arrays have shape (f,)."""

    points: Indices
    miss: Array  # a bound on |f(x_i) − kink|
    room: Array  # the distance of a_i from the nearer end of its kink


class Nearness(NamedTuple):
    distance: float  # D, on ‖f − f*‖
    budget: float  # Q, on Σ room_i·|f*(x_i) − kink| over F plus Σ slack_i·|a*_i − a_i| over the others


@inner
def free_points(candidate: Candidate, points: Indices) -> Free:
    lines, a, p = candidate.lines, candidate.a, candidate.p
    miss, room = np.empty(len(points)), np.empty(len(points))
    for place, i in enumerate(points):
        position, least, most = kink(lines, i, a[i], p[i] < lines.y[i])
        miss[place], room[place] = (
            abs(p[i] - position) + candidate.rounding[i],
            min(a[i] - least, most - a[i]),
        )
    return Free(points, miss, room)


@compiled
def gap(candidate: Candidate, shift: Array) -> float:
    """Γ of Lemma 7.1, for predictions that may be off by `shift` more. A shift of −∞ leaves a point out."""
    (y, low, high, epsilon), _, a, p, rounding = candidate
    total = size = 0.0
    for i in range(len(a)):
        reach, residual = rounding[i] + shift[i], y[i] - p[i]
        short = reach + (residual - (epsilon if a[i] >= 0 else -epsilon))
        over = reach - (residual + (epsilon if a[i] <= 0 else -epsilon))
        rise = (high[i] - a[i]) * (short if short > 0 else 0.0)
        fall = (a[i] - low[i]) * (over if over > 0 else 0.0)
        total += rise if rise > fall else fall
        size += abs(residual) + abs(a[i]) + rounding[i]
    return total if size < math.inf else math.inf


@compiled
def bound_of(drift: float, total_gap: float) -> Nearness:
    """Lemma 7.1. For Lemma 7.2 the drift includes the norm of the correction."""
    budget = drift * drift / 4 + total_gap
    return Nearness(drift / 2 + math.sqrt(budget), budget) if budget >= 0 else Nearness(math.inf, math.inf)


@compiled
def better(one: Nearness, other: Nearness) -> Nearness:
    return Nearness(min(one.distance, other.distance), min(one.budget, other.budget))


@inner
def shifts(root: Array, free: Indices, correction: float) -> Array:
    """For Lemma 7.2: how far a correction of this norm can move each prediction off F."""
    shift = np.empty(len(root))
    for i in range(len(root)):
        shift[i] = correction * root[i]
    for i in free:
        shift[i] = -math.inf
    return shift


@inner
def trace_of(root: Array, free: Indices) -> float:
    total = 0.0
    for i in free:
        total += root[i] * root[i]
    return total


@inner
def corrected(
    candidate: Candidate, free: Free, rows: Array, span: FreeSpan, truncation: float
) -> tuple[float, Array]:
    """ν = ‖ |R⁻ᵀ|·miss ‖ of Lemma 7.2, and the shifts. They are infinite if R is in doubt.

    rows: Φ (m, r) or G (m, m);  truncation: what the Gram matrix's precision holds besides rounding
    """
    size, root, lines = len(free.points), candidate.root, candidate.lines
    column, total, rest, inverse_norm = np.empty(size), np.zeros(size), np.empty(span.basis.shape[1]), 0.0
    for start in range(0, size, PANEL):  # these columns of R⁻ᵀ are 0 above this row
        inverse = np.zeros((size - start, min(PANEL, size - start)))
        for i in range(inverse.shape[1]):
            inverse[i, i] = 1.0
        substitute(span.triangle[start:, start:], inverse, True)
        for j in range(len(inverse)):
            for i in range(inverse.shape[1]):
                total[start + j] += abs(inverse[j, i]) * free.miss[start + i]
                inverse_norm += inverse[j, i] * inverse[j, i]
    condition = inverse_norm * trace_of(root, free.points)
    tilt = 2 * ROUNDING * math.sqrt(condition)  # of the span itself
    doubt = tilt + condition * (truncation + (0.0 if len(rest) else ROUNDING))
    if not doubt < MOST_DOUBT:
        return math.inf, shifts(root, free.points, math.inf)
    correction = math.sqrt(dot(total, total) / (1 - doubt))
    shift, misses = shifts(root, free.points, correction), math.sqrt(dot(free.miss, free.miss))
    for i in range(len(root)):  # a point within reach of a kink is bounded through its own row
        if abs(abs(candidate.p[i] - lines.y[i]) - lines.epsilon) < shift[i] + candidate.rounding[i]:
            project(span, size, rows[i], root[i] * root[i], column, rest)
            backward(span.triangle, size, column)
            unseen = correction * root[i] * (tilt + math.sqrt(condition) * truncation)
            shift[i] = min(shift[i], misses * math.sqrt(dot(column, column)) / (1 - doubt) + unseen)
    return correction, shift


@compiled
def gaps(candidate: Candidate, rows: Array, span: FreeSpan, truncation: float) -> tuple[float, float, float]:
    """Γ of Lemma 7.1, and ν and Γ′ of Lemma 7.2, for a span without spare capacity."""
    correction, shift = corrected(candidate, free_points(candidate, span.free), rows, span, truncation)
    return gap(candidate, np.zeros(len(shift))), correction, gap(candidate, shift)
