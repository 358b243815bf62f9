"""Folds of a piecewise linear loss, by following the solution while a_k is driven to its new bound.

Between breakpoints the solution moves along a column of the tableau M. At a breakpoint one point changes
sides, which is one more sweep of M. Sweeps are kept as a list of columns, so M is shared by all folds.
Nothing here is trusted: the coefficients that come out are multiplied by G and certified.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from oneout.arrays import Array, Indices, Mask
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import compiled, inner, scalar
from oneout.solver.kinks import bounds, own_row
from oneout.solver.kinks.bounds import Candidate, Free
from oneout.solver.kinks.folds import Batch, Patch, Traced, blank, route, screened_norm
from oneout.solver.kinks.polyline import Polylines, kink, plateau, scale_box
from oneout.solver.kinks.tableau import Tableau
from oneout.solver.vectors import add_scaled, assign, dot

BREAKPOINTS = 320  # a path costs their square, and beyond this a refit is cheaper
STRIP = 32  # points that are tested at once for a breakpoint, in a loop that vectorises

Four = tuple[Any, Any, Any, Any]


class Paths(NamedTuple):
    """Where the paths of b folds end."""

    free: Mask  # (b, m)
    rates: Array  # the last dx/da_k, (b, m). On the free points it is G_FF⁻¹·G_Fk.
    lebesgue: Array  # bounds on ‖G_FF⁻¹·G_Fi‖₁ at the points i that are not free, (b, m)
    inverse_norms: Array  # bounds on the new ‖G_FF⁻¹‖, (b,)


@scalar
def _limits(lines: Polylines, i: int, a: float, p: float, rounding: float, free: bool) -> tuple[float, ...]:
    """A point's x, and the range in which it keeps its side."""
    if free:
        _, least, most = kink(lines, i, a, p < lines.y[i])
        return -a, -most, -least
    below, above = plateau(lines, i, a)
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


@scalar
def _swept_entries(entries: Four, at: Four, own: int, pivot_column: Array, sign: float) -> tuple[float, Four]:
    """The ratio of a sweep on `at[own]`, and what it makes of a column's entries at these four points."""
    j = at[own]
    ratio = entries[own] * (1 / pivot_column[j])
    return ratio, (
        sign * ratio if at[0] == j else entries[0] - ratio * pivot_column[at[0]],
        sign * ratio if at[1] == j else entries[1] - ratio * pivot_column[at[1]],
        sign * ratio if at[2] == j else entries[2] - ratio * pivot_column[at[2]],
        sign * ratio if at[3] == j else entries[3] - ratio * pivot_column[at[3]],
    )


@inner
def _swept_column(first: Array, j: int, pivots: Array, points: Indices, signs: Array) -> None:
    """Put column j after all these sweeps into the next row of `pivots`, from the `first` that it was.

    Four sweeps go over the column at once. They meet only at their own points, which are worked out first.
    """
    first, pivots, points, signs = borrowed((first, pivots, points, signs))
    column, start = pivots[len(points)], len(points)
    while start and points[start - 1] != j:
        start -= 1
    assign(column, pivots[start - 1] if start else first)
    fours = start + (len(points) - start) % 4
    for t in range(max(start - 1, 0), fours):
        _sweep(column, t < start, pivots[t], points[t], signs[t])
    for t in range(fours, len(points), 4):
        at = np.uintp(points[t]), np.uintp(points[t + 1]), np.uintp(points[t + 2]), np.uintp(points[t + 3])
        entries = column[at[0]], column[at[1]], column[at[2]], column[at[3]]
        a, entries = _swept_entries(entries, at, 0, pivots[t], signs[t])
        b, entries = _swept_entries(entries, at, 1, pivots[t + 1], signs[t + 1])
        c, entries = _swept_entries(entries, at, 2, pivots[t + 2], signs[t + 2])
        d, entries = _swept_entries(entries, at, 3, pivots[t + 3], signs[t + 3])
        for i in range(len(column)):
            column[i] -= a * pivots[t, i] + b * pivots[t + 1, i] + c * pivots[t + 2, i] + d * pivots[t + 3, i]
        column[at[0]], column[at[1]], column[at[2]], column[at[3]] = entries


@inner
def _grow(lebesgue: Array, column: Array, free: Mask, j: int) -> float:
    """A sweep on j changes each G_FF⁻¹·G_Fi by a multiple of one vector: raise the bounds on their norms.

    Returns the norm of the matrix of rank one that G_FF⁻¹ gains if j becomes free.
    """
    total, squares = 0.0 if free[j] else 1.0, 1.0
    for i in range(len(column)):
        entry = abs(column[i]) if free[i] else 0.0
        total, squares = total + entry, squares + entry * entry
    scale = total / abs(column[j])
    for i in range(len(column)):
        lebesgue[i] += scale * abs(column[i])
    lebesgue[j] = scale
    return squares / column[j]


