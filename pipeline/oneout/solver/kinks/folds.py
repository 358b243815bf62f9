"""The records that the two ways of solving folds share, and the screen's bound."""

import math
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices, Mask
from oneout.solver.compiled import inner
from oneout.solver.kinks.bounds import Candidate, Nearness, bound_of, gap


class Screen(NamedTuple):
    """What Lemma 7.4 needs to answer for all points outside a patch."""

    curvature: Array  # h on the patch, (m,)
    radius: float  # τ: within this distance, in the norm of h, no outside point reaches a kink
    mass: float  # how fast their gap grows beyond it
    stretch: float  # κ: the largest √(K_ii / S_ii) outside


class Patch(NamedTuple):
    """The full fit on m of the points. In a patch for `refits`, its f free points come first."""

    fit: Candidate
    drift: float
    screen: Screen
    precision: float  # entry (i, j) of G is good to precision·√(K_i K_j)
    aim: float  # an error that needs no sharper bound


class Batch(NamedTuple):
    """The b points that are held out, each in a fold of its own. The arrays have shape (b,).

    Either all are members of the patch, or none is. A point outside acts on it as a fixed coefficient.
    """

    members: bool
    watched: int  # a path looks for breakpoints among this many of the patch's first points
    row: Indices  # its row in the table that comes with the batch; for a member also its place in the patch
    shrink: Array  # the share of its weight that stays
    outside: Array  # the change of its coefficient; 0 for a member
    root: Array
    p: Array
    rounding: Array


class Traced(NamedTuple):
    """One entry for each fold of a batch."""

    a: Array  # its coefficients on the patch, (b, m)
    predictions: Array  # (b,), as all below
    errors: Array
    distances: Array  # a bound on ‖f − f*‖
    escaped: Mask  # whether it moved so far that the screen no longer clears the points outside


class Route(NamedTuple):
    """One way to a fold's bound: Lemma 7.1, or Lemma 7.2 with its correction."""

    shift: Array  # how far the correction may move each prediction on the patch, (m,)
    beyond: float  # how far the fold may have moved past the screen's radius; negative if it has not
    bound: Nearness


@inner
def blank(folds: int, points: int) -> Traced:
    a, escaped = np.empty((folds, points)), np.empty(folds, np.bool_)
    return Traced(a, np.empty(folds), np.empty(folds), np.empty(folds), escaped)


@inner
def screened_norm(screen: Screen, norm_squared: float, values: Array, root: Array, noise: float) -> float:
    """√(‖δ‖² + Σ h_i·δ(x_i)²) + κ·noise, where each δ(x_i) is known only to within noise·√K_ii."""
    curvature = screen.curvature
    for i in range(len(curvature)):
        norm_squared += curvature[i] * (abs(values[i]) + noise * root[i]) ** 2
    return math.sqrt(max(norm_squared, 0.0)) + screen.stretch * noise


@inner
def route(
    candidate: Candidate, screen: Screen, moved: float, drift: float, correction: float, shift: Array
) -> Route:
    """The gap on the patch, and by Lemma 7.4 outside it, for a fold that has `moved` in the screen's norm."""
    beyond = moved + screen.stretch * correction - screen.radius
    outside = screen.mass * beyond if beyond > 0 else 0.0
    return Route(shift, beyond, bound_of(drift + correction, gap(candidate, shift) + outside))
