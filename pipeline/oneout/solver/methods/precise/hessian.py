"""The matrix of a Newton step, on the features or, if there are none, on the points that have curvature.

The shapes are those of `residuals`.
"""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import compiled, fused, inner
from oneout.solver.grams.dense import Dense
from oneout.solver.methods.precise.residuals import Space
from oneout.solver.precision import EPS
from oneout.solver.vectors import add_scaled, assign, dot, multiply

STALE = 0.05  # the Hessian is factorised again once a curvature has changed by this share
SQUARABLE = 2e13  # beyond this h·K(x, x), forming the Hessian would lose its identity in rounding
MENDABLE = 1e11  # beyond this h·K(x, x), taking a point out of the factor would leave mostly rounding
ROWS_AN_UPDATE = 16  # an update of the factor costs as much as this many rows of a new factorisation
STAGGER = 8  # rows that are a power of 2 apart would evict each other from the cache
FLAT = 1e-40  # a smaller curvature counts as none, so that dividing by its root is safe
SOFT = 1e4  # up to this h·K(x, x), a point's curvature can be shared and taken back with little rounding


class Hessian(NamedTuple):
    """lower·lowerᵀ = I + Φᵀ·h·Φ.

    Without features, the folds may share a curvature W, and each then factorises only what differs from it:
    lower·J·lowerᵀ = J + √|d|·S·√|d| at the top left, on the points where d = h − W has a sign J.
    """

    lower: Array  # (r, r) or (m, m), with STAGGER unused columns
    curvature: Array  # h, (m,)
    shared: Array  # W, (m,)
    response: Array  # S = (G⁻¹ + W)⁻¹, (m, m); unused on features

    @classmethod
    def flat(cls, space: Space) -> "Hessian":
        count, rank = space.features.shape
        return cls(
            np.eye(size := rank or count, size + STAGGER), np.zeros(count), np.zeros(count), space.matrix
        )

    def for_folds(self, space: Space) -> "Hessian":
        """One that shares the curvature of this one's soft points. May raise `LinAlgError`."""
        shared = np.where(self.curvature * space.root**2 < SOFT, self.curvature, 0.0)
        response = Dense(space.matrix).response(shared).as_matrix()
        return Hessian(self.lower, shared, shared, np.ascontiguousarray(response))


@inner
def copy_into(target: Hessian, source: Hessian, space: Space) -> None:
    assign(target.curvature, source.curvature)
    for i in range(space.features.shape[1] or len(_apart(source)[0])):
        assign(target.lower[i, : i + 1], source.lower[i])


@inner
def _apart(hessian: Hessian) -> tuple[Indices, Array, Array]:
    """The points whose curvature is not the shared one, with √|d| and the sign of d."""
    count, found = len(hessian.curvature), 0
    points, roots, signs = np.empty(count, np.intp), np.empty(count), np.empty(count)
    for i in range(count):
        d = hessian.curvature[i] - hessian.shared[i]
        points[found], roots[found], signs[found] = i, math.sqrt(abs(d)), math.copysign(1.0, d)
        found += abs(d) > FLAT
    return points[:found], roots[:found], signs[:found]


@fused
def _differs(space: Space, i: int, new: float, old: float) -> bool:
    return (abs(new - old) * space.root[i] ** 2 * len(space.y) > STALE) & (abs(new - old) > STALE * old)


@inner
def refresh(space: Space, curvature: Array, hessian: Hessian) -> None:
    """Bring the factor close enough to this curvature: as it is, by a few updates, or anew."""
    space, curvature, hessian = borrowed((space, curvature, hessian))
    (count, rank), (lower, old, shared, response), root = space.features.shape, hessian, space.root
    stale, changed = np.empty(count, np.intp), 0
    for i in range(count):
        stale[changed] = i
        changed += _differs(space, i, curvature[i], old[i])
    if not changed or (rank and _mended(space, curvature, hessian, stale[:changed])):
        return
    assign(old, curvature)
    if not rank:
        for i in range(count):
            if shared[i] and not _differs(space, i, curvature[i], shared[i]):
                old[i] = shared[i]
        points, roots, signs = _apart(hessian)
        moment = np.empty((len(points), len(points)))
        for j in range(len(points)):
            for i in range(j, len(points)):
                moment[j, i] = roots[j] * response[points[j], np.uintp(points[i])] * roots[i]
        _factorise(moment, signs, lower)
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
    moment = np.dot(scaled[:held].T, scaled[:held]) if held else np.zeros((rank, rank))
    _factorise(moment, np.ones(rank), lower)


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
def _factorise(moment: Array, signs: Array, lower: Array) -> None:
    """lower·J·lowerᵀ = J + moment, for the signs J. By columns, whose entries do not wait for each other."""
    moment, signs, lower = borrowed((moment, signs, lower))
    size = len(moment)
    head, column = np.empty(size), np.empty(size)
    for j in range(size):
        for k in range(j):
            head[k] = signs[k] * lower[j, k]
        multiply(lower[j:size], head[:j], column)
        # A pivot that is lost in rounding is raised, which only shortens a step.
        rest, floor = moment[j, j] - column[0], 4 * EPS * moment[j, j]
        lower[j, j] = math.sqrt(1 + max(rest, floor) if signs[j] > 0 else max(1 - rest, floor))
        for i in range(j + 1, size):
            lower[i, j] = (moment[j, i] - column[i - j]) / (signs[j] * lower[j, j])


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
def _substitute(lower: Array, signs: Array, x: Array) -> None:
    """x ← (lower·J·lowerᵀ)⁻¹x, where J = I if there are no signs."""
    lower, signs, x = borrowed((lower, signs, x))
    for i in range(len(x)):
        x[i] = (x[i] - dot(lower[i, :i], x[:i])) / lower[i, i]
    for i in range(len(signs)):
        x[i] *= signs[i]
    for i in range(len(x) - 1, -1, -1):
        x[i] /= lower[i, i]
        add_scaled(x[:i], -x[i], lower[i, :i])


@inner
def solve_with(space: Space, hessian: Hessian, x: Array) -> None:
    """x ← (I + Φᵀ·h·Φ)⁻¹x, or without features (I + h·G)⁻¹x, which is (I − W·S)·(I + d·S)⁻¹x."""
    if space.features.shape[1]:
        _substitute(hessian.lower, x[:0], x)
        return
    (points, roots, signs), (lower, _, shared, response) = _apart(hessian), hessian
    right = np.empty(len(points))
    for place, i in enumerate(points):
        right[place], x[i] = signs[place] * x[i] / roots[place], 0.0
    for place, i in enumerate(points):
        right[place] -= roots[place] * dot(response[i], x)
    _substitute(lower, signs, right)
    for place, i in enumerate(points):
        x[i] = roots[place] * right[place]
    load = x.copy()
    for i in range(len(x)):
        if shared[i]:
            x[i] -= shared[i] * dot(response[i], load)
