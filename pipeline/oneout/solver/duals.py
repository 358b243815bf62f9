"""The built-in losses in compiled form, as curves in the (prediction, dual coefficient) plane.

A point of weight w is optimal when its prediction z and coefficient b lie on the falling curve
b ∈ −w·∂L(z)/s. We call b the force and h = −db/dz the curvature. `form` is a `losses.Form` as a plain tuple.
"""

import math
from typing import Any

import numpy as np
from numba import float64, int64
from numba.extending import intrinsic

from oneout.arrays import Array
from oneout.model.losses import LOGISTIC, POWER
from oneout.solver.compiled import compiled, scalar

Numbers = tuple[float, ...]

RIGID = 1e100  # the curvature at a kink
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(order) for order in range(13, -1, -1))


@intrinsic
def _from_bits(_context: Any, _bits: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(float64))

    return float64(int64), emit


@scalar
def exp(x: float) -> float:
    """e^x to rounding for |x| ≤ 300, and constant beyond. Unlike the C library's, it vectorises."""
    x = min(max(x, -300.0), 300.0)
    twos = np.floor(x * (1 / math.log(2)) + 0.5)
    rest = (x - twos * _LOG2_HIGH) - twos * _LOG2_LOW
    t, total = _TAYLOR, 0.0
    total = ((((t[0] * rest + t[1]) * rest + t[2]) * rest + t[3]) * rest + t[4]) * rest + t[5]
    total = ((((total * rest + t[6]) * rest + t[7]) * rest + t[8]) * rest + t[9]) * rest + t[10]
    total = ((total * rest + t[11]) * rest + t[12]) * rest + t[13]
    return total * _from_bits((int(twos) + 1023) << 52)  # type: ignore[call-arg]


@scalar
def margin_dual(logistic: bool, margin: float) -> tuple[float, float]:
    """Unit force and curvature of the logistic or exponential loss."""
    decay = exp(-margin)
    share = 1 / (1 + decay) if logistic else 1.0
    return decay * share, decay * share * share


@scalar
def excess_of(form: Numbers, y: float, residual: float) -> tuple[float, float]:
    """The direction of a power loss's force, and D before it is cut at zero, for residual = y − p."""
    side = y if form[3] else math.copysign(1.0, residual)
    return side, side * residual - form[2]


@scalar
def power_dual(form: Numbers, degree: float, excess: float) -> tuple[float, float]:
    """Unit force and curvature of a power loss. A constant `degree` lets the caller's loop vectorise."""
    gain, cap = form[4], form[5]
    if degree == 1:
        ratio = gain
    elif degree == 2:
        ratio = gain * excess
    elif degree == 3:
        ratio = gain * excess * excess
    elif degree == 0.5:
        ratio = gain / math.sqrt(max(excess, 1e-200))
    elif degree == 0:
        return (gain if excess > 0 else 0.0), 0.0
    else:
        ratio = gain * max(excess, 1e-200) ** (degree - 1)
    size = ratio * max(excess, 0.0)
    return min(size, cap), degree * ratio if (excess >= 0) & (size < cap) else 0.0


@scalar
def _power_duals(form: Numbers, degree: float, w: Array, y: Array, p: Array, b: Array, h: Array) -> None:
    for i in range(len(p)):
        side, excess = excess_of(form, y[i], y[i] - p[i])
        size, curvature = power_dual(form, degree, excess)
        b[i], h[i] = w[i] * side * size, w[i] * curvature


@compiled
def duals_at(form: Numbers, w: Array, y: Array, p: Array, b: Array, h: Array) -> None:
    """Fill b and h with the force and curvature at the predictions p."""
    if form[0] != POWER:
        for i in range(len(p)):
            size, curvature = margin_dual(form[0] == LOGISTIC, y[i] * p[i])
            b[i], h[i] = w[i] * y[i] * size, w[i] * curvature
    elif form[1] == 1:
        _power_duals(form, 1.0, w, y, p, b, h)
    elif form[1] == 2:
        _power_duals(form, 2.0, w, y, p, b, h)
    elif form[1] == 0.5:
        _power_duals(form, 0.5, w, y, p, b, h)
    else:
        _power_duals(form, form[1], w, y, p, b, h)


