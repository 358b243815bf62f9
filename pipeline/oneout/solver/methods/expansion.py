"""The folds of the logistic and exponential losses, expanded about the full fit: all of them in O(n).

Each fold is taken to first order, then to second, and then iterated on its neighbours, until its bound is
within the tolerance. `removal` has the bounds.
"""

import math
from functools import cached_property

import numpy as np

from oneout.arrays import Array, Indices
from oneout.errors import NotCertified
from oneout.model.losses import EXPONENTIAL, LOGISTIC
from oneout.solver.grams.sensitivity import Sensitivity, Window
from oneout.solver.linalg import panels
from oneout.solver.methods.base import ADVICE, require
from oneout.solver.methods.refit import Certified, Refit, Trials
from oneout.solver.methods.removal import Centre, Removal, prediction_errors, remainders
from oneout.solver.objective import Solution
from oneout.solver.precision import TOLERANCE, tolerance
from oneout.solver.training import Training

FEWEST_CUBES = 32  # fewer folds than this are quicker to iterate than the tensor of cubes is to build
FOLDS_AT_ONCE = 1 << 14  # so that the dozen arrays of a bound stay in the cache
LARGEST_MOVE = 2.0  # beyond this the curvatures change so much that an iteration on the old ones diverges
SETTLED = (TOLERANCE / 1000) ** 2  # with a squared change below this, something else keeps a fold open
PASSES = 30  # at that move, each pass gains a factor of about 2


