"""The matrix of a Newton step, on the features or, if there are none, on the points that have curvature.

The shapes are those of `residuals`.
"""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import compiled, inner
from oneout.solver.methods.precise.residuals import Space
from oneout.solver.precision import EPS
from oneout.solver.vectors import add_scaled, assign, dot

STALE = 0.05  # the Hessian is factorised again once a curvature has changed by this share
SQUARABLE = 2e13  # beyond this h·K(x, x), forming the Hessian would lose its identity in rounding
MENDABLE = 1e11  # beyond this h·K(x, x), taking a point out of the factor would leave mostly rounding
ROWS_AN_UPDATE = 16  # an update of the factor costs as much as this many rows of a new factorisation
STAGGER = 8  # rows that are a power of 2 apart would evict each other from the cache
FLAT = 1e-40  # a smaller curvature counts as none, so that dividing by its root is safe


class Hessian(NamedTuple):
    """lower·lowerᵀ = I + Φᵀ·h·Φ. Without features it is I + √h·G·√h on the curved points, at the top left."""

    lower: Array  # (r, r) or (m, m), with STAGGER unused columns
    curvature: Array  # h, (m,)

    @classmethod
    def flat(cls, space: Space) -> "Hessian":
        count, rank = space.features.shape
        return cls(np.eye(size := rank or count, size + STAGGER), np.zeros(count))


@inner
def _curved(curvature: Array) -> tuple[Indices, Array]:
    """The points that have curvature, and its roots there."""
    points, roots, found = np.empty(len(curvature), np.intp), np.empty(len(curvature)), 0
    for i in range(len(curvature)):
        points[found], roots[found] = i, math.sqrt(curvature[i])
        found += curvature[i] > FLAT
    return points[:found], roots[:found]


@inner
def refresh(space: Space, curvature: Array, hessian: Hessian) -> None:
    """Bring the factor close enough to this curvature: as it is, by a few updates, or anew."""
    space, curvature, hessian = borrowed((space, curvature, hessian))
    (count, rank), (lower, old), root = space.features.shape, hessian, space.root
    stale, changed = np.empty(count, np.intp), 0
    for i in range(count):
        matters, stale[changed] = abs(curvature[i] - old[i]) * root[i] ** 2 * count > STALE, i
        changed += matters & (abs(curvature[i] - old[i]) > STALE * old[i])
    if not changed or (rank and _mended(space, curvature, hessian, stale[:changed])):
        return
    assign(old, curvature)
    if not rank:
        points, roots = _curved(curvature)
        moment = np.empty((len(points), len(points)))
        for j in range(len(points)):
            for i in range(j, len(points)):
                moment[j, i] = roots[j] * space.matrix[points[j], np.uintp(points[i])] * roots[i]
        _factorise(moment, lower)
        return
    scaled, held, stiffest = np.empty((count, rank)), 0, 0.0
    for i in range(count):
        if curvature[i] > 0:
            factor, source, target = math.sqrt(curvature[i]), space.features[i], scaled[held]
            for j in range(rank):
                target[j] = factor * source[j]
            held, stiffest = held + 1, max(stiffest, curvature[i] * root[i] ** 2)
    if stiffest > SQUARABLE:
        _factorise_rows(scaled[:held], lower)
        return
    _factorise(np.dot(scaled[:held].T, scaled[:held]) if held else np.zeros((rank, rank)), lower)


@inner
def _mended(space: Space, curvature: Array, hessian: Hessian, points: Indices) -> bool:
    """Update the factor on features for these points, if that is cheap and safe. If not, it may be spoilt."""
    old, rows, stiffest = hessian.curvature, len(hessian.lower), 0.0
    for i in range(len(old)):
        rows += curvature[i] > 0
        stiffest = max(stiffest, max(curvature[i], old[i]) * space.root[i] ** 2)
    if len(points) * ROWS_AN_UPDATE > rows or stiffest > MENDABLE:
        return False
    for i in points:
        if not add_outer(hessian.lower, curvature[i] - old[i], space.features[i]):
            return False
        old[i] = curvature[i]
    return True