@inner
def _first_breakpoint(x: Array, lower: Array, upper: Array, rate: Array, length: float) -> tuple[float, int]:
    """The longest step up to `length` with lower ≤ x + step·rate ≤ upper, and what ends it or −1."""
    place = -1
    for start in range(0, len(x), STRIP):
        if start + STRIP <= len(x):
            crossed = False
            for offset in range(STRIP):
                i = np.uintp(start + offset)
                end = x[i] + length * rate[i]
                crossed |= (end < lower[i]) | (end > upper[i])
            if not crossed:
                continue
        for j in range(start, min(start + STRIP, len(x))):
            end = x[j] + length * rate[j]
            if (end < lower[j]) | (end > upper[j]) and rate[j] != 0:
                shorter = ((lower[j] if end < lower[j] else upper[j]) - x[j]) / rate[j]
                if not shorter * length > 0:
                    return 0.0, j
                length, place = shorter, j
    return length, place


@inner
def _follow(fit: Candidate, tableau: Tableau, batch: Batch, columns: Array, a: Array, paths: Paths) -> None:
    """Fill a (b, m) and the paths, for each fold of the batch. A path that gets stuck stops where it is.

    columns: (·, m), the column of M for each of `batch.row`
    Only the first `batch.watched` points are followed. They include all free ones.
    """
    fit, tableau, columns, a, paths = borrowed((fit, tableau, columns, a, paths))
    lines, count, was_free = fit.lines, len(fit.a), tableau.is_free
    first_x, first_lower, first_upper = np.empty(count), np.empty(count), np.empty(count)
    for i in range(count):
        first_x[i], first_lower[i], first_upper[i] = _limits(
            lines, i, fit.a[i], fit.p[i], fit.rounding[i], was_free[i]
        )
    x, lower, upper = np.empty(count), first_lower.copy(), first_upper.copy()
    pivots = np.empty((BREAKPOINTS, batch.watched))  # the column of each sweep, as it was just before
    points, signs = np.empty(BREAKPOINTS, np.intp), np.empty(BREAKPOINTS)
    for fold, row in enumerate(batch.row):
        b, free, rate, lebesgue = (
            a[fold],
            paths.free[fold],
            paths.rates[fold, : batch.watched],
            paths.lebesgue[fold],
        )
        assign(lebesgue, tableau.lebesgue)
        lebesgue[batch.watched :] = math.inf
        assign(x, first_x)
        assign(b, fit.a)
        assign(rate, columns[row])
        for i in range(count):
            free[i] = was_free[i]
        k, left = row if batch.members else -1, batch.outside[fold]  # what is left of the change in a_k
        inverse_norm, sweeps = tableau.inverse_norm, 0
        if k >= 0:
            b[k] = min(max(b[k], batch.shrink[fold] * lines.low[k]), batch.shrink[fold] * lines.high[k])
            left, lower[k], upper[k] = b[k] - fit.a[k], -math.inf, math.inf
        while left and sweeps < BREAKPOINTS:
            if k >= 0 and free[k]:  # it leaves its kink before it moves
                j, rising = k, False
            else:
                length, j = _first_breakpoint(x[: len(rate)], lower, upper, rate, left)
                add_scaled(x[: len(rate)], length, rate)
                if j < 0:
                    break
                rising, left = rate[j] * left > 0, left - length
            column, sign = pivots[sweeps], -1.0 if free[j] else 1.0
            _swept_column(tableau.swept[j], j, pivots, points[:sweeps], signs)
            if not sign * column[j] > 0:
                break
            points[sweeps], signs[sweeps], sweeps = j, sign, sweeps + 1
            _sweep(rate, j == k, column, j, sign)
            growth = _grow(lebesgue, column, free, j)
            if j == k:
                free[k] = False
                continue
            if free[j]:
                at = kink(lines, j, -(lower[j] + upper[j]) / 2, True).position
                b[j] = -(upper[j] if rising else lower[j])
            else:  # `at` only tells which of two kinks is met
                at = lines.y[j] + (-1.0 if b[j] == 0 and not rising else 1.0)
                inverse_norm += growth
            free[j] = not free[j]
            x[j], lower[j], upper[j] = _limits(lines, j, b[j], at, fit.rounding[j], free[j])
        for i in range(count):
            b[i] = -min(max(x[i], lower[i]), upper[i]) if free[i] and i != k else b[i]
        if k >= 0:
            lower[k], upper[k] = first_lower[k], first_upper[k]
        for j in points[:sweeps]:
            lower[j], upper[j] = first_lower[j], first_upper[j]
        paths.inverse_norms[fold] = inverse_norm


