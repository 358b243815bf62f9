"""One fold of a piecewise linear loss on the tableau M. Its coefficients are not trusted.

The coefficient a_k is driven to its new bound, and the solution moves along a column of M. At a breakpoint
one point changes sides, which is one more sweep. On a long path the same points keep coming and going, and
two other walks reach its end sooner.

An eased walk gives each point some leeway at the start and after each of its sweeps, and takes it back
evenly over the rest of the way. It gets stuck if the free points span all features.

A loose walk lets free coefficients leave their range. Then it takes the one that is farthest out off its
kink and drives it back, until none is out. That is the dual simplex method with steepest edges.
"""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices, Mask
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import fused, inner, scalar
from oneout.solver.elementary import to_bits
from oneout.solver.kinks.bounds import Candidate
from oneout.solver.kinks.polyline import Polylines, kink, plateau
from oneout.solver.kinks.sweeps import MOST_SWEEPS, PLACES, Sweeps, forget, record, swept_column
from oneout.solver.kinks.tableau import Tableau
from oneout.solver.precision import EPS
from oneout.solver.vectors import add_scaled, assign, dot

SPANNED = 1e-9  # of K(x, x): a point this near the span of the free ones cannot join them in an eased walk
TINY = 1e-200  # stands for zero in a denominator


class Position(NamedTuple):
    """The state of a fold. The arrays have shape (m,), but some end with the watched points."""

    loose: bool  # whether free coefficients may leave their range
    eased: bool  # whether points get leeway instead
    leeway: Array  # for x off a kink and on one, at the start, (2,)
    x: Array  # −a on the free points, and p on the others
    lower: Array  # the range in which x is optimal
    upper: Array
    diagonal: Array  # of the swept tableau, if it is loose
    a: Array  # on the points that are not free
    free: Mask
    rate: Array  # of x, with the coefficient that is driven
    own_rate: Array  # the same with a_k, and without leeway
    lebesgue: Array  # bounds on ‖G_FF⁻¹·G_Fi‖₁ at the points i that are not free; or empty, to save time


@scalar
def limits(lines: Polylines, i: int, a: float, p: float, rounding: float, free: bool) -> tuple[float, ...]:
    """A point's x, and the range in which it keeps its side."""
    if free:
        _, least, most = kink(lines, i, a, p < lines.y[i])
        return -a, -most, -least
    below, above = plateau(lines, i, a)
    return p, min(below, p) - rounding / 2, max(above, p) + rounding / 2


@fused
def _first_breakpoint(walk: Position, keys: Indices, length: float) -> tuple[float, int]:
    """The longest step up to `length` in which no point has to change sides, and what ends it or −1."""
    x, lower, upper, rate, best = walk.x, walk.lower, walk.upper, walk.rate, 0
    for i in range(len(rate)):
        above, below = upper[i] - x[i], x[i] - lower[i]
        room = above if rate[i] * length > 0 else below
        haste = abs(rate[i]) / (room if room > TINY else TINY)
        keys[i] = key = to_bits(0.0 if walk.free[i] & walk.loose else haste)
        best = max(best, key & ~PLACES | i)
    j = best & PLACES
    shorter = ((upper[j] if rate[j] * length > 0 else lower[j]) - x[j]) / rate[j]
    if best <= PLACES or not shorter / length < 1:
        return length, -1
    return shorter if shorter * length > 0 else 0.0, j


@fused
def _farthest_out(walk: Position, keys: Indices) -> int:
    """The free point whose return to its range would move the function most, or −1."""
    x, lower, upper, best = walk.x, walk.lower, walk.upper, 0
    for i in range(len(walk.rate)):
        under, over = lower[i] - x[i], x[i] - upper[i]
        out = (under if under > over else over) - EPS * abs(x[i])
        gain = abs(out * out / walk.diagonal[i])
        keys[i] = key = to_bits(gain) & -np.intp(walk.free[i] & (out > 0))
        best = max(best, key & ~PLACES | i)
    return best & PLACES if best > PLACES else -1


