"""The tableau M after more sweeps. They are kept as a list of columns, so that M is shared by all folds."""

from typing import Any, NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import fused, inner, scalar
from oneout.solver.vectors import add_scaled, assign

Four = tuple[Any, Any, Any, Any]


class Sweeps(NamedTuple):
    """Room for t sweeps, on m points."""

    pivots: Array  # the column of each, as it was just before, (t, m)
    points: Indices  # (t,)
    signs: Array  # +1 if the point became free, and −1 if it left its kink, (t,)


@fused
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
def swept_column(sweeps: Sweeps, count: int, j: int, first: Array, column: Array) -> None:
    """Fill column j after `count` sweeps, from the `first` that it was.

    Four sweeps go over the column at once. They meet only at their own points, which are worked out first.
    """
    (pivots, points, signs), first, column = borrowed((sweeps, first, column))
    start = count
    while start and points[start - 1] != j:
        start -= 1
    assign(column, pivots[start - 1] if start else first)
    fours = start + (count - start) % 4
    for t in range(max(start - 1, 0), fours):
        _sweep(column, t < start, pivots[t], points[t], signs[t])
    for t in range(fours, count, 4):
        at = np.uintp(points[t]), np.uintp(points[t + 1]), np.uintp(points[t + 2]), np.uintp(points[t + 3])
        e, f, g, h = pivots[t], pivots[t + 1], pivots[t + 2], pivots[t + 3]
        entries = column[at[0]], column[at[1]], column[at[2]], column[at[3]]
        a, entries = _swept_entries(entries, at, 0, e, signs[t])
        b, entries = _swept_entries(entries, at, 1, f, signs[t + 1])
        c, entries = _swept_entries(entries, at, 2, g, signs[t + 2])
        d, entries = _swept_entries(entries, at, 3, h, signs[t + 3])
        for i in range(len(column)):
            column[i] -= a * e[i] + b * f[i] + c * g[i] + d * h[i]
        column[at[0]], column[at[1]], column[at[2]], column[at[3]] = entries
