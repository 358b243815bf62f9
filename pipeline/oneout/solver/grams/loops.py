"""Compiled loops over a whole matrix."""

import math

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import compiled, strict
from oneout.solver.precision import RIDGE_TERMS, SOLVE, WITHIN_RIDGE

STRIP = 8  # rows that are mirrored together, so that their writes fill a cache line
CANCELS = 0.9  # beyond this, 1 − B⁻¹_ii has lost a digit


@compiled
def absolute_product(matrix: Array, a: Array) -> Array:
    """|matrix|·|a|.  matrix: (m, r);  a: (r,);  result: (m,)"""
    out = np.empty(len(matrix))
    for i in range(len(matrix)):
        total = 0.0
        for j in range(len(a)):
            total += abs(matrix[i, j] * a[j])
        out[i] = total
    return out


@compiled
def gather(matrix: Array, rows: Indices, columns: Indices) -> Array:
    """matrix[rows][:, columns], without the copy in between.  result: (rows, columns)"""
    out = np.empty((len(rows), len(columns)))
    for i in range(len(rows)):
        for j in range(len(columns)):
            out[i, j] = matrix[rows[i], columns[j]]
    return out


@compiled
def shifted(matrix: Array, rows: Indices, scale: Array) -> Array:
    """B = I + scale·G·scale on these rows, which rise. Below the diagonal it holds zeros.

    matrix: (m, m);  rows, scale: (k,);  result: (k, k)
    """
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
    """Turn the upper triangle of B⁻¹ into S = (I − B⁻¹) / (scale·scaleᵀ), in place.

    inverse, matrix: (m, m);  scale = √W: (m,)
    """
    count = len(scale)
    reciprocal, pivots = np.empty(count), np.empty(count)
    for i in range(count):
        reciprocal[i], pivots[i] = 1 / scale[i], inverse[i, i]
    for top in range(0, count, STRIP):
        for j in range(top, count):
            for i in range(top, min(top + STRIP, j)):
                inverse[j, i] = inverse[i, j] = -inverse[i, j] * reciprocal[i] * reciprocal[j]
    for i in range(count):
        if pivots[i] < CANCELS:
            inverse[i, i] = (1 - pivots[i]) * reciprocal[i] ** 2
        else:  # 1 − B⁻¹ would cancel, so use S = G − G·W·S
            inverse[i, i] = total = 0.0
            for j in range(count):
                total += matrix[i, j] * scale[j] * scale[j] * inverse[i, j]
            inverse[i, i] = matrix[i, i] * pivots[i] - total


@compiled
def dense_ridge_errors(
    diagonal: Array,
    counts: Array,
    weight: float,
    precision: float,
    own: Array,
    pooled: Array,
    y_norm: float,
    pivots: Array,
) -> tuple[Array, Array, float]:
    """The fields of `RidgeErrors`, by Lemma 3.1.  diagonal = K_ii, own = B_ii, and the other arrays: (m,)

    The computed numbers are exact for G + E. That moves held-out residual k by A_k·E·α^[k] / A_kk, where
    α^[k] = α − A_k·residual_k. E acts on sites, and there ‖B_k‖² ≤ C·B_kk.
    """
    trace, squares, least = 0.0, 0.0, math.inf
    for i in range(len(own)):
        trace, least = trace + diagonal[i] * counts[i], min(least, own[i])
        squares += pooled[i] ** 2 / counts[i]
    error, size, rounding = precision * (trace + RIDGE_TERMS / weight), math.sqrt(squares), SOLVE * y_norm
    offset, slope = np.full(len(own), math.inf), np.full(len(own), 0.0)
    if not (error * weight < WITHIN_RIDGE and least > 0):
        return offset, slope, math.inf
    for i in range(len(own)):
        row = math.sqrt(weight * own[i] / counts[i])
        gain = 2 * error * row / pivots[i]
        offset[i], slope[i] = gain * size + rounding * math.sqrt(weight / pivots[i]), gain * row
    return offset, slope, (error * size + rounding) * math.sqrt(weight)


@strict
def deflate(column: Array, length: float, scale: Array, left: Array) -> None:
    """column /= length, and left −= scale·column²: the end of a step of Cholesky's method. Shapes: (m,)"""
    for i in range(len(column)):
        column[i] /= length
        left[i] -= column[i] * column[i] * scale[i]
