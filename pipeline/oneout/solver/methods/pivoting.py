"""The method for piecewise linear losses. Its parts are in `solver.kinks`.

It works on groups of identical points, and a fold lowers one group's count by 1. Each fold goes from the
quickest way to the surest until one certifies it: no work, if tied points take over its load; the tableau;
a refit from where its path ends; one from the full fit; a fit of its own, with sums in twice the precision.
A large sample is worked on in patches.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices, Mask
from oneout.errors import NotCertified
from oneout.solver.design import Design
from oneout.solver.grams.base import Gram
from oneout.solver.kinks.ellipsoid import Ellipsoid
from oneout.solver.kinks.fitting import FEW, LARGEST_PATCH, MOST_ROWS, WHOLE, Fitter, Solved
from oneout.solver.kinks.ledger import Ledger, is_near
from oneout.solver.kinks.patch import PatchSolver
from oneout.solver.kinks.polyline import Polylines
from oneout.solver.kinks.smoothing import Smoothed, smoothed_fit
from oneout.solver.kinks.splitting import split_fit
from oneout.solver.kinks.ties import Ties, levers_of
from oneout.solver.kinks.whole import fold_whole
from oneout.solver.kinks.windows import Windows
from oneout.solver.methods.base import Folds, FullFit, Method, require
from oneout.solver.precision import ROUNDING, TOLERANCE, settled_tolerance, tolerance
from oneout.solver.training import Training

SMALLEST_PATCH = 128  # a fold costs about as much on fewer points
PATCH_PER_FREE = 4  # a fold moves a few points across for each free one, and on features twice as many
WIDENING = 3  # of one patch over the last
PROBES, FEWEST_TO_PROBE = 32, 2048  # folds. A patch is tried on a few, and passed over if it leaves open
MOST_LEFT = 1 - 1 / WIDENING  # a larger share than this, or any at all if there is no wider one.
PATCH_MATRICES = 3  # its block of G, its tableau, and their rows and factors for the free points
FEW_FEATURES = 64  # up to this many, they are used in place of G however few the points,
BEYOND_G = 5e8  # and so are more of them beyond this C·trace, where G rounds too much
MANY_FEATURES = 48  # from this many on, pivots from scratch are slow,
STIFF = 15  # if for each of them C times its sum of squares is over this
MOST_FREE = 600  # more points on a kink are better served by windows than by one patch,
MOST_FREE_SHARE = 0.04  # unless they are under this share of all, for a window's fold costs O(n)
TIED = 1e-10  # a point this near a kink ties, as far as any fold is concerned
TIES_PER_FREE = 3  # with fewer, the others have too little room to take over a fold's load
TIED_WORK = 1200  # ties × features, below which pivots through the ties cost less than a second fit


class CertifiedFit(NamedTuple):
    """The arrays have one entry for each group."""

    solved: Solved
    errors: Array  # a bound for each prediction
    moves: Mask  # whether its fold needs work. If a = 0, the full fit's certificate is the fold's.


class Pivoting(Method):
    def __init__(self, training: Training, weight: float, earlier: FullFit | None = None) -> None:
        super().__init__(training, weight, earlier)
        self.design, form = self._form(training.design), training.curve.form
        assert form is not None
        if self.design is not training.design:
            training = Training(self.design, training.y, training.curve, training.weights)
        self.groups = groups = training.groups
        lines = Polylines.of(groups.y, weight * groups.counts, bool(form.one_sided), float(form.epsilon))
        self.fitter = Fitter(groups.gram.entrywise, lines)

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return training.curve.polyline and weight < math.inf

    def _form(self, design: Design) -> Design:
        """A few explicit features serve better than their Gram matrix, which squares the condition."""
        if design.featured is None or (features := design.featured.gram.as_features()) is None:
            return design
        stiff = design.has_few_features and design.n <= WHOLE and self.weight * design.gram.trace > BEYOND_G
        return design.featured if features.shape[1] <= FEW_FEATURES or stiff else design

    @cached_property
    def first(self) -> Solved:
        """The full fit, whatever its certificate."""
        fitter = self.fitter
        if fitter.whole:
            return self._from_split() or fitter.from_scratch()
        start = smoothed_fit(fitter.gram, fitter.lines, FEW)
        undecided = int(np.count_nonzero(start.undecided))
        if fitter.rank:
            too_many = undecided > max(WHOLE, TIES_PER_FREE * fitter.rank)
        else:
            crowded = undecided > max(MOST_FREE, MOST_FREE_SHARE * len(start.a))
            too_many = undecided > MOST_ROWS or (crowded and self._ties.levers is not None)
        return self._ties.solve(start) if too_many else fitter.from_smoothed(start)

    def _from_split(self) -> Solved | None:
        """A small sample's fit from `split_fit`, where that saves hundreds of pivots and is certified."""
        fitter, design, gram = self.fitter, self.design, self.fitter.gram
        if self.weight * gram.trace < STIFF * MANY_FEATURES:
            return None
        if not (fitter.rank or design.merged) and 2 * design.feature_count <= design.n and design.featured:
            gram = design.featured.gram  # its response is far cheaper
        if (features := gram.as_features()) is None or features.shape[1] < MANY_FEATURES:
            return None
        if np.count_nonzero(self.weight * np.einsum("ij,ij->j", features, features) > STIFF) < MANY_FEATURES:
            return None
        with suppress(np.linalg.LinAlgError):
            solved = fitter.from_smoothed(split_fit(gram, fitter.lines))
            return solved if solved.errors().max() <= TOLERANCE else None
        return None

    @cached_property
    def _ties(self) -> Ties:
        """With levers if windows can serve it: for a rough kernel on a line."""
        inputs = self.design.inputs
        on_a_line = not self.fitter.rank and inputs is not None and inputs.shape[1] == 1
        return Ties(self.fitter, levers_of(self.fitter.gram) if on_a_line else None)

    @cached_property
    def refined(self) -> Solved:
        return self.fitter.refined(self.first)

    @cached_property
    def certified(self) -> CertifiedFit:
        solved = self.first
        if (errors := solved.errors()).max() <= TOLERANCE:
            return CertifiedFit(solved, errors, solved.fit.a != 0)
        if solved.span is not None:
            solved, errors = self.refined, self.refined.errors()
        allowed = tolerance(solved.fit.p)
        if errors.max() > allowed and solved.bound.distance < math.inf:
            with suppress(np.linalg.LinAlgError):
                errors = np.fmin(errors, Ellipsoid(solved, self.fitter.gram).errors())
        moves = solved.fit.a != 0
        if errors.max() > allowed and not _has_better_form(self.design):
            # The rest are certified as folds that drop nothing, perhaps through other coefficients.
            solved, old = self._base(solved), solved.fit.p
            lines, _, a, p, _ = solved.fit
            ledger = Ledger(p, errors + np.abs(p - old), np.ones(len(p)))
            self._solve(solved, ledger)
            errors = ledger.errors + np.abs(ledger.predictions - p)
            moves = (a != 0) | (lines.slack(p) <= errors) | (lines.violation(a, p) > 0)
        require(errors.max(), allowed, "The full fit")
        return CertifiedFit(solved, errors, moves)

    def fit(self) -> FullFit:
        solved, groups = self.certified.solved, self.groups
        a, p, weights = solved.fit.a, solved.fit.p, solved.weights
        norm_squared = float(weights @ weights) if len(weights) else max(float(a @ p), 0.0)
        alpha, explicit = groups.spread(a / groups.counts), self.design is self.training.design.featured
        distance, primal = solved.bound.distance, weights if explicit else None
        return FullFit(alpha, groups.spread(p), norm_squared, distance, primal=primal)

    def folds(self, points: Indices) -> Folds:
        groups, (solved, errors, moves) = self.groups, self.certified
        chosen = groups.member[points] if groups.merged else points
        a, last, tied = solved.fit.a, groups.member[-1], self._tied(solved)
        predictions, errors = solved.fit.p, np.where(moves, math.inf, errors)
        last_a, guess = None if moves[last] else a, None
        if traced := tied is None and self._is_one_patch(solved):
            predictions, fold_errors, traced_a = self._trace_all(solved, last)
            last_a = traced_a if a[last] else last_a
            errors = np.where(a, fold_errors, errors)
        if not errors.max() <= TOLERANCE:
            unwanted = np.ones(len(a), bool)
            unwanted[chosen] = unwanted[last] = False
            errors[unwanted] = 0
            ledger = Ledger(predictions, errors, 1 - 1 / groups.counts, last, last_a)
            if len(ledger.open) and tied is not None:
                with suppress(np.linalg.LinAlgError):
                    ledger.keep(Ellipsoid(tied, self.fitter.gram))
            if len(ledger.open):
                self._solve(self._base(solved), ledger, traced)
            predictions, errors, last_a, guess = (
                ledger.predictions,
                ledger.errors,
                ledger.last_a,
                ledger.last_guess,
            )
        last_a = self._refitted(last, guess) if last_a is None else last_a
        last_alpha = None if last_a is None else groups.without_last(last_a)
        return Folds(predictions[chosen], errors[chosen], last_alpha)

    def _refitted(self, k: int, guess: Array | None) -> Array | None:
        """The coefficients of fold k, certified at every point as a full fit is."""
        fitter, full = self.fitter.without(k, 1 - 1 / self.groups.counts[k]), self.certified.solved
        guess = guess if fitter.rank >= MANY_FEATURES else None  # a few are quicker to fit from scratch
        has_start = len(fitter.gram) <= WHOLE and (guess is not None or not fitter.rank)
        for warm in (True, False) if has_start else (False,):
            fold = type(self)(self.training, self.weight)
            fold.fitter = fitter
            if warm and guess is not None:
                fold.first = fitter.from_smoothed(Smoothed(guess, full.fit.p, fitter.lines.room(guess) > 0))
            elif warm:
                fold.first = fitter.refined(full)
            with suppress(NotCertified):
                return fold.certified.solved.fit.a
        return None

    def _is_one_patch(self, solved: Solved) -> bool:
        if min(max(self.fitter.rank, self.design.feature_count), len(solved.free)) >= MANY_FEATURES:
            return False  # its paths gain from the order of a patch
        return self.fitter.whole and next(self._sizes(solved)) == len(self.groups.y)

    def _trace_all(self, solved: Solved, last: int) -> tuple[Array, Array, Array | None]:
        gram, counts = self.fitter.gram, self.groups.counts
        matrix, precision = gram.as_matrix(len(gram)), ROUNDING + gram.truncation
        predictions, errors, last_a, distance = fold_whole(
            solved.fit, solved.span, solved.drift, matrix, precision, counts, last
        )
        return predictions, errors, last_a if is_near(distance, solved.fit) else None

    def _tied(self, solved: Solved) -> Solved | None:
        """The fit whose tied points all have room, if many tie."""
        if solved.span is None:
            return solved
        if self.fitter.rank * len(solved.fit.p) <= TIED_WORK:
            return None
        ties = np.count_nonzero(solved.fit.lines.slack(solved.fit.p) < TIED)
        if ties <= TIES_PER_FREE * len(solved.free) or ties * self.fitter.rank <= TIED_WORK:
            return None
        return self._ties.solve(smoothed_fit(self.fitter.gram, self.fitter.lines, 0))

    def _base(self, solved: Solved) -> Solved:
        """What folds start from. Patches need a span, and windows do not."""
        return self.refined if solved.span is None and self._ties.levers is None else solved

    def _positions(self) -> Array:
        assert self.design.inputs is not None
        positions = np.empty(len(self.groups.y))
        positions[self.groups.member] = self.design.inputs[self.design.site, 0]
        return positions

    def _solve(self, solved: Solved, ledger: Ledger, traced: bool = False) -> None:
        """Work on the open folds. `traced` says that the tableau has had its try."""
        if solved.span is not None:
            self._solve_on_patches(solved, ledger, traced)
        if len(ledger.open) and not self.fitter.whole and self._ties.levers is not None:
            with suppress(np.linalg.LinAlgError):
                Windows(self._ties, solved, self._positions()).solve(ledger)

    def _solve_on_patches(self, solved: Solved, ledger: Ledger, traced: bool) -> None:
        for size in (sizes := list(self._sizes(solved))):
            with suppress(np.linalg.LinAlgError):
                work = self._work_on_patch(solved, ledger, size, traced)
                if size < len(self.groups.y) and len(ledger.open) >= FEWEST_TO_PROBE:
                    stayed = work(probes := ledger.open[:: len(ledger.open) // PROBES])
                    if len(stayed) and sizes[-1] < len(self.groups.y):
                        return  # rounding keeps them open, and hours on wider patches would not mend that
                    if np.isin(probes, ledger.open).mean() > (MOST_LEFT if size < sizes[-1] else 0):
                        continue
                work(ledger.open)
            if not len(ledger.open):
                return
        if not self.fitter.rank and self.fitter.most_rows == len(self.groups.y):
            ledger.record_alone(self.fitter, self.refined)

    def _work_on_patch(
        self, solved: Solved, ledger: Ledger, size: int, traced: bool
    ) -> Callable[[Indices], Indices]:
        """A function that follows some folds, refits those that need it, and returns as `Ledger.record`."""
        follows = not traced and (not self.fitter.rank or size <= MOST_ROWS)
        aim = settled_tolerance(ledger.predictions, ledger.errors)  # more folds can only raise it
        first = PatchSolver(self.fitter, solved, size, aim) if follows else None
        second = cache(
            lambda: (
                first
                if first and solved is self.refined
                else PatchSolver(self.fitter, self.refined, size, aim)
            )
        )

        def work(folds: Indices) -> Indices:
            folds = ledger.record(first, first.follow, folds) if first else folds
            if len(folds) and size <= WHOLE:  # a larger second tableau would add to the peak of memory
                folds = ledger.record(second(), second().polish, folds)
            return ledger.record(second(), second().refit, folds) if len(folds) else folds

        return work

    def _sizes(self, solved: Solved) -> Iterator[int]:
        """Of the patches. A screen costs a response, which is dear where G is held whole."""
        per_free = PATCH_PER_FREE * (2 if self.fitter.rank else 1)
        count, size = len(self.groups.y), SMALLEST_PATCH + per_free * len(solved.free)
        while size < min(count / 2, self.fitter.most_rows) and self.fitter.gram.as_matrix() is None:
            yield size
            size *= WIDENING
        yield min(count, self.fitter.most_rows)


def patch_bytes(gram: Gram, n: int) -> float:
    """What the patches of a `hinge` fit to n points like these may add to the Gram matrix's own peak.

    Without features or windows, all the points that tie on the kink must fit into one patch.
    """
    if gram.as_features() is not None or gram.as_matrix() is not None or levers_of(gram) is not None:
        return 0.0
    return PATCH_MATRICES * 8 * min(n, LARGEST_PATCH) ** 2


def _has_better_form(design: Design) -> bool:
    return design.gram.entrywise.second_best and design.whole is not None


class WholePivoting(Pivoting):
    """The same on the whole matrix, where a cheaper form rounds too much. Other methods are slower."""

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return super().supports(training, weight) and _has_better_form(training.design)

    def _form(self, design: Design) -> Design:
        return design.whole or design
