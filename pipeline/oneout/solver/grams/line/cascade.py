"""S = (G⁻¹ + W)⁻¹ off its diagonal, in a basis in which no step can amplify a state.

    S_ji = outputs_jᵀ · steps_(j−1) ⋯ steps_(i+1) · inputs_i   for j > i

The factor gives the same in the basis of powers, where terms cancel by many digits and their cubes by all.
Here each step has norm at most 1, and so has the map from a state to all the √W·outputs that follow it.
"""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import compiled, scalar
from oneout.solver.grams.line.states import (
    Coefficients,
    Line,
    matrix,
    sequential,
    set_change,
    slip,
    tensor,
    vector,
)
from oneout.solver.grams.line.sweeps import Factor

LANES = 64  # the most columns of a product
NEGLIGIBLE = 1e-280  # a sum of squares below this may have lost digits to underflow


class Cascade(NamedTuple):
    g: Coefficients  # (m,), for its length
    inputs: Array  # (n, m)
    steps: Array  # (n, m, m)
    outputs: Array  # (n, m)


@scalar
def _triangulate(g: Coefficients, stack: Array, turn: Array) -> None:
    """stack ← Qᵀ·stack, upper triangular in its first m columns, and turn ← Qᵀ, by Householder's reflections.

    stack, turn: (m + 1, m + 1)
    """
    m = len(g)
    normal, across, along = vector((*g, 0.0)), vector((*g, 0.0)), vector((*g, 0.0))
    for r in range(m + 1):
        for c in range(m + 1):
            turn[r, c] = 1.0 if r == c else 0.0
    for j in range(m):
        square = 0.0
        for r in range(m + 1):
            normal[r], across[r], along[r] = stack[r, j] if r >= j else 0.0, 0.0, 0.0
            square += normal[r] ** 2
        length = math.copysign(math.sqrt(square), stack[j, j])
        scale = 1 / (square + length * stack[j, j]) if square > NEGLIGIBLE else 0.0
        for r in range(m + 1):
            normal[r] += length if r == j else 0.0
        for r in range(j, m + 1):
            for c in range(m + 1):
                across[c] += normal[r] * stack[r, c]
                along[c] += normal[r] * turn[r, c]
        for r in range(j, m + 1):
            for c in range(m + 1):
                stack[r, c] -= scale * normal[r] * across[c]
                turn[r, c] -= scale * normal[r] * along[c]


@sequential
def whiten(line: Line, factor: Factor, cascade: Cascade) -> float:
    """Fill the cascade, for W > 0. Returns a bound on what rounding adds to ‖√W·S·√W‖ (Lemma 8.4).

    The state is R·f, where RᵀR is the Z of `sweeps.inverse_diagonal`. From the last point down, with γ = W·k:
    R ← R·Φ;  input = k·R·t;  [R·(I − γ·t·eᵀ); √γ·eᵀ] = [step; qᵀ]·R′;  R ← R′;
    output = k·q/√γ − stepᵀ·input.
    """
    g, gaps, drops, (curvature, columns, keeps, energies) = line.g, line.gaps, line.drops, factor
    m, (_, inputs, steps, outputs) = len(g), cascade
    change, stack, turn = matrix(g), matrix((*g, 0.0)), matrix((*g, 0.0))
    image, sizes, squares = vector(g), vector(g), vector(g)
    for i in range(len(keeps) - 1, -1, -1):
        set_change(g, line.has_constant, gaps[i + 1], drops[i + 1], change)
        gain = curvature[i] * keeps[i]
        root, spill = math.sqrt(gain), 0.0
        for c in range(m):
            sizes[c] = image[c] = stack[m, c] = 0.0
        for r in range(m):
            for c in range(m - 1, -1, -1):
                total = size = 0.0
                for j in range(r, c + 1):
                    total += stack[r, j] * change[j, c]
                    size += abs(stack[r, j] * change[j, c])
                held = stack[r, c] if c >= r else 0.0
                stack[r, c], sizes[c] = held + total, sizes[c] + abs(held) + size
        for r in range(m):
            for c in range(m):
                image[r] += stack[r, c] * columns[i, c]
            spill += sizes[r] * abs(columns[i, r])
            stack[r, 0] -= gain * image[r]
        stack[m, 0] = root
        sizes[0] += root + gain * spill
        _triangulate(g, stack, turn)
        for c in range(m):
            squares[c] += sizes[c] ** 2
            total = turn[c, m] / root
            for r in range(m):
                steps[i, r, c] = turn[c, r]
                total -= turn[c, r] * image[r]
            inputs[i, c], outputs[i, c] = keeps[i] * image[c], keeps[i] * total
    bound = float(len(keeps))
    for c in range(m):
        bound += math.sqrt(squares[c] * abs(energies[c]))
    return 4 * (m + 1) * slip(g) * bound


@scalar
def _set_step(g: Coefficients, steps: Array, i: int, rising: bool, step: Array) -> None:
    for r in range(len(g)):
        for c in range(len(g)):
            step[r, c] = steps[i, r, c] if rising else steps[i, c, r]


