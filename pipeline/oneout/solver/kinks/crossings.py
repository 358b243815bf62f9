"""Folds of a piecewise quadratic loss: a closed form, mended for the few points that change their piece.

With S the response to the full fit's curvatures h, a fold moves the predictions by δ = S·r. The source r_i
is what point i's coefficient does beyond its tangent, r_i = b_i(p_i + δ_i) − b_i(p_i) + h_i·δ_i. It is 0
unless i crosses a knot or is held out. Iterating the two equations gains about a factor n (Lemma 7.7).
"""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.model.losses import Form
from oneout.solver.compiled import compiled, scalar
from oneout.solver.duals import excess_of, power_dual

MOST_ITERATIONS = 30  # a fold that needs more converges too slowly for the lemma to hold


class Points(NamedTuple):
    """Some points of the full fit. The arrays have one entry for each."""

    number: Indices
    y: Array
    weight: Array
    p: Array
    error: Array  # a bound on the error of p
    curvature: Array  # h
    reach: Array  # √S_ii
    radius: Array  # τ: how far the fit must move, in the Hessian's norm, before it can meet a knot

    def take(self, chosen: Indices) -> "Points":
        number, *rest = self
        return Points(number[chosen], *(values[chosen] for values in rest))


class Near(NamedTuple):
    """The m points nearest to a knot, by rising τ."""

    points: Points
    response: Array  # S, (m, m)
    horizon: float  # the least τ of all other points
    precision: float  # S_ij is good to precision·√(S_ii·S_jj)


class Crossed(NamedTuple):
    predictions: Array  # (b,)
    errors: Array  # (b,); infinite where the lemma does not hold
    sources: Array  # r of the last fold, on the near points and then at its own, (m + 1,)


@scalar
def _dual(form: Form, y: float, weight: float, p: float) -> float:
    side, excess = excess_of(form, y, y - p)
    return weight * side * power_dual(form, 1.0, excess)[0]


@compiled
def cross(form: Form, near: Near, folds: Points, shrink: Array, aims: Array, between: Array) -> Crossed:
    """Solve each of b folds to within its aim, a distance in the Hessian's norm.

    shrink: the share of its weight that stays, (b,);  aims: (b,)
    between: S from the near points to the folds, (m, b)
    """
    number, y, weight, p, error, curvature, reach, radius = near.points
    count = len(y)
    predictions, errors, sources = folds.p.copy(), np.full(len(aims), math.inf), np.zeros(count + 1)
    moves, used = np.empty(count), 0
    for k, aim in enumerate(aims):
        own_reach, own_curvature, steepest = folds.reach[k], folds.curvature[k], form.gain * folds.weight[k]
        start, leverage = _dual(form, folds.y[k], folds.weight[k], folds.p[k]), own_curvature * own_reach**2
        own = (shrink[k] - 1) * start / (1 - (1 - shrink[k]) * leverage)
        for i in range(used):
            sources[i] = 0.0
        used = 0
        for _ in range(MOST_ITERATIONS):
            own_move, size = own * own_reach**2, abs(own) * own_reach
            squared = own * own_move
            for j in range(used):
                if sources[j] != 0:
                    own_move, size = own_move + sources[j] * between[j, k], size + abs(sources[j]) * reach[j]
                    squared += 2 * own * sources[j] * between[j, k]
                    for i in range(used):
                        squared += sources[j] * near.response[j, i] * sources[i]
            noise = near.precision * size
            farthest = math.sqrt(max(squared + noise * size, 0.0)) + aim
            if not farthest < near.horizon:
                break
            while used < count and radius[used] <= farthest:
                used += 1
            for i in range(used):
                moves[i] = own * between[i, k]
            for j in range(used):
                if sources[j] != 0:
                    for i in range(used):
                        moves[i] += sources[j] * near.response[j, i]
            moved = folds.p[k] + own_move
            new = (
                _dual(form, folds.y[k], shrink[k] * folds.weight[k], moved) - start + own_curvature * own_move
            )
            residual = (abs(new - own) + steepest * (folds.error[k] + noise * own_reach)) * own_reach
            own, modulus = new, 1 - leverage
            for i in range(used):
                new = 0.0
                if abs(moves[i]) >= (radius[i] - aim - noise) * reach[i] and number[i] != folds.number[k]:
                    new = _dual(form, y[i], weight[i], p[i] + moves[i]) - _dual(form, y[i], weight[i], p[i])
                    new += curvature[i] * moves[i]
                    residual += form.gain * weight[i] * (error[i] + noise * reach[i]) * reach[i]
                    modulus -= curvature[i] * reach[i] ** 2
                residual += abs(new - sources[i]) * reach[i]
                sources[i] = new
            if residual < (modulus - near.precision * (used + 1)) * aim:
                distance = residual / (modulus - near.precision * (used + 1))
                predictions[k], errors[k] = moved, (distance + noise) * own_reach + folds.error[k]
                break
        sources[count] = own
    return Crossed(predictions, errors, sources)