@scalar
def _root(linear: float, scale: float, power: float, total: float) -> tuple[float, float]:
    """x and x^power with linear·x + scale·x^power = total > 0, for power > 1."""
    if power == 2:
        x = 2 * total / (linear + math.sqrt(linear * linear + 4 * scale * total))
        return x, x * x
    # Either term alone overshoots, and from above Newton's method falls monotonically.
    x = min(total / linear, (total / scale) ** (1 / power))
    for _ in range(100):
        ratio = x ** (power - 1)
        step = (x * (linear + scale * ratio) - total) / (linear + scale * power * ratio)
        if step * power <= 1e-8 * x:
            return x - step, ratio * (x - power * step)
        x -= step
    return x, x**power


@scalar
def _project_power(
    form: Numbers, degree: float, w: float, y: float, p: float, a: float, c: float
) -> tuple[float, float, float]:
    gain, cap = form[4], form[5]
    side, total = excess_of(form, y, (y - p) + c * a)
    if total < 0 or w == 0:
        return p - c * a, 0.0, 0.0
    # Now D + c·w·force(D) = total.
    reach = c * w * gain
    if degree == 0:
        excess, size = max(total - reach, 0.0), min(total / reach, 1.0)
    elif degree == 1:
        excess = size = total / (1 + reach)
    elif degree < 1:
        size, excess = _root(reach, 1.0, 1 / degree, total)
    else:
        excess, size = _root(1.0, reach, degree, total)
    if gain * size > cap or (degree == 0 and excess > 0):
        b = side * w * min(gain * size, cap)
        return p + c * (b - a), b, 0.0
    at_zero = RIGID if degree < 1 else w * gain * (degree == 1)
    curvature = min(w * gain * degree * size / excess, RIGID) if excess > 0 else at_zero
    return y - side * (form[2] + excess), side * w * gain * size, curvature


@scalar
def _project_margin(
    logistic: bool, w: float, y: float, p: float, a: float, c: float
) -> tuple[float, float, float]:
    """Newton's method on the margin, inside a shrinking bracket."""
    margin, pull = y * p, y * a
    size, curvature = margin_dual(logistic, margin)
    other = margin + c * (w * size - pull)
    low, high, last = min(margin, other), max(margin, other), math.inf
    for _ in range(200):
        miss = (margin - y * p) - c * (w * size - pull)
        low, high = (margin, high) if miss < 0 else (low, margin)
        step = -miss / (1 + c * w * curvature)
        done = abs(step) <= 1e-9
        if not done and not (low <= margin + step <= high and abs(step) < last / 2):
            step = math.sinh((math.asinh(low) + math.asinh(high)) / 2) - margin
        margin, last = margin + step, abs(step)
        size, curvature = margin_dual(logistic, margin)
        if done:
            break
    return y * margin, y * w * size, w * curvature


@compiled
def project(
    form: Numbers, w: Array, y: Array, p: Array, a: Array, c: Array, z: Array, b: Array, h: Array
) -> None:
    """Slide each (p, a) onto its curve along the line z − p = c·(b − a): a proximal step of length c > 0."""
    if form[0] != POWER:
        for i in range(len(p)):
            z[i], b[i], h[i] = _project_margin(form[0] == LOGISTIC, w[i], y[i], p[i], a[i], c[i])
    elif form[1] == 0.5:
        for i in range(len(p)):
            z[i], b[i], h[i] = _project_power(form, 0.5, w[i], y[i], p[i], a[i], c[i])
    else:
        for i in range(len(p)):
            z[i], b[i], h[i] = _project_power(form, form[1], w[i], y[i], p[i], a[i], c[i])


@compiled
def total_gap(form: Numbers, w: Array, y: Array, a: Array, z: Array, p: Array, rounding: Array) -> float:
    """The sum of `DualCurve.gaps`."""
    work, total = np.empty((4, len(a))), 0.0
    for side in range(2):
        for i in range(len(a)):
            work[2, i] = p[i] + (2 * side - 1) * rounding[i]
        duals_at(form, w, y, work[2], work[side], work[3])
    for i in range(len(a)):
        total += (abs(p[i] - z[i]) + rounding[i]) * max(work[0, i] - a[i], a[i] - work[1, i], 0.0)
    return total if total >= 0 else math.inf
