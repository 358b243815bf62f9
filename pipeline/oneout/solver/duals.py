"""The built-in losses in compiled form, as curves in the plane of prediction and dual coefficient.

A point of weight w is optimal when its prediction z and coefficient b lie on the falling curve
b ∈ −w·∂L(z)/s. Its curvature is h = −db/dz. For a power loss, b = side·w·min(gain·D₊^degree, cap), where the
excess D = side·(y − z) − ε and the side is ±1. All arrays here have shape (m,), and no output is an input.
"""

import math

import numpy as np

from oneout.arrays import Array
from oneout.model.losses import LOGISTIC, POWER, Form
from oneout.solver.borrowing import borrowed
from oneout.solver.compiled import compiled, inner, scalar
from oneout.solver.elementary import exp, power

RIGID = 1e100  # the curvature at a kink
TINY = 1e-100  # stands for 0 under a power or a division
LAST_STEP = 1e-8  # after a Newton step of this relative size, what is left is rounding
LAST_MARGIN_STEP = 1e-9  # the same for a margin, whose scale is 1
MOST_STEPS = 200  # for one root. Even bisection would be done sooner.
VECTOR = 8  # a pass over all points costs as much as stepping one in this many on its own


@scalar
def margin_dual(logistic: bool, margin: float) -> tuple[float, float]:
    """|b| and h at w = 1: both e^(−margin), or for the logistic loss σ(−margin) and σ′."""
    decay = exp(-margin)
    share = 1 / (1 + decay) if logistic else 1.0
    return decay * share, decay * share * share


@scalar
def excess_of(form: Form, y: float, residual: float) -> tuple[float, float]:
    """The side and the excess D, for residual = y − z."""
    side = y if form.one_sided else math.copysign(1.0, residual)
    return side, side * residual - form.epsilon


@scalar
def power_dual(form: Form, degree: float, excess: float) -> tuple[float, float]:
    """|b| and h of a power loss at w = 1. A constant `degree` lets the caller's loop vectorise."""
    if degree == 1:
        ratio = form.gain
    elif degree == 2:
        ratio = form.gain * excess
    elif degree == 3:
        ratio = form.gain * excess * excess
    elif degree == 0.5:
        ratio = form.gain / math.sqrt(max(excess, TINY))
    elif degree == 0:
        return (form.gain if excess > 0 else 0.0), 0.0
    else:
        ratio = form.gain * power(max(excess, TINY), degree) / max(excess, TINY)
    size = ratio * max(excess, 0.0)
    return min(size, form.cap), degree * ratio if (excess >= 0) & (size < form.cap) else 0.0


@scalar
def _power_duals(form: Form, degree: float, w: Array, y: Array, p: Array, b: Array, h: Array) -> None:
    for i in range(len(p)):
        side, excess = excess_of(form, y[i], y[i] - p[i])
        size, curvature = power_dual(form, degree, excess)
        b[i], h[i] = w[i] * side * size, w[i] * curvature


@compiled
def duals_at(form: Form, w: Array, y: Array, p: Array, b: Array, h: Array) -> None:
    """b = −w·L′(p)/s and h = w·L″(p)/s."""
    if form.family != POWER:
        for i in range(len(p)):
            size, curvature = margin_dual(form.family == LOGISTIC, y[i] * p[i])
            b[i], h[i] = w[i] * y[i] * size, w[i] * curvature
    elif form.degree == 1:
        _power_duals(form, 1.0, w, y, p, b, h)
    elif form.degree == 2:
        _power_duals(form, 2.0, w, y, p, b, h)
    elif form.degree == 0.5:
        _power_duals(form, 0.5, w, y, p, b, h)
    elif form.degree == 0 or form.degree == 3:
        _power_duals(form, form.degree, w, y, p, b, h)
    else:
        for i in range(len(p)):
            side, excess = excess_of(form, y[i], y[i] - p[i])
            ratio = form.gain * power(max(excess, TINY), form.degree) / max(excess, TINY) * (excess >= 0)
            b[i] = w[i] * side * min(ratio * max(excess, 0.0), form.cap)
            h[i] = w[i] * form.degree * ratio * (ratio * excess < form.cap)


