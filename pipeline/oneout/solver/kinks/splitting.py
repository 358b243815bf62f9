"""A start for a fit on many features, by Douglas and Rachford's method. It needs one factorisation.

A pair (p, a) is optimal if it lies on the staircases and has p = G·a. Each step reflects p − a/h in the
first set and then in the second, where h is the slope of a staircase seen from afar.
"""

import numpy as np

from oneout.solver.grams.base import Gram
from oneout.solver.kinks.polyline import Polylines
from oneout.solver.kinks.smoothing import Smoothed

STEPS = 25  # more of them save fewer pivots than they cost
STRIDE = 1.8  # 2 would be a whole reflection, which does not converge


def split_fit(gram: Gram, lines: Polylines) -> Smoothed:
    """May raise `LinAlgError`."""
    y, low, high, epsilon = lines
    h = np.maximum(high, -low).mean() / (np.abs(y).mean() or 1.0)
    response, state = gram.response(np.full(len(y), h)), np.zeros(len(y))
    for _ in range(STEPS):
        residual = y - state
        a = (h * (residual - residual.clip(-epsilon, epsilon))).clip(low, high)
        p = response.times(h * state + 2 * a)
        state += STRIDE * (p - state - a / h)
    return Smoothed(a, p, lines.room(a) > 0)
