"""The walks of a batch of folds. The long ones among them decide which kind of `walk` the next ones take."""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Mask
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import fused, inner
from oneout.solver.kinks.bounds import Candidate
from oneout.solver.kinks.folds import Batch
from oneout.solver.kinks.sweeps import room_for_sweeps
from oneout.solver.kinks.tableau import Tableau
from oneout.solver.kinks.walk import Position, follow, limits
from oneout.solver.vectors import assign

LONG = 16  # sweeps. Shorter walks are not worth easing or loosening.
LOOSE_SWEEPS = 2.2  # that a loose walk takes for each point that changes sides, or a little more


class Paths(NamedTuple):
    """Where the paths of b folds end."""

    free: Mask  # (b, m)
    rates: Array  # G_FF⁻¹·G_Fk on the free points, (b, m)
    lebesgue: Array  # bounds on ‖G_FF⁻¹·G_Fi‖₁ at the points i that are not free, (b, m)
    inverse_norms: Array  # bounds on the new ‖G_FF⁻¹‖, (b,)


@fused
def _tally(first: Array, was_free: Mask, free: Mask, crossed: Array, leeway: Array) -> int:
    """Count the points that have changed sides. The leeway is the mean room that all such points had.

    first: x and its limits at the full fit, (≥ 3, watched);  crossed, leeway: off a kink and on one, (2,)
    """
    count = 0
    for i in range(first.shape[1]):
        if free[i] != was_free[i]:
            side, room = np.intp(was_free[i]), min(first[0, i] - first[1, i], first[2, i] - first[0, i])
            count, crossed[side] = count + 1, crossed[side] + 1
            leeway[side] += (room - leeway[side]) / crossed[side]
    return count


@inner
def follow_all(
    fit: Candidate, tableau: Tableau, batch: Batch, columns: Array, a: Array, paths: Paths
) -> None:
    """Fill a (b, m) and the paths, for each fold of the batch.

    columns: (·, m), the column of M for each of `batch.row`
    Only the first `batch.watched` points are followed. They include all free ones. If they are not all, a
    fold that fails is tried again on all, so this try may be quick rather than sure.
    """
    fit, tableau, columns, a, paths = borrowed((fit, tableau, columns, a, paths))
    lines, count, watched, was_free = fit.lines, len(fit.a), batch.watched, tableau.is_free
    first, sweeps = np.empty((5, watched)), room_for_sweeps(watched, watched < count)
    for i in range(watched):
        first[0, i], first[1, i], first[2, i] = limits(
            lines, i, fit.a[i], fit.p[i], fit.rounding[i], was_free[i]
        )
        first[3, i] = tableau.swept[i, i]
    now, crossed, leeway, eases = first.copy(), np.zeros(2), np.zeros(2), sweeps.quick
    waste = 0.0  # how many more sweeps the long walks so far took than loose ones would have
    for fold, row in enumerate(batch.row):
        b, free, rate = a[fold], paths.free[fold], paths.rates[fold, :watched]
        lebesgue, loose = paths.lebesgue[fold, : 0 if sweeps.quick else count], waste > LONG
        eased = eases and leeway[0] > 0 and not loose
        walk = Position(loose, eased, leeway, now[0], now[1], now[2], now[3], b, free, now[4], rate, lebesgue)
        assign(walk.x, first[0])
        if loose:
            assign(walk.diagonal, first[3])
        assign(lebesgue, tableau.lebesgue)
        paths.lebesgue[fold, len(lebesgue) :] = math.inf
        assign(b, fit.a)
        for i in range(count):
            free[i] = was_free[i]
        k, change = row if batch.members else -1, batch.outside[fold]
        if k >= 0:
            b[k] = min(max(b[k], batch.shrink[fold] * lines.low[k]), batch.shrink[fold] * lines.high[k])
            change = b[k] - fit.a[k]
        if 0 <= k < watched:
            walk.lower[k], walk.upper[k] = -math.inf, math.inf
        paths.inverse_norms[fold], size = follow(fit, tableau, walk, sweeps, k, columns[row], change)
        for j in sweeps.points[:size]:
            walk.lower[j], walk.upper[j] = first[1, j], first[2, j]
        if 0 <= k < watched:
            walk.lower[k], walk.upper[k] = first[1, k], first[2, k]
        for i in range(watched if k >= 0 and free[k] else 0):
            rate[i] = i == k
        if eased and paths.inverse_norms[fold] == math.inf:
            eases = False
        elif size >= LONG and not loose:
            waste += size - LOOSE_SWEEPS * _tally(first, was_free, free, crossed, leeway)
