"""A new form of Gram matrix, or a new method, is one class and one entry."""

import pickle

import numpy as np
import pytest

from oneout.model.kernels import Delta
from oneout.model.losses import make_loss
from oneout.solver import Design
from oneout.solver.grams import registry as forms
from oneout.solver.grams.base import Gram, Inverse, RidgeErrors
from oneout.solver.methods.chord import Chord
from oneout.solver.methods.registry import METHODS
from solver.samples import COMMON, assert_matches_refits, draw, fitted, name_of


class DiagonalInverse(Inverse):
    def __init__(self, diagonal):
        self.diagonal = diagonal

    def times(self, v):
        return self.diagonal * v

    def errors(self, pooled, means, y_norm, pivots):
        return RidgeErrors(1e-14 * y_norm + 0 * pivots, 1e-14 + 0 * pivots, 1e-13 * y_norm)


class Diagonal(Gram):
    def __init__(self, diagonal):
        self.diagonal = diagonal

    @classmethod
    def from_kernel(cls, kernel, inputs):
        return cls(np.ones(len(inputs))) if isinstance(kernel, Delta) else None

    def times(self, a):
        return a * self.diagonal

    def newton_step(self, curvature, residual):
        return residual / (1 + curvature * self.diagonal)

    def response(self, curvature):
        return Diagonal(self.diagonal / (1 + curvature * self.diagonal))

    def inverses(self, counts, weights):
        return lambda weight: DiagonalInverse(1 / (counts * self.diagonal + 1 / weight))


@pytest.mark.parametrize("loss", COMMON, ids=name_of)
def test_a_toy_form_runs_every_loss(loss, monkeypatch):
    monkeypatch.setattr(forms, "FORMS", [*forms.FORMS, Diagonal])
    kernel, x, y = draw("many atoms", 30, loss)
    y = y[(x == x.T).argmax(axis=0)]  # equal inputs get equal targets, as this form has no `take`
    design = Design.from_kernel(kernel, x)
    assert isinstance(design.gram, Diagonal)
    assert_matches_refits(fitted(design, y, loss, 0.7), kernel(x, x), y, loss, 0.7)


def test_a_method_leaves_its_open_folds_to_the_next(monkeypatch):
    asked = []

    class Halfway(Chord):
        persists = False

        def attempt(self, points, drop, push):
            trials = super().attempt(points, drop, push)
            trials.predictions[::2], trials.errors[::2] = 99, np.inf
            return trials._replace(last=None)

    class Rest(Chord):
        def minimise(self):
            raise AssertionError("The first method's fit serves.")

        def folds(self, points):
            asked.extend(points)
            return super().folds(points)

    loss = make_loss("logistic")
    kernel, x, y = draw("gaussian cube", 10, loss)
    before = METHODS.copy()
    METHODS[:] = [Halfway, Rest]
    try:
        fit = fitted(Design.from_kernel(kernel, x), y, loss, 1.0)
    finally:
        METHODS[:] = before
    assert asked == [0, 2, 4, 6, 8, 9]
    assert_matches_refits(fit, kernel(x, x), y, loss, 1.0)


def test_a_fit_is_plain_data():
    loss = make_loss("squared")
    kernel, x, y = draw("gaussian cube", 200, loss)
    fit = fitted(Design.from_kernel(kernel, x), y, loss, 1.0)
    assert len(pickle.dumps(fit)) < 10 * y.nbytes
    assert pickle.loads(pickle.dumps(fit)).loo_error == fit.loo_error