@scalar
def _towards_root(linear: float, scale: float, q: float, total: float, x: float) -> tuple[float, float, bool]:
    """One Newton step on linear·x + scale·x^q = total. Returns x, x^q, and whether to go on."""
    ratio = power(x, q - 1)
    step = (x * (linear + scale * ratio) - total) / (linear + scale * q * ratio)
    return x - step, ratio * (x - q * step), step * q > LAST_STEP * x


@inner
def _roots(linear: Array, scale: Array, q: float, total: Array, x: Array, raised: Array) -> None:
    """x and raised = x^q with linear·x + scale·x^q = total, for q > 1 and positive arrays."""
    for i in range(len(x)):  # either term alone overshoots, and from above Newton's method falls steadily
        x[i] = min(total[i] / linear[i], power(total[i] / scale[i], 1 / q))
    going = np.empty(len(x))
    for _ in range(MOST_STEPS):
        for i in range(len(x)):
            x[i], raised[i], going[i] = _towards_root(linear[i], scale[i], q, total[i], x[i])
        if VECTOR * going.sum() < len(x):
            break
    for i in range(len(x)):
        for _ in range(MOST_STEPS if going[i] else 0):
            x[i], raised[i], going[i] = _towards_root(linear[i], scale[i], q, total[i], x[i])
            if not going[i]:
                break


@scalar
def _cubic_root(scale: float, total: float) -> float:
    """x + scale·x³ = total, by Cardano's formula in a form that does not cancel, and one Newton step."""
    r = total * math.sqrt(27 / 4 * scale)
    u = power(r + math.sqrt(1 + r * r), 2 / 3)
    x = 3 * total * u / (1 + u + u * u)
    return (total + 2 * scale * x * x * x) / (1 + 3 * scale * x * x)


@inner
def slide(form: Form, w: Array, c: Array, total: Array, excess: Array, size: Array, h: Array) -> None:
    """For a degree other than 1, and c > 0: the point (D, |b|) with D + c·|b| = total, and h there."""
    degree, count = form.degree, len(w)
    if degree == 0:
        for i in range(count):
            reach = c[i] * w[i] * form.gain
            excess[i], size[i] = max(total[i] - reach, 0.0), min(total[i] / reach, 1.0)
    elif degree == 0.5:
        for i in range(count):
            reach, positive_part = c[i] * w[i] * form.gain, max(total[i], TINY)
            size[i] = 2 * positive_part / (reach + math.sqrt(reach * reach + 4 * positive_part))
            excess[i] = size[i] * size[i]
    elif degree == 2:
        for i in range(count):
            reach, positive_part = c[i] * w[i] * form.gain, max(total[i], 0.0)
            excess[i] = 2 * positive_part / (1 + math.sqrt(1 + 4 * reach * positive_part))
            size[i] = excess[i] * excess[i]
    elif degree == 3:
        for i in range(count):
            excess[i] = _cubic_root(c[i] * w[i] * form.gain, max(total[i], 0.0))
            size[i] = excess[i] * excess[i] * excess[i]
    else:
        reaches, ones, positive = h, np.ones(count), np.empty(count)
        for i in range(count):
            reaches[i], positive[i] = max(c[i] * w[i] * form.gain, TINY), max(total[i], TINY)
        if degree < 1:
            _roots(reaches, ones, 1 / degree, positive, size, excess)
        else:
            _roots(ones, reaches, degree, positive, excess, size)
    for i in range(count):
        gain = w[i] * form.gain
        at_zero = RIGID if degree < 1 else 0.0
        curvature = min(gain * degree * size[i] / excess[i], RIGID) if excess[i] > TINY else at_zero
        idle = (total[i] < 0) | (w[i] == 0)
        flat = idle | (form.gain * size[i] > form.cap) | ((degree == 0) & (excess[i] > 0))
        size[i] = 0.0 if idle | (total[i] == 0) else w[i] * min(form.gain * size[i], form.cap)
        excess[i], h[i] = (total[i] - c[i] * size[i], 0.0) if flat else (excess[i], curvature)


