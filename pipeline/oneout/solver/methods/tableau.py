"""Folds of a piecewise linear loss, by following the solution while a_k is driven to its new bound.

The tableau M is G swept on the free points. A change in the coefficient of a point j that is not free
moves x by column j, where x_i is −a_i for a free point and p_i for any other. At a breakpoint one point
changes sides, which is one more sweep. Sweeps are kept as a list of columns, so M is shared by all folds.
"""

import math

import numpy as np

from oneout.arrays import Array, Indices, Mask
from oneout.solver.compiled import compiled, inner, scalar
from oneout.solver.methods.active_set import flat, stretch
from oneout.solver.vectors import add_scaled, assign

BREAKPOINTS = 300


@compiled
def symmetrise(matrix: Array) -> float:
    """Mirror the upper triangle of a definite matrix. Returns a bound on its norm."""
    trace = largest = 0.0
    for i in range(len(matrix)):
        total = 0.0
        for j in range(len(matrix)):
            matrix[i, j] = matrix[min(i, j), max(i, j)]
            total += abs(matrix[i, j])
        trace, largest = trace + matrix[i, i], max(largest, total)
    return min(trace, largest)


@compiled
def assemble(tableau: Array, matrix: Array, free: Indices, weights: Array, inverse: Array) -> None:
    """Turn G_·F·G_FF⁻¹·G_F· into the tableau, given weights = G_FF⁻¹·G_F· and G_FF⁻¹."""
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            tableau[i, j] = matrix[i, j] - tableau[i, j]
        for place, j in enumerate(free):
            tableau[i, j] = weights[place, i]
    for place, i in enumerate(free):
        assign(tableau[i], weights[place])
        for other, j in enumerate(free):
            tableau[i, j] = -inverse[place, other]


@compiled
def sparse_product(rows: Array, matrix: Array) -> Array:
    """rows·matrix, where the rows are mostly zero."""
    out = np.zeros(rows.shape)
    for i in range(len(rows)):
        for j in range(len(matrix)):
            if rows[i, j] != 0:
                add_scaled(out[i], rows[i, j], matrix[j])
    return out


@scalar
def _limits(
    y: float, epsilon: float, low: float, high: float, a: float, p: float, rounding: float, free: bool
) -> tuple[float, float, float]:
    """A point's x, and the range in which it keeps its side."""
    if free:
        _, least, most = stretch(y, epsilon, low, high, a, p < y)
        return -a, -most, -least
    below, above = flat(y, epsilon, low, high, a)
    return p, min(below, p) - rounding / 2, max(above, p) + rounding / 2


@inner
def _sweep(column: Array, own: bool, pivot_column: Array, j: int, sign: float) -> None:
    """Update a column for a sweep on j, which may be its own point. `sign` is +1 if j becomes free."""
    pivot = pivot_column[j]
    if own:
        for i in range(len(column)):
            column[i] *= sign / pivot
        column[j] = -1 / pivot
    elif column[j] != 0:
        ratio = column[j] / pivot
        add_scaled(column, -ratio, pivot_column)
        column[j] = sign * ratio


@inner
def _first_breakpoint(x: Array, lower: Array, upper: Array, rate: Array, length: float) -> tuple[float, int]:
    place = -1
    for i in range(len(x)):
        end = x[i] + length * rate[i]
        if (end < lower[i]) | (end > upper[i]) and rate[i] != 0:
            shorter = ((lower[i] if end < lower[i] else upper[i]) - x[i]) / rate[i]
            length, place = (shorter if shorter * length > 0 else 0.0), i
            if length == 0:
                break
    return length, place


@compiled
def follow(
    tableau: Array,
    y: Array,
    epsilon: float,
    low: Array,
    high: Array,
    a: Array,
    p: Array,
    rounding: Array,
    free: Mask,
    points: Indices,
    shrink: Array,
    push: Array,
) -> tuple[Array, Mask, Array, Array]:
    """For each of the points: scale its box by `shrink`, add its push, and find the new solution.

    Returns for each its coefficients, its free points, how much the norm of their inverse Gram matrix
    can have grown, and the change of all forces. A path that gets stuck is left for `certify` to reject.
    """
    coefficients, changes = np.empty((len(points), len(a))), np.empty((len(points), len(a)))
    freed, growth = np.empty((len(points), len(a)), np.bool_), np.empty(len(points))
    count = len(a)
    start, state, rate = np.empty((3, count)), np.empty((3, count)), np.empty(count)
    for i in range(count):
        start[0, i], start[1, i], start[2, i] = _limits(
            y[i], epsilon, low[i], high[i], a[i], p[i], rounding[i], free[i]
        )
    x, lower, upper = state[0], state[1], state[2]
    columns, swept, signs = (
        np.empty((BREAKPOINTS, count)),
        np.empty(BREAKPOINTS, np.intp),
        np.empty(BREAKPOINTS),
    )
    for row, k in enumerate(points):
        b, is_free = coefficients[row], freed[row]
        assign(state.ravel(), start.ravel())
        assign(b, a)
        assign(rate, tableau[k])
        for i in range(count):
            is_free[i] = free[i]
        own = min(max(a[k] - push[row], -upper[k]), -lower[k]) if free[k] else a[k]
        own = min(max(own, shrink[row] * low[k]), shrink[row] * high[k])
        left, growth[row] = (own - (a[k] - push[row]) if free[k] else own - a[k] + push[row]), 0.0
        j = k if free[k] else -1
        rising = False
        for sweeps in range(BREAKPOINTS if left else 0):
            if j < 0 or sweeps:
                lower[k], upper[k] = -math.inf, math.inf
                length, j = _first_breakpoint(x, lower, upper, rate, left)
                add_scaled(x, length, rate)
                if j < 0:
                    break
                rising, left = rate[j] * left > 0, left - length
            column = columns[sweeps]
            assign(column, tableau[j])
            for t in range(sweeps):
                _sweep(column, swept[t] == j, columns[t], swept[t], signs[t])
            swept[sweeps], signs[sweeps] = j, -1.0 if is_free[j] else 1.0
            if not signs[sweeps] * column[j] > 0:
                break
            _sweep(rate, j == k, column, j, signs[sweeps])
            if j == k:
                at = p[k]
            elif is_free[j]:
                at = stretch(y[j], epsilon, low[j], high[j], -(lower[j] + upper[j]) / 2, True)[0]
                b[j] = -(upper[j] if rising else lower[j])
            else:
                at, total = y[j] + (-1.0 if (b[j] == 0 and not rising) else 1.0), 1.0
                for i in range(count):
                    total += column[i] * column[i] * is_free[i]
                growth[row] += total / column[j]
            is_free[j] = not is_free[j]
            x[j], lower[j], upper[j] = _limits(
                y[j], epsilon, low[j], high[j], b[j], at, rounding[j], is_free[j]
            )
        for i in range(count):
            if is_free[i]:
                b[i] = -min(max(x[i], lower[i]), upper[i])
        b[k] = own
        for i in range(count):
            changes[row, i] = b[i] - a[i]
        changes[row, k] += push[row]
    return coefficients, freed, growth, changes


