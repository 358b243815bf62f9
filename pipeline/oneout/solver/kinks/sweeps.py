"""The tableau M after more sweeps. They are kept as a list of columns, so that M is shared by all folds.

A sweep on i takes a multiple of column i from column j. As M is symmetric, entry j of column i gives that
multiple. The sweep also starts entry i of every column afresh, so the list holds 0 at points that were swept
later. A new column is then a plain sum over the list.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from oneout.arrays import Array, Indices
from oneout.solver.compiled import fused
from oneout.solver.vectors import add_chosen

MOST_SWEEPS = 320  # beyond this, a refit is cheaper
LONG = 16  # sweeps. Reading a longer list costs more than using it, so one pass then makes three columns.
PLACES = (1 << 20) - 1  # a search keeps the place in the last bits of its key, so that it vectorises


class Sweeps(NamedTuple):
    """Room for t sweeps, on m points."""

    columns: Array  # (2t, m), used from the top
    used: Indices  # (1,)
    pivots: Indices  # which of the columns each sweep took, (t,)
    points: Indices  # (t,)
    inverses: Array  # of each pivot's own entry, (t,)
    multiples: Array  # of the pivots, in the columns that are being made, (3, t)
    latest: Indices  # each point's latest column, or −1, (m,)
    ages: Indices  # how many sweeps that column has seen, (m,)
    keys: Indices  # of the last search: the larger, the sooner that point may be swept, (m,)


@register_jitable
def room_for_sweeps(count: int) -> Sweeps:
    t, by_sweep, by_point = MOST_SWEEPS, np.empty((3, MOST_SWEEPS), np.intp), np.zeros((3, count), np.intp)
    return Sweeps(
        np.empty((2 * t, count)),
        by_sweep[0, :1],
        by_sweep[1],
        by_sweep[2],
        np.empty(t),
        np.empty((3, t)),
        by_point[0],
        by_point[1],
        by_point[2],
    )


@fused
def forget(sweeps: Sweeps) -> None:
    sweeps.latest[:], sweeps.used[0] = -1, 0


@fused
def record(sweeps: Sweeps, count: int, j: int) -> None:
    """Add to `count` sweeps the one on j, whose column has just been made."""
    columns, pivot = sweeps.columns, sweeps.latest[j]
    for t in range(count):
        columns[np.uintp(sweeps.pivots[t]), np.uintp(j)] = 0.0
    sweeps.pivots[count], sweeps.points[count], sweeps.inverses[count] = pivot, j, 1 / columns[pivot, j]
    columns[pivot, j] = -1.0 if columns[pivot, j] > 0 else 1.0


@fused
def _begin(sweeps: Sweeps, j: int, age: int, scale: float, source: Array) -> None:
    """Start a new column for j."""
    column = sweeps.columns[sweeps.used[0]]
    for i in range(len(column)):
        column[i] = scale * source[i]
    sweeps.latest[j], sweeps.ages[j] = sweeps.used[0], age
    sweeps.used[0] += 1


@fused
def _prepare(sweeps: Sweeps, count: int, j: int, multiples: Array) -> Array:
    """The column of j, which is up to date once these multiples of the pivots since its age are added."""
    columns, column = sweeps.columns, sweeps.columns[sweeps.latest[j]]
    for t in range(np.uintp(sweeps.ages[j]), np.uintp(count)):
        column[np.uintp(sweeps.points[t])] = 0.0
        multiples[t] = -columns[np.uintp(sweeps.pivots[t]), np.uintp(j)] * sweeps.inverses[t]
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
def make_column(sweeps: Sweeps, count: int, j: int, tableau: Array) -> None:
    """Make the latest column of j the one after `count` sweeps of the tableau."""
    columns, used, pivots, points, inverses, multiples, latest, ages, _ = sweeps
    if latest[j] < 0:
        _begin(sweeps, j, 0, 1.0, tableau[j])
        if count > LONG and used[0] + 2 < min(MOST_SWEEPS, len(latest)):
            fours = count - count % 4
            u = _prepare(sweeps, fours, j, multiples[0])
            for row in (1, 2):
                other = _likeliest(sweeps)
                _begin(sweeps, other, 0, 1.0, tableau[other])
                _prepare(sweeps, fours, other, multiples[row])
            _add_to_three(u, columns[used[0] - 2], columns[used[0] - 1], multiples, columns, pivots[:fours])
    elif points[ages[j]] == j:  # it is a pivot, and its own sweep only scales it
        _begin(sweeps, j, ages[j] + 1, abs(inverses[ages[j]]), columns[latest[j]])
    age = ages[j]
    add_chosen(_prepare(sweeps, count, j, multiples[0]), multiples[0, age:], columns, pivots[age:count])
