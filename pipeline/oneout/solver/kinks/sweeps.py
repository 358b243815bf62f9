"""The tableau M after more sweeps. They are kept as a list of columns, so that M is shared by all folds.

A sweep on i takes from column j the multiple of column i that clears entry i, and starts that entry afresh.
So the listed columns are given a 0 at each point that is swept after them, and a new column is a plain sum
over the list. As M is symmetric, the multiple can also be read from entry j of column i. That is quicker,
but where M is ill-conditioned it leaves a larger residual.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from oneout.arrays import Array, Indices
from oneout.solver.compiled import fused
from oneout.solver.vectors import add_chosen, assign, dot

MOST_SWEEPS = 320  # beyond this, a refit is cheaper
SHORT = 16  # sweeps. Reading a longer list costs more than using it, so a quick pass makes three columns.
PLACES = (1 << 20) - 1  # a search keeps the place in the last bits of its key, so that it vectorises


class Sweeps(NamedTuple):
    """Room for t sweeps, on m points."""

    quick: bool  # whether to rely on symmetry, and to make columns ahead of their sweeps
    columns: Array  # filled from the top, (t, m); twice as many if it is quick
    used: Indices  # how many are, (1,)
    pivots: Indices  # which of them each sweep took, (t,)
    points: Indices  # (t,)
    inverses: Array  # of each pivot's own entry, (t,)
    cleared: Array  # for each sweep, what the earlier pivots held at its point, (t, t); none if it is quick
    multiples: Array  # of the pivots, in the columns that are being made, (3, t)
    latest: Indices  # each point's latest column, or −1, (m,)
    ages: Indices  # how many sweeps that column has seen, (m,)
    keys: Indices  # from the last search: the larger, the sooner that point may be swept, (m,)


@register_jitable
def room_for_sweeps(count: int, quick: bool) -> Sweeps:
    t, by_sweep, by_point = MOST_SWEEPS, np.empty((3, MOST_SWEEPS), np.intp), np.zeros((3, count), np.intp)
    return Sweeps(
        quick=quick,
        columns=np.empty((2 * t if quick else t, count)),
        used=by_sweep[0, :1],
        pivots=by_sweep[1],
        points=by_sweep[2],
        inverses=np.empty(t),
        cleared=np.empty((0 if quick else t, t)),
        multiples=np.empty((3, t)),
        latest=by_point[0],
        ages=by_point[1],
        keys=by_point[2],
    )


@fused
def forget(sweeps: Sweeps) -> None:
    sweeps.latest[:], sweeps.used[0] = -1, 0


@fused
def record(sweeps: Sweeps, count: int, j: int) -> None:
    """Add to `count` sweeps the one on j, whose column has just been made."""
    columns, pivot = sweeps.columns, sweeps.latest[j]
    for t in range(count):
        at = np.uintp(sweeps.pivots[t]), np.uintp(j)
        if not sweeps.quick:
            sweeps.cleared[count, t] = columns[at]
        columns[at] = 0.0
    sweeps.pivots[count], sweeps.points[count], sweeps.inverses[count] = pivot, j, 1 / columns[pivot, j]
    columns[pivot, j] = -1.0 if columns[pivot, j] > 0 else 1.0


@fused
def _new_column(sweeps: Sweeps, j: int, age: int) -> Array:
    sweeps.latest[j], sweeps.ages[j] = sweeps.used[0], age
    sweeps.used[0] += 1
    return sweeps.columns[sweeps.latest[j]]


@fused
def _prepare(sweeps: Sweeps, count: int, j: int, multiples: Array) -> Array:
    """The column of j. It has seen `count` sweeps once these multiples of those since its age are added."""
    columns, column, age = sweeps.columns, sweeps.columns[sweeps.latest[j]], np.uintp(sweeps.ages[j])
    for t in range(age, np.uintp(count)):
        i = np.uintp(sweeps.points[t])
        if sweeps.quick:
            entry = columns[np.uintp(sweeps.pivots[t]), np.uintp(j)]
        else:
            entry = column[i] + dot(multiples[age:t], sweeps.cleared[t, age:t])
        column[i], multiples[t] = 0.0, -entry * sweeps.inverses[t]
    sweeps.ages[j] = count
    return column


@fused
def _likeliest(sweeps: Sweeps) -> int:
    """Of the points that have no column. One must be left."""
    keys, latest, best = sweeps.keys, sweeps.latest, 0
    for i in range(len(keys)):
        best = max(best, (keys[i] & ~PLACES | i) if latest[i] < 0 else 0)
    return best & PLACES


@fused
def _add_to_three(u: Array, v: Array, w: Array, scales: Array, rows: Array, chosen: Indices) -> None:
    """`add_chosen` with each row of the scales, for a multiple of four rows."""
    for t in range(0, len(chosen), 4):
        a0, a1, a2, a3 = scales[0, t], scales[0, t + 1], scales[0, t + 2], scales[0, t + 3]
        b0, b1, b2, b3 = scales[1, t], scales[1, t + 1], scales[1, t + 2], scales[1, t + 3]
        c0, c1, c2, c3 = scales[2, t], scales[2, t + 1], scales[2, t + 2], scales[2, t + 3]
        e, f, g, h = rows[chosen[t]], rows[chosen[t + 1]], rows[chosen[t + 2]], rows[chosen[t + 3]]
        for i in range(len(u)):
            x0, x1, x2, x3 = e[i], f[i], g[i], h[i]
            u[i] += a0 * x0 + a1 * x1 + a2 * x2 + a3 * x3
            v[i] += b0 * x0 + b1 * x1 + b2 * x2 + b3 * x3
            w[i] += c0 * x0 + c1 * x1 + c2 * x2 + c3 * x3


@fused
def swept_column(sweeps: Sweeps, count: int, j: int, tableau: Array) -> Array:
    """Column j of the tableau after `count` sweeps."""
    quick, columns, used, pivots, points, _, _, multiples, latest, ages, _ = sweeps
    if latest[j] < 0:
        assign(_new_column(sweeps, j, 0), tableau[j])
        if quick and count > SHORT and used[0] + 2 < min(MOST_SWEEPS, len(latest)):
            fours = count - count % 4
            u = _prepare(sweeps, fours, j, multiples[0])
            for row in (1, 2):
                other = _likeliest(sweeps)
                assign(_new_column(sweeps, other, 0), tableau[other])
                _prepare(sweeps, fours, other, multiples[row])
            _add_to_three(u, columns[used[0] - 2], columns[used[0] - 1], multiples, columns, pivots[:fours])
    elif points[ages[j]] == j:  # its own sweep makes it a multiple of itself, as it would a unit vector
        own, column = columns[latest[j], j], _new_column(sweeps, j, ages[j])
        column[:] = 0.0
        column[j] = own
    age = ages[j]
    column = _prepare(sweeps, count, j, multiples[0])
    add_chosen(column, multiples[0, age:], columns, pivots[age:count])
    return column
