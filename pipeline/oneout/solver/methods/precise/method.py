"""The last resort as a method: for any built-in loss, on explicit features or on the whole matrix."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np

from oneout.arrays import Array, Indices
from oneout.errors import NotCertified
from oneout.model.losses import Form
from oneout.solver.design import LARGEST_RETRY
from oneout.solver.grams.truncated import pivoted_cholesky
from oneout.solver.linalg import CACHED_PANEL, panels
from oneout.solver.methods.base import Folds, FullFit, Method, require
from oneout.solver.methods.precise.costs import (
    CHEAP_MATRIX,
    FEWEST_TO_GUIDE,
    MOST_GROUPS,
    descends,
    has_short_paths,
    is_cheap,
    is_near_kink,
)
from oneout.solver.methods.precise.descent import Descent
from oneout.solver.methods.precise.folds import (
    AIM,
    FIRST_STEP,
    LEAST_MOVE,
    WARM_STEP,
    certify_folds,
    refine,
    refine_folds,
    sensitivities,
)
from oneout.solver.methods.precise.guide import Guide
from oneout.solver.methods.precise.hessian import Hessian
from oneout.solver.methods.precise.homotopy import Homotopy
from oneout.solver.methods.precise.residuals import Doubled, Space, residuals_of
from oneout.solver.precision import EPS, TOLERANCE, settled_tolerance, tolerance
from oneout.solver.training import Training


class Precise(Method):
    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return training.curve.form is not None and weight < math.inf and is_cheap(training)

    @property
    def form(self) -> Form:
        assert self.training.curve.form is not None
        return self.training.curve.form

    @cached_property
    def space(self) -> Space:
        design, groups = self.training.design, self.training.groups
        sites = np.empty(len(groups.y), np.intp)
        sites[groups.member] = design.site
        if design.has_few_features:
            assert design.features is not None
            features, matrix = design.features[sites], np.empty((0, 0))
            root = np.linalg.norm(features, axis=1)
        else:
            matrix = np.ascontiguousarray(design.rows(sites)[:, sites])
            root = np.sqrt(np.maximum(matrix.diagonal(), 0))
            features = self._steering(matrix, root)
        return Space(groups.y, root, np.array(features, order="C"), np.array(features.T, order="C"), matrix)

    def _steering(self, matrix: Array, root: Array) -> Array:
        factor = pivoted_cholesky(root**2, matrix.__getitem__, any_rank=True)
        return np.zeros((len(root), 1)) if factor is None else factor.features

    def _refined(self, w: Array, iterate: Doubled, step: float, subject: str) -> tuple[Array, float, Hessian]:
        """All predictions of a fit with these weights, and its distance. It changes the iterate."""
        space = self.space
        hessian, now = Hessian.flat(space), residuals_of(self.form, space, iterate)
        p, distance = refine(self.form, space, w, iterate, now, hessian, space.root.max(), step)
        require(distance * space.root.max(), tolerance(p), subject)
        return p, distance, hessian

    def _zero(self) -> Doubled:
        count, rank = self.space.features.shape
        return Doubled(np.zeros(count), np.zeros(count), np.zeros(rank), np.zeros(rank))

    def fit(self) -> FullFit:
        groups, self._full = self.training.groups, self._zero()
        self._p, distance, self._hessian = self._refined(
            self.weight * groups.counts, self._full, FIRST_STEP, "The full fit"
        )
        a, p, on_features = self._full.a, self._p, not len(self.space.matrix)
        self._distance = distance
        return FullFit(
            alpha=groups.spread(a / groups.counts),
            predictions=groups.spread(p),
            norm_squared=float(self._full.v @ self._full.v) if on_features else max(float(a @ p), 0.0),
            distance=distance if on_features else distance + EPS * float(np.abs(a) @ self.space.root),
            primal=self._full.v if on_features else None,
        )

    def folds(self, points: Indices) -> Folds:
        groups, space, full = self.training.groups, self.space, self._full
        w, own_weights = self.weight * groups.counts, self.weight * (groups.counts - 1)
        chosen = groups.member[points]
        # If a = 0, the full fit solves the fold too.
        predictions, errors = self._p.copy(), self._distance * space.root + EPS * np.abs(self._p)
        moving, still = (np.unique(chosen[(full.a[chosen] != 0) == moves]) for moves in (True, False))
        errors[still] += sensitivities(space, full, self._hessian, still)
        errors[moving] = math.inf

        def keep(folds: Indices, values: Array, bounds: Array) -> None:
            better = bounds < errors[folds]
            predictions[folds[better]], errors[folds[better]] = values[better], bounds[better]

        def improve(folds: Indices, start: Doubled, hessian: Hessian, step: float | Array) -> None:
            steps = np.full(len(folds), step)
            keep(folds, *refine_folds(self.form, space, w, start, hessian, folds, own_weights[folds], steps))

        last_starts = [(full, FIRST_STEP), (self._zero(), FIRST_STEP)]
        for folds, a, v in self._guided(moving, own_weights):
            for j in np.flatnonzero(folds == groups.member[-1]):
                last_starts.insert(0, (self._zero()._replace(a=a[j].copy(), v=v[j].copy()), WARM_STEP))
            if not len(space.matrix):
                keep(folds, *certify_folds(self.form, space, w, a, v, folds, own_weights[folds]))
            for j in np.flatnonzero(errors[folds] > TOLERANCE):
                improve(folds[j : j + 1], self._zero()._replace(a=a[j], v=v[j]), self._shared, WARM_STEP)
        if len(left := moving[errors[moving] > settled_tolerance(predictions, errors)]):
            moves = self._guide.moves()[left].clip(LEAST_MOVE, 1) if self._guide else 1.0
            improve(left, full, self._shared, FIRST_STEP * moves)
        # From the full fit, a fold can stall at a near-kink that a start from 0 passes by.
        if len(left := moving[errors[moving] > settled_tolerance(predictions, errors)]):
            improve(left, self._zero(), Hessian.flat(space), FIRST_STEP)
        last_alpha = self._last_fold(last_starts) if points[-1] == len(groups.member) - 1 else None
        return Folds(predictions[chosen], errors[chosen], last_alpha)

    @cached_property
    def _shared(self) -> Hessian:
        """What the folds' own Hessians start from."""
        if not self.space.features.shape[1]:
            with suppress(np.linalg.LinAlgError):
                return self._hessian.for_folds(self.space)
        return self._hessian

    @cached_property
    def _guide(self) -> Guide | None:
        training = self.training
        if descends(training) or not training.curve.steep or len(self._hessian.lower) < FEWEST_TO_GUIDE:
            return None
        return Guide(training, self.weight, self._full.a, self._p)

    def _guided(self, groups: Indices, own_weights: Array) -> Iterator[tuple[Indices, Array, Array]]:
        """Panels of these groups, with a start for each fold: its coefficients and its weights."""
        space, full = self.space, self._full
        if not len(groups):
            return
        if descends(self.training):
            with suppress(np.linalg.LinAlgError):
                starts = self._starts_on_features(own_weights)
                for part in panels(len(groups), len(full.a), CACHED_PANEL):
                    a, shifts = starts(groups[part])
                    yield groups[part], a, np.add(full.v, shifts, order="C")
        elif self._guide:
            for folds, a in self._guide.folds_near(groups):
                yield folds, a, a @ space.features

    def _starts_on_features(self, own_weights: Array) -> Callable[[Indices], tuple[Array, Array]]:
        """A function from groups to their folds' coefficients and changes of weights."""
        space, a, training = self.space, self._full.a, self.training
        if has_short_paths(training, int(np.count_nonzero(a))):
            with suppress(np.linalg.LinAlgError):
                return Homotopy(self.form, space, self.weight, a, self._p).folds
        w = self.weight * training.groups.counts
        descent = Descent(self.form, training.curve.steep, space, w, a, self._p)
        return lambda groups: descent.folds(groups, own_weights[groups], AIM / space.root.max())

    def _last_fold(self, starts: list[tuple[Doubled, float]]) -> Array:
        """From the first of these starts, each with its first step, that leads to a certificate."""
        groups, (start, step) = self.training.groups, starts[0]
        w, iterate = self.weight * groups.counts, Doubled(*(part.copy() for part in start))
        w[groups.member[-1]] = self.weight * (groups.counts[groups.member[-1]] - 1)
        try:
            self._refined(w, iterate, step, "The last fold")
        except NotCertified:
            if len(starts) == 1:
                raise
            return self._last_fold(starts[1:])
        return groups.without_last(iterate.a)


class LastResort(Precise):
    """The same where it is dear, after every other method."""

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        if training.curve.form is None or weight == math.inf or is_cheap(training):
            return False
        if training.curve.polyline:  # on a large matrix, ties defeat it slowly
            return len(training.groups.y) <= CHEAP_MATRIX
        return len(training.groups.y) <= (MOST_GROUPS if training.design.has_few_features else LARGEST_RETRY)


class OnPoints(LastResort):
    """The same with Newton steps on the curved points, which for a matrix of high rank is far quicker.

    Its steps round more, so the folds that it leaves open are tried again on a factor.
    """

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return super().supports(training, weight) and not training.design.has_few_features

    def _steering(self, matrix: Array, root: Array) -> Array:
        return np.empty((len(root), 0))


class NearKink(OnPoints):
    """The same ahead of refits, which near a kink take dozens of factorisations a fold."""

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return is_near_kink(training) and LastResort.supports(training, weight)