@compiled
def add_outer(lower: Array, weight: float, row: Array) -> bool:
    """lower·lowerᵀ += weight·row·rowᵀ in place, unless the sum is not positive definite. Says whether it is.

    With u = lower⁻¹·row and t_j = 1/weight + Σ_(i<j) u_i², the factor of I + weight·u·uᵀ has
    d_j = √(t_(j+1) / t_j) on its diagonal, and u_i·β_j below it, where β_j = u_j / (t_j·d_j).
    """
    lower, row = borrowed((lower, row))
    rank, t = len(row), 1 / weight
    u, d, beta = np.empty(rank), np.empty(rank), np.empty(rank)
    for j in range(rank):
        u[j] = (row[j] - dot(lower[j, :j], u[:j])) / lower[j, j]
        square = (t + u[j] ** 2) / t
        if not square > 0:
            return False
        d[j] = math.sqrt(square)
        beta[j], t = u[j] / (t * d[j]), t + u[j] ** 2
    for i in range(rank):
        after = 0.0  # Σ_(k>j) lower_ik·u_k
        for j in range(i, -1, -1):
            entry = lower[i, j]
            lower[i, j] = entry * d[j] + beta[j] * after
            after += entry * u[j]
    return True


@inner
def _factorise(moment: Array, lower: Array) -> None:
    """lower·lowerᵀ = I + moment. It goes by columns, since a column's entries do not wait for each other."""
    moment, lower = borrowed((moment, lower))
    for j in range(len(moment)):
        # A pivot that is lost in rounding is raised, which only shortens a step.
        head = lower[j, :j]
        lower[j, j] = math.sqrt(1 + max(moment[j, j] - dot(head, head), 4 * EPS * moment[j, j]))
        fours = j + 1 + (len(moment) - j - 1) % 4
        for i in range(j + 1, fours):
            lower[i, j] = (moment[j, i] - dot(head, lower[i])) / lower[j, j]
        for i in range(fours, len(moment), 4):  # four rows share each load of the head
            first = second = third = fourth = 0.0
            for k in range(j):
                first, second = first + head[k] * lower[i, k], second + head[k] * lower[i + 1, k]
                third, fourth = third + head[k] * lower[i + 2, k], fourth + head[k] * lower[i + 3, k]
            for row, total in ((i, first), (i + 1, second), (i + 2, third), (i + 3, fourth)):
                lower[row, j] = (moment[j, row] - total) / lower[j, j]


@inner
def _factorise_rows(rows: Array, lower: Array) -> None:
    """lower·lowerᵀ = I + rowsᵀ·rows, by Gram–Schmidt on [rows; I], which does not square the condition."""
    count, rank = rows.shape
    columns = np.zeros((rank, count + rank))
    for j in range(rank):
        for i in range(count):
            columns[j, i] = rows[i, j]
        columns[j, count + j] = 1.0
        for k in range(j):
            lower[j, k] = dot(columns[k], columns[j]) / lower[k, k]
            add_scaled(columns[j], -lower[j, k] / lower[k, k], columns[k])
        lower[j, j] = math.sqrt(dot(columns[j], columns[j]))


@inner
def _substitute(lower: Array, x: Array) -> None:
    """x ← (lower·lowerᵀ)⁻¹x"""
    lower, x = borrowed((lower, x))
    for i in range(len(x)):
        x[i] = (x[i] - dot(lower[i, :i], x[:i])) / lower[i, i]
    for i in range(len(x) - 1, -1, -1):
        x[i] /= lower[i, i]
        add_scaled(x[:i], -x[i], lower[i, :i])


@inner
def solve_with(space: Space, hessian: Hessian, x: Array) -> None:
    """x ← (I + Φᵀ·h·Φ)⁻¹x, or without features (I + h·G)⁻¹x."""
    if space.features.shape[1]:
        _substitute(hessian.lower, x)
        return
    points, roots = _curved(hessian.curvature)
    right = np.empty(len(points))
    for place, i in enumerate(points):
        right[place], x[i] = x[i] / roots[place], 0.0
    for place, i in enumerate(points):
        right[place] -= roots[place] * dot(space.matrix[i], x)
    _substitute(hessian.lower, right)
    for place, i in enumerate(points):
        x[i] = roots[place] * right[place]
