"""Folds by the active set, from the full fit or a guess. Slower than the tableau, but backward stable."""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array
from oneout.solver.compiled import compiled, inner
from oneout.solver.kinks import bounds, own_row
from oneout.solver.kinks.active_set import UNRESOLVED, Iterate, Subproblem, optimise
from oneout.solver.kinks.bounds import Candidate
from oneout.solver.kinks.folds import Batch, Patch, Traced, blank, route, screened_norm
from oneout.solver.kinks.polyline import Polylines, kink, scale_box
from oneout.solver.kinks.span import FreeSpan, append, backward, copy, project, remove
from oneout.solver.precision import ROUNDING
from oneout.solver.vectors import add_scaled, assign, dot


class Fold(NamedTuple):
    """A refit, before it is certified."""

    candidate: Candidate
    drift: float
    moved: float  # from the full fit, in the screen's norm
    aim: float  # for the error of its own prediction, besides rounding


@inner
def _sharpest(
    patch: Patch, rows: Array, span: FreeSpan, size: int, fold: Fold, row: Array, own_root: float
) -> tuple[float, float]:
    """Bounds on |f(x_k) − f*(x_k)| and on ‖f − f*‖. The dearer ones are tried only until the aim is met."""
    candidate, drift, moved, aim = fold
    rank, free = span.basis.shape[1], bounds.free_points(candidate, span.free[:size])
    plain = way = route(candidate, patch.screen, moved, drift, 0.0, np.zeros(len(rows)))
    column = np.empty(size)
    project(span, size, row, own_root**2, column, np.empty(rank))
    weights = column.copy()
    backward(span.triangle, size, weights)
    parts = own_row.split(patch, rows, rank, row, own_root, free.points, weights, row[:0])
    error = min(plain.bound.distance * own_root, own_row.error(patch, candidate, drift, free, parts, plain))
    if error > aim:
        correction, shift = bounds.corrected(candidate, free, rows, span, patch.precision - ROUNDING)
        sharp = route(candidate, patch.screen, moved, drift, correction, shift)
        way = sharp if sharp.bound.distance < plain.bound.distance else plain
        error = min(
            error, way.bound.distance * own_root, own_row.error(patch, candidate, drift, free, parts, sharp)
        )
    if aim < error < math.inf:
        weights = own_row.damped_weights(span.triangle, column, free, way.bound)
        parts = own_row.split(patch, rows, rank, row, own_root, free.points, weights, row[:0])
        error = min(error, own_row.error(patch, candidate, drift, free, parts, way))
    return error, way.bound.distance


@inner
def _begin_at(guess: Array, problem: Subproblem, a: Array, move: Array, span: FreeSpan, size: int) -> int:
    """Set a to the guess, and make free the independent points that have room there. Returns their number."""
    lines, rows = problem.lines, problem.rows
    joins, column, rest = np.empty(len(a), np.bool_), np.empty(len(span.free)), np.empty(len(move))
    for i in range(len(a)):
        if guess[i] != a[i] and lines.low[i] <= guess[i] <= lines.high[i]:
            add_scaled(move, guess[i] - a[i], rows[i])
            a[i] = guess[i]
        _, least, most = kink(lines, i, a[i], True)
        joins[i] = least < a[i] < most
    for place in range(size - 1, -1, -1):
        i = span.free[place]
        size, joins[i] = size if joins[i] else remove(span, size, place, column), False
    for i in range(len(a)):
        if joins[i] and size < len(span.free):
            remainder = project(span, size, rows[i], problem.diagonal[i], column, rest)
            if remainder > UNRESOLVED ** (2 if len(move) else 1) * problem.diagonal[i]:
                size = append(span, size, i, column, rest, remainder)
    return size


@compiled
def refit(
    patch: Patch, rows: Array, start: FreeSpan, batch: Batch, own_rows: Array, guesses: Array
) -> Traced:
    """Solve each fold of the batch on the patch, and certify it by Lemmas 7.1 to 7.4.

    rows: Φ (m, r), or without features G (m, m);  own_rows: the same for each of `batch.row`
    start: the full fit's free points;  guesses: coefficients to begin at, (b, m); or (0, m)
    """
    fit, screen, truncation = patch.fit, patch.screen, patch.precision - ROUNDING
    root, count, rank = fit.root, len(fit.a), start.basis.shape[1]
    out, capacity = blank(len(batch.row), count), min(count, rank) if rank else count
    span = FreeSpan(np.empty(capacity, np.intp), np.empty((capacity, capacity)), np.empty((capacity, rank)))
    lines = Polylines(fit.lines.y, fit.lines.low.copy(), fit.lines.high.copy(), fit.lines.epsilon)
    problem = Subproblem(lines, rows, root * root, fit.a, fit.p.copy(), fit.rounding.copy())
    move, p, rounding, change = np.empty(rank), np.empty(count), np.empty(count), np.empty(count)
    for fold, k in enumerate(batch.row):
        a, row, outside, own_root = out.a[fold], own_rows[k], batch.outside[fold], batch.root[fold]
        assign(a, fit.a)
        size, own_change = copy(span, start), outside
        if batch.members:
            scale_box(lines, fit.lines, k, batch.shrink[fold])
            a[k] = min(max(a[k], lines.low[k]), lines.high[k])
            own_change = a[k] - fit.a[k]
            if k < size and own_change != 0:
                size = remove(span, size, k, change)
        for j in range(rank):
            move[j] = own_change * row[j]
        if len(guesses):
            size = _begin_at(guesses[fold], problem, a, move, span, size)
        for i in range(0 if rank else count):
            problem.p[i] = fit.p[i] + outside * row[i]
            problem.rounding[i] = fit.rounding[i] + ROUNDING * abs(outside * row[i])
        size = optimise(problem, Iterate(a, move, p, rounding), span, size)

        # How far it has moved from the full fit, and the rounding of that: noise·√K(x, x) at each point.
        total = abs(outside) * own_root
        for i in range(count):
            change[i] = a[i] - fit.a[i]
            total += abs(change[i]) * root[i]
        if rank:
            own_move, norm_squared = dot(move, row), dot(move, move)
            noise, unsummed = ROUNDING * math.sqrt(norm_squared) + truncation * total, move.copy()
            add_scaled(unsummed, -outside, row)
            for i in range(count):
                if change[i] != 0:
                    add_scaled(unsummed, -change[i], rows[i])
            drift = patch.drift + math.sqrt(dot(unsummed, unsummed)) + ROUNDING * total
        else:
            own_move = dot(change, row) + outside * own_root**2
            noise, drift = patch.precision * total, patch.drift
            norm_squared = outside * own_move + noise * total
            for i in range(count):
                norm_squared += change[i] * (p[i] - fit.p[i]) + abs(change[i]) * rounding[i]
        for i in range(count):
            change[i] = abs(p[i] - fit.p[i]) + ROUNDING * abs(p[i])
            rounding[i] += truncation * total * root[i]
        moved = screened_norm(screen, norm_squared, change, root, noise)

        own_rounding = rounding[k] if batch.members else batch.rounding[fold] + noise * own_root
        solved = Fold(Candidate(lines, root, a, p, rounding), drift, moved, patch.aim - own_rounding)
        error, out.distances[fold] = _sharpest(patch, rows, span, size, solved, row, own_root)
        out.predictions[fold] = p[k] if batch.members else batch.p[fold] + own_move
        out.errors[fold], out.escaped[fold] = error + own_rounding, moved > screen.radius
        if batch.members:
            scale_box(lines, fit.lines, k, 1.0)
    return out
