"""Small steps of linear algebra that several forms and methods share."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from oneout.arrays import Array, Indices

PANEL = 1 << 20  # numbers in a panel: 8 MB, against which Python's overhead is nothing
CACHED_PANEL = 1 << 16  # for work with several temporaries, which should all stay in the cache
FIRST_COLUMNS = 3  # these alone tell most rows apart
IRRATIONAL = 0.37  # weights j^this have no small whole relation, so rows of integers get different keys
SHORT_ROW = 200  # below this length, mirroring half of a product takes longer than computing all of it


def panels(count: int, width: int, entries: int = PANEL) -> Iterator[slice]:
    """Cut `count` rows of this width into slices of about `entries` numbers."""
    step = max(entries // max(width, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix, in Fortran order, written over it.

    The other triangle is left as it was: SciPy takes half as long to clear it as LAPACK to factorise.
    """
    columns = matrix if matrix.flags.f_contiguous else matrix.T
    factor, failed = lapack.dpotrf(columns, lower=True, overwrite_a=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("The matrix is not positive definite to working precision.")
    return factor


def outer(rows: Array) -> Array:
    """rows·rowsᵀ. NumPy would compute half of it, and take longer to mirror that if the rows are short."""
    return rows @ (rows.copy() if rows.shape[1] < SHORT_ROW else rows).T


def distinct_rows(matrix: Array) -> tuple[Indices, Indices]:
    """The first row of each kind, in order, and the kind of each row."""
    count, width = matrix.shape
    if width == 1 and np.all(matrix[1:] > matrix[:-1]):  # a grid needs no sorting
        return (same := np.arange(count)), same
    for columns in sorted({min(width, FIRST_COLUMNS), width}):
        key = np.zeros(count)  # summed by columns, so that equal rows round alike
        for j in range(columns):
            key += matrix[:, j] * (j + 2) ** IRRATIONAL
        ordered = np.sort(key)
        rises = ordered[1:] != ordered[:-1]
        if rises.all():
            return np.arange(count), np.arange(count)
        values = np.append(ordered[0], ordered[1:][rises])
        kind, first = np.searchsorted(values, key), np.full(len(values), count)
        np.minimum.at(first, kind, np.arange(count))
        if all(np.array_equal(matrix[rows], matrix[first[kind[rows]]]) for rows in panels(count, width)):
            return in_order_of_appearance(first, kind)
    _, first, kind = np.unique(matrix + 0.0, axis=0, return_index=True, return_inverse=True)
    return in_order_of_appearance(first, kind.ravel())


def in_order_of_appearance(first: Indices, kind: Indices) -> tuple[Indices, Indices]:
    order = first.argsort()
    return first[order], order.argsort()[kind]
