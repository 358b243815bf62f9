"""One fit of any convex loss: Newton's method, inside a proximal point method if the loss has a kink.

A round adds c/2·‖a − centre‖² to the dual, which caps every curvature at 1/c. Its minimum becomes the
next centre, so the limit is exact. A smooth loss needs one round, with c = 0.
"""

import math
from collections.abc import Callable

import numpy as np

from oneout.arrays import Array
from oneout.solver.objective import Objective, Solution
from oneout.solver.precision import EPS

ROUNDS = 40
STEPS = 100


def minimise(objective: Objective, w: Array, start: Array, push: Array | None = None) -> Solution:
    """The best solution found. It is for the caller to judge its certificate."""
    gram, a = objective.gram, start
    c = _first_compliance(objective)
    best, stalls = None, 0
    p = gram.times(a if push is None else a + push)
    for _ in range(ROUNDS):
        a = _descend(objective, w, a, p, c)
        p = gram.times(a if push is None else a + push)
        solution = land(objective, w, a, p, push)
        stalls = 0 if best is None or solution.gap < best.gap / 2 else stalls + 1
        best = solution if best is None or solution.gap < best.gap else best
        floor = 16 * EPS * gram.trace
        if solution.converged or (c <= floor and stalls >= 2):
            break
        c = c and max(c / 30, floor)
    assert best is not None
    return best


def approach(objective: Objective, w: Array) -> Array:
    """A rough solution on the curves, with most points already on the right side of their kinks."""
    a, c = np.zeros(len(w)), 10 * _first_compliance(objective)
    for _ in range(4):
        centre, c = a, c / 10
        a = _descend(objective, w, centre, objective.gram.times(centre), c)
    return objective.curve.project(w, objective.y, objective.gram.times(a), centre, c)[1]


def _first_compliance(objective: Objective) -> float:
    if objective.curve.smooth:
        return 0.0
    return 0.1 * min(
        objective.gram.trace / len(objective.y), (np.abs(objective.y).mean() or 1) / objective.weight
    )


def land(objective: Objective, w: Array, a: Array, p: Array, push: Array | None = None) -> Solution:
    """Put a nearly optimal pair on the curves, by a step so long that G cannot amplify the change in a."""
    z, b, _ = objective.curve.project(w, objective.y, p, a, objective.gram.trace)
    return objective.assess(w, b, z, push)


def _descend(objective: Objective, w: Array, centre: Array, p: Array, c: float) -> Array:
    """One round, by Newton steps on the primal."""
    gram, y, project = objective.gram, objective.y, objective.curve.project
    a, previous = centre, math.inf
    _, b, h = project(w, y, p, centre, c)

    def slope_at(length: float) -> float:
        nonlocal b, h
        _, b, h = project(w, y, p + length * move, centre, c)
        return float((a + length * step - b) @ move)

    for _ in range(STEPS):
        try:
            step = gram.newton_step(h / (1 + c * h), b - a)
        except np.linalg.LinAlgError:
            break
        move = gram.times(step)
        size, scale = float(np.abs(move).max()), float(np.abs(p).max()) + 1e-300
        if not math.isfinite(size):
            break
        if size <= 1e-14 * scale or previous / 2 < size <= 1e-11 * scale or (c == 0 and size < 1e-9 * scale):
            return a + step
        length = _line_search(slope_at, float((a - b) @ move))
        a, p, previous = a + length * step, p + length * move, size
        if c and length == 1 and np.abs(b - a).max() <= 1e-3 * np.abs(a - centre).max():
            break
    return a


def _line_search(slope_at: Callable[[float], float], first: float) -> float:
    """A length in (0, 1] near the minimum of a convex function. It is the last one tried."""
    low, high, at_low, at_high = 0.0, 1.0, first, slope_at(1.0)
    if first >= 0 or at_high <= -0.01 * first:
        return 1.0
    for _ in range(60):
        share = at_low / (at_low - at_high) if math.isfinite(at_high) else 0.0
        length = low + (high - low) * min(max(share, 0.2), 0.8)
        slope = slope_at(length)
        if 0.3 * first <= slope <= -0.01 * first:
            break
        if slope < 0:
            low, at_low = length, slope
        else:
            high, at_high = length, slope
    return length