@scalar
def _swing(y: float, epsilon: float, low: float, high: float, a: float, p: float, reach: float) -> float:
    """How far from a the force can be, within reach of p."""
    most = high * (p - reach <= y - epsilon) + low * (p - reach > y + epsilon)
    least = low * (p + reach >= y + epsilon) + high * (p + reach < y - epsilon)
    return max(most - a, a - least)


@compiled
def certify(
    y: Array,
    epsilon: float,
    low: Array,
    high: Array,
    root: Array,
    a: Array,
    p: Array,
    rounding: Array,
    free: Mask,
    inverse_norm: float,
    precision: float,
    largest_root: float,
) -> tuple[float, float]:
    """The gap and the distance of `sample.Solution`, by the argument of `method.sharpen`.

    `inverse_norm` bounds the norm of the free points' inverse Gram matrix.
    """
    margin = size = 0.0
    for i in range(len(a)):
        margin, size = margin + 1e-4 * (1 + abs(y[i])) / len(a), size + abs(p[i]) + abs(a[i])
    if not size < math.inf:
        return math.inf, math.inf
    doubtful, suspects, found = np.empty(len(a)), np.empty(len(a), np.intp), 0
    for i in range(len(a)):  # a quick pass that vectorises, and clears most points
        doubtful[i] = _swing(y[i], epsilon, low[i], high[i], a[i], p[i], rounding[i] + margin) + free[i]
    for i in range(len(a)):
        suspects[found] = i
        found += doubtful[i] != 0
    gap = rest = misses = trace = 0.0
    for i in suspects[:found]:
        below, above = flat(y[i], epsilon, low[i], high[i], a[i])
        miss = max(below - p[i], p[i] - above, 0.0) + rounding[i]
        term = miss * _swing(y[i], epsilon, low[i], high[i], a[i], p[i], rounding[i])
        trace += root[i] * root[i] * free[i]
        gap, rest, misses = gap + term, rest + (0.0 if free[i] else term), misses + miss * miss * free[i]
    doubt = inverse_norm * precision * trace  # the share of the least eigenvalue that may be rounding
    nu = math.sqrt(misses * inverse_norm / (1 - doubt)) if doubt < 0.5 else math.inf
    distance = nu / 2 + math.sqrt(nu * nu / 4 + rest)
    while 0 < distance < min(math.sqrt(gap), margin / (1.5 * largest_root)):
        radius, swing = 1.5 * distance, 0.0
        for i in suspects[:found]:
            reach = rounding[i] + radius * root[i]
            swing += 0.0 if free[i] else root[i] * _swing(y[i], epsilon, low[i], high[i], a[i], p[i], reach)
        distance = nu / 2 + math.sqrt(nu * nu / 4 + rest + nu * swing)
        if distance < radius:
            return gap, min(distance, math.sqrt(gap))
    return gap, math.sqrt(gap)


@compiled
def certify_rows(
    y: Array,
    epsilon: float,
    low: Array,
    high: Array,
    root: Array,
    a: Array,
    p: Array,
    rounding: Array,
    points: Indices,
    shrink: Array,
    rows: Indices,
    coefficients: Array,
    freed: Mask,
    moves: Array,
    noise: Array,
    inverse_norms: Array,
    precision: float,
    largest_root: float,
) -> Array:
    """Prediction, error and gap of each path that `follow` traced on the subset `rows`.

    `moves` are the true changes of all predictions, good to noise·root.
    """
    count = len(a)
    out, free = np.empty((3, len(points))), np.zeros(count, np.bool_)
    b, least, most, fuzz = a.copy(), low.copy(), high.copy(), np.empty(count)
    for row, k in enumerate(points):
        q = moves[row]
        for i in range(count):
            q[i], fuzz[i] = q[i] + p[i], rounding[i] + noise[row] * root[i]
        for place, i in enumerate(rows):
            b[i], free[i] = coefficients[row, place], freed[row, place]
        least[k], most[k] = shrink[row] * low[k], shrink[row] * high[k]
        gap, distance = certify(
            y, epsilon, least, most, root, b, q, fuzz, free, inverse_norms[row], precision, largest_root
        )
        least[k], most[k] = low[k], high[k]
        out[0, row], out[1, row], out[2, row] = q[k], distance * root[k] + fuzz[k], gap
    return out
