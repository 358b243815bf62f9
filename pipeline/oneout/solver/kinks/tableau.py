"""The tableau M: G swept on the f free points F. N are the other points.

    M = [ −G_FF⁻¹        G_FF⁻¹·G_FN             ]
        [ G_NF·G_FF⁻¹    G_NN − G_NF·G_FF⁻¹·G_FN ]

A change in the coefficient of a point j in N moves x by column j, where x_i is −a_i on F and p_i on N.
Columns are stored as rows. Each comes from two triangular solves, so its residual is at rounding.
"""

from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices, Mask
from oneout.solver.compiled import compiled, inner
from oneout.solver.kinks.span import substitute
from oneout.solver.vectors import assign

PANEL = 64  # columns of M that are made at a time, so that their temporaries are small


class Tableau(NamedTuple):
    matrix: Array  # G on the patch, (m, m)
    swept: Array  # M, (m, m)
    free: Indices  # F, (f,)
    others: Indices  # N, (m − f,)
    is_free: Mask  # (m,)
    free_rows: Array  # of G, (f, m)
    triangle: Array  # R with G_FF = RᵀR, (f, f)
    half: Array  # R⁻ᵀ·G_FN, (f, m − f)
    lebesgue: Array  # ‖G_FF⁻¹·G_Fi‖₁ for i in N, (m,)
    inverse_norm: float  # a bound on ‖G_FF⁻¹‖


@inner
def _halves(triangle: Array, free: Indices, rows: Array, chosen: Indices) -> Array:
    """R⁻ᵀ·G_Fk, (f, b), for the b points k whose rows of G are chosen."""
    half = np.empty((len(free), len(chosen)))
    for place, k in enumerate(chosen):
        for i, j in enumerate(free):
            half[i, place] = rows[k, j]
    substitute(triangle, half, True)
    return half


@inner
def _fill(columns: Array, rows: Array, chosen: Indices, own_half: Array, tableau: Tableau) -> None:
    """The chosen columns of M, for points that are not free. Their `own_half` becomes G_FF⁻¹·G_Fk.

    columns, rows: (·, m), with the same numbering;  own_half: (f, chosen)
    """
    seen, free, others = np.dot(own_half.T, tableau.half), tableau.free, tableau.others
    substitute(tableau.triangle, own_half, False)
    for place, k in enumerate(chosen):
        column, row = columns[k], rows[k]
        for i, j in enumerate(free):
            column[j] = own_half[i, place]
        for i in range(len(others)):
            j = np.uintp(others[i])
            column[j] = row[j] - seen[place, i]


@compiled
def tableau_of(matrix: Array, free: Indices, triangle: Array) -> Tableau:
    """matrix: G (m, m);  free: (f,);  triangle: R (f, f)"""
    size, count = len(free), len(matrix)
    is_free, free_rows, inverse = np.zeros(count, np.bool_), np.empty((size, count)), np.zeros((size, size))
    for i, j in enumerate(free):
        is_free[j], inverse[i, i] = True, 1
        assign(free_rows[i], matrix[j])
    others, found = np.empty(count - size, np.intp), 0
    for j in range(count):
        if not is_free[j]:
            others[found], found = j, found + 1
    substitute(triangle, inverse, True)
    substitute(triangle, inverse, False)
    swept, lebesgue, trace, largest = np.empty((count, count)), np.zeros(count), 0.0, 0.0
    for place, j in enumerate(free):
        total = 0.0
        for other, i in enumerate(free):
            swept[j, i], total = -inverse[other, place], total + abs(inverse[other, place])
        trace, largest = trace + inverse[place, place], max(largest, total)
    half = _halves(triangle, free, matrix, others)
    tableau = Tableau(
        matrix, swept, free, others, is_free, free_rows, triangle, half, lebesgue, min(trace, largest)
    )
    for start in range(0, len(others), PANEL):
        chosen = others[start : start + PANEL]
        own_half = half[:, start : start + PANEL].copy()
        _fill(swept, matrix, chosen, own_half, tableau)
        for place, j in enumerate(free):
            for other, i in enumerate(chosen):
                swept[j, i] = own_half[place, other]
                lebesgue[i] += abs(own_half[place, other])
    return tableau


@compiled
def outside_columns(tableau: Tableau, rows: Array) -> Array:
    """The columns of M for b points outside the patch, from their rows of G. Both have shape (b, m)."""
    columns, every = np.empty(rows.shape), np.arange(len(rows))
    _fill(columns, rows, every, _halves(tableau.triangle, tableau.free, rows, every), tableau)
    return columns
