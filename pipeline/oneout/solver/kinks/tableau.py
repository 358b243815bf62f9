"""The tableau M: G swept on the f free points F, which come first. N are the other points.

    M = [ −G_FF⁻¹        G_FF⁻¹·G_FN             ]
        [ G_NF·G_FF⁻¹    G_NN − G_NF·G_FF⁻¹·G_FN ]

A change in the coefficient of a point j in N moves x by column j, where x_i is −a_i on F and p_i on N.
Columns are stored as rows. Each comes from two triangular solves, so its residual is at rounding.
"""

from typing import NamedTuple

import numpy as np

from oneout.arrays import Array
from oneout.solver.compiled import compiled, inner
from oneout.solver.vectors import add_scaled

BLOCK = 24  # rows of a triangle that are substituted by loops; the rest is a matrix product


class Tableau(NamedTuple):
    matrix: Array  # G on the patch, (m, m)
    swept: Array  # M, (m, m)
    triangle: Array  # R with G_FF = RᵀR, (f, f)
    half: Array  # R⁻ᵀ·G_FN, (f, m − f)
    lebesgue: Array  # ‖G_FF⁻¹·G_Fi‖₁ for i in N, (m,)
    inverse_norm: float  # a bound on ‖G_FF⁻¹‖


@inner
def _substitute(triangle: Array, right: Array, transposed: bool) -> None:
    """right ← R⁻ᵀ·right or R⁻¹·right.  triangle: R (f, f);  right: (f, b)"""
    size = len(triangle)
    for done in range(0, size, BLOCK):
        length = min(BLOCK, size - done)
        start, known = (done, 0) if transposed else (size - done - length, size - done)
        if done:
            panel = np.empty((length, done))
            for i in range(length):
                for j in range(done):
                    panel[i, j] = triangle[j, start + i] if transposed else triangle[start + i, known + j]
            product = np.dot(panel, right[known : known + done])
            for i in range(length):
                add_scaled(right[start + i], -1.0, product[i])
        for step in range(length):
            i = start + (step if transposed else length - 1 - step)
            for j in range(start, i) if transposed else range(i + 1, start + length):
                add_scaled(right[i], -(triangle[j, i] if transposed else triangle[i, j]), right[j])
            scale = 1 / triangle[i, i]
            for j in range(right.shape[1]):
                right[i, j] *= scale


@inner
def _halves(triangle: Array, rows: Array) -> Array:
    """R⁻ᵀ·G_Fk, (f, b), from the rows of G for b points k."""
    half = np.empty((len(triangle), len(rows)))
    for k in range(len(rows)):
        for i in range(len(triangle)):
            half[i, k] = rows[k, i]
    _substitute(triangle, half, True)
    return half


@inner
def _fill(columns: Array, triangle: Array, rows: Array, own_half: Array, half: Array) -> None:
    """The columns of M, (b, m), for points that are not free. It overwrites their `own_half`."""
    size = len(triangle)
    seen = np.dot(own_half.T, half)
    _substitute(triangle, own_half, False)
    for k in range(len(rows)):
        for i in range(size):
            columns[k, i] = own_half[i, k]
        column, row = columns[k, size:], rows[k, size:]
        for i in range(len(row)):
            column[i] = row[i] - seen[k, i]


@compiled
def tableau_of(matrix: Array, triangle: Array) -> Tableau:
    """matrix: G (m, m);  triangle: R (f, f)"""
    size, count = len(triangle), len(matrix)
    swept, half = np.empty((count, count)), _halves(triangle, matrix[size:])
    _fill(swept[size:], triangle, matrix[size:], half.copy(), half)
    inverse, lebesgue, trace, largest = np.zeros((size, size)), np.zeros(count), 0.0, 0.0
    for i in range(size):
        inverse[i, i] = 1
    _substitute(triangle, inverse, True)
    _substitute(triangle, inverse, False)
    for j in range(size):
        total = 0.0
        for i in range(size):
            swept[j, i], total = -inverse[i, j], total + abs(inverse[i, j])
        trace, largest = trace + inverse[j, j], max(largest, total)
        for i in range(size, count):
            swept[j, i] = swept[i, j]
            lebesgue[i] += abs(swept[i, j])
    return Tableau(matrix, swept, triangle, half, lebesgue, min(trace, largest))


@compiled
def outside_columns(tableau: Tableau, rows: Array) -> Array:
    """The columns of M for b points outside the patch, from their rows of G. Both have shape (b, m)."""
    columns = np.empty(rows.shape)
    _fill(columns, tableau.triangle, rows, _halves(tableau.triangle, rows), tableau.half)
    return columns