@scalar
def _project_margin(
    logistic: bool, w: float, y: float, p: float, a: float, c: float
) -> tuple[float, float, float]:
    """(z, b, h) of `project`, by Newton's method on the margin, inside a shrinking bracket."""
    margin, pull = y * p, y * a
    size, curvature = margin_dual(logistic, margin)
    other = margin + c * (w * size - pull)
    low, high, last = min(margin, other), max(margin, other), math.inf
    for _ in range(MOST_STEPS):
        miss = (margin - y * p) - c * (w * size - pull)
        low, high = (margin, high) if miss < 0 else (low, margin)
        step = -miss / (1 + c * w * curvature)
        done = abs(step) <= LAST_MARGIN_STEP
        if not done and not (low <= margin + step <= high and abs(step) < last / 2):
            step = math.sinh((math.asinh(low) + math.asinh(high)) / 2) - margin
        margin, last = margin + step, abs(step)
        size, curvature = margin_dual(logistic, margin)
        if done:
            break
    return y * margin, y * w * size, w * curvature


@scalar
def _project_quadratic(
    form: Form, w: float, y: float, p: float, a: float, c: float
) -> tuple[float, float, float]:
    """(z, b, h) of `project` for degree 1, which is most of the work of a block."""
    side, total = excess_of(form, y, (y - p) + c * a)
    excess = total / (1 + c * w * form.gain)
    if total < 0 or w == 0 or form.gain * excess > form.cap:
        b = 0.0 if total < 0 else side * w * min(form.gain * excess, form.cap)
        return p + c * (b - a), b, 0.0
    return y - side * (form.epsilon + excess), side * w * form.gain * excess, w * form.gain


@compiled
def project(
    form: Form, w: Array, y: Array, p: Array, a: Array, c: Array, z: Array, b: Array, h: Array
) -> None:
    """(z, b) on each curve with z − p = c·(b − a), and h there: a proximal step of length c > 0."""
    w, y, p, a, c, z, b, h = borrowed((w, y, p, a, c, z, b, h))
    if form.family != POWER:
        for i in range(len(p)):
            z[i], b[i], h[i] = _project_margin(form.family == LOGISTIC, w[i], y[i], p[i], a[i], c[i])
        return
    if form.degree == 1:
        for i in range(len(p)):
            z[i], b[i], h[i] = _project_quadratic(form, w[i], y[i], p[i], a[i], c[i])
        return
    totals = np.empty(len(p))
    for i in range(len(p)):
        totals[i] = excess_of(form, y[i], (y[i] - p[i]) + c[i] * a[i])[1]
    slide(form, w, c, totals, z, b, h)
    for i in range(len(p)):  # on a flat piece, z is taken from p so that nothing cancels
        side = excess_of(form, y[i], (y[i] - p[i]) + c[i] * a[i])[0]
        b[i] *= side
        z[i] = p[i] + c[i] * (b[i] - a[i]) if h[i] == 0 else y[i] - side * (form.epsilon + z[i])


@compiled
def total_gap(form: Form, w: Array, y: Array, a: Array, z: Array, p: Array, rounding: Array) -> float:
    """Σ (|p − z| + rounding)·(how far from a the coefficient can be within `rounding` of p): Lemma 2.1."""
    count, total = len(a), 0.0
    ends, most, least, unused = np.empty(count), np.empty(count), np.empty(count), np.empty(count)
    for sign, duals in ((-1.0, most), (1.0, least)):
        for i in range(count):
            ends[i] = p[i] + sign * rounding[i]
        duals_at(form, w, y, ends, duals, unused)
    for i in range(count):
        total += (abs(p[i] - z[i]) + rounding[i]) * max(most[i] - a[i], a[i] - least[i], 0.0)
    return total if total >= 0 else math.inf
