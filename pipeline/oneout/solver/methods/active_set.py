"""One fit of a piecewise linear loss, by an active-set method on the dual.

The dual minimises ½aᵀGa − yᵀa + ε‖a‖₁ over a box. Free points sit on a kink of the loss, and an upper
Cholesky factor R of their Gram matrix is kept up to date. Every step lowers the objective and is backward
stable, so ties and singular matrices need no special care.
"""

import math

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import compiled, scalar
from oneout.solver.precision import EPS, ROUNDING
from oneout.solver.vectors import add_scaled, dot

PASSES = 400


@scalar
def stretch(y: float, epsilon: float, low: float, high: float, a: float, up: bool) -> tuple[float, ...]:
    """The kink that holds a point while its coefficient moves up or down from a, and the range of that."""
    if epsilon == 0:
        return y, low, high
    if a > 0 or (a == 0 and up):
        return y - epsilon, 0.0, high
    return y + epsilon, low, 0.0


@scalar
def flat(y: float, epsilon: float, low: float, high: float, a: float) -> tuple[float, float]:
    """The range of predictions for which the coefficient a is optimal."""
    below = stretch(y, epsilon, low, high, a, True)[0] if a < high else -math.inf
    above = stretch(y, epsilon, low, high, a, False)[0] if a > low else math.inf
    return below, above


@compiled
def descend_coordinates(
    matrix: Array, y: Array, epsilon: float, low: Array, high: Array, a: Array, p: Array, sweeps: int
) -> None:
    """A warm start: it sends most coefficients to their bounds at the price of a row each."""
    for _ in range(sweeps):
        for i in range(len(a)):
            diagonal = max(matrix[i, i], 1e-100)
            pull = y[i] - p[i] + diagonal * a[i]
            new = min(max(math.copysign(max(abs(pull) - epsilon, 0.0), pull) / diagonal, low[i]), high[i])
            if new != a[i]:
                add_scaled(p, new - a[i], matrix[i])
                a[i] = new


@scalar
def _forward(factor: Array, size: int, x: Array) -> None:
    """x ← R⁻ᵀx"""
    for i in range(size):
        x[i] /= factor[i, i]
        add_scaled(x[i + 1 : size], -x[i], factor[i, i + 1 : size])


@scalar
def _backward(factor: Array, size: int, x: Array) -> None:
    """x ← R⁻¹x"""
    for i in range(size - 1, -1, -1):
        x[i] = (x[i] - dot(factor[i, i + 1 : size], x[i + 1 : size])) / factor[i, i]


@compiled
def _new_column(matrix: Array, factor: Array, free: Indices, size: int, j: int, column: Array) -> float:
    """Fill the column that point j would add to R. Returns its squared distance from the free span."""
    for i in range(size):
        column[i] = matrix[j, free[i]]
    _forward(factor, size, column)
    return matrix[j, j] - dot(column[:size], column[:size])


@scalar
def _append(factor: Array, free: Indices, size: int, j: int, column: Array, remainder: float) -> int:
    for i in range(size):
        factor[i, size] = column[i]
    factor[size, size], free[size] = math.sqrt(remainder), j
    return size + 1


@compiled
def _remove(factor: Array, free: Indices, size: int, place: int) -> int:
    """Delete a column of R, and rotate the rows below back into a triangle."""
    for i in range(size):
        row = factor[i, max(place, i - 1) : size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(place, size - 1):
        free[i] = free[i + 1]
        upper, lower = factor[i, i : size - 1], factor[i + 1, i : size - 1]
        length = math.sqrt(upper[0] ** 2 + lower[0] ** 2)
        cos, sin = upper[0] / length, lower[0] / length
        for j in range(len(upper)):
            upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]
    return size - 1


@compiled
def _advance(
    a: Array, held: Array, free: Indices, size: int, rate: Array, length: float
) -> tuple[float, int]:
    """Move the free coefficients until one meets its limit. Returns the length, and its place or −1."""
    place = -1
    for i in range(size):
        if rate[i] != 0:
            room = (held[free[i], 2 if rate[i] > 0 else 1] - a[free[i]]) / rate[i]
            if room < length:
                length, place = max(room, 0.0), i
    for i in range(size):
        j = free[i]
        a[j] = min(max(a[j] + length * rate[i], held[j, 1]), held[j, 2])
    if place >= 0:
        a[free[place]] = held[free[place], 2 if rate[place] > 0 else 1]
    return length, place


