"""Pivoted Cholesky: features for a matrix of low numerical rank, from a few of its rows."""

import math
from collections.abc import Callable

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.gram import EPS, ROUNDING, Factored

SMALLEST = 192  # below this size the whole matrix is cheaper
LEFTOVER = 16 * EPS  # the share of each K(x, x) that may be left out
MOST_ENTRIES = 1 << 29


def pivoted_cholesky(
    diagonal: Array, row: Callable[[int], Array], any_rank: bool = False
) -> tuple[Factored, Indices] | None:
    """The factor and its pivots, or None as soon as the rank looks too high to pay, unless `any_rank`.

    What is left out is positive semidefinite, so its diagonal bounds all its entries.
    """
    count = len(diagonal)
    if (count < SMALLEST and not any_rank) or not diagonal.any():
        return None
    limit = count + 1 if any_rank else min(count // 3, MOST_ENTRIES // count)
    columns = np.empty((limit, count))  # pages that are never written take no memory
    scale = 1 / np.where(diagonal > 0, diagonal, 1.0)
    left, pivots = diagonal * scale, np.empty(limit, np.intp)
    for rank in range(limit):
        pivot = pivots[rank] = int(left.argmax())
        if left[pivot] <= LEFTOVER:
            precision = ROUNDING + float(np.abs(left).max())
            return Factored(columns[:rank].T, precision), pivots[:rank]
        if not any_rank and rank % 24 == 23 and left.mean() > 4 * LEFTOVER ** (rank / limit):
            break
        column = np.subtract(row(pivot), columns[:rank, pivot] @ columns[:rank], out=columns[rank])
        column /= math.sqrt(left[pivot] * diagonal[pivot])
        left -= column * column * scale
    return None
