"""Newton's method on a small block of points that are coupled through a response matrix S.

A vector of forces x moves the predictions by S·x and the coefficients by x − W·S·x, which keeps p = G·a.
With S = G and W = 0 the block is a whole sample.
"""

import numpy as np

from oneout.arrays import Array
from oneout.solver.compiled import compiled, inner
from oneout.solver.duals import Numbers, project
from oneout.solver.vectors import add_scaled, assign, dot

STEPS = 40


@inner
def _eliminate(system: Array, x: Array) -> None:
    """Solve for x by Gaussian elimination. The right-hand side is the last column."""
    size = len(x)
    for i in range(size):
        pivot = i
        for j in range(i + 1, size):
            if abs(system[j, i]) > abs(system[pivot, i]):
                pivot = j
        for j in range(i, size + 1 if pivot != i else 0):
            system[i, j], system[pivot, j] = system[pivot, j], system[i, j]
        head, scale = system[i, i + 1 :], -1 / system[i, i]
        for j in range(i + 1, size):
            add_scaled(system[j, i + 1 :], system[j, i] * scale, head)
    for i in range(size - 1, -1, -1):
        x[i] = (system[i, size] - dot(system[i, i + 1 : size], x[i + 1 :])) / system[i, i]


@compiled
def settle(form: Numbers, response: Array, table: Array, reduction: float) -> Array:
    """The forces that put every point on its curve, or that come closest in a few dozen steps.

    The rows of `table` are w, y, W, c, p and a, where c > 0 is each point's own compliance.
    It stops once the squared distance from the curves has fallen by the factor `reduction`.
    """
    size = len(response)
    w, y, curvatures, c, p, a = table[0], table[1], table[2], table[3], table[4], table[5]
    work, system, total = np.empty((7, size)), np.empty((size, size + 1)), np.zeros(size)
    z, b, h, x, move, next_p, next_a = work[0], work[1], work[2], work[3], work[4], work[5], work[6]
    project(form, w, y, p, a, c, z, b, h)
    merit = first = _merit(c, a, b)
    for _ in range(STEPS):
        if not merit > reduction * first:
            break
        for i in range(size):
            scale = 1 / (1 + c[i] * h[i])
            for j in range(size):
                system[i, j] = scale * (h[i] - curvatures[i]) * response[i, j]
            system[i, i] += scale
            system[i, size] = scale * ((b[i] - a[i]) + h[i] * (z[i] - p[i]))
        _eliminate(system, x)
        for i in range(size):
            move[i] = dot(response[i], x)
        length, shortest = 1.0, 1e-5 if merit > 1e-16 * first else 1.0
        while length >= shortest:
            for i in range(size):
                next_p[i] = p[i] + length * move[i]
                next_a[i] = a[i] + length * (x[i] - curvatures[i] * move[i])
            project(form, w, y, next_p, next_a, c, z, b, h)
            if _merit(c, next_a, b) < (1 - length / 8) * merit:
                break
            length /= 3
        if length < shortest:
            break
        merit = _merit(c, next_a, b)
        assign(p, next_p)
        assign(a, next_a)
        add_scaled(total, length, x)
    return total


@inner
def _merit(c: Array, a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += c[i] * (b[i] - a[i]) ** 2
    return total
