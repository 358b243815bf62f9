"""Folds on a patch: the points so near a kink that a fold can move them to another side.

A fold moves the predictions by about 1/n, so the patch need not grow with the sample.
"""

import math
from functools import cached_property

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.grams.base import Gram
from oneout.solver.kinks.fitting import Fitter, Solved, nearest
from oneout.solver.kinks.folds import Batch, Patch, Screen, Traced
from oneout.solver.kinks.paths import trace
from oneout.solver.kinks.refits import refit
from oneout.solver.kinks.tableau import Tableau, outside_columns, tableau_of
from oneout.solver.precision import ROUNDING, TOLERANCE

CURVED = 0.5  # the screen's curvature, as a share of the loss's own when averaged over the inner patch
STIFFEST = 1e9  # Σ curvature·K(x, x). The response's diagonal then keeps about six digits,
ALLOWANCE = 1.001  # and this factor on it covers the rest.
TINY = 1e-300  # stands for zero in a denominator

# Long paths watch only the points nearest to a kink, and the few that stray beyond them are followed again.
LONG_PATHS = 48  # free points, from which on that pays,
MANY_FOLDS = 32  # in a batch of over this many folds
SERVED = 0.97  # the share of the last batch's folds for which the watched points would have been enough
PROBES, SPARE = 12, 0.1  # so many folds stand in for the batch before the first, with this margin
STRIP = 16  # points, which vectorise without a remainder

NO_SCREEN = Screen(np.empty(0), math.inf, 0.0, 0.0)


def _in_order(solved: Solved, others: Indices) -> Indices:
    """The free points, and then these by their distance from a kink."""
    slack = solved.fit.lines.take(others).slack(solved.fit.p[others])
    return np.concatenate([solved.free, others[slack.argsort(kind="stable")]])


