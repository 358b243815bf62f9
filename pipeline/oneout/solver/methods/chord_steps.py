"""The compiled half of `chord`: everything that a fold does between two products with S.

A fold's state is a pair (a, p) with p = G·a. Forces x move it by S·x and x − W·S·x, where W is the
curvature of the full fit. Points whose curvature is now far from W form a block that is solved exactly.
All others ask for the force that would put them on their curves, and get it from the next product.
"""

import math

import numpy as np

from oneout.arrays import Array, Indices
from oneout.model.losses import POWER
from oneout.solver.compiled import compiled, inner
from oneout.solver.duals import Numbers, duals_at, project, total_gap
from oneout.solver.methods.block import settle
from oneout.solver.vectors import add_scaled, assign, dot

BLOCK = 128  # the most points in a block
ROUNDS = 80

# Rows of `fixed`, which describes the full fit.
WEIGHT, TARGET, CURVATURE, COMPLIANCE, FULL_P, FULL_A, ROOT, FULL_ROUNDING = range(8)
# Columns of `notes`, which has a row for each fold. AIM is the squared error at which it stops.
OWN_WEIGHT, PUSH, AIM, EFFORT, BEST, STALLS, PREDICTION, ERROR, GAP = range(9)


@inner
def _apply(move: Array, curvatures: Array, a: Array, p: Array) -> None:
    for i in range(len(a)):
        p[i] += move[i]
        a[i] -= curvatures[i] * move[i]


@inner
def _settle_block(
    form: Numbers, response: Array, own_row: Array, fixed: Array, members: Indices, work: Array
) -> float:
    """Put the members on their curves. The first is the fold's own point. Returns Σ|x|·√K."""
    w, a, p, move = work[0], work[1], work[2], work[6]
    size, dense = len(members), response.shape[0] == response.shape[1]
    table, block = np.empty((6, size)), np.empty((size, size))
    for t, i in enumerate(members):
        for row in range(4):
            table[row, t] = fixed[row, i]
        table[WEIGHT, t], table[4, t], table[5, t] = w[i], p[i], a[i]
        for u, j in enumerate(members):
            block[t, u] = response[i, j] if dense else dot(response[i], response[j])
    x = settle(form, block, table, 1e-22 if form[1] == 1 else 1e-8)
    for i in range(len(a)):
        move[i] = x[0] * own_row[i]
    if dense:
        for t in range(1, size):
            add_scaled(move, x[t], response[members[t]])
    elif size > 1:
        combined = np.zeros(response.shape[1])
        for t in range(1, size):
            add_scaled(combined, x[t], response[members[t]])
        for i in range(len(a)):
            move[i] += dot(response[i], combined)
    _apply(move, fixed[CURVATURE], a, p)
    effort = 0.0
    for t, i in enumerate(members):
        a[i] += x[t]
        effort += abs(x[t]) * fixed[ROOT, i]
    return effort


@inner
def _enlist(floor: float, fixed: Array, h: Array, members: Indices, size: int, score: Array) -> int:
    """Add to the block the points whose leverage c·h / (1 + c·h) has changed most."""
    curvatures, c, found = fixed[CURVATURE], fixed[COMPLIANCE], 0
    for i in range(len(h)):
        old, new = c[i] * curvatures[i], c[i] * h[i]
        score[i] = (abs(new - old) - 0.25 * min(old, 1.0) * (1 + new)) / ((1 + new) * (1 + old))
    for i in members[:size]:
        score[i] = 0.0
    while size < len(members):
        found = 0
        for i in range(len(h)):
            found += score[i] > floor
        if found <= (len(members) - size + 1) // 2:
            break
        floor = max(2 * floor, 1e-7)
    for i in range(len(h) if found else 0):
        if score[i] > floor:
            members[size] = i
            size += 1
    return size


@inner
def _curvature_range(form: Numbers, fixed: Array, radius: float, work: Array) -> None:
    """Rows 7 and 8 of work: the least and the most curvature within radius·√K < ½ of each prediction."""
    w, p, h, least, most, root = work[0], work[2], work[5], work[7], work[8], fixed[ROOT]
    if form[0] != POWER:  # the curvature changes by at most a factor e over a unit step
        for i in range(len(p)):
            least[i], most[i] = h[i] * (1 - radius * root[i]), h[i] * (1 + 2 * radius * root[i])
        return
    ends, before, after = work[6], work[9], work[10]
    for side in range(2):
        for i in range(len(p)):
            ends[i] = p[i] + (2 * side - 1) * radius * root[i]
        duals_at(form, w, fixed[TARGET], ends, work[9 + side], work[7 + side])
    for i in range(len(p)):
        lower, most[i] = min(least[i], most[i]), max(least[i], most[i])
        least[i] = lower if before[i] * after[i] > 0 else 0.0


