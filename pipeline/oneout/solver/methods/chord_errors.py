"""How far a fold of the chord method is from its solution. The shapes are those of `chord_records`."""

import math
from typing import Any

import numpy as np

from oneout.arrays import Array, Indices
from oneout.model.losses import POWER, Form
from oneout.solver.compiled import compiled, fused
from oneout.solver.duals import duals_at, total_gap
from oneout.solver.methods.chord_records import Anchor, Cohort, Work

LOCAL = 0.5  # within this move of a prediction, e^(±move) lies between 1 − move and 1 + 2·move
DRIFT = 8  # how far p strays from G·a, in units of precision·effort: S is formed, and applied to p and to a


@fused
def _curvature_range(form: Form, anchor: Anchor, radius: float, work: Work) -> tuple[Array, Array]:
    """The least and the most curvature within radius·√K < LOCAL of each prediction."""
    p, h, root, count = work.p, work.h, anchor.root, len(work.p)
    least, most = work.least, work.most
    if form.family != POWER:  # |L‴| ≤ L″
        for i in range(count):
            least[i], most[i] = h[i] * (1 - radius * root[i]), h[i] * (1 + 2 * radius * root[i])
        return least, most
    ends, before, after = work.scratch, work.before, work.after
    for sign, duals, curvature in ((-1.0, before, least), (1.0, after, most)):
        for i in range(count):
            ends[i] = p[i] + sign * radius * root[i]
        duals_at(form, work.w, anchor.y, ends, duals, curvature)
    for i in range(count):
        lower, most[i] = min(least[i], most[i]), max(least[i], most[i])
        least[i] = lower if before[i] * after[i] > 0 else 0.0
    return least, most


@fused
def smooth_certificate(form: Form, anchor: Anchor, own_row: Array, note: Any, work: Work) -> float:
    """Lemma 4.1: note the fold's prediction and error. Returns the square of what iterating can lower.

    With d = b − a, the exact change of the predictions is S̄·d, where S̄ belongs to the secant
    curvature. Row k of S gives its first order. Cauchy–Schwarz in S̄ ≤ (least curvature + 1/trace)⁻¹
    bounds the rest, which is the product of two small things.
    """
    k, trace, root, rounding, curvatures = (
        note.point,
        anchor.trace,
        anchor.root,
        anchor.rounding,
        anchor.curvature,
    )
    w, a, b, h = work.w, work.a, work.b, work.h
    noise, kinked = DRIFT * anchor.precision * note.effort, form.gain if form.family == POWER else 0.0
    squares = first_order = doubt = 0.0
    for i in range(len(a)):
        squares += (b[i] - a[i]) ** 2
        first_order += own_row[i] * (b[i] - a[i])
        doubt += (2 * h[i] + kinked * w[i]) * (rounding[i] + noise * root[i]) ** 2
    radius, doubt = math.sqrt(trace * squares), math.sqrt(doubt) + noise
    prediction, error = work.p[k], radius * root[k]
    if (note.whole or error**2 > note.aim) and (radius + doubt) * anchor.largest_root < LOCAL:
        least, most = _curvature_range(form, anchor, radius + doubt, work)
        least[k], most[k] = least[k] + curvatures[k] - h[k], most[k] + curvatures[k] - h[k]
        residual = (b[k] - a[k]) ** 2 * trace
        mismatch = (own_row[k] * (most[k] - least[k])) ** 2 * trace
        for i in range(len(a)):
            give = 0.0 if i == k else 1 / (least[i] + 1 / trace)
            residual += (b[i] - a[i]) ** 2 * give
            mismatch += (own_row[i] * max(most[i] - curvatures[i], curvatures[i] - least[i])) ** 2 * give
        release = 1 / (1 - (curvatures[k] - h[k]) * own_row[k])  # turns row k of S into that of the fold
        if 0 < release * math.sqrt(residual * mismatch) < error:
            prediction, error = prediction + release * first_order, release * math.sqrt(residual * mismatch)
    note.prediction, note.error = prediction, error + (doubt + noise) * root[k] + rounding[k]
    return (radius * anchor.largest_root) ** 2 if note.whole else error**2


@fused
def gap_estimate(anchor: Anchor, work: Work) -> float:
    """Roughly the gap that `verify` will find, without what rounding adds. It only decides when to stop."""
    w, a, p, z, b, h = work[:6]
    total, rounding, flattest = 0.0, anchor.rounding, 1 / anchor.trace
    for i in range(len(a)):
        miss = max(abs(z[i] - p[i]) - rounding[i] / 4, 0.0)
        total += (b[i] - a[i]) ** 2 / (h[i] + flattest) + miss * min(h[i] * miss, w[i])
    return total


@compiled
def changes(anchor: Anchor, panel: Cohort, active: Indices) -> tuple[Array, Array]:
    """Each active fold's a less the full fit's, with its push, (active, m); and the noise for `verify`."""
    change, noise = np.empty((len(active), len(anchor.a))), np.empty(len(active))
    for slot, fold in enumerate(active):
        note, total = panel.notes[fold], 0.0
        for i in range(len(anchor.a)):
            change[slot, i] = panel.a[fold, i] - anchor.a[i]
        change[slot, note.point] += note.push
        for i in range(len(anchor.a)):
            total += abs(change[slot, i]) * anchor.root[i]
        noise[slot] = anchor.precision * total
    return change, noise


@compiled
def verify(
    form: Form, anchor: Anchor, panel: Cohort, active: Indices, moves: Array, noise: Array, least: float
) -> None:
    """Note the gap of each active fold by Lemma 2.1, and its error by that or by Lemma 2.3.

    moves: (active, m), the true changes of the predictions, which become the predictions;
    noise: (active,), such that they are good to noise·√K;  least: a lower bound on G's eigenvalues.
    """
    w, rounding, root = anchor.w.copy(), np.empty(len(anchor.w)), anchor.root
    for slot, fold in enumerate(active):
        p, z, note = moves[slot], panel.p[fold], panel.notes[fold]
        k = note.point
        for i in range(len(p)):
            p[i], rounding[i] = p[i] + anchor.p[i], anchor.rounding[i] + noise[slot] * root[i]
        w[k] = note.own_weight
        gap = total_gap(form, w, anchor.y, panel.a[fold], z, p, rounding)
        w[k] = anchor.w[k]
        misses = 0.0
        for i in range(len(p)):
            misses += (abs(p[i] - z[i]) + rounding[i]) ** 2
        distance = math.sqrt(min(gap, misses / least) if least > 0 and gap < math.inf else gap)
        note.prediction, note.error, note.gap = p[k], distance * root[k] + rounding[k], gap
