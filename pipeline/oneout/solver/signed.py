"""Cholesky's method with signs: lower·J·lowerᵀ = J + moment, for a diagonal J of ±1.

The rows with J = +1 must make a positive definite block, and the others a negative definite one.
With s signs, only the top left s × s of each matrix is used.
"""

import math

import numpy as np

from oneout.arrays import Array
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import fused, inner
from oneout.solver.precision import EPS
from oneout.solver.vectors import add_scaled, assign, dot, multiply

STAGGER = 8  # rows that are a power of 2 apart would evict each other from the cache
FLAT = 1e-40  # a smaller curvature counts as none, so that dividing by its root is safe


@fused
def _pivot(entry: float, taken: float, sign: float) -> float:
    """One that is lost in rounding is raised, which only shortens a step."""
    rest, floor = entry - taken, 4 * EPS * entry
    return math.sqrt(1 + max(rest, floor) if sign > 0 else max(1 - rest, floor))


@fused
def factorise(moment: Array, signs: Array, lower: Array) -> None:
    """From the upper half of the moment, which is overwritten. By columns, whose entries are independent."""
    size = len(signs)
    if size:
        lower[0, 0] = _pivot(moment[0, 0], 0.0, signs[0])
    for i in range(1, size):
        lower[i, 0] = moment[0, i] / (signs[0] * lower[0, 0])
    taken = moment[0]  # that row is done with
    for j in range(1, size):
        head = moment[j, :j]
        for k in range(j):
            head[k] = signs[k] * lower[j, k]
        multiply(lower[j:size], head, taken)
        lower[j, j] = _pivot(moment[j, j], taken[0], signs[j])
        scale = signs[j] / lower[j, j]
        for i in range(j + 1, size):
            lower[i, j] = (moment[j, i] - taken[i - j]) * scale


@fused
def substitute(lower: Array, signs: Array, x: Array) -> None:
    """x ← (lower·J·lowerᵀ)⁻¹x, where J = I if there are no signs."""
    for i in range(len(x)):
        x[i] = (x[i] - dot(lower[i, :i], x)) / lower[i, i]
    for i in range(len(signs)):
        x[i] *= signs[i]
    for i in range(len(x) - 1, -1, -1):
        x[i] /= lower[i, i]
        add_scaled(x[:i], -x[i], lower[i])


@inner
def append_row(lower: Array, signs: Array) -> None:
    """Extend the factor by its last row, which holds that row of the moment."""
    lower, signs = borrowed((lower, signs))
    last = len(signs) - 1
    row, taken = lower[last], 0.0
    for j in range(last):
        row[j] = (row[j] - dot(lower[j, :j], row)) / lower[j, j]
    for j in range(last):
        row[j] *= signs[j]
        taken += signs[j] * row[j] ** 2
    row[last] = _pivot(row[last], taken, signs[last])


@inner
def delete_row(lower: Array, signs: Array, gone: int) -> bool:
    """Take a row and its column out, by rotations. If rounding changes a pivot's sign, it returns False."""
    lower, signs = borrowed((lower, signs))
    cos, sin, signed_sin = np.empty(len(signs)), np.empty(len(signs)), np.empty(len(signs))
    for i in range(gone + 1, len(signs)):
        old, new, left, sign = lower[i], lower[i - 1], lower[i, gone], signs[gone] * signs[i]
        assign(new[:gone], old)
        for j in range(np.uintp(gone + 1), np.uintp(i)):
            new[j - np.uintp(1)] = cos[j] * old[j] + signed_sin[j] * left
            left = cos[j] * left - sin[j] * old[j]
        square = old[i] * old[i] + sign * left * left
        if not square > 0:
            return False
        new[i - 1] = math.sqrt(square)
        cos[i], sin[i] = old[i] / new[i - 1], left / new[i - 1]
        signed_sin[i] = sign * sin[i]
    return True