@inner
def _certificate(
    form: Numbers, fixed: Array, scales: Numbers, k: int, own_row: Array, note: Array, work: Array
) -> float:
    """For a smooth loss: write the fold's prediction and error. Returns the part that iterating can lower.

    With d = force − a, the exact change of the predictions is S̄·d, where S̄ belongs to the secant
    curvature. Row k of S gives its first order. Cauchy–Schwarz in S̄ ≤ (least curvature + 1/trace)⁻¹
    bounds the rest, which is the product of two small things.
    """
    trace, precision, largest_root = scales
    w, a, p, b, h = work[0], work[1], work[2], work[4], work[5]
    curvatures, root, rounding = fixed[CURVATURE], fixed[ROOT], fixed[FULL_ROUNDING]
    noise, kinked = 8 * precision * note[EFFORT], form[4] if form[0] == POWER else 0.0
    squares = first_order = doubt = 0.0
    for i in range(len(a)):
        squares += (b[i] - a[i]) ** 2
        first_order += own_row[i] * (b[i] - a[i])
        doubt += (2 * h[i] + kinked * w[i]) * (rounding[i] + noise * root[i]) ** 2
    radius, doubt = math.sqrt(trace * squares), math.sqrt(doubt) + noise
    prediction, error = p[k], radius * root[k]
    if error**2 > note[AIM] and (radius + doubt) * largest_root < 0.5:
        _curvature_range(form, fixed, radius + doubt, work)
        least, most = work[7], work[8]
        least[k], most[k] = least[k] + curvatures[k] - h[k], most[k] + curvatures[k] - h[k]
        residual = (b[k] - a[k]) ** 2 * trace
        mismatch = (own_row[k] * (most[k] - least[k])) ** 2 * trace
        for i in range(len(a)):
            give = 0.0 if i == k else 1 / (least[i] + 1 / trace)
            residual += (b[i] - a[i]) ** 2 * give
            mismatch += (own_row[i] * max(most[i] - curvatures[i], curvatures[i] - least[i])) ** 2 * give
        release = 1 / (1 - (curvatures[k] - h[k]) * own_row[k])  # turns row k of S into that of the fold
        if 0 < release * math.sqrt(residual * mismatch) < error:
            prediction, error = p[k] + release * first_order, release * math.sqrt(residual * mismatch)
    note[PREDICTION], note[ERROR] = prediction, error + (doubt + noise) * root[k] + rounding[k]
    return error**2 if note[AIM] > 0 else (radius * largest_root) ** 2


@inner
def _gap_estimate(fixed: Array, trace: float, work: Array) -> float:
    """Roughly the gap that `verify` will find, without what rounding adds."""
    w, a, p, z, b, h = work[0], work[1], work[2], work[3], work[4], work[5]
    total, rounding = 0.0, fixed[FULL_ROUNDING]
    for i in range(len(a)):
        miss = max(abs(z[i] - p[i]) - rounding[i] / 4, 0.0)
        total += (b[i] - a[i]) ** 2 / (h[i] + 1 / trace) + miss * min(h[i] * miss, w[i])
    return total


