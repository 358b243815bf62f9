"""The method for curved losses: all folds iterate at once on the full fit's Hessian.

A smooth loss is certified from its residuals as it goes. If the curvature is unbounded (1 < s < 2) or the
Hessian ill-conditioned, a product with G itself verifies the result, and mends it if need be.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigvalsh

from oneout.arrays import Array, Indices
from oneout.model.losses import Form
from oneout.solver.grams.base import Gram
from oneout.solver.linalg import panels
from oneout.solver.methods import newton
from oneout.solver.methods.chord_errors import changes, verify
from oneout.solver.methods.chord_records import NOTE, Anchor, Bench, Cohort, Entries
from oneout.solver.methods.chord_setup import AIM, begin, capped, compliances, landed, settled
from oneout.solver.methods.chord_steps import ROUNDS, advance
from oneout.solver.methods.refit import Refit, Trials
from oneout.solver.objective import Solution
from oneout.solver.precision import TOLERANCE, settled_tolerance, tolerance
from oneout.solver.training import Training

SMALL = 100  # up to this size, one compiled call fits a whole sample
WHOLE = 2048  # up to this size, S is formed even if it has a short factor
MOST_REFITS = 100_000  # beyond this, iterating where the closed form fails would take hours
BLOCK = 128  # the most points in a block, which is solved at a cost of its cube
PANEL_ENTRIES = 1 << 18  # folds × groups in a panel, whose states then take 10 MB,
PANEL_FOLDS = 64  # unless that would be too few rows for a fast product
STORED_ENTRIES = 1 << 25  # numbers in the rows of S that a panel may compute and keep: 256 MB

# Caps on W·K(x, x) keep the Hessian within reach of float64. One far too low stalls the folds.
CAPS = (1e10, 1e9, 1e8, 1e7, 1e6, 1e5, 1e4)
SURELY_ACCURATE = 1e6  # below this trace of W·G, S needs no trial
TRIAL_ERROR = 0.03  # the share of an error that a step may leave through the inaccuracy of S
TRUSTED = 1e-8  # up to this relative error of S, results need not be verified with G

ROUNDED_AIM = 1 / 8  # of the full fit's gap, which is rounding: a fold gains nothing by going on below it
RETRIES = 2  # of a fold that fails its verification,
RETRY_AIM = 1e-3  # each with its aim lowered by this factor
HOPELESS = 1.0  # a gap beyond which a retry is wasted
WARM = 1e-6  # a gap below which a fold is a better start for a refit than the full fit is


class Linearised(NamedTuple):
    """The problem near the full fit."""

    anchor: Anchor
    response: Gram  # S, for products
    entries: Entries | None  # S for compiled code, unless its rows must be computed one by one
    doubtful: bool  # whether results must be verified with G

    def panels(self, folds: int) -> Iterable[slice]:
        """The folds that iterate together."""
        count = len(self.anchor.w)
        entries = max(PANEL_ENTRIES, PANEL_FOLDS * count) if self.entries else STORED_ENTRIES // BLOCK
        return panels(folds, count, entries)


class Chord(Refit):
    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        if training.curve.polyline and len(training.groups.y) > WHOLE:
            # Without features it would grind for hours on what pivoting left open, and not certify it.
            return training.groups.gram.as_features() is not None and weight < math.inf
        if training.curve.quadratic and training.design.n > MOST_REFITS:
            return len(training.groups.y) <= MOST_REFITS and weight < math.inf
        return training.curve.form is not None and weight < math.inf

    @property
    def form(self) -> Form:
        assert self.objective.curve.form is not None
        return self.objective.curve.form

    @property
    def most_work(self) -> float:
        """The work on its block after which a fold is left to the next method."""
        return math.inf

    def refit(self, w: Array, start: Array, push: Array | None = None) -> Solution:
        objective, gram = self.objective, self.objective.gram
        if len(w) <= SMALL and (matrix := gram.as_matrix()) is not None:
            total = start if push is None else start + push
            z, b, _ = settled(self.form, matrix, w, objective.y, start, total, gram.trace)
            solution = objective.assess(w, b, z, push)
            if solution.converged:
                return solution
        return newton.minimise(objective, w, start, push)

    @cached_property
    def _linearised(self) -> Linearised | None:
        objective, full, gram = self.objective, self.full, self.objective.gram
        w, smooth = objective.weights(), objective.curve.smooth
        true_curvature = landed(self.form, w, objective.y, full.z, full.a, gram.trace)[2]
        for cap in CAPS:
            curvature, trace = capped(true_curvature, gram.diagonal, cap)
            try:
                response = gram.response(curvature)
            except np.linalg.LinAlgError:
                continue
            if trace < SURELY_ACCURATE or _is_accurate(gram, response, curvature):
                break
        else:
            return None
        anchor = Anchor(
            w=w,
            y=objective.y,
            curvature=curvature,
            compliance=compliances(curvature, response.diagonal, gram.diagonal, smooth),
            p=np.ascontiguousarray(full.p),
            a=np.ascontiguousarray(full.a),
            rounding=full.rounding,
            root=gram.root,
            largest_root=gram.largest_root,
            trace=gram.trace,
            precision=float(gram.precision),
            most_work=self.most_work,
        )
        doubtful = not smooth or gram.precision * trace > TRUSTED
        return Linearised(anchor, response, _entries(response), bool(doubtful))

    @cached_property
    def _least_eigenvalue(self) -> float:
        """A lower bound, or 0 if Lemma 2.3 cannot certify with it. Only a large gap is worth its price."""
        gram, full = self.objective.gram, self.full
        if (matrix := gram.as_matrix()) is None or full.gap * gram.largest_root**2 < AIM / 4:
            return 0.0
        least = float(eigvalsh(matrix, subset_by_index=(0, 0))[0]) - gram.precision * gram.trace
        helps = full.rounding @ full.rounding * gram.diagonal.min() < least * tolerance(full.p) ** 2
        return least if helps else 0.0

    def _notes(self, points: Indices, drop: bool, push: Array, verified: bool) -> NDArray[np.void]:
        objective, notes = self.objective, np.zeros(len(points), NOTE)
        own_weights = objective.weight * (objective.counts - float(drop))
        if verified:  # the aim is for the gap
            rounded = 0.0 if self._least_eigenvalue else ROUNDED_AIM * self.full.gap
            aim = max(AIM / (2 * objective.gram.largest_root) ** 2, rounded)
            begin(notes, points, own_weights, push, aim, -1)
        else:
            begin(notes, points, own_weights, push, AIM, self.last)
        return notes

    def attempt(self, points: Indices, drop: bool, push: Array) -> Trials:
        if (linear := self._linearised) is None:
            return super().attempt(points, drop, push)
        plain = drop and not np.count_nonzero(push)
        verified = linear.doubtful or not plain
        notes, last = self._iterated(linear, points, drop, push, verified, self.last if plain else -1)
        if not verified and np.count_nonzero(notes["error"] > TOLERANCE):
            # If a fold has converged, only the allowance for drift keeps it open. Verifying needs none.
            allowed = settled_tolerance(notes["prediction"], notes["error"])
            again = np.flatnonzero((notes["error"] > allowed) & (notes["best"] <= notes["aim"]))
            if len(again):
                notes[again], own = self._iterated(linear, points[again], True, push[again], True, self.last)
                last = own if self.last in points[again] else last
        return Trials(notes["prediction"], notes["error"], notes["gap"], last)

    def _iterated(
        self, linear: Linearised, points: Indices, drop: bool, push: Array, verified: bool, wanted: int
    ) -> tuple[NDArray[np.void], Array | None]:
        """The notes of these folds, and the coefficients of the one `wanted` if it is here and solved."""
        own, last = listed.index(wanted) if wanted in (listed := points.tolist()) else -1, None
        notes = self._notes(points, drop, push, verified)
        for part in linear.panels(len(points)):
            panel = self._run(linear, notes[part], verified)
            if part.start <= own < part.stop and self.is_near(notes["gap" if verified else "best"][own]):
                last = panel.a[own - part.start].copy()
        return notes, last

    def fold(self, k: int) -> Solution:
        if self._linearised is not None:
            panel = self._run(self._linearised, self._notes(np.array([k]), True, np.zeros(1), True), True)
            solution = self.objective.assess(self.objective.weights(without=k), panel.a[0], panel.p[0])
            if solution.converged:
                return solution
            if solution.gap < WARM:
                return self.refit(self.objective.weights(without=k), solution.a)
        return super().fold(k)

    def _run(self, linear: Linearised, notes: NDArray[np.void], verified: bool) -> Cohort:
        """Iterate these folds to their end, and fill their notes."""
        gram, points, active = self.objective.gram, notes["point"], np.arange(len(notes))
        own_rows, members = _own_rows(linear, points), np.empty((len(notes), BLOCK), np.intp)
        shape = len(notes), len(linear.anchor.w)
        panel = Cohort(notes, own_rows, members, np.empty(shape), np.empty(shape))
        for retries in range(RETRIES, -1, -1):
            self._converge(linear, panel, active.copy(), verified)
            if not verified:
                break
            change, noise = changes(linear.anchor, panel, active)
            moves = np.ascontiguousarray(gram.times(change))
            verify(self.form, linear.anchor, panel, active, moves, noise, self._least_eigenvalue)
            again = ((notes["error"] > TOLERANCE) | (notes["push"] != 0))[active]
            if not (retries and np.count_nonzero(again)):
                break
            gaps = notes["gap"][active]
            again &= (gaps < HOPELESS) & ((gaps > 2 * self.full.gap) | (self._least_eigenvalue > 0))
            if not again.any():
                break
            active = active[again]
            panel.p[active] = moves[again]
            notes["best"][active], notes["stalls"][active] = math.inf, 0
            notes["aim"][active] *= RETRY_AIM
        return panel

    def _converge(self, linear: Linearised, panel: Cohort, active: Indices, verified: bool) -> None:
        count = len(linear.anchor.w)
        requests, bench = np.empty((len(active), count)), Bench.of(count, min(count, BLOCK))
        moves, entries = requests[:0], linear.entries or _own_entries(panel)
        for products in range(ROUNDS + 1):
            if products == ROUNDS:  # no error is progress now, so every fold ends
                panel.notes["best"][active], panel.notes["stalls"][active] = 0.0, math.inf
            if not entries.complete:
                enlisted = np.arange(BLOCK) < panel.notes["block_size"][active, None]
                _compute_rows(linear.response, entries, np.unique(panel.members[active][enlisted]))
            going = advance(
                self.form, linear.anchor, entries, panel, verified, active, requests, moves, bench
            )
            if not going:
                if products == ROUNDS:  # none of them may pass for converged
                    panel.notes["best"][active] = math.inf
                break
            active, moves = active[:going], np.ascontiguousarray(linear.response.times(requests[:going]))


def _entries(response: Gram) -> Entries | None:
    for rows, factored in ((response.as_matrix(WHOLE), False), (response.as_features(), True)):
        if rows is not None:
            return Entries(np.ascontiguousarray(rows), np.arange(len(response)), factored, complete=True)
    return None


def _own_rows(linear: Linearised, points: Indices) -> Array:
    if linear.entries and not linear.entries.factored:
        return linear.entries.rows[:0]
    return np.ascontiguousarray(linear.response.rows(points))


def _own_entries(panel: Cohort) -> Entries:
    """Room for the rows of every block, with the folds' own in it. Pages never written take no memory."""
    folds, count = panel.own_rows.shape
    rows, slots = np.empty((folds * BLOCK, count)), np.full(count, -1)
    rows[:folds], slots[panel.notes["point"]] = panel.own_rows, np.arange(folds)
    return Entries(rows, slots, factored=False, complete=False)


def _compute_rows(response: Gram, entries: Entries, groups: Indices) -> None:
    if len(missing := groups[entries.slots[groups] < 0]):
        slots = entries.slots.max() + 1 + np.arange(len(missing))
        entries.rows[slots], entries.slots[missing] = response.rows(missing), slots


def _is_accurate(gram: Gram, response: Gram, curvature: Array) -> bool:
    """Whether a step that mends an error in p leaves p = G·a much less wrong than that error."""
    impulse = curvature * np.cos(np.arange(len(curvature)) ** 2)  # for errors of size 1 with no pattern
    move = response.times(impulse)
    return bool(np.abs(gram.times(impulse - curvature * move) - move).max() < TRIAL_ERROR)
