"""A solution held in twice the working precision, its exact residuals, and its certificate (Lemma 5.1).

Each point is described by its excess x, which is measured from its nearest kink, so that a tiny distance from
that kink keeps its digits. For a power loss x = side·(y − p) − ε, and for the other two x = −y·p. Its pull is
u = side·a. The point is optimal when u = w·g(x), for the loss's rising function g.
"""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array
from oneout.model.losses import LOGISTIC, POWER, Form
from oneout.solver.borrowing import borrowed
from oneout.solver.compensated import add, row_sum, slip
from oneout.solver.compiled import inner, scalar, strict
from oneout.solver.duals import TINY, margin_dual, power_dual
from oneout.solver.elementary import power
from oneout.solver.grams.loops import absolute_product
from oneout.solver.precision import EPS
from oneout.solver.vectors import dot

NOISE = 8 * EPS  # the relative error of w·g(x), for degrees up to 1; it grows with the degree
LINEAR = 0.25  # a margin that Newton's method would move by less than this is within twice that of its curve


class Space(NamedTuple):
    """m groups with r features. A `matrix` is the truth, and then the features only steer, or r = 0."""

    y: Array  # (m,)
    root: Array  # (m,): √K(x, x)
    features: Array  # (m, r): Φ
    transposed: Array  # (r, m)
    matrix: Array  # (m, m): G; or (0, 0)


class Doubled(NamedTuple):
    """Each number is the unrounded sum of two."""

    a: Array  # (m,): the coefficients
    a_low: Array
    v: Array  # (r,): the weights of the features, which tend to Φᵀa; unused with a matrix
    v_low: Array


class Residuals(NamedTuple):
    p: Array  # (m,): Φ·v or G·a, rounded to float64
    sides: Array  # (m,): ±1
    excess: Array  # (m,)
    doubt: Array  # (m,): a bound on the error of each excess
    imbalance: Array  # (r,): ρ = v − Φᵀa


@strict
def residuals_of(form: Form, space: Space, iterate: Doubled) -> Residuals:
    space, iterate = borrowed((space, iterate))
    count, rank = space.features.shape
    imbalance, doubt = np.zeros(rank), np.empty(count)
    if len(space.matrix):
        p, p_low = row_sum(iterate.a, iterate.a_low, space.matrix)
        size = slip(count) * _absolute_dot(iterate.a, space.root)
        for i in range(count):
            doubt[i] = size * space.root[i]
    else:
        p, p_low = row_sum(iterate.v, iterate.v_low, space.transposed)
        high, low = row_sum(iterate.a, iterate.a_low, space.features)
        for j in range(rank):
            imbalance[j] = (iterate.v[j] - high[j]) + (iterate.v_low[j] - low[j])
        sizes, share = absolute_product(space.features, iterate.v), slip(rank)
        for i in range(count):
            doubt[i] = share * sizes[i]
    sides, excess = np.empty(count), np.empty(count)
    for i in range(count):
        y = space.y[i]
        residual, rest = add(-p[i], -p_low[i], y if form.family == POWER else 0.0)
        sides[i] = y if form.one_sided else math.copysign(1.0, residual)
        excess[i] = add(sides[i] * residual, sides[i] * rest, -form.epsilon)[0]
        doubt[i] += 2 * EPS * (abs(excess[i]) + EPS * (abs(y) + abs(p[i])))
    return Residuals(p, sides, excess, doubt, imbalance)


@inner
def _absolute_dot(u: Array, v: Array) -> float:
    total = 0.0
    for i in range(len(u)):
        total += abs(u[i] * v[i])
    return total


@scalar
def pull_at(form: Form, w: float, x: float) -> tuple[float, float, float]:
    """w·g(x) as an exact part and a rounded part, and the curvature w·g′(x)."""
    if form.family != POWER:
        saturates = form.family == LOGISTIC and x > 0  # then σ(x) = 1 − σ(−x) keeps more digits
        size, curvature = margin_dual(form.family == LOGISTIC, x if saturates else -x)
        return w * saturates, -w * size if saturates else w * size, w * curvature
    mirrored = not form.one_sided and x < -form.epsilon
    size, curvature = power_dual(form, form.degree, -x - 2 * form.epsilon if mirrored else x)
    size = -w * size if mirrored else w * size
    return (size, 0.0, 0.0) if curvature == 0 else (0.0, size, w * curvature)


@scalar
def _distance_along(form: Form, w: float, x: float, u: float, miss: float) -> float:
    """A bound on how far x is from an excess whose pull is exactly u, given |w·g(x) − u| ≤ miss."""
    if form.family != POWER:  # |g″| ≤ g′
        step = miss / pull_at(form, w, x)[2]
        return 2 * step if step < LINEAR else math.inf
    if u < 0:
        x, u = -x - 2 * form.epsilon, math.inf if form.one_sided else -u
    if not u <= w * (form.gain if form.degree == 0 else form.cap) or w == 0:
        return math.inf
    if form.degree == 0 or u == 0:
        return abs(x) + NOISE * form.epsilon * (x < -form.epsilon)
    exact = power(max(u / (w * form.gain), TINY), 1 / form.degree)
    return abs(x - exact) + NOISE * exact * (1 / form.degree + abs(math.log(exact))) + TINY


@strict
def distance_of(form: Form, space: Space, w: Array, iterate: Doubled, residuals: Residuals) -> float:
    """Lemma 5.1: a bound on the distance in H from the exact solution."""
    count, gap, noise = len(w), 0.0, NOISE * max(form.degree, 1.0)
    linear = math.sqrt(dot(residuals.imbalance, residuals.imbalance))
    linear += slip(count) * _absolute_dot(iterate.a, space.root)
    for i in range(count):
        side, x, doubt = residuals.sides[i], residuals.excess[i], residuals.doubt[i]
        u, u_low, miss = side * iterate.a[i], side * iterate.a_low[i], 0.0
        for end in (x - doubt, x + doubt):
            exact, rounded, _ = pull_at(form, w[i], end)
            miss = max(miss, abs(((exact - u) + rounded) - u_low) + noise * abs(rounded))
        if miss == 0:
            continue
        along = _distance_along(form, w[i], x, u, miss) + doubt
        if along < count * miss * space.root[i] ** 2:  # whichever of the two terms is likely to be smaller
            gap += along * miss
        else:
            linear += miss * space.root[i]
    distance = linear + math.sqrt(gap)
    return distance if distance >= 0 and abs(dot(residuals.p, iterate.a)) < math.inf else math.inf
