"""Vector steps for compiled code. Plain loops compile far faster than array expressions."""

from oneout.arrays import Array
from oneout.solver.compiled import fused


@fused
def dot(u: Array, v: Array) -> float:
    total = 0.0
    for i in range(len(u)):
        total += u[i] * v[i]
    return total


@fused
def add_scaled(target: Array, scale: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += scale * source[i]


@fused
def assign(target: Array, source: Array) -> None:
    for i in range(len(target)):
        target[i] = source[i]
