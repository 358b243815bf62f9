"""How exact a result must be, and how exact arithmetic is taken to be. See docs/certificates.md."""

import numpy as np

from oneout.arrays import Array

EPS = float(np.finfo(float).eps)
ROUNDING = 2 * EPS  # a computed sum is taken to be off by at most this share of its terms' total size
TOLERANCE = 1e-6


def tolerance(predictions: Array) -> float:
    """The largest certificate that counts as exact."""
    return TOLERANCE * max(1.0, float(np.abs(predictions).max()))