def _screened(solved: Solved, gram: Gram, size: int) -> tuple[Indices, Screen]:
    """About `size` points in that order, and Lemma 7.4's numbers for all others."""
    fit, free = solved.fit, solved.free
    width, slack = fit.lines.high - fit.lines.low, fit.lines.slack(fit.p)
    inner = np.union1d(free, _least(slack / (fit.root + TINY), fit.rounding / (fit.root + TINY), size // 2))
    curvature = np.zeros(len(gram))
    curvature[inner] = CURVED * width[inner] / (2 * max(slack[inner].max(), fit.rounding[inner].max(), TINY))
    curvature *= STIFFEST / max(float(curvature @ gram.diagonal), STIFFEST)
    response = np.maximum(gram.response(curvature).diagonal, gram.diagonal / (1 + STIFFEST))
    reach = np.sqrt(ALLOWANCE * response) + TINY
    # A coefficient that is not at its proper corner has no slack, wherever its prediction lies.
    violation = fit.lines.violation(fit.a, fit.p)
    radius = (
        np.where(violation > 0, -violation, slack * (fit.lines.room(fit.a) == 0)) - fit.rounding
    ) / reach
    radius[inner] = math.inf
    others = np.setdiff1d(np.union1d(inner, _least(radius, fit.rounding / reach, size // 2)), free)
    points = _in_order(solved, others)
    radius[points], width[points] = math.inf, 0
    stretch = float((fit.root / reach)[width > 0].max(initial=0))
    return points, Screen(curvature[points], float(radius.min()), float(width @ reach), stretch)


def _least(values: Array, rounding: Array, count: int) -> Indices:
    """The points with the least values. Of very many that tie up to rounding, an even spread."""
    tied = np.flatnonzero(values <= rounding)
    return tied[:: len(tied) // count] if len(tied) > 2 * count else nearest(values, count)


class PatchSolver:
    """Solves folds on about `size` points, or on all. An error within the `aim` gets no sharper bound."""

    def __init__(self, fitter: Fitter, solved: Solved, size: int, aim: float = TOLERANCE) -> None:
        assert solved.span is not None
        self.fitter, self.gram, self.full, self.span = fitter, fitter.gram, solved.fit, solved.span
        count = len(fitter.gram)
        if size < count:
            self.points, screen = _screened(solved, self.gram, size)
        else:
            bound = np.ones(count, bool)
            bound[solved.free] = False
            self.points, screen = _in_order(solved, bound.nonzero()[0]), NO_SCREEN
        self.patch = Patch(
            solved.fit.take(self.points), solved.drift, screen, ROUNDING + self.gram.truncation, aim
        )
        self.place, self._watched = np.full(count, -1), 0
        self.place[self.points] = np.arange(len(self.points))

    def _batch(self, folds: Indices, shrink: Array, watched: int) -> Batch:
        full, place = self.full, self.place[folds]
        if members := bool(place[0] >= 0):
            outside = np.zeros(len(folds))
        else:
            a, place = full.a[folds], np.arange(len(folds))
            outside = a.clip(shrink * full.lines.low[folds], shrink * full.lines.high[folds]) - a
        return Batch(
            members, watched, place, shrink, outside, full.root[folds], full.p[folds], full.rounding[folds]
        )

    @cached_property
    def _matrix(self) -> Array:
        return self.gram.block(self.points)

    @cached_property
    def _rows(self) -> Array:
        return self.fitter.rows(self.points, self.points) if self.fitter.rank else self._matrix

    @cached_property
    def _tableau(self) -> Tableau:
        return tableau_of(self._matrix, np.arange(len(self.span.free)), self.span.triangle)

    def _traced(self, folds: Indices, shrink: Array, watched: int) -> Traced:
        batch, tableau = self._batch(folds, shrink, watched), self._tableau
        if batch.members:
            return trace(self.patch, tableau, batch, tableau.swept, tableau.matrix)
        rows = self.gram.block(folds, self.points)
        return trace(self.patch, tableau, batch, outside_columns(tableau, rows), rows)

    def _watch(self, folds: Indices, a: Array, spare: float) -> None:
        """From now on, follow only the points that most of these folds have moved, and this share more."""
        free, moved = len(self.span.free), (a != self.patch.fit.a) & (self.points != folds[:, None])
        moved[:, free - 1] = True
        lasts = np.sort(len(self.points) - 1 - moved[:, ::-1].argmax(axis=1))
        farthest = lasts[int(SERVED * len(lasts))]
        strips = int(farthest + spare * (farthest - free)) // STRIP + 1
        self._watched = min(STRIP * strips, len(self.points))

    def follow(self, folds: Indices, shrink: Array) -> Traced:
        """By the tableau. The folds are all members of the patch, or none is."""
        count = len(self.points)
        if len(self.span.free) < LONG_PATHS or len(folds) <= MANY_FOLDS:
            return self._traced(folds, shrink, count)
        if not self._watched:
            first = self._traced(folds[:PROBES], shrink[:PROBES], count)
            self._watch(folds[:PROBES], first.a, SPARE)
            rest = self.follow(folds[PROBES:], shrink[PROBES:])
            return Traced._make(np.concatenate(pair) for pair in zip(first, rest, strict=True))
        out = self._traced(folds, shrink, self._watched)
        if self._watched < count and len(strayed := np.flatnonzero(~(out.errors <= self.patch.aim))):
            for field, again in zip(out, self._traced(folds[strayed], shrink[strayed], count), strict=True):
                field[strayed] = again
        self._watch(folds, out.a, 0.0)
        return out

    def refit(self, folds: Indices, shrink: Array, guesses: Array | None = None) -> Traced:
        """The same by the active set."""
        count, span = len(self.points), self.span._replace(free=np.arange(len(self.span.free)))
        batch = self._batch(folds, shrink, count)
        guesses = np.empty((0, count)) if guesses is None else guesses
        own_rows = self._rows if batch.members else self.fitter.rows(folds, self.points)
        return refit(self.patch, self._rows, span, batch, own_rows, guesses)

    def polish(self, folds: Indices, shrink: Array) -> Traced:
        """The same from where the paths end, which is often right though the tableau cannot show it."""
        return self.refit(folds, shrink, self._traced(folds, shrink, len(self.points)).a)
