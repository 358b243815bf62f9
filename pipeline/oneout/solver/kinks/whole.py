"""A small sample in two compiled calls, one for the fit and one for its folds.

They only join up the routines that `fitting` and `patch` call one by one, for at n = 32 Python's share of
those calls would be two thirds of the time.
"""

import math

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import compiled, inner
from oneout.solver.kinks import bounds
from oneout.solver.kinks.active_set import Iterate, Subproblem, descend_coordinates, optimise
from oneout.solver.kinks.bounds import Candidate
from oneout.solver.kinks.folds import Batch, Patch, Screen
from oneout.solver.kinks.paths import trace
from oneout.solver.kinks.polyline import Polylines
from oneout.solver.kinks.span import FreeSpan
from oneout.solver.kinks.tableau import tableau_of
from oneout.solver.precision import ROUNDING, TOLERANCE
from oneout.solver.vectors import add_scaled, assign, dot

BATCH = 64  # folds at a time: enough for matrix products, and few enough to stay in the cache


@compiled
def fit_whole(
    lines: Polylines, rows: Array, rank: int, root: Array, truncation: float
) -> tuple[Array, Array, Array, Array, Indices, Array, Array, float, float, float]:
    """The fit from scratch. Returns a, p, rounding, the weights, the span's fields, drift, D and Q.

    rows: Φ (m, rank), or G (m, m) if rank = 0;  root: (m,)
    """
    count, capacity = len(root), min(len(root), rank) if rank else len(root)
    zeros, diagonal, floor = np.zeros(count), np.empty(count), np.empty(count)
    for i in range(count):
        diagonal[i], floor[i] = dot(rows[i], rows[i]) if rank else rows[i, i], ROUNDING * abs(lines.y[i])
    problem = Subproblem(lines, rows, diagonal, zeros, zeros, floor)
    a, weights, p, rounding = np.zeros(count), np.zeros(rank), np.empty(count), np.empty(count)
    descend_coordinates(problem, a, weights)
    spare = FreeSpan(np.empty(capacity, np.intp), np.empty((capacity, capacity)), np.empty((capacity, rank)))
    size = optimise(problem, Iterate(a, weights, p, rounding), spare, np.intp(0))
    span = FreeSpan(spare.free[:size], np.zeros((size, size)), spare.basis[:size])
    for i in range(size):
        assign(span.triangle[i, i:], spare.triangle[i, i:])
    total, unsummed = 0.0, weights.copy()
    for i in range(count):
        total += abs(a[i]) * root[i]
        add_scaled(unsummed, -a[i], rows[i])
    for i in range(count):
        rounding[i] += truncation * total * root[i]
    drift = math.sqrt(dot(unsummed, unsummed)) + ROUNDING * total if rank else 0.0
    candidate = Candidate(lines, root, a, p, rounding)
    nearness = bounds.bound_of(drift, bounds.gap(candidate, zeros))
    if nearness.distance > 0:
        free = bounds.free_points(candidate, span.free)
        correction, shift = bounds.corrected(candidate, free, rows, span, truncation)
        nearness = bounds.better(nearness, bounds.bound_of(drift + correction, bounds.gap(candidate, shift)))
    distance, budget = nearness
    return a, p, rounding, weights, span.free, span.triangle, span.basis, drift, distance, budget


@inner
def _take(values: Array, points: Indices) -> Array:
    out = np.empty(len(points))
    for place, i in enumerate(points):
        out[place] = values[i]
    return out


@compiled
def fold_whole(
    full: Candidate, span: FreeSpan, drift: float, matrix: Array, precision: float, counts: Array, last: int
) -> tuple[Array, Array, Array, float]:
    """By the tableau, the folds of all points with a ≠ 0. The others get an error of 0.

    matrix: G (m, m);  counts: (m,). Returns predictions, errors, and the fold `last`'s a and D.
    """
    count, support = len(counts), full.a.nonzero()[0]
    patch = Patch(full, drift, Screen(np.empty(0), math.inf, 0.0, 0.0), precision, TOLERANCE)
    tableau = tableau_of(matrix, span.free, span.triangle)
    predictions, errors, last_a, last_distance = full.p.copy(), np.zeros(count), full.a.copy(), 0.0
    for start in range(0, len(support), BATCH):
        points = support[start : start + BATCH]
        shrink, outside = np.empty(len(points)), np.zeros(len(points))
        for fold, k in enumerate(points):
            shrink[fold] = 1 - 1 / counts[k]
        own = _take(full.root, points), _take(full.p, points), _take(full.rounding, points)
        batch = Batch(len(points) > 0, count, points, shrink, outside, own[0], own[1], own[2])
        out = trace(patch, tableau, batch, tableau.swept, matrix)
        for fold, k in enumerate(points):
            predictions[k], errors[k] = out.predictions[fold], out.errors[fold]
            if k == last:
                last_distance = out.distances[fold]
                assign(last_a, out.a[fold])
    return predictions, errors, last_a, last_distance
