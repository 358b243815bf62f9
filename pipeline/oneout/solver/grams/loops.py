"""Compiled loops over a whole matrix."""

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import compiled


@compiled
def absolute_product(matrix: Array, a: Array) -> Array:
    """|matrix|·|a|"""
    out = np.empty(len(a))
    for i in range(len(a)):
        total = 0.0
        for j in range(len(a)):
            total += abs(matrix[i, j] * a[j])
        out[i] = total
    return out


@compiled
def gather(matrix: Array, rows: Indices, columns: Indices) -> Array:
    """matrix[rows][:, columns], without the copy in between."""
    out = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        for j in range(len(columns)):
            out[i, j] = matrix[rows[i], columns[j]]
    return out


@compiled
def shifted(matrix: Array, rows: Indices, scale: Array) -> Array:
    """B = I + scale·G·scale on these rows, which rise. Below the diagonal it holds zeros."""
    count = len(rows)
    out = np.empty((count, count))
    for i in range(count):
        for j in range(i):
            out[i, j] = 0.0
        source, target, factors = matrix[rows[i]], out[i, i:], scale[i:]
        if count == len(matrix):
            source = source[i:]
            for j in range(count - i):
                target[j] = factors[0] * factors[j] * source[j]
        else:
            for j in range(count - i):
                target[j] = factors[0] * factors[j] * source[rows[i + j]]
        target[0] += 1
    return out


@compiled
def response_from_inverse(inverse: Array, matrix: Array, scale: Array) -> None:
    """Turn the upper triangle of B⁻¹ into S = (I − B⁻¹) / (scale·scaleᵀ), in place."""
    count = len(scale)
    reciprocal, pivots = np.empty(count), np.empty(count)
    for i in range(count):
        reciprocal[i], pivots[i] = 1 / scale[i], inverse[i, i]
    for top in range(0, count, 8):  # strips keep the mirrored writes within cache lines
        for j in range(top, count):
            for i in range(top, min(top + 8, j)):
                inverse[j, i] = inverse[i, j] = -inverse[i, j] * reciprocal[i] * reciprocal[j]
    for i in range(count):
        if pivots[i] < 0.9:
            inverse[i, i] = (1 - pivots[i]) * reciprocal[i] ** 2
        else:  # 1 − B⁻¹ would cancel, so use S = G − G·W·S
            inverse[i, i] = total = 0.0
            for j in range(count):
                total += matrix[i, j] * scale[j] * scale[j] * inverse[i, j]
            inverse[i, i] = matrix[i, i] * pivots[i] - total