@sequential
def add_squares(cascade: Cascade, weights: Array, rising: bool, out: Array) -> None:
    """Add Σ weights_i·S_ki² to out_k, over i < k if `rising` and else over i > k.

    The state is T ← step·T·stepᵀ + weight·v·vᵀ, where v is the input going up and the output going down.
    weights, out: (n,)
    """
    g, inputs, steps, outputs = cascade
    m, n, step, state, half = len(g), len(out), matrix(g), matrix(g), matrix(g)
    sources, readers = (inputs, outputs) if rising else (outputs, inputs)
    for count in range(n):
        i, value = count if rising else n - 1 - count, 0.0
        _set_step(g, steps, i, rising, step)
        for a in range(m):
            row = 0.0
            for b in range(m):
                row += state[a, b] * readers[i, b]
                total = 0.0
                for j in range(m):
                    total += step[a, j] * state[j, b]
                half[a, b] = total
            value += readers[i, a] * row
        out[i] += value
        for a in range(m):
            for b in range(a + 1):
                total = weights[i] * sources[i, a] * sources[i, b]
                for j in range(m):
                    total += half[a, j] * step[b, j]
                state[a, b] = state[b, a] = total


@sequential
def add_cubes(cascade: Cascade, weights: Array, rising: bool, out: Array) -> None:
    """The same for Σ weights_i·S_ki³, with a symmetric tensor that each step turns in its three indices."""
    g, inputs, steps, outputs = cascade
    m, n, step, state, once, twice = len(g), len(out), matrix(g), tensor(g), tensor(g), tensor(g)
    sources, readers = (inputs, outputs) if rising else (outputs, inputs)
    for count in range(n):
        i, value = count if rising else n - 1 - count, 0.0
        _set_step(g, steps, i, rising, step)
        for a in range(m):
            for b in range(a + 1):
                row = 0.0
                for c in range(m):
                    row += state[a, b, c] * readers[i, c]
                    total = 0.0
                    for j in range(m):
                        total += state[a, b, j] * step[c, j]
                    once[c, a, b] = once[c, b, a] = total
                value += (1 if a == b else 2) * readers[i, a] * readers[i, b] * row
        out[i] += value
        for c in range(m):
            for b in range(c + 1):
                for a in range(m):
                    total = 0.0
                    for j in range(m):
                        total += once[c, a, j] * step[b, j]
                    twice[c, b, a] = total
                for a in range(m):
                    total = weights[i] * sources[i, a] * sources[i, b] * sources[i, c]
                    for j in range(m):
                        total += twice[c, b, j] * step[a, j]
                    state[c, b, a] = state[b, c, a] = total


@compiled
def reach(cascade: Cascade, points: Indices, limit: float, rising: bool) -> int:
    """The first point up or down the line past which the state of each of these points is below `limit`."""
    _, inputs, steps, outputs = cascade
    (n, m), direction, farthest = inputs.shape, 1 if rising else -1, points[0]
    state, moved = np.empty(m), np.empty(m)
    for i in points:
        for r in range(m):
            moved[r] = inputs[i, r] if rising else outputs[i, r]
        while 0 <= i + direction < n:
            square = 0.0
            for r in range(m):
                state[r] = moved[r]
                square += moved[r] ** 2
            if square <= limit**2:
                break
            i += direction
            for r in range(m):
                moved[r] = 0.0
                for c in range(m):
                    moved[r] += (steps[i, r, c] if rising else steps[i, c, r]) * state[c]
        farthest = max(farthest, i) if rising else min(farthest, i)
    return farthest


@sequential
def window_product(cascade: Cascade, diagonal: Array, start: int, x: Array, out: Array, leaks: Array) -> None:
    """out = S·x within a window, for x that is 0 outside. Adds to `leaks` a bound on ‖√W·S·x‖² outside.

    diagonal: (n,), of S;  x, out: (width, columns), from point `start` on;  leaks: (columns,), at most LANES
    """
    g, inputs, steps, outputs = cascade
    m, (width, columns) = len(g), x.shape
    step, source, reader, held = matrix(g), vector(g), vector(g), vector(g)
    for rising in (True, False):
        state = np.zeros(
            (m, LANES)
        )  # of fixed width, so that its rows cannot overlap and the lanes vectorise
        for count in range(width):
            row = count if rising else width - 1 - count
            i = start + row
            _set_step(g, steps, i, rising, step)
            for r in range(m):
                source[r] = inputs[i, r] if rising else outputs[i, r]
                reader[r] = outputs[i, r] if rising else inputs[i, r]
            own, kept = (diagonal[i], 0.0) if rising else (0.0, 1.0)
            for lane in range(columns):
                given = x[row, lane]
                total = own * given + (out[row, lane] if kept else 0.0)
                for r in range(m):
                    held[r] = state[r, lane]
                    total += reader[r] * held[r]
                out[row, lane] = total
                for r in range(m):
                    total = source[r] * given
                    for c in range(m):
                        total += step[r, c] * held[c]
                    state[r, lane] = total
        if start + width < len(diagonal) if rising else start > 0:
            for r in range(m):
                for lane in range(columns):
                    leaks[lane] += state[r, lane] ** 2
