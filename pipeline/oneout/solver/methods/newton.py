"""One fit of any convex loss: Newton's method, inside a proximal point method if the loss has a kink.

A round adds c/2·‖a − centre‖² to the dual, which caps every curvature at 1/c. Its minimum becomes the
next centre, so the limit is exact. A smooth loss needs one round, with c = 0.
"""

import math
from collections.abc import Callable

import numpy as np

from oneout.arrays import Array
from oneout.solver.objective import Objective, Solution
from oneout.solver.precision import EPS, UNDERFLOW

ROUNDS = 40  # of the proximal method. It reaches its shortest step in about 10.
FIRST_STEP = 0.1  # c as a share of K(x, x) or of |y|/C, whichever is less
SHRINK = 30  # of c, from one round to the next
SHORTEST_STEP = 16 * EPS  # c as a share of the trace. Below this, I/c is lost in the rounding of G.
PATIENCE = 2  # rounds at that step that may fail to halve the gap
STEPS = 100  # of Newton's method; on a separable sample, each gains about one unit of margin

# A round ends once a step moves the predictions by less than this share of their size:
EXACT = 1e-14  # always, since that is rounding;
STALLED = 1e-11  # if the steps have stopped halving;
QUADRATIC = 1e-9  # if the loss is smooth, since the next step would be the square of it.
INNER_ACCURACY = 1e-3  # It also ends once its own error is this share of how far it has come.

TRIALS = 60  # of a line search,
DESCENT, ASCENT = 0.3, 0.01  # which ends between these shares of the first slope, down and up
INSIDE = 0.2  # a trial keeps this share of the bracket's width from its ends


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
        floor = SHORTEST_STEP * gram.trace
        if solution.converged or (c <= floor and stalls >= PATIENCE):
            break
        c = c and max(c / SHRINK, floor)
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
    return FIRST_STEP * min(
        objective.gram.trace / len(objective.y), (np.abs(objective.y).mean() or 1) / objective.weight
    )


def land(objective: Objective, w: Array, a: Array, p: Array, push: Array | None = None) -> Solution:
    """Put a nearly optimal pair on the curves, by a step so long that G cannot amplify the change in a."""
    z, b, _ = objective.curve.project(w, objective.y, p, a, objective.gram.trace)
    return objective.assess(w, b, z, push)


@np.errstate(over="ignore", invalid="ignore")  # a step that overflows ends the round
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
        size, scale = float(np.abs(move).max()), float(np.abs(p).max()) + UNDERFLOW
        if not math.isfinite(size):
            break
        if (
            size <= EXACT * scale
            or previous / 2 < size <= STALLED * scale
            or (c == 0 and size < QUADRATIC * scale)
        ):
            return a + step
        length = _line_search(slope_at, float((a - b) @ move))
        a, p, previous = a + length * step, p + length * move, size
        if c and length == 1 and np.abs(b - a).max() <= INNER_ACCURACY * np.abs(a - centre).max():
            break
    return a


def _line_search(slope_at: Callable[[float], float], first: float) -> float:
    """A length in (0, 1] near the minimum of a convex function. It is the last one tried."""
    low, high, at_low, at_high = 0.0, 1.0, first, slope_at(1.0)
    if first >= 0 or at_high <= -ASCENT * first:
        return 1.0
    for _ in range(TRIALS):
        share = at_low / (at_low - at_high) if math.isfinite(at_high) else 0.0
        length = low + (high - low) * min(max(share, INSIDE), 1 - INSIDE)
        slope = slope_at(length)
        if DESCENT * first <= slope <= -ASCENT * first:
            break
        if slope < 0:
            low, at_low = length, slope
        else:
            high, at_high = length, slope
    return length
