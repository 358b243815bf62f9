"""The sure method, which refits fold by fold. Faster iterative methods extend it and fall back on it.

They all work on groups of identical points, and a fold lowers one group's count by 1.
"""

import math
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices, Mask
from oneout.solver.certificates import sharpen
from oneout.solver.methods import newton
from oneout.solver.methods.base import Folds, FullFit, Method, require
from oneout.solver.objective import Solution
from oneout.solver.precision import TOLERANCE, settled_tolerance, tolerance
from oneout.solver.training import Training

STRENGTHS = (4.0, 1.5, 16.0)  # of a push, in units of gap / tolerance: the best guess, then less, then more
NEAR = 1e3  # a fold's gap within this factor of the full fit's is rounding, and no failure to converge
WORTH_A_PUSH = 1e-9  # below this gap, a push of gap / tolerance is small enough to move a fit but little
MOST_PUSHED = 32  # predictions of a fit that get refits of their own, if another method could take over
MANY, PROBES = 128, 16  # of so many folds, brackets are tried on a few first, and given up if too few gain
HOPELESS = 1e3  # after a refit that misses the tolerance by this factor, the other folds are not tried


class Trials(NamedTuple):
    """The outcome of `Refit.attempt`, with one entry for each group that was tried."""

    predictions: Array  # at that group
    errors: Array  # a bound for each prediction
    gaps: Array  # as in `Solution`; infinite where none is known, and then no bracket is tried
    last: Array | None = None  # all coefficients of the fold `Refit.last`, if it was solved without a push


class Certified(NamedTuple):
    solution: Solution
    errors: Array  # a bound for each of its predictions
    plain: bool = False  # whether they all come from its gap