@compiled
def advance(
    form: Numbers,
    response: Array,
    fixed: Array,
    scales: Numbers,
    verified: bool,
    points: Indices,
    own_rows: Array,
    notes: Array,
    blocks: Indices,
    states: Array,
    active: Indices,
    requests: Array,
    moves: Array,
) -> int:
    """Take the active folds as far as they get without a product. Returns how many go on, moved to the front.

    `response` is S or its factor. `states[fold]` holds a, without the push, and p. `moves` is S times the
    `requests` of the last call, and empty at first. A fold that ends leaves its forces in place of a,
    and if it is to be `verified` their z in place of p.
    """
    count, going = fixed.shape[1], 0
    work, landing = np.empty((11, count)), np.full(count, scales[0])
    w, a, p, z, b, h, scratch = work[0], work[1], work[2], work[3], work[4], work[5], work[6]
    y, curvatures, root = fixed[TARGET], fixed[CURVATURE], fixed[ROOT]
    small = count <= 48 and response.shape[1] == count  # a product here costs less than a return
    floor = 0.0 if form[0] == POWER and form[1] == 1 else 1e-3
    assign(w, fixed[WEIGHT])
    for slot in range(len(active)):
        fold = active[slot]
        k, note, members, request = points[fold], notes[fold], blocks[fold, 1:], requests[going]
        fresh = blocks[fold, 0] == 0
        assign(a, fixed[FULL_A] if fresh else states[fold, 0])
        assign(p, fixed[FULL_P] if fresh else states[fold, 1])
        if fresh:
            a[k] -= note[PUSH]
            blocks[fold, 0], members[0] = 1, k
        if len(moves):
            add_scaled(a, 1.0, requests[slot])
            _apply(moves[slot], curvatures, a, p)
        w[k], done = note[OWN_WEIGHT], False
        for inner_round in range(ROUNDS):
            size = blocks[fold, 0]
            note[EFFORT] += _settle_block(form, response, own_rows[fold], fixed, members[:size], work)
            if verified:
                project(form, w, y, p, a, fixed[COMPLIANCE], z, b, h)
                error = _gap_estimate(fixed, scales[0], work)
            else:
                duals_at(form, w, y, p, b, h)
                error = _certificate(form, fixed, scales, k, own_rows[fold], note, work)
            note[STALLS] = 0 if error < 0.8 * note[BEST] else note[STALLS] + 1
            note[BEST] = min(note[BEST], error)
            done = error <= abs(note[AIM]) or note[STALLS] >= 6 or not error < math.inf
            if done:
                break
            blocks[fold, 0] = _enlist(floor, fixed, h, members, size, scratch)
            if blocks[fold, 0] > size and (floor == 0 or inner_round == 0):
                continue
            effort = 0.0
            for i in range(count):
                request[i] = (b[i] - a[i]) + (curvatures[i] * (z[i] - p[i]) if verified else 0.0)
            for i in members[: blocks[fold, 0]]:
                request[i] = 0.0
            for i in range(count):
                effort += abs(request[i]) * root[i]
            note[EFFORT] += effort
            if not small or inner_round == ROUNDS - 1:
                break
            for i in range(count):
                scratch[i] = dot(response[i], request)
            add_scaled(a, 1.0, request)
            _apply(scratch, curvatures, a, p)
        if not done:
            active[going] = fold
            going += 1
        elif verified:
            project(form, w, y, p, a, landing, z, b, h)
        if not done or verified or note[AIM] < 0:
            assign(states[fold, 0], b if done else a)
            assign(states[fold, 1], z if done else p)
        w[k] = fixed[WEIGHT, k]
    return going


@compiled
def verify(
    form: Numbers,
    fixed: Array,
    points: Indices,
    notes: Array,
    states: Array,
    active: Indices,
    moves: Array,
    noise: Array,
    least: float,
) -> None:
    """Note each fold's gap, from the true moves of its predictions, which are good to noise·√K.

    The moves become the predictions. `least` bounds the eigenvalues of G from below, for `method.sharpen`.
    """
    w, rounding = fixed[WEIGHT].copy(), np.empty(fixed.shape[1])
    for slot, fold in enumerate(active):
        k, p, note = points[fold], moves[slot], notes[fold]
        for i in range(len(p)):
            p[i], rounding[i] = (
                p[i] + fixed[FULL_P, i],
                fixed[FULL_ROUNDING, i] + noise[slot] * fixed[ROOT, i],
            )
        w[k] = note[OWN_WEIGHT]
        gap = total_gap(form, w, fixed[TARGET], states[fold, 0], states[fold, 1], p, rounding)
        w[k] = fixed[WEIGHT, k]
        misses = 0.0
        for i in range(len(p)):
            misses += (abs(p[i] - states[fold, 1, i]) + rounding[i]) ** 2
        distance = math.sqrt(min(gap, misses / least) if least > 0 and gap < math.inf else gap)
        note[PREDICTION], note[ERROR], note[GAP] = p[k], distance * fixed[ROOT, k] + rounding[k], gap