@fused
def _swept(walk: Position, column: Array, j: int, k: int) -> float:
    """Update the rates, the diagonal and the bounds of fold k for a sweep on j.

    Each G_FF⁻¹·G_Fi changes by a multiple of one vector. Returns what ‖G_FF⁻¹‖ can gain.
    """
    loose, _, _, _, _, _, diagonal, _, free, rate, own_rate, lebesgue = walk
    leaves, inverse, squares = free[j], 1 / column[j], 1.0
    drives = j == k or (loose and leaves)  # the rate then becomes its own
    ratio, own_ratio = inverse * (1.0 if drives else rate[j]), inverse * (1.0 if j == k else own_rate[j])
    if drives:
        rate[:] = 0.0
    if j == k:
        own_rate[:] = 0.0
    for i in range(len(column)):
        entry = column[i]
        rate[i] -= ratio * entry
        own_rate[i] -= own_ratio * entry
        if loose:
            diagonal[i] -= inverse * entry * entry
    if len(lebesgue):
        total = 0.0 if leaves else 1.0
        for i in range(len(column)):
            entry = abs(column[i]) if free[i] else 0.0
            total, squares = total + entry, squares + entry * entry
        scale = total * abs(inverse)
        for i in range(len(column)):
            lebesgue[i] += scale * abs(column[i])
        lebesgue[j] = scale
    elif not leaves:
        squares += dot(column, column)
    rate[j], own_rate[j] = (-ratio, -own_ratio) if leaves else (ratio, own_ratio)
    diagonal[j], free[j] = -inverse, not leaves
    return 0.0 if leaves else squares * inverse


@fused
def _ease(walk: Position, i: int, left: float, whole: float) -> None:
    """Move x_i towards the middle of its range, and let it drift back while `left` of the `whole` is done."""
    most = walk.leeway[np.intp(walk.free[i])] * left / whole
    shift = min(max((walk.lower[i] + walk.upper[i]) / 2 - walk.x[i], -most), most)
    walk.x[i] += shift
    walk.rate[i] -= shift / left


@inner
def follow(
    fit: Candidate, tableau: Tableau, walk: Position, sweeps: Sweeps, k: int, own_column: Array, left: float
) -> tuple[float, int]:
    """Change a_k by `left`, to `walk.a[k]`. For a point outside the patch, k = −1.

    own_column: that point's column of M, (m,). The same of the last tableau is left in `walk.own_rate`.
    Returns a bound on the last ‖G_FF⁻¹‖, and the number of sweeps. A walk that gets stuck stops where it is,
    and if it is eased the bound is then infinite.
    """
    fit, tableau, walk, sweeps, own_column = borrowed((fit, tableau, walk, sweeps, own_column))
    lines, (loose, eased, _, x, lower, upper, _, a, free, rate, own_rate, _) = fit.lines, walk
    inverse_norm, size, driven, rising = tableau.inverse_norm, np.intp(0), k, False
    whole, own_sweeps = left, int(k >= 0 and free[k])
    assign(rate, own_column)
    assign(own_rate, own_column)
    forget(sweeps)
    for _ in range(MOST_SWEEPS if left else 0):
        j = k if k >= 0 and free[k] else -1  # it leaves its kink before it moves
        for i in range(len(rate) if eased and size == own_sweeps else 0):
            if i != k:
                _ease(walk, i, left, whole)
        if left and j < 0:
            length, j = _first_breakpoint(walk, sweeps.keys, left)
            add_scaled(x[: len(rate)], length, rate)
            rising, left = rate[j] * left > 0, left - length
        if j < 0:
            j = _farthest_out(walk, sweeps.keys) if loose else -1
            if j < 0:
                break
        column = swept_column(sweeps, size, j, tableau.swept)
        if eased and not free[j] and column[j] < SPANNED * fit.root[j] ** 2:
            return math.inf, int(size)
        if not (column[j] < 0 if free[j] else column[j] > 0):
            break
        inverse_norm += _swept(walk, column, j, k)
        record(sweeps, size, j)
        size += 1
        if free[j]:  # `at` only tells which of two kinks is met
            at = lines.y[j] + (-1.0 if a[j] == 0 and not rising else 1.0)
            x[j], lower[j], upper[j] = limits(lines, j, a[j], at, 0.0, True)
            if j == driven:
                x[j], left = x[j] + left, 0.0
        elif j != k:
            at = kink(lines, j, -(lower[j] + upper[j]) / 2, True).position
            a[j] = -(upper[j] if (x[j] > upper[j] if loose else rising) else lower[j])
            if loose:
                driven, left = j, a[j] + x[j]
            x[j], lower[j], upper[j] = limits(lines, j, a[j], at, fit.rounding[j], False)
        if eased and left and j != k:
            _ease(walk, j, left, whole)
    for i in range(len(rate)):
        a[i] = -min(max(x[i], lower[i]), upper[i]) if free[i] and i != k else a[i]
    return inverse_norm, int(size)
