"""The span of the free points' kernel functions, kept factorised while points come and go.

With F the f free points, G_FF = RᵀR for an upper triangle R. Where there are features, also Φ_F = RᵀQ with
orthonormal rows Q, so that R is accurate up to the condition of Φ_F and not only of its square.
"""

import math
from typing import NamedTuple

from oneout.arrays import Array, Indices
from oneout.solver.compiled import inner
from oneout.solver.vectors import add_scaled, assign, dot

GRAM_SCHMIDT_PASSES = 2  # the second pass makes the result orthogonal to working precision


class FreeSpan(NamedTuple):
    """The arrays may have spare capacity. The number f of free points is passed along as `size`."""

    free: Indices  # (f,)
    triangle: Array  # R, (f, f); only its upper part is read
    basis: Array  # Q, (f, r). Without features r = 0, and all steps on Q do nothing.


@inner
def forward(triangle: Array, size: int, x: Array) -> None:
    """x ← R⁻ᵀx"""
    for i in range(size):
        if x[i] != 0:
            x[i] /= triangle[i, i]
            add_scaled(x[i + 1 : size], -x[i], triangle[i, i + 1 : size])


@inner
def backward(triangle: Array, size: int, x: Array) -> None:
    """x ← R⁻¹x"""
    for i in range(size - 1, -1, -1):
        x[i] = (x[i] - dot(triangle[i, i + 1 : size], x[i + 1 : size])) / triangle[i, i]


@inner
def project(span: FreeSpan, size: int, row: Array, diagonal: float, column: Array, rest: Array) -> float:
    """column ← R⁻ᵀG_Fj and rest ← φ_j − Qᵀ·column. Returns the squared distance of point j from the span.

    row: φ_j (r,), or without features G_j (m,);  diagonal: G_jj;  column: (f,);  rest: (r,)
    """
    free, triangle, basis = span
    if not len(rest):
        for i in range(size):
            column[i] = row[free[i]]
        forward(triangle, size, column)
        return diagonal - dot(column[:size], column[:size])
    assign(rest, row)
    for i in range(size):
        column[i] = 0.0
    for _ in range(GRAM_SCHMIDT_PASSES):
        for i in range(size):
            share = dot(basis[i], rest)
            add_scaled(rest, -share, basis[i])
            column[i] += share
    return dot(rest, rest)


@inner
def append(span: FreeSpan, size: int, j: int, column: Array, rest: Array, remainder: float) -> int:
    """Free point j, given the results of `project`. Returns the new size."""
    free, triangle, basis = span
    for i in range(size):
        triangle[i, size] = column[i]
    free[size], triangle[size, size] = j, math.sqrt(remainder)
    for i in range(len(rest)):
        basis[size, i] = rest[i] / triangle[size, size]
    return size + 1


@inner
def rotate(upper: Array, lower: Array, cos: float, sin: float) -> None:
    for j in range(len(upper)):
        upper[j], lower[j] = cos * upper[j] + sin * lower[j], cos * lower[j] - sin * upper[j]


@inner
def remove(span: FreeSpan, size: int, place: int) -> int:
    """Delete a column of R, and rotate the rows below back into a triangle. Returns the new size."""
    free, triangle, basis = span
    for i in range(size):
        row = triangle[i, max(place, i - 1) : size]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(place, size - 1):
        free[i] = free[i + 1]
        length = math.sqrt(triangle[i, i] ** 2 + triangle[i + 1, i] ** 2)
        cos, sin = triangle[i, i] / length, triangle[i + 1, i] / length
        rotate(triangle[i, i : size - 1], triangle[i + 1, i : size - 1], cos, sin)
        rotate(basis[i], basis[i + 1], cos, sin)
    return size - 1


@inner
def copy(target: FreeSpan, source: FreeSpan) -> int:
    """Fill the target from a span without spare capacity. Returns its size."""
    size = len(source.free)
    for i in range(size):
        target.free[i] = source.free[i]
        assign(target.triangle[i, i:size], source.triangle[i, i:])
        assign(target.basis[i], source.basis[i])
    return size
