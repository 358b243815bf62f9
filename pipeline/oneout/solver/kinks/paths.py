"""A batch of folds of a piecewise linear loss: the ends of its `walks`, multiplied by G and certified."""

import math

import numpy as np

from oneout.arrays import Array
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import compiled, inner
from oneout.solver.kinks import bounds, own_row
from oneout.solver.kinks.bounds import Candidate, Free
from oneout.solver.kinks.folds import Batch, Patch, Traced, blank, route, screened_norm
from oneout.solver.kinks.polyline import Polylines, scale_box
from oneout.solver.kinks.tableau import Tableau
from oneout.solver.kinks.walks import Paths, follow_all
from oneout.solver.vectors import add_scaled, dot

SOME = 3  # if this many of twice as many folds need their own rows, one product serves the whole batch


@inner
def _on_free(paths: Paths, watched: int) -> Array:
    """The rates of the watched points, with 0 off the free ones."""
    rates = np.empty((len(paths.rates), watched))
    for fold in range(len(rates)):
        for i in range(watched):
            rates[fold, i] = paths.rates[fold, i] if paths.free[fold, i] else 0.0
    return rates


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
    needs, products = 0, np.empty((len(batch.row), 0))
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
                weights, needs = np.empty(size), needs + 1
                for place, i in enumerate(free.points):
                    weights[place] = paths.rates[fold, i]
                if needs == SOME and fold < 2 * SOME and 2 * size > batch.watched:
                    products = np.dot(_on_free(paths, batch.watched), tableau.matrix[: batch.watched])
                parts = own_row.split(
                    patch, tableau.matrix, np.intp(0), row, own_root, free.points, weights, products[fold]
                )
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
    follow_all(patch.fit, tableau, batch, columns, out.a, paths)
    changes = np.empty((folds, size))
    for fold in range(folds):
        for place, i in enumerate(tableau.free):
            changes[fold, place] = out.a[fold, i] - patch.fit.a[i]
    _certify(patch, tableau, batch, rows, paths, np.dot(changes, tableau.free_rows), out)
    return out
