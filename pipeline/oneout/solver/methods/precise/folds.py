"""Iterative refinement of one fit, and of many folds. The shapes are those of `residuals`."""

import math

import numpy as np

from oneout.arrays import Array, Indices
from oneout.model.losses import POWER, Form
from oneout.solver.compiled import compiled, inner
from oneout.solver.methods.precise.correction import correct
from oneout.solver.methods.precise.hessian import Hessian, copy_into, solve_with
from oneout.solver.methods.precise.residuals import Doubled, Residuals, Space, distance_of, residuals_of
from oneout.solver.precision import EPS, NOTHING, TOLERANCE
from oneout.solver.vectors import assign

ROUNDS = 60
PATIENCE = 4  # rounds without progress, after which it gives up
PROGRESS = 0.5  # the factor by which the distance must fall to count as progress
CREEP = 0.9  # the same for proximal steps on a matrix, which can be shortened only so far
AIM = TOLERANCE / 4  # the rest is left for what the rounding of G does

# The proximal steps of a loss with unbounded curvature. Long ones are safe, and short ones converge fast.
FIRST_STEP = 1e-2  # as a share of K(x, x) or of |y|/|a|, whichever is less
WARM_STEP = 1e-6  # the same, from a start that is right up to the rounding of float64
LEAST_MOVE = 1e-6  # a fold scales the first by the share of |y| that it will move, at least this
SHRINK = 100  # from one round to the next,
GENTLY = 10  # or less while a matrix's predictions move, since each point that overshoots a kink costs a step
SHORT_STEP = 1e-13  # as a share of K(x, x). Shorter ones would amplify what a matrix's factor leaves out.
SHORTER_STEP = 1e-15  # without a factor it goes on to this, if ties make it creep: a few ulp of the matrix
SHORTEST_STEP = 1e-21  # and on explicit features to this
COARSE = 1e-6  # while predictions move by more than this, residuals in float64 will do


@compiled
def refine(
    form: Form,
    space: Space,
    w: Array,
    iterate: Doubled,
    now: Residuals,
    hessian: Hessian,
    root: float,
    share: float,
) -> tuple[Array, float]:
    """Improve the iterate in place until distance·root meets the aim. Returns its predictions and distance.

    now: the residuals of the iterate, which are used up;  share: the first proximal step.
    """
    count, largest_y, largest_a = len(w), NOTHING, 0.0
    for i in range(count):
        largest_y, largest_a = max(largest_y, abs(space.y[i])), max(largest_a, abs(iterate.a[i]))
    c, floor = np.zeros(count), SHORT_STEP
    kinked = form.family == POWER and form.degree < 1
    progress = CREEP if kinked and len(space.matrix) else PROGRESS
    shortest = SHORTEST_STEP if not len(space.matrix) else SHORT_STEP if len(iterate.v) else SHORTER_STEP
    best, stalls, distance = math.inf, 0, math.inf
    for turn in range(ROUNDS):
        shrinking = False
        for i in range(count if kinked else 0):
            size = space.root[i] ** 2 + NOTHING
            wanted = share * min(size, largest_y / largest_a)
            c[i] = max(wanted, floor * size)
            shrinking |= wanted >= c[i]
        moved = correct(form, space, w, c, iterate, now, hessian)
        share /= GENTLY if moved > COARSE and not len(iterate.v) else SHRINK
        if shrinking and moved > COARSE and turn < ROUNDS - 1:
            continue
        now = residuals_of(form, space, iterate)
        distance = distance_of(form, space, w, iterate, now)
        creeps = not (distance < progress * best or shrinking)
        stalls, best = stalls + 1 if creeps and not moved > COARSE else 0, min(best, distance)
        if kinked and creeps and floor > shortest:
            floor, stalls = max(floor / SHRINK, shortest), 0
        if distance * root <= AIM or stalls >= PATIENCE or not moved < math.inf:
            break
    return now.p, distance


@inner
def _sensitivity(space: Space, iterate: Doubled, hessian: Hessian, k: int) -> float:
    """How far prediction k moves, in the mean square, if each entry of G moves by one ulp at random.

    To first order it moves by rowᵀ·δG·a, where row = (I + W·G)⁻¹·e_k = e_k − W·Φ·H⁻¹·φ_k.
    """
    (count, rank), total, a = space.features.shape, 0.0, iterate.a
    solved = space.features[k].copy() if rank else np.zeros(count)
    if not rank:
        solved[k] = 1.0
    move = np.empty(count)
    solve_with(space, hessian, solved, move)
    for i in range(len(space.matrix)):
        row = (i == k) - hessian.curvature[i] * move[i] if rank else solved[i]
        entries, squares = space.matrix[i], 0.0
        for j in range(len(a) if row else 0):
            squares += (entries[j] * a[j]) ** 2
        total += row**2 * squares
    return EPS * math.sqrt(total / 2)


@compiled
def sensitivities(space: Space, iterate: Doubled, hessian: Hessian, groups: Indices) -> Array:
    """`_sensitivity` at each of these groups."""
    out = np.zeros(len(groups))
    for place in range(len(groups) if len(space.matrix) else 0):
        out[place] = _sensitivity(space, iterate, hessian, groups[place])
    return out


@compiled
def refine_folds(
    form: Form,
    space: Space,
    w: Array,
    start: Doubled,
    hessian: Hessian,
    groups: Indices,
    own_weights: Array,
    shares: Array,
) -> tuple[Array, Array]:
    """The prediction and its error for each of the groups, whose weight becomes its own weight.

    groups, own_weights, shares, results: (folds,).
    """
    predictions, errors, weights = np.zeros(len(groups)), np.full(len(groups), math.inf), w.copy()
    first = residuals_of(form, space, start)
    lower, _, place, shared, response = hessian
    own = Hessian(np.empty(lower.shape), np.empty(len(w)), place.copy(), shared, response)
    for fold, k in enumerate(groups):
        now = Residuals(first.p, first.sides, first.excess.copy(), first.doubt, first.imbalance.copy())
        iterate = Doubled(start.a.copy(), start.a_low.copy(), start.v.copy(), start.v_low.copy())
        copy_into(own, hessian, space)
        assign(weights, w)
        weights[k] = own_weights[fold]
        p, distance = refine(form, space, weights, iterate, now, own, space.root[k], shares[fold])
        predictions[fold] = p[k]
        errors[fold] = distance * space.root[k] + EPS * abs(p[k]) + _sensitivity(space, iterate, own, k)
    return predictions, errors


@compiled
def certify_folds(
    form: Form, space: Space, w: Array, a: Array, v: Array, groups: Indices, own_weights: Array
) -> tuple[Array, Array]:
    """The same for folds on explicit features as they stand.  a: (folds, m);  v: (folds, r)"""
    predictions, errors, weights = np.empty(len(groups)), np.empty(len(groups)), w.copy()
    a_low, v_low = np.zeros(a.shape[1]), np.zeros(v.shape[1])
    for fold, k in enumerate(groups):
        iterate, weights[k] = Doubled(a[fold], a_low, v[fold], v_low), own_weights[fold]
        now = residuals_of(form, space, iterate)
        predictions[fold] = now.p[k]
        errors[fold] = distance_of(form, space, weights, iterate, now) * space.root[k] + EPS * abs(now.p[k])
        weights[k] = w[k]
    return predictions, errors
