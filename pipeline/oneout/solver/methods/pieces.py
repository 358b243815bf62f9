"""The method for piecewise quadratic losses on large samples: a fold costs the same at any n.

Only points near a knot can change their piece, so each fold looks at those alone (`kinks.crossings`).
"""

import math
from functools import cached_property

import numpy as np

from oneout.arrays import Array, Indices
from oneout.errors import NotCertified
from oneout.model.losses import POWER, Form
from oneout.solver.grams.base import Gram
from oneout.solver.kinks.crossings import Crossed, Near, Points, cross
from oneout.solver.kinks.fitting import nearest
from oneout.solver.linalg import PANEL, panels
from oneout.solver.methods.refit import Refit, Trials
from oneout.solver.precision import TOLERANCE
from oneout.solver.training import Training

FEWEST_ROWS = 384  # up to this size, a fold moves too many of the points
MANY_ROWS = 2048  # up to this size the chord method is the quicker way to an ill-conditioned fit,
WELL_CONDITIONED = 1e-8  # which is one whose Hessian is less precise than this,
MILD = 5.0  # or whose C·K(x, x) is over this, so that its folds move many points
NEAR = (32, 128, 512, 2048)  # the numbers of near points that folds are given, according to their need
MARGIN = 1.25  # crossings may lengthen a fold's move by this factor before it needs more near points
AIM = TOLERANCE / 4  # for a prediction; the rest of the tolerance is for the full fit's error
LARGEST_PANEL = 1 << 25  # numbers, 256 MB: without features a block of S costs the same however narrow it is
ROUGHEST = 1e-3  # a response less precise than this is not worth iterating on
TINY = 1e-300  # stands for zero in a denominator


class Pieces(Refit):
    persists, structured = False, True

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        curve, form = training.curve, training.curve.form
        if form is None or (form.family, form.degree) != (POWER, 1) or curve.quadratic or weight == math.inf:
            return False
        gram = training.groups.gram
        if len(gram) <= FEWEST_ROWS or gram.as_matrix() is not None:
            return False
        stiffness = weight * gram.trace
        easy = stiffness * gram.precision < WELL_CONDITIONED and stiffness < MILD * len(gram)
        return easy or len(gram) > MANY_ROWS

    @property
    def form(self) -> Form:
        assert self.objective.curve.form is not None
        return self.objective.curve.form

    @cached_property
    def _linearised(self) -> tuple[Gram, Points, float]:
        """S, all points, and the precision of S."""
        objective, form, (full, errors, _) = self.objective, self.form, self.certified
        y, weights, gram = objective.y, objective.weights(), objective.gram
        excess = (y * (y - full.p) if form.one_sided else np.abs(y - full.p)) - form.epsilon
        first, second = 0.0 if form.one_sided or form.epsilon else -math.inf, form.cap / form.gain
        curvature = weights * form.gain * ((excess > first) & (excess < second))
        slack = np.minimum(np.abs(excess - first), np.abs(excess - second)) - errors
        precision = 4 * gram.precision * (1 + float(curvature @ gram.diagonal))
        try:
            response = gram.response(curvature)
            precision += response.diagonal_doubt / max(1 - response.diagonal_doubt, TINY)
        except np.linalg.LinAlgError:
            precision = math.inf
        if not precision < ROUGHEST:
            raise NotCertified("The Hessian is too ill-conditioned for closed forms.")
        radius = slack / ((1 + precision) * response.root + TINY)
        points = Points(np.arange(len(y)), y, weights, full.p, errors, curvature, response.root, radius)
        return response, points, precision

    def attempt(self, points: Indices, drop: bool, push: Array) -> Trials:
        trials = super().attempt(points, drop, push)
        if not drop or push.any():
            return trials
        _, everyone, _ = self._linearised
        reach, radius = everyone.reach[points], everyone.radius
        order = nearest(radius, NEAR[-1] + 1)
        order = order[radius[order].argsort(kind="stable")]
        aims = AIM / (reach + TINY)
        need = MARGIN * np.abs(self.full.a[points]) / self.objective.counts[points] * reach + aims
        last = None
        for count in NEAR:
            horizon = radius[order[count]] if count < len(order) else math.inf
            chosen = np.flatnonzero(np.isinf(trials.errors) & (need < horizon))
            if not len(chosen):
                continue
            near = self._near(order[:count], horizon)
            entries = PANEL if self.objective.gram.as_features() is not None else LARGEST_PANEL
            for part in panels(len(chosen), count, entries):
                crossed = self._cross(near, points[chosen[part]], aims[chosen[part]])
                trials.predictions[chosen[part]], trials.errors[chosen[part]] = crossed[:2]
            if last is None and self.last in points[chosen]:
                last = self._whole_fold(near)
        return trials._replace(last=last)

    def _near(self, points: Indices, horizon: float) -> Near:
        response, everyone, precision = self._linearised
        return Near(everyone.take(points), response.block(points), float(horizon), precision)

    def _cross(self, near: Near, folds: Indices, aims: Array) -> Crossed:
        response, everyone, _ = self._linearised
        between, shrink = response.block(near.points.number, folds), 1 - 1 / self.objective.counts[folds]
        return cross(self.form, near, everyone.take(folds), shrink, aims, between)

    def _whole_fold(self, near: Near) -> Array | None:
        """The coefficients a + r − h·S·r of the last fold, solved closely enough for every prediction."""
        gram, everyone, last = self.objective.gram, self._linearised[1], np.array([self.last])
        crossed = self._cross(near, last, AIM * everyone.reach[last] / gram.largest_root**2)
        if crossed.errors[0] == math.inf:
            return None
        sources = np.zeros(len(gram))
        sources[near.points.number], sources[last] = crossed.sources[:-1], crossed.sources[-1]
        return self.full.a + gram.newton_step(everyone.curvature, sources)