@inner
def _corrected(
    root: Array, free: Free, inverse_norm: float, lebesgue: Array, precision: float
) -> tuple[float, Array]:
    """ν = ‖miss‖·√‖G_FF⁻¹‖ of Lemma 7.2, and the shifts. They are infinite if the inverse is in doubt."""
    doubt, largest = inverse_norm * precision * bounds.trace_of(root, free.points), 0.0
    if not doubt < bounds.MOST_DOUBT:
        return math.inf, bounds.shifts(root, free.points, math.inf)
    for miss in free.miss:
        largest = max(largest, miss)
    misses = math.sqrt(dot(free.miss, free.miss))
    correction = misses * math.sqrt(inverse_norm / (1 - doubt))
    spread = largest + misses * doubt / (1 - doubt)
    shift = np.empty(len(root))
    for i in range(len(root)):
        by_norm, by_row = correction * root[i], spread * lebesgue[i]
        shift[i] = by_row if by_row < by_norm else by_norm
    for i in free.points:
        shift[i] = -math.inf
    return correction, shift


@inner
def _certify(
    patch: Patch, tableau: Tableau, batch: Batch, rows: Array, paths: Paths, moves: Array, out: Traced
) -> None:
    """Fill in the outcome of the paths whose coefficients are `out.a`, by Lemmas 7.1 to 7.4.

    rows: (·, m), the row of G for each of `batch.row`
    moves: (b, m), the change of the tableau's free coefficients times their rows of G; it is overwritten
    """
    patch, tableau, rows, paths, moves, out = borrowed((patch, tableau, rows, paths, moves, out))
    fit, screen, precision = patch.fit, patch.screen, patch.precision
    root, count, was_free = fit.root, len(fit.a), tableau.is_free
    lines = Polylines(fit.lines.y, fit.lines.low.copy(), fit.lines.high.copy(), fit.lines.epsilon)
    change, p, rounding, points = np.empty(count), np.empty(count), np.empty(count), np.empty(count, np.intp)
    for fold, k in enumerate(batch.row):
        move, row, outside, own_root = moves[fold], rows[k], batch.outside[fold], batch.root[fold]
        total, size = abs(outside) * own_root, 0
        for i in range(count):
            change[i] = out.a[fold, i] - fit.a[i]
            total += abs(change[i]) * root[i]
            move[i] += outside * row[i]
        for i in range(count):
            points[size] = i
            size += paths.free[fold, i]
            if change[i] != 0 and not was_free[i]:
                add_scaled(move, change[i], tableau.matrix[i])
        noise, own_move = precision * total, dot(change, row) + outside * own_root**2
        for i in range(count):
            p[i], rounding[i] = fit.p[i] + move[i], fit.rounding[i] + noise * root[i]
        if batch.members:
            scale_box(lines, fit.lines, k, batch.shrink[fold])
        candidate = Candidate(lines, root, out.a[fold], p, rounding)
        free = bounds.free_points(candidate, points[:size])
        norm_squared = dot(change, move) + outside * own_move + noise * total
        moved = screened_norm(screen, norm_squared, move, root, noise)
        own_rounding = batch.rounding[fold] + noise * own_root
        correction, shift = _corrected(root, free, paths.inverse_norms[fold], paths.lebesgue[fold], precision)
        sharp = route(candidate, screen, moved, patch.drift, correction, shift)
        distance, aim = sharp.bound.distance, patch.aim - own_rounding
        error = distance * own_root
        if not error <= aim:
            plain = route(candidate, screen, moved, patch.drift, 0.0, np.zeros(count))
            distance = min(distance, plain.bound.distance)
            error = distance * own_root
            if aim < error < math.inf:
                weights = np.empty(size)
                for place, i in enumerate(free.points):
                    weights[place] = i == k if batch.members and paths.free[fold, k] else paths.rates[fold, i]
                parts = own_row.split(patch, tableau.matrix, np.intp(0), row, own_root, free.points, weights)
                for way in (sharp, plain):
                    error = min(error, own_row.error(patch, candidate, patch.drift, free, parts, way))
        if batch.members:
            scale_box(lines, fit.lines, k, 1.0)
        out.predictions[fold], out.errors[fold] = batch.p[fold] + own_move, error + own_rounding
        out.distances[fold], out.escaped[fold] = distance, moved > screen.radius


@compiled
def trace(patch: Patch, tableau: Tableau, batch: Batch, columns: Array, rows: Array) -> Traced:
    """Follow and certify each fold of the batch.

    columns, rows: (·, m), the column of M and the row of G for each of `batch.row`
    """
    folds, count, size = len(batch.row), len(patch.fit.a), len(tableau.triangle)
    out, shape = blank(folds, count), (folds, count)
    paths = Paths(np.empty(shape, np.bool_), np.empty(shape), np.empty(shape), np.empty(folds))
    _follow(patch.fit, tableau, batch, columns, out.a, paths)
    changes = np.empty((folds, size))
    for fold in range(folds):
        for place, i in enumerate(tableau.free):
            changes[fold, place] = out.a[fold, i] - patch.fit.a[i]
    _certify(patch, tableau, batch, rows, paths, np.dot(changes, tableau.free_rows), out)
    return out
