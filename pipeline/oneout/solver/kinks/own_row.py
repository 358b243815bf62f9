"""Lemma 7.3: the error of one prediction, through its own row of the Gram matrix.

Write φ_k = Σ λ_i·φ_i + ψ over the free points. Those are pinned to their kinks, so only ψ sees the whole
distance from the exact fit. Any weights λ give a true bound.
"""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import inner
from oneout.solver.kinks.bounds import Candidate, Free, Nearness
from oneout.solver.kinks.folds import Patch, Route, screened_norm
from oneout.solver.kinks.polyline import plateau
from oneout.solver.kinks.span import backward, rotate
from oneout.solver.precision import ROUNDING
from oneout.solver.vectors import add_chosen, add_scaled, assign, dot

MOST_DAMPING = 1e100  # stands for infinity at a point without room


class Split(NamedTuple):
    """φ_k = Σ λ_i·φ_i + ψ"""

    weights: Array  # λ, (f,)
    values: Array  # bounds on |ψ(x_i)| on the patch, (m,)
    norm: float  # a bound on ‖ψ‖
    screened: float  # the same in the screen's norm


@inner
def split(
    patch: Patch,
    rows: Array,
    rank: int,
    row: Array,
    own_root: float,
    free: Indices,
    weights: Array,
    known: Array,
) -> Split:
    """ψ = row − λᵀ·rows[F], with its rounding.

    rows: Φ (m, rank), or G (m, m) if rank = 0;  row: the same for point k;  free, weights: (f,)
    known: λᵀ·rows[F], or empty
    """
    root, rest, scale = patch.fit.root, row.copy(), own_root
    if len(known):
        add_scaled(rest, -1.0, known)
    else:
        add_chosen(rest, np.negative(weights), rows, free)
    for place, i in enumerate(free):
        scale += abs(weights[place]) * root[i]
    noise, values = patch.precision * scale, np.empty(len(root))
    if rank:
        squared = (math.sqrt(dot(rest, rest)) + ROUNDING * scale) ** 2 + (
            patch.precision - ROUNDING
        ) * scale**2
    else:
        squared = own_root**2 + 2 * noise * scale
        for place, i in enumerate(free):
            squared -= weights[place] * (row[i] + rest[i])
    for i in range(len(root)):
        values[i] = abs(dot(rows[i], rest) if rank else rest[i]) + 2 * noise * root[i]
    screened = screened_norm(patch.screen, squared, values, root, noise)
    return Split(weights, values, math.sqrt(max(squared, 0.0)), screened)


@inner
def error(patch: Patch, candidate: Candidate, drift: float, free: Free, parts: Split, way: Route) -> float:
    """A bound on |f(x_k) − f*(x_k)|.

    ⟨ψ, f − f*⟩ is bounded twice: by the distance, and by how far each coefficient can be from its own.
    """
    lines, _, a, p, rounding = candidate
    distance, budget = way.bound
    pinned = lever = 0.0
    for i, weight in enumerate(parts.weights):
        pinned += abs(weight) * free.miss[i]
        if weight != 0:
            lever = max(lever, abs(weight) / free.room[i])
    by_distance = lever * budget + parts.norm * distance
    give = min(patch.screen.mass, budget / -way.beyond) if way.beyond < 0 else patch.screen.mass
    loose = parts.norm * drift + give * parts.screened
    for i in range(len(a)):
        below, above = plateau(lines, i, a[i])
        slack = min(p[i] - below, above - p[i]) - rounding[i] - abs(way.shift[i])
        width = lines.high[i] - lines.low[i]
        if width * slack > budget:
            lever = max(lever, parts.values[i] / slack)
        else:
            loose += width * parts.values[i]
    total = pinned + min(by_distance, lever * budget + loose)
    return total if total >= 0 else math.inf


@inner
def damped_weights(triangle: Array, column: Array, free: Free, bound: Nearness) -> Array:
    """λ = argmin ‖R·λ − column‖² + Σ (d_i·λ_i)², where d_i prices λ_i as the lemma does.

    It avoids free points that have little room, or that nearly repeat others.
    triangle: R (f, f);  column: R⁻ᵀ·G_Fk (f,)
    """
    size = len(free.points)
    work, extra = np.empty((size, size + 1)), np.empty(size + 1)
    for i in range(size):
        assign(work[i, i:size], triangle[i, i:size])
        work[i, size] = column[i]
    for i in range(size):
        price = (free.miss[i] + bound.budget / free.room[i]) / bound.distance
        for j in range(size + 1):
            extra[j] = 0.0
        extra[i] = price if price < MOST_DAMPING else MOST_DAMPING
        for j in range(i, size):
            length = math.sqrt(work[j, j] ** 2 + extra[j] ** 2)
            rotate(work[j, j:], extra[j:], work[j, j] / length, extra[j] / length)
    for i in range(size):
        extra[i] = work[i, size]
    backward(work, size, extra)
    for i in range(size):
        extra[i] *= free.room[i] > 0
    return extra[:size]
