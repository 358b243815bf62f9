"""Newton's method on a small block of points that are coupled through a response matrix S.

An impulse x moves the predictions by S·x and the coefficients by x − W·S·x, which keeps p = G·a.
With S = G and W = 0 the block is a whole sample.
"""

from typing import NamedTuple

import numpy as np

from oneout.arrays import Array
from oneout.model.losses import POWER, Form
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import compiled, fused
from oneout.solver.duals import project
from oneout.solver.vectors import add_scaled, assign, dot

STEPS = 40  # a block that needs more is left to a refit
SHORTEST = 1e-5  # a step that must be cut below this length makes no headway
NEARLY_DONE = 1e-16  # once the merit has fallen by this factor, a failed full step means rounding
DECREASE = 1 / 8  # Armijo's rule: the merit must fall by this share of the step's length
BACKTRACK = 3  # what a failed step is divided by
VECTORS = 8  # that `settle` works with

# Near a kink, Armijo's rule alone draws ever closer to it and never crosses. So there
CREEPING = 0.05  # a step that has been cut below this length
LEAP = 1.3  # may raise the merit by this factor,
LEAPS = 10  # this many times,
FAR = 1e-14  # while the merit is above this, and so far from rounding.
SHORTEST_LEAP = 1e-12  # Neighbours that both lie on the kink can need a step as short as this.


class Members(NamedTuple):
    """Each has shape (size,)."""

    w: Array
    y: Array
    curvature: Array  # W
    compliance: Array  # c > 0, the length of each point's proximal step
    p: Array
    a: Array


class Room(NamedTuple):
    """What `settle` works in. Most blocks have one member, and allocating would be most of their cost."""

    system: Array  # (most members, one more)
    vectors: Array  # (VECTORS, most members)

    @classmethod
    def of(cls, most: int) -> "Room":
        return cls(np.empty((most, most + 1)), np.empty((VECTORS, most)))


@fused
def _eliminate(system: Array, x: Array) -> None:
    """M·x = r by Gaussian elimination, in place.  [M | r] is the top left of `system`;  x: (size,)"""
    size = len(x)
    for i in range(size):
        pivot = i
        for j in range(i + 1, size):
            if abs(system[j, i]) > abs(system[pivot, i]):
                pivot = j
        for j in range(i, size + 1 if pivot != i else 0):
            system[i, j], system[pivot, j] = system[pivot, j], system[i, j]
        head, scale = system[i, i + 1 : size + 1], -1 / system[i, i]
        for j in range(i + 1, size):
            add_scaled(system[j, i + 1 : size + 1], system[j, i] * scale, head)
    for i in range(size - 1, -1, -1):
        x[i] = (system[i, size] - dot(system[i, i + 1 : size], x[i + 1 :])) / system[i, i]


@compiled
def settle(form: Form, response: Array, block: Members, reduction: float, room: Room) -> int:
    """Put (p, a) on the curves in place, or as near as may be. The impulse x is left in `room.vectors[0]`.

    response: S, in its top left corner.
    With (z, b, h) the projection of (p, a), a step solves (I + (h − W)·S)·x = b − a + h·(z − p).
    It stops once the merit Σ c·(b − a)² has fallen by the factor `reduction`. Returns how many steps it took.
    """
    response, (w, y, curvatures, c, p, a), (system, rows) = borrowed((response, block, room))
    size = len(w)
    total, z, b, h = rows[0, :size], rows[1, :size], rows[2, :size], rows[3, :size]
    x, move, next_p, next_a = rows[4, :size], rows[5, :size], rows[6, :size], rows[7, :size]
    for i in range(size):
        total[i] = 0.0
    project(form, w, y, p, a, c, z, b, h)
    merit = first = _merit(c, a, b)
    steps, leaps = 0, LEAPS if form.family == POWER and form.degree < 1 else 0
    while steps < STEPS and merit > reduction * first:
        steps += 1
        for i in range(size):
            scale = 1 / (1 + c[i] * h[i])
            for j in range(size):
                system[i, j] = scale * (h[i] - curvatures[i]) * response[i, j]
            system[i, i] += scale
            system[i, size] = scale * ((b[i] - a[i]) + h[i] * (z[i] - p[i]))
        _eliminate(system, x)
        for i in range(size):
            move[i] = dot(x, response[i])
        may_leap = leaps > 0 and merit > FAR
        shortest = SHORTEST_LEAP if may_leap else SHORTEST if merit > NEARLY_DONE * first else 1.0
        length = 1.0
        while length >= shortest:
            for i in range(size):
                next_p[i] = p[i] + length * move[i]
                next_a[i] = a[i] + length * (x[i] - curvatures[i] * move[i])
            project(form, w, y, next_p, next_a, c, z, b, h)
            factor = LEAP if may_leap and length < CREEPING else 1 - length * DECREASE
            if _merit(c, next_a, b) < factor * merit:
                break
            length /= BACKTRACK
        if length < shortest:
            break
        before, merit = merit, _merit(c, next_a, b)
        leaps -= merit > before
        assign(p, next_p)
        assign(a, next_a)
        add_scaled(total, length, x)
    return steps


@fused
def _merit(c: Array, a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += c[i] * (b[i] - a[i]) ** 2
    return total