class Refit(Method):
    """A faster method overrides `supports` and `attempt`, and perhaps `minimise`, `refit` and `fold`."""

    persists = True  # False leaves what `attempt` cannot certify to the next method
    most_refits = math.inf  # if brackets leave more folds open, they are left to it as well
    structured = False  # see `Training.objective`

    def __init__(self, training: Training, weight: float, earlier: FullFit | None = None) -> None:
        super().__init__(training, weight, earlier)
        self.objective = training.objective(weight, structured=self.structured)
        self.last = int(training.groups.member[-1])  # the group whose fold is wanted whole

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return training.curve.form is None and weight < math.inf

    @property
    def strengths(self) -> tuple[float, ...]:
        """Of the pushes that `bracket` tries."""
        return STRENGTHS

    @cached_property
    def full(self) -> Solution:
        """The full fit, whatever its certificate."""
        objective, known = self.objective, self.earlier and self.earlier.solution
        if known and objective.gram is not self.training.groups.gram:  # this form may round less
            return min(known, objective.assess(objective.weights(), known.a, known.z), key=attrgetter("gap"))
        return known or self.minimise()

    def minimise(self) -> Solution:
        return self.refit(self.objective.weights(), np.zeros(len(self.objective.y)))

    def refit(self, w: Array, start: Array, push: Array | None = None) -> Solution:
        """The fit with other weights, and perhaps with fixed coefficients `push` added to its own."""
        return newton.minimise(self.objective, w, start, push)

    def attempt(self, points: Indices, drop: bool, push: Array) -> Trials:
        """A quick try at many fits, each with a push on one group, whose count is lowered if `drop`."""
        count = len(points)
        return Trials(np.zeros(count), np.full(count, math.inf), np.full(count, math.inf))

    def is_near(self, gap: float) -> bool:
        """Whether a quick try has come about as close to its solution as the full fit has."""
        return gap <= NEAR * self.full.gap + (TOLERANCE / 2) ** 2

    def fold(self, k: int) -> Solution:
        start = self.full.a.copy()
        start[k] *= 1 - 1 / self.objective.counts[k]
        return self.refit(self.objective.weights(without=k), start)

    def fit(self) -> FullFit:
        (full, errors, _), groups = self.certified, self.training.groups
        alpha, norm_squared = groups.spread(full.a / groups.counts), max(float(full.a @ full.p), 0.0)
        return FullFit(alpha, groups.spread(full.p), norm_squared, full.distance, full, errors=errors)

    @cached_property
    def certified(self) -> Certified:
        if self.earlier and self.earlier.errors is not None and self.full is self.earlier.solution:
            return Certified(self.full, self.earlier.errors)
        objective, full, gram = self.objective, self.full, self.objective.gram
        errors = full.distance * gram.root + full.rounding
        if errors.max() <= TOLERANCE or errors.max() <= (allowed := tolerance(full.p)):
            return Certified(full, errors, plain=True)
        w = objective.weights()
        full = sharpen(objective, w, full, (allowed - full.rounding.max()) / gram.largest_root)
        trials = Trials(full.p, full.distance * gram.root + full.rounding, np.full(len(w), full.gap))
        errors = self.bracket(np.arange(len(w)), False, trials, allowed)
        doubtful = np.flatnonzero(~(errors <= allowed)).tolist()
        refits = len(doubtful) <= (self.most_refits if self.persists else min(self.most_refits, MOST_PUSHED))
        for k in doubtful:
            errors[k] = self.certify(w, full, k, allowed) if refits else errors[k]
            require(errors[k], allowed, "The full fit")
        return Certified(full, errors)

    def folds(self, points: Indices) -> Folds:
        groups, (full, errors, _) = self.training.groups, self.certified
        held_out, errors = full.p.copy(), errors.copy()
        chosen = groups.member[points] if groups.merged else points
        wanted = np.unique(chosen) if groups.merged else chosen
        support, last = wanted[self._moves()[wanted]], None if full.a[self.last] else full.a
        if len(support):
            trials = self.attempt(support, True, np.zeros(len(support)))
            held_out[support], errors[support] = trials.predictions, trials.errors
            last = trials.last if last is None else last
            if self.persists and not errors.max() <= TOLERANCE:
                refitted = self._redo(support, trials, held_out, errors)
                last = last if refitted is None else refitted
        if last is None and self.persists and self.most_refits and self.last in wanted:
            last = self._last_fold()
        return Folds(held_out[chosen], errors[chosen], None if last is None else groups.without_last(last))

    def _moves(self) -> Mask:
        """The groups whose folds need work. If a = 0 the full fit solves the fold, with no larger gap."""
        objective, (full, errors, plain) = self.objective, self.certified
        if plain or not (bracketed := errors < full.distance * objective.gram.root).any():
            return full.a != 0
        # A bracket speaks for the fold only if it shows that the exact coefficient is 0 as well.
        swing = objective.curve.swing(objective.weights(), objective.y, full.a, full.p, errors)
        return (full.a != 0) | (bracketed & (swing > 0))

    def _redo(self, support: Indices, trials: Trials, held_out: Array, errors: Array) -> Array | None:
        """Mend open folds in place, by brackets and then refits. Returns the last fold if it was refitted."""
        allowed, last = settled_tolerance(held_out, errors), None
        errors[support] = self.bracket(support, True, trials, allowed)
        left = support[~(errors[support] <= allowed)].tolist()
        for k in left if len(left) <= self.most_refits else ():
            fold = self.fold(k)
            held_out[k], last = fold.p[k], fold.a if k == self.last else last
            allowed = max(allowed, tolerance(held_out[k : k + 1]))
            errors[k] = self.certify(self.objective.weights(without=k), fold, k, allowed)
            if not errors[k] <= HOPELESS * max(allowed, tolerance(fold.p)):
                break
        return last

    def _last_fold(self) -> Array | None:
        fold = self.fold(self.last)
        w, allowed = self.objective.weights(without=self.last), 2 * tolerance(fold.p)
        return fold.a if self.certify(w, fold, self.last, allowed) <= allowed else None

    def bracket(self, points: Indices, drop: bool, trials: Trials, allowed: float) -> Array:
        """Lemma 2.2: new error bounds for these trials, by quick tries with a push up and a push down.

        With a coefficient t added at k, 0 ≤ ‖p − p*‖² ≤ t·(p_k − p*_k) + gap. So the exact prediction lies
        between the two results, give or take gap/t. That is linear in the gap, and asks nothing of the
        rank of G or of ties.
        """
        predictions, errors, gaps = trials.predictions, trials.errors.copy(), trials.gaps
        widest = WORTH_A_PUSH + (NEAR * self.full.gap if self.most_refits else 0)

        def push(chosen: Indices) -> None:
            for strength in self.strengths:
                if len(chosen := chosen[errors[chosen] > allowed]):
                    sign, twice = np.repeat([1.0, -1.0], len(chosen)), np.tile(chosen, 2)
                    size = strength * gaps[twice] / allowed
                    pushed = self.attempt(points[twice], drop, sign * size)
                    reach = sign * (pushed.predictions - predictions[twice]) + pushed.gaps / size
                    reach += 2 * self.full.rounding[points[twice]]
                    errors[chosen] = np.fmin(errors[chosen], reach.reshape(2, -1).max(axis=0))

        open_ = np.flatnonzero((errors > allowed) & (gaps > 0) & (gaps < widest))
        push(probes := open_[:: len(open_) // PROBES if len(open_) >= MANY else 1])
        # Where a quick method follows, most folds must gain, and a full fit needs all its predictions.
        needed = 1 if self.most_refits == math.inf else len(probes) / 2 if drop else len(probes)
        if len(probes) < len(open_) and np.count_nonzero(errors[probes] <= allowed) >= needed:
            push(np.setdiff1d(open_, probes))
        return errors

    def certify(self, w: Array, solution: Solution, k: int, allowed: float) -> float:
        """A bound on the error of prediction k: the first one found that is small enough."""
        root, rounding = self.objective.gram.root[k], solution.rounding[k]
        error, push = solution.distance * root + rounding, np.zeros(len(w))
        if error > allowed and solution.a is not self.full.a:
            error = (
                sharpen(self.objective, w, solution, (allowed - rounding) / root).distance * root + rounding
            )
        for strength in STRENGTHS:
            if error <= allowed or not 0 < solution.gap < math.inf:
                return error
            size, reaches = strength * solution.gap / allowed, []
            for sign in (1, -1):  # as in `bracket`
                push[k] = sign * size
                pushed = self.refit(w, solution.a, push)
                reaches.append(sign * (pushed.p[k] - solution.p[k]) + pushed.gap / size + pushed.rounding[k])
            error = np.fmin(error, np.max(reaches))  # a push that ends in NaN proves nothing
        return error
