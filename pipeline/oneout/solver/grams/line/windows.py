"""Products with S on a stretch of the line, and how much of them falls outside it.

Past the upper end that is at most the length of the cascade's state. Past the lower end the state v has parts
that no point feels, and it is √(vᵀ·P·v), where P is the state of `add_squares` on its way up, with weights W.
"""

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import compiled, scalar
from oneout.solver.grams.line.cascade import Cascade, set_step
from oneout.solver.grams.line.states import matrix, sequential, vector
from oneout.solver.grams.sensitivity import MEMBERS


@scalar
def _leak(state: Array, gramians: Array, i: int, rising: bool) -> float:
    """The square of what lies beyond point i."""
    total = 0.0
    for r in range(len(state)):
        for c in range(len(state)):
            total += (
                state[r] * state[c] * ((r == c and i + 1 < len(gramians)) if rising else gramians[i, r, c])
            )
    return total


@compiled
def reach(steps: Array, sources: Array, gramians: Array, points: Indices, limit: float, rising: bool) -> int:
    """The first point up or down the line beyond which ‖√W·S_k‖ ≤ limit for each of these points k.

    steps, gramians: (n, m, m);  sources: (n, m), the inputs going up and the outputs going down
    """
    (n, m), direction, farthest = sources.shape, 1 if rising else -1, points[0]
    state, before = np.empty(m), np.empty(m)
    for i in points:
        for r in range(m):
            state[r] = sources[i, r]
        while 0 <= i + direction < n and not _leak(state, gramians, i, rising) <= limit**2:
            i += direction
            for r in range(m):
                before[r], state[r] = state[r], 0.0
            for r in range(m):
                for c in range(m):
                    state[r] += (steps[i, r, c] if rising else steps[i, c, r]) * before[c]
        farthest = max(farthest, i) if rising else min(farthest, i)
    return farthest


@sequential
def window_product(
    cascade: Cascade, diagonal: Array, gramians: Array, start: int, x: Array, out: Array, leaks: Array
) -> None:
    """out = S·x within a window, for x that is 0 outside it. Adds ‖√W·S·x‖² outside it to `leaks`.

    diagonal: (n,), of S;  gramians: (n, m, m);  x, out: (width, columns), from point `start` on
    leaks: (columns,), with columns ≤ MEMBERS
    """
    g, inputs, steps, outputs = cascade
    m, (width, columns) = len(g), x.shape
    step, source, reader, held = matrix(g), vector(g), vector(g), vector(g)
    for rising in (True, False):
        state, i = np.zeros((m, MEMBERS)), start  # of fixed width, so that the columns vectorise
        for count in range(width):
            row = count if rising else width - 1 - count
            i = start + row
            set_step(g, steps, i, rising, step)
            for r in range(m):
                source[r] = inputs[i, r] if rising else outputs[i, r]
                reader[r] = outputs[i, r] if rising else inputs[i, r]
            own = diagonal[i]
            for column in range(columns):
                given = x[row, column]
                total = own * given if rising else out[row, column]
                for r in range(m):
                    held[r] = state[r, column]
                    total += reader[r] * held[r]
                out[row, column] = total
                for r in range(m):
                    total = source[r] * given
                    for c in range(m):
                        total += step[r, c] * held[c]
                    state[r, column] = total
        for column in range(columns):
            for r in range(m):
                held[r] = state[r, column]
            leaks[column] += _leak(held, gramians, i, rising)
