"""How exact a result must be, and how exact arithmetic is taken to be. See docs/certificates.md."""

import numpy as np

from oneout.arrays import Array

EPS = float(np.finfo(float).eps)
UNDERFLOW = float(np.finfo(float).tiny)  # below this, a number has no relative accuracy
ROUNDING = 2 * EPS  # a computed sum is taken to be off by at most this share of its terms' total size
LONG_SUM = 512  # a sum of more terms can break that, so a certificate takes it compensated (Lemma 1.2)
HOUSEHOLDER = 4 * ROUNDING  # the backward error of a QR, eigenvalue or singular value decomposition
PROJECTION = 8 * ROUNDING  # the error of projecting a unit vector on the orthonormal columns that they give
FIRST_ORDER = 1 / 8  # up to this relative perturbation, twice the first order bounds its effect
RIDGE_TERMS = 4  # adding I/C to G and scaling the sum rounds like this many more diagonal entries of 1/C
SOLVE = 4 * ROUNDING  # the error of applying an inverse, held as two factors, to a unit vector
WITHIN_RIDGE = 1 / 4  # up to this share of 1/C, a change of G alters the norms in a bound by under 2
TOLERANCE = 1e-6
NOTHING = 1e-30  # far below the rounding of any number that matters: it keeps a divisor from being 0
SETTLED = 1e-3  # a prediction sets the scale of the tolerance only if it is known to this share of itself


def tolerance(predictions: Array) -> float:
    """The largest certificate that counts as exact."""
    return TOLERANCE * max(1.0, float(np.abs(predictions).max()))


def settled_tolerance(predictions: Array, errors: Array) -> float:
    """The same while some predictions may still be far off."""
    return tolerance(np.where(errors < SETTLED * np.abs(predictions), predictions, 0))