class Expansion(Refit):
    persists = False
    structured = True

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        form = training.curve.form
        if form is None or form.family not in (LOGISTIC, EXPONENTIAL) or weight == math.inf:
            return False
        return training.groups.gram.sensitivities() is not None

    @cached_property
    def _centre(self) -> Centre:
        assert self.training.curve.form is not None
        return Centre.of(self.objective, self.full, logistic=self.training.curve.form.family == LOGISTIC)

    @cached_property
    def _sensitivity(self) -> Sensitivity:
        make = self.objective.gram.sensitivities()
        assert make is not None
        try:
            return make(self._centre.curvature)
        except np.linalg.LinAlgError:
            raise NotCertified(f"The Hessian is lost in rounding. {ADVICE}") from None

    @cached_property
    def _diagonal(self) -> Array:
        """At least S_ii."""
        return self._sensitivity.diagonal + self._sensitivity.errors

    @cached_property
    def certified(self) -> Certified:
        full = self.full
        errors = full.distance * self.objective.gram.root + full.rounding
        if not errors.max() <= TOLERANCE:
            errors = np.fmin(errors, prediction_errors(self._centre, self._diagonal) + full.rounding)
            require(errors.max(), tolerance(full.p), "The full fit")
        return Certified(full, errors)

    def attempt(self, points: Indices, drop: bool, push: Array) -> Trials:
        trials = super().attempt(points, drop, push)
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # such a bound certifies nothing
            for part in panels(len(points), 1, FOLDS_AT_ONCE):
                removal = self._removal(points[part])
                trials.predictions[part] = removal.first_order
                trials.errors[part] = removal.first_order_error(removal.crude_quartic)
            for stage in (self._expand, self._iterate):
                if len(open_ := np.flatnonzero(~(trials.errors <= TOLERANCE))):
                    stage(points[open_], open_, trials)
            # A method that must go over other folds gets the last one at little extra cost.
            is_done = np.all(trials.errors <= TOLERANCE)
            return trials._replace(last=self._last_fold() if is_done else None)

    def _removal(self, points: Indices) -> Removal:
        return Removal(self._centre, self._sensitivity, self._largest, points)

    @cached_property
    def _largest(self) -> float:
        return float(self._diagonal.max())

    def _expand(self, points: Indices, slots: Indices, trials: Trials) -> None:
        """To first order with a sharper bound, and to second."""
        moves = np.abs(trials.predictions[slots] - self.full.z[points])
        hopeful = np.flatnonzero(moves**3 < 6 * TOLERANCE)  # the bound is seldom below a sixth of the cube
        if len(hopeful) < min(FEWEST_CUBES, len(points)):
            return
        points, slots, sensitivity = points[hopeful], slots[hopeful], self._sensitivity
        sums = sensitivity.squares(self._centre.curvature * self._diagonal, points)
        squares, (rests, allowed) = sums.values + sums.errors, np.empty((2, len(points)))
        for part in panels(len(points), 1, FOLDS_AT_ONCE):
            removal = self._removal(points[part])
            quartic = removal.quartic(squares[part])
            _improve(trials, slots[part], removal.first_order, removal.first_order_error(quartic))
            rests[part] = removal.second_order_error(quartic)
            allowed[part] = (TOLERANCE - rests[part]) / removal.gain
        hopeful = np.flatnonzero(~(trials.errors[slots] <= TOLERANCE) & (rests < TOLERANCE))
        if len(hopeful) < FEWEST_CUBES:
            return
        points, slots, rests = points[hopeful], slots[hopeful], rests[hopeful]
        cubes = sensitivity.cubes(self._centre.skew, points, allowed[hopeful])
        for part in panels(len(points), 1, FOLDS_AT_ONCE):
            predictions, errors = self._removal(points[part]).second_order(
                cubes.values[part], cubes.errors[part]
            )
            _improve(trials, slots[part], predictions, errors + rests[part])

    def _iterate(self, points: Indices, slots: Indices, trials: Trials) -> None:
        removal = self._removal(points)
        near = np.flatnonzero(removal.largest_move < LARGEST_MOVE)
        points, slots = points[near], slots[near]
        for window in self._sensitivity.windows(points, removal.affordable_leak[near]):
            self._on_window(window, self._removal(points[window.members]), slots[window.members], trials)

    def _on_window(self, window: Window, removal: Removal, slots: Indices, trials: Trials) -> None:
        """δ ← S′·(ρ(δ) − a°·e_k), with a column for each fold; see `removal`."""
        own = window.own, np.arange(len(slots))
        rows, shifts, rho = np.zeros((3, len(window.sites), len(slots)))
        rho[own] = 1
        row_leaks = window.times(rho, rows)
        rho[own] = 0
        centre, leaks = self._centre.at(window.sites), np.zeros(len(slots))
        before: Array | float = math.inf
        for _ in range(PASSES):
            coefficients = removal.coefficient(shifts[own])
            sums = remainders(centre, window.own, removal.kept, rows, coefficients, shifts, rho)
            predictions, errors = removal.iterated(
                sums, coefficients, leaks + np.abs(coefficients) * row_leaks
            )
            _improve(trials, slots, predictions, errors)
            is_hopeful = (sums.change < before) & (sums.change > SETTLED)
            if not np.any(is_hopeful & ~(trials.errors[slots] <= TOLERANCE)):
                break
            leaks, before = window.times(rho, shifts), sums.change

    def _last_fold(self) -> Array | None:
        """Refitted from its first order, and certified at every point."""
        objective, full, k = self.objective, self.full, self.last
        w, removed = objective.weights(without=k), np.zeros(len(full.a))
        removed[k] = -full.a[k] / objective.counts[k]
        curvature = self._centre.curvature * (w / objective.weights())
        try:
            fold = self.refit(w, full.a + objective.gram.newton_step(curvature, removed))
        except np.linalg.LinAlgError:
            return None
        return fold.a if self._is_exact(fold, curvature) else None

    def _is_exact(self, fold: Solution, curvature: Array) -> bool:
        allowed = tolerance(fold.p) - fold.rounding.max()
        if fold.distance * self.objective.gram.largest_root <= allowed:
            return True
        # No curvature has changed by more than this factor, so neither has S (Lemma 9.1).
        growth = np.exp(np.abs(fold.z - self.full.z).max())
        centre = self._centre.moved(fold, growth * curvature)
        widened = growth * self._diagonal / self._removal(np.array([self.last])).kappa
        return bool(prediction_errors(centre, widened).max() <= allowed)


def _improve(trials: Trials, slots: Indices, predictions: Array, errors: Array) -> None:
    better = errors < trials.errors[slots]
    trials.predictions[slots[better]], trials.errors[slots[better]] = predictions[better], errors[better]
