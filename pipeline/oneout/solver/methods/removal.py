"""What removing one point does to a fit of the logistic or exponential loss (Lemmas 9.1 to 9.3).

The fit has coefficients a on their curves at z, and curvatures W. Fold k takes the shares a° and W° from its
group, which leaves W′, and moves the predictions to z + δ. With S = (G⁻¹ + W)⁻¹, s = S_kk and κ = 1 − W°·s,

    δ = S′·(ρ(δ) − a°·e_k),   S′ = S + W°·S_k·S_kᵀ/κ,   ρ_i(δ) = a_i(z_i + δ_i) − a_i + W′_i·δ_i,

apart from the fit's own offsets G·a − z. ‖v‖² is Σ W′_i·v_i². All bounds rest on |L‴|, |L⁗| ≤ L″.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.compiled import compiled
from oneout.solver.duals import margin_dual
from oneout.solver.grams.sensitivity import Sensitivity
from oneout.solver.objective import Objective, Solution
from oneout.solver.precision import EPS, TOLERANCE

# Lemma 9.1 takes any slack by which the exact moves may exceed a trial's. These only make its bounds tight.
LEAST_SLACK, SLACK_SHARE = 1e-3, 0.25
FUNCTION = 16 * EPS  # the relative error of a coefficient or a curvature, as computed from its prediction


class LossTerms(NamedTuple):
    """The loss at some groups."""

    logistic: bool
    w: Array
    y: Array
    z: Array
    a: Array
    curvature: Array


class Centre(NamedTuple):
    """The fit about which folds are expanded."""

    terms: LossTerms
    counts: Array
    offsets: Array  # at least |G·a − z|
    largest_offset: float
    gamma: float  # at least the offsets' norm

    @classmethod
    def of(cls, objective: Objective, fit: Solution, logistic: bool) -> "Centre":
        w, y = objective.weights(), objective.y
        curvature = objective.curve.project(w, y, fit.z, fit.a, 0.0)[2]
        terms = LossTerms(logistic, w, y, fit.z, fit.a, curvature)
        return cls(terms, objective.counts, fit.rounding, 0.0, 0.0).moved(fit, curvature)

    def moved(self, fit: Solution, curvature: Array) -> "Centre":
        """With the offsets of this fit, whose curvatures are at most these."""
        offsets = np.abs(fit.p - fit.z) + fit.rounding
        gamma = math.sqrt(offsets @ (curvature * offsets))
        return self._replace(offsets=offsets, largest_offset=float(offsets.max()), gamma=gamma)

    @property
    def curvature(self) -> Array:
        return self.terms.curvature

    @property
    def skew(self) -> Array:
        """t = d²a/dz²"""
        return skew(self.terms)

    def at(self, groups: Indices) -> LossTerms:
        logistic, *arrays = self.terms
        return LossTerms(logistic, *(values[groups] for values in arrays))


def skew(terms: LossTerms) -> Array:
    return terms.y * terms.curvature * (1 - 2 * np.abs(terms.a) / terms.w if terms.logistic else 1)


def prediction_errors(centre: Centre, diagonal: Array) -> Array:
    """Lemma 9.1 with nothing removed: how far G·a is from the exact fit. `diagonal` is at least S_ii."""
    errors = math.exp(2 * LEAST_SLACK) * centre.gamma * np.sqrt(diagonal)
    return errors if centre.largest_offset + errors.max() <= LEAST_SLACK else np.full(len(errors), math.inf)


class Remainders(NamedTuple):
    """For each fold of a window, with δ its move, ρ = ρ(δ), and ρ° the ρ that δ was computed from."""

    largest: Array  # max |δ_i|
    correction: Array  # S_k·ρ
    change: Array  # ‖(ρ − ρ°)/W‖²
    size: Array  # ‖ρ/W‖²
    overlap: Array  # ‖S_k·δ‖², entry by entry
    noise: float  # ‖a/W‖², since ρ cancels that much


@compiled
def remainders(
    terms: LossTerms, own: Indices, kept: Array, rows: Array, coefficients: Array, shifts: Array, rho: Array
) -> Remainders:
    """ρ ← ρ(δ) for δ = shifts + coefficient·S_k. Fold j keeps the share kept_j of the term at row own_j.

    terms: (width,) each;  own, kept, coefficients: (folds,);  rows, shifts, rho: (width, folds)
    """
    logistic, w, y, z, a, curvature = terms
    folds, noise = len(own), 0.0
    largest, correction, change = np.zeros(folds), np.zeros(folds), np.zeros(folds)
    size, overlap, moves, fresh = np.zeros(folds), np.zeros(folds), np.empty(folds), np.empty(folds)
    for i in range(len(w)):
        label, margin, scale, dual, weight = y[i], y[i] * z[i], w[i] * y[i], a[i], curvature[i]
        row, shift, old, inverse = rows[i], shifts[i], rho[i], 1 / weight
        noise += dual * dual * inverse
        for j in range(folds):
            moves[j] = move = shift[j] + coefficients[j] * row[j]
            value = scale * margin_dual(logistic, margin + label * move)[0] - dual + weight * move
            fresh[j] = value * (kept[j] if own[j] == i else 1.0)
        for j in range(folds):
            largest[j] = max(largest[j], abs(moves[j]))
            overlap[j] += weight * (row[j] * moves[j]) ** 2
        for j in range(folds):
            correction[j] += row[j] * fresh[j]
            size[j] += fresh[j] ** 2 * inverse
        for j in range(folds):
            change[j] += (fresh[j] - old[j]) ** 2 * inverse
            old[j] = fresh[j]
    return Remainders(largest, correction, change, size, overlap, noise)


class Removal:
    """Some folds k. Each array has an entry for each, and each bound is infinite or NaN where it fails."""

    def __init__(self, centre: Centre, sensitivity: Sensitivity, largest: float, points: Indices) -> None:
        """`largest` is at least every S_ii."""
        self.centre, self.sensitivity, self.points = centre, sensitivity, points
        terms, share = centre.terms, 1 / centre.counts[points]
        self.kept, self.dual, self.curvature = (
            1 - share,
            share * terms.a[points],
            share * terms.curvature[points],
        )
        self.estimate, errors = sensitivity.diagonal[points], sensitivity.errors[points]
        self.s = self.estimate + errors
        self.kappa = np.maximum(1 - self.curvature * self.s, 0)  # at most κ
        self.release = 1 / (1 - self.curvature * self.estimate)  # about 1/κ
        self.beta = np.abs(self.dual) / self.kappa
        self.entry = np.sqrt(self.s * largest)  # at least every |S_ki|
        self.radius = np.sqrt(largest / self.kappa)  # at least every √S′_ii
        self.norm = np.sqrt(self.s * (1 - self.curvature * (self.estimate - errors)))  # at least ‖S_k‖
        self.largest_move = self.beta * self.entry
        self.first_order = terms.z[points] - self.dual * self.estimate * self.release
        self.doubt = (errors + FUNCTION * self.s) / self.kappa  # of s, over κ
        self.base_error = (
            centre.offsets[points] + self.norm * centre.gamma / self.kappa + self.beta * self.doubt
        )

    def _rest(
        self, move: Array, defect: Array, overlap: Array, noise: Array | float, leak: Array | float
    ) -> Array:
        """Lemma 9.1: the error of z_k − a°·s/κ + S_k·ρ(δ)/κ, for a trial δ = S′·(ρ° − a°·e_k) + r.

        Both δ and δ − r are within `move` of 0. `defect` bounds ‖(ρ(δ) − ρ°)/W′‖ and `overlap` ‖S_k·δ‖.
        ‖r‖ is at most `noise` within a window, and `leak` outside it, where δ = 0.
        """
        centre, slack = self.centre, LEAST_SLACK + SLACK_SHARE * move
        growth = np.exp(move + slack)
        inside = centre.gamma + noise
        correction = growth * (defect + (growth - 1) * (inside + leak))
        inside = inside + correction
        rest = growth * (overlap * inside + self.entry * (inside + leak) ** 2 / 2) / self.kappa
        holds = centre.largest_offset + self.radius * (centre.gamma + correction) <= slack
        return np.where(holds, self.base_error + rest, math.inf)

    @property
    def crude_quartic(self) -> Array:
        """At least V = ‖S_k²‖, the square being taken entry by entry."""
        return self.entry * self.norm

    def quartic(self, squares: Array) -> Array:
        """The same from Σ W_i·S_ii·S̃_ki², which one outlying point does not spoil."""
        slack = self.sensitivity.row_errors[self.points] * self.entry
        return np.fmin(np.sqrt(self.s * squares) + slack, self.crude_quartic)

    def _defect(self, quartic: Array) -> Array:
        return np.exp(self.largest_move) * self.beta**2 * quartic / 2

    def first_order_error(self, quartic: Array) -> Array:
        """Lemma 9.2"""
        defect = self._defect(quartic)
        rest = self._rest(self.largest_move, defect, self.beta * quartic, 0.0, 0.0)
        return rest + self.norm * defect / self.kappa

    def second_order_error(self, quartic: Array) -> Array:
        """Lemma 9.2, for the exact sum of cubes."""
        defect, overlap = self._defect(quartic), self.beta * quartic
        return self._rest(self.largest_move, defect, overlap, 0.0, 0.0) + overlap * defect / (3 * self.kappa)

    @cached_property
    def gain(self) -> Array:
        """At least b²/2κ, by which the sum of cubes enters."""
        return self.beta**2 / (2 * self.kappa)

    def second_order(self, cubes: Array, errors: Array) -> tuple[Array, Array]:
        """From Σ t_i·S̃_ki³: the prediction, and what it adds to `second_order_error`."""
        row, entry = self.sensitivity.row_errors[self.points], self.sensitivity.entry_errors[self.points]
        own = (1 - self.kept) * skew(self.centre.at(self.points)) * self.estimate**3
        term = self.dual**2 * self.release**3 * (cubes - own) / 2
        errors = errors + 3 * row * self.entry * (np.sqrt(self.s) + row) + row**2 * entry
        of_s = 3 * self.curvature * self.doubt * (np.abs(term) + self.gain * self.s**2)
        return self.first_order + term, self.gain * errors + of_s

    @property
    def affordable_leak(self) -> Array:
        """The ‖S_k‖ outside a window that costs about a quarter of the tolerance."""
        growth = np.exp(LEAST_SLACK + 2 * self.largest_move)
        allowed = TOLERANCE * self.kappa / (4 * growth**3)
        linear = allowed / (self.beta * self.crude_quartic * (growth - 1))
        return np.minimum(linear, np.sqrt(allowed / self.entry)) / self.beta

    def coefficient(self, shifts: Array) -> Array:
        """S′·(ρ − a°·e_k) = S·ρ + coefficient·S_k, where `shifts` is entry k of S·ρ."""
        return (self.curvature * shifts - self.dual) * self.release

    def iterated(self, sums: Remainders, coefficients: Array, leaks: Array) -> tuple[Array, Array]:
        """Lemma 9.3: the prediction after a pass over a window, and its error."""
        row = self.sensitivity.row_errors[self.points]
        thinned = np.where(self.kept > 0, math.sqrt(2), 1.0)  # W′_k is 0, or at least W_k/2
        cancelled = FUNCTION * np.exp(sums.largest) * math.sqrt(sums.noise) * (1 + sums.largest)
        change, size = thinned * (np.sqrt(sums.change) + cancelled), thinned * np.sqrt(sums.size)
        before = size + change  # at least ‖ρ°/W′‖
        noise = 3 * (self.sensitivity.distortion * before + np.abs(coefficients) * row) / self.kappa
        move = np.maximum(sums.largest, self.largest_move + self.radius * before)
        rest = self._rest(move, change, np.sqrt(sums.overlap) + row * move, noise, leaks + noise)
        term = sums.correction * self.release
        of_term = (row * size + self.norm * thinned * cancelled) / self.kappa
        return self.first_order + term, rest + of_term + self.curvature * self.doubt * np.abs(term)