@compiled
def _restore(a: Array, p: Array, held: Array, factor: Array, free: Indices, size: int) -> int:
    """Bring the free points back to their kinks, and drop those that meet a limit on the way."""
    miss, rate = np.empty(len(a)), np.empty(size)
    for j in free[:size]:
        miss[j] = held[j, 0] - p[j]
    while size:
        for i in range(size):
            rate[i] = miss[free[i]]
        _forward(factor, size, rate)
        _backward(factor, size, rate)
        length, place = _advance(a, held, free, size, rate, 1.0)
        if place < 0:
            break
        size = _remove(factor, free, size, place)
        for j in free[:size]:
            miss[j] *= 1 - length
    return size


@compiled
def _drive(
    matrix: Array, a: Array, held: Array, factor: Array, free: Indices, size: int, j: int, miss: float
) -> int:
    """Move a_j until its prediction has risen by `miss` or it meets a limit. Free points keep their kinks."""
    column, rate = np.empty(size), np.empty(size)
    sign = math.copysign(1.0, miss)
    limit = held[j, 2 if miss > 0 else 1]
    while True:
        remainder = max(_new_column(matrix, factor, free, size, j, column), 4 * EPS * matrix[j, j])
        for i in range(size):
            rate[i] = -sign * column[i]
        _backward(factor, size, rate)
        to_kink, to_limit = abs(miss) / remainder if remainder > 0 else math.inf, abs(limit - a[j])
        length, place = _advance(a, held, free, size, rate, min(to_kink, to_limit))
        if place < 0 and to_limit <= to_kink:
            a[j] = limit
            return size
        a[j] = min(max(a[j] + sign * length, held[j, 1]), held[j, 2])
        if place < 0:
            return _append(factor, free, size, j, column, remainder)
        miss -= sign * length * remainder
        size = _remove(factor, free, size, place)


@compiled
def _predict(matrix: Array, offset: Array, a: Array, p: Array, rounding: Array) -> None:
    for i in range(len(a)):
        total = size = 0.0
        for j in range(len(a)):
            total += matrix[i, j] * a[j]
            size += abs(matrix[i, j] * a[j])
        p[i], rounding[i] = total + offset[i], ROUNDING * (size + abs(offset[i]))


@compiled
def optimise(
    matrix: Array,
    offset: Array,
    y: Array,
    epsilon: float,
    low: Array,
    high: Array,
    a: Array,
    factor: Array,
    free: Indices,
    size: int,
) -> int:
    """Make a optimal for the predictions G·a + offset, in place. Returns the new number of free points."""
    count = len(a)
    p, rounding, excess, column = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    held = np.empty((count, 3))  # for a free point: its kink, and the limits of its coefficient
    for j in free[:size]:
        held[j, 0], held[j, 1], held[j, 2] = stretch(
            y[j], epsilon, low[j], high[j], a[j], dot(matrix[j], a) + offset[j] < y[j]
        )
    for attempt in range(PASSES):
        _predict(matrix, offset, a, p, rounding)
        patience = 0.5 + (attempt / 25) ** 2  # rounding must not keep the method going
        for i in range(count):
            rounding[i] = patience * (rounding[i] + ROUNDING * abs(y[i]))
            below, above = flat(y[i], epsilon, low[i], high[i], a[i])
            excess[i] = max(below - p[i], p[i] - above) - rounding[i]
        strayed = False
        for j in free[:size]:
            strayed |= abs(p[j] - held[j, 0]) > rounding[j]
            excess[j] = -math.inf
        if strayed:
            size = _restore(a, p, held, factor, free, size)
        drives = 0
        while True:  # the worst first, each judged afresh
            j = _largest(excess)
            if excess[j] <= 0:
                break
            excess[j], drives = -math.inf, drives + 1
            now = dot(matrix[j], a) + offset[j]
            below, above = flat(y[j], epsilon, low[j], high[j], a[j])
            if max(below - now, now - above) > rounding[j] / 2:
                held[j, 0], held[j, 1], held[j, 2] = stretch(
                    y[j], epsilon, low[j], high[j], a[j], now < below
                )
                size = _drive(matrix, a, held, factor, free, size, j, held[j, 0] - now)
        if not (strayed or drives):
            break
    for j in range(count):  # points that happen to lie on a kink are free too, if they are independent
        if excess[j] > -3 * rounding[j]:
            remainder = _new_column(matrix, factor, free, size, j, column)
            if remainder > 1e-9 * matrix[j, j]:
                size = _append(factor, free, size, j, column, remainder)
    return size


@scalar
def _largest(values: Array) -> int:
    place, best = 0, values[0]
    for i in range(len(values)):
        if values[i] > best:
            place, best = i, values[i]
    return place


@compiled
def nearest(y: Array, epsilon: float, low: Array, high: Array, a: Array, p: Array) -> Array:
    """The predictions closest to p for which a is optimal."""
    z = np.empty(len(a))
    for i in range(len(a)):
        below, above = flat(y[i], epsilon, low[i], high[i], a[i])
        z[i] = min(max(p[i], below), above)
    return z
