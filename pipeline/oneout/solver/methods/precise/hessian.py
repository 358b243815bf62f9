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
from oneout.solver.signed import FLAT, STAGGER, append_row, delete_row, factorise, substitute
from oneout.solver.vectors import add_chosen, add_scaled, assign, dot

STALE = 0.05  # the Hessian is factorised again once a curvature has changed by this share
SQUARABLE = 2e13  # beyond this h·K(x, x), forming the Hessian would lose its identity in rounding
MENDABLE = 1e11  # beyond this h·K(x, x), taking a point out of the factor would leave mostly rounding
ROWS_AN_UPDATE = 16  # an update of the factor costs as much as this many rows of a new factorisation
ROWS_A_REPLACEMENT = 10  # the same for a factor on points
SOFT = 1e4  # up to this h·K(x, x), a point's curvature can be shared and taken back with little rounding


class Hessian(NamedTuple):
    """lower·lowerᵀ = I + Φᵀ·h·Φ.

    Without features, the folds may share a curvature W, and each then factorises only what differs from it:
    lower·J·lowerᵀ = J + √|d|·S·√|d| at the top left, on the points where d = h − W has a sign J.
    """

    lower: Array  # (r, r) or (m, m), with STAGGER unused columns
    curvature: Array  # h, (m,)
    place: Indices  # each point's row of `lower`, or −1, (m,); unused on features
    shared: Array  # W, (m,)
    response: Array  # S = (G⁻¹ + W)⁻¹, (m, m); unused on features

    @classmethod
    def flat(cls, space: Space) -> "Hessian":
        count, rank = space.features.shape
        lower = np.eye(size := rank or count, size + STAGGER)
        return cls(lower, np.zeros(count), np.full(count, -1), np.zeros(count), space.matrix)

    def for_folds(self, space: Space) -> "Hessian":
        """One that shares the curvature of this one's soft points. May raise `LinAlgError`."""
        shared = np.where(self.curvature * space.root**2 < SOFT, self.curvature, 0.0)
        response = Dense(space.matrix).response(shared).as_matrix()
        return Hessian(self.lower, shared, np.full(len(shared), -1), shared, np.ascontiguousarray(response))


@inner
def copy_into(target: Hessian, source: Hessian, space: Space) -> None:
    for i in range(len(source.place)):
        target.curvature[i], target.place[i] = source.curvature[i], source.place[i]
    for i in range(space.features.shape[1] or len(_apart(source)[0])):
        assign(target.lower[i, : i + 1], source.lower[i])


@inner
def _apart(hessian: Hessian) -> tuple[Indices, Array, Array]:
    """The points whose curvature is not the shared one, with √|d| and the sign of d."""
    count, found = len(hessian.curvature), 0
    points, roots, signs = np.empty(count, np.intp), np.empty(count), np.empty(count)
    for i, row in enumerate(hessian.place):
        if row >= 0:
            d, found = hessian.curvature[i] - hessian.shared[i], found + 1
            points[row], roots[row], signs[row] = i, math.sqrt(abs(d)), math.copysign(1.0, d)
    return points[:found], roots[:found], signs[:found]


@fused
def _differs(space: Space, i: int, new: float, old: float) -> bool:
    return (abs(new - old) * space.root[i] ** 2 * len(space.y) > STALE) & (abs(new - old) > STALE * old)


@inner
def refresh(space: Space, curvature: Array, hessian: Hessian) -> None:
    """Bring the factor close enough to this curvature: as it is, by a few updates, or anew."""
    space, curvature, hessian = borrowed((space, curvature, hessian))
    (count, rank), lower, old, root = space.features.shape, hessian.lower, hessian.curvature, space.root
    stale, changed = np.empty(count, np.intp), 0
    for i in range(count):
        stale[changed] = i
        changed += _differs(space, i, curvature[i], old[i])
    if not changed or (rank and _mended(space, curvature, hessian, stale[:changed])):
        return
    if not rank:
        if not _replaced(space, curvature, hessian, stale[:changed]):
            _factorise_points(space, curvature, hessian)
        return
    assign(old, curvature)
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
    factorise(moment, np.ones(rank), lower)


@fused
def _adopt(space: Space, curvature: Array, hessian: Hessian, i: int) -> bool:
    """Note the curvature of point i, or the shared one if that will do. Says whether the point is apart."""
    shared = hessian.shared[i]
    hessian.curvature[i] = shared if shared and not _differs(space, i, curvature[i], shared) else curvature[i]
    return abs(hessian.curvature[i] - shared) > FLAT


@inner
def _factorise_points(space: Space, curvature: Array, hessian: Hessian) -> None:
    (lower, _, place, _, response), size = hessian, 0
    for i in range(len(place)):
        place[i] = size if _adopt(space, curvature, hessian, i) else -1
        size += place[i] >= 0
    points, roots, signs = _apart(hessian)
    moment = np.empty((size, size))
    for j in range(size):
        for i in range(j, size):
            moment[j, i] = roots[j] * response[points[j], np.uintp(points[i])] * roots[i]
    factorise(moment, signs, lower)


@inner
def _replaced(space: Space, curvature: Array, hessian: Hessian, stale: Indices) -> bool:
    """Give these points new rows of the factor, if that is cheap and safe. If not, it may be spoilt."""
    lower, _, place, _, response = hessian
    points, roots, signs = _apart(hessian)
    size = len(points)
    if len(stale) * ROWS_A_REPLACEMENT > size:
        return False
    for i in stale:
        row = place[i]
        if row >= 0:
            if not delete_row(lower, signs[:size], row):
                return False
            place[i], size = -1, size - 1
            for j in range(row, size):
                points[j], signs[j], place[points[j + 1]] = points[j + 1], signs[j + 1], j
    for i in stale:
        if _adopt(space, curvature, hessian, i):
            place[i] = size
            points, roots, signs = _apart(hessian)
            for j in range(size + 1):
                lower[size, j] = roots[size] * response[i, points[j]] * roots[j]
            append_row(lower, signs)
            size += 1
    return True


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
def solve_with(space: Space, hessian: Hessian, x: Array, move: Array) -> None:
    """x ← (I + Φᵀ·h·Φ)⁻¹x and move ← Φ·x. Without features, x ← (I + h·G)⁻¹x and move ← G·x.

    There, with the load u = (I + d·S)⁻¹x, the move is S·u and x is u − W·S·u.
    """
    space, hessian, x, move = borrowed((space, hessian, x, move))
    if space.features.shape[1]:
        substitute(hessian.lower, x[:0], x)
        np.dot(space.features, x, move)
        return
    (points, roots, signs), (lower, _, place, shared, response) = _apart(hessian), hessian
    others, load, found = np.empty(len(x), np.intp), np.empty(len(x)), 0
    for i in range(len(x)):
        others[found], load[found], move[i] = i, x[i], 0.0
        found += (place[i] < 0) & (x[i] != 0)
    add_chosen(move, load, response, others[:found])
    for row, i in enumerate(points):
        load[row] = signs[row] * x[i] / roots[row] - roots[row] * move[i]
    substitute(lower, signs, load[: len(points)])
    for row, i in enumerate(points):
        x[i] = load[row] = roots[row] * load[row]
    add_chosen(move, load, response, points)
    for i in range(len(x)):
        x[i] -= shared[i] * move[i]
