"""Products in twice the working precision, for residuals that cancel (Ogita, Rump and Oishi's Dot2)."""

import numpy as np

from oneout.arrays import Array
from oneout.solver.compiled import strict
from oneout.solver.elementary import product_error
from oneout.solver.precision import EPS

LANES = 16  # independent sums, so that the loop vectorises without being reordered
RUN = 8  # terms of `row_sum` between two carries, as the proof of Lemma 1.3 assumes


@strict
def slip(terms: int) -> float:
    """The error of a pair from `product` or `row_sum`, as a share of the terms' total size (Lemma 1.3)."""
    return ((terms / LANES + 2 * LANES) * EPS) ** 2


@strict
def add(high: float, low: float, term: float) -> tuple[float, float]:
    """high + low + term as a pair whose first part is that sum rounded to float64."""
    total, rest = _add_product(high, low, term, 1.0)
    return _add_product(total, 0.0, rest, 1.0)


@strict
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """high + low + a·b, where the new low collects exactly what the new high loses."""
    term = a * b
    total = high + term
    taken = total - high
    lost = (high - (total - taken)) + (term - taken)
    return total, low + (lost + product_error(a, b, term))


@strict
def product(matrix: Array, high: Array, low: Array) -> tuple[Array, Array]:
    """matrix·(high + low) as a new pair, whose first part is the sum rounded to float64.

    matrix: (rows, m);  high, low: (m,), with |low| of the order of an ulp of high;  results: (rows,)
    """
    out_high, out_low = np.empty(len(matrix)), np.empty(len(matrix))
    sums, rests = np.empty(LANES), np.empty(LANES)
    whole = len(high) - len(high) % LANES
    for i in range(len(matrix)):
        row = matrix[i]
        for lane in range(LANES):
            sums[lane] = rests[lane] = 0.0
        for start in range(0, whole, LANES):
            for lane in range(LANES):
                at = np.uintp(start + lane)
                rest = rests[lane] + row[at] * low[at]
                sums[lane], rests[lane] = _add_product(sums[lane], rest, row[at], high[at])
        total = rest = 0.0
        for lane in range(LANES):
            total, rest = _add_product(total, rest + rests[lane], sums[lane], 1.0)
        for j in range(whole, len(high)):
            total, rest = _add_product(total, rest + row[j] * low[j], row[j], high[j])
        out_high[i], out_low[i] = _add_product(total, 0.0, rest, 1.0)
    return out_high, out_low


@strict
def row_sum(high: Array, low: Array, matrix: Array) -> tuple[Array, Array]:
    """(high + low)·matrix, as exact as `product`. It skips zeros, and short rows cost it no more.

    high, low: (m,);  matrix: (m, r);  results: (r,)
    """
    sums, rests = np.zeros(matrix.shape[1]), np.zeros(matrix.shape[1])
    taken = 0
    for i in range(len(high)):
        if high[i] != 0 or low[i] != 0:
            row, a, a_low, taken = matrix[i], high[i], low[i], taken + 1
            for j in range(len(sums)):
                sums[j], rests[j] = _add_product(sums[j], rests[j] + row[j] * a_low, row[j], a)
            if taken % RUN == 0:
                _carry(sums, rests)
    _carry(sums, rests)
    return sums, rests


@strict
def _carry(sums: Array, rests: Array) -> None:
    """Make each sum the pair's total rounded to float64, without changing that total."""
    for j in range(len(sums)):
        sums[j], rests[j] = _add_product(sums[j], 0.0, rests[j], 1.0)


@strict
def _weighted_rows(a: Array, matrix: Array) -> Array:
    """a·matrix, rounded once.  a: (m,);  matrix: (m, r), in C order;  result: (r,)"""
    sums, rests = np.zeros(matrix.shape[1]), np.zeros(matrix.shape[1])
    for i in range(len(a)):
        for j in range(len(sums)):
            sums[j], rests[j] = _add_product(sums[j], rests[j], a[i], matrix[i, j])
    for j in range(len(sums)):
        sums[j] += rests[j]
    return sums


def combination(a: Array, matrix: Array) -> Array:
    """a·matrix, good to about an ulp however long the sums are, for a matrix in either order."""
    a = np.ascontiguousarray(a)
    if matrix.flags.c_contiguous:
        return _weighted_rows(a, matrix)
    return product(np.ascontiguousarray(matrix.T), a, np.zeros(len(a)))[0]
