"""What the chord method prepares for a fit. It is compiled because small samples spend their time here."""

import math

import numpy as np
from numpy.typing import NDArray

from oneout.arrays import Array, Indices
from oneout.model.losses import Form
from oneout.solver.compiled import compiled
from oneout.solver.duals import project
from oneout.solver.methods.block import Members, room_for, settle
from oneout.solver.precision import NOTHING, TOLERANCE
from oneout.solver.vectors import dot

LEAST_COMPLEMENT = 1e-14  # 1 − leverage is rounding below this
FOLLOWING = 3  # see `compliances`
AIM = (TOLERANCE / 2) ** 2  # for a squared error, which leaves half of the tolerance to rounding
WHOLE_AIM = AIM / 25  # the last fold's α serves at new points too


@compiled
def landed(form: Form, w: Array, y: Array, p: Array, a: Array, trace: float) -> tuple[Array, Array, Array]:
    """(z, b, h) on the curves, by a step so long that G cannot amplify the change in a. Shapes: (m,)"""
    z, b, h = np.empty(len(w)), np.empty(len(w)), np.empty(len(w))
    project(form, w, y, p, a, np.full(len(w), trace), z, b, h)
    return z, b, h


@compiled
def settled(
    form: Form, matrix: Array, w: Array, y: Array, start: Array, total: Array, trace: float
) -> tuple[Array, Array, Array]:
    """(z, b, h) of a whole sample, solved as one block from the coefficients `start`.

    matrix: G (m, m);  total: `start` with any push. The others have shape (m,).
    """
    count = len(w)
    block = Members(w, y, np.zeros(count), np.empty(count), np.empty(count), start.copy())
    for i in range(count):
        block.compliance[i], block.p[i] = max(matrix[i, i], 0.0) + NOTHING, dot(matrix[i], total)
    settle(form, matrix, block, NOTHING, room_for(count))
    return landed(form, w, y, block.p, block.a, trace)


@compiled
def capped(curvature: Array, diagonal: Array, cap: float) -> tuple[Array, float]:
    """W = min(curvature, cap / K_ii), and the trace of W·G. The arrays have shape (m,)."""
    out, trace = np.empty(len(curvature)), 0.0
    for i in range(len(out)):
        out[i] = min(curvature[i], cap / (diagonal[i] + NOTHING))
        trace += out[i] * diagonal[i]
    return out, trace


@compiled
def compliances(curvature: Array, response: Array, diagonal: Array, smooth: bool) -> Array:
    """S_ii / (1 − W_i·S_ii), from the diagonals of W, S and G, of shape (m,).

    Near a kink it is at least K_ii / (FOLLOWING·m): a point that a stiff neighbour holds must be able to
    follow when that lets go.
    """
    out = np.empty(len(curvature))
    for i in range(len(out)):
        own = response[i] / max(1 - curvature[i] * response[i], LEAST_COMPLEMENT) + NOTHING
        out[i] = own if smooth else max(own, diagonal[i] / (FOLLOWING * len(out)))
    return out


@compiled
def begin(
    notes: NDArray[np.void], points: Indices, own_weights: Array, push: Array, aim: float, whole: int
) -> None:
    """Fill zeroed notes, one for each point. The fold of the group `whole` aims at all its predictions."""
    for fold, k in enumerate(points):
        note = notes[fold]
        note.point, note.own_weight, note.push = k, own_weights[k], push[fold]
        note.whole, note.aim = k == whole, WHOLE_AIM if k == whole else aim
        note.best = note.gap = math.inf
