"""Each certificate bounds the true error of a solution that is wrong on purpose."""

import numpy as np
import pytest

from oneout.solver import Design
from oneout.solver.certificates import sharpen
from oneout.solver.curve import curve_of
from oneout.solver.grams.dense import Dense
from oneout.solver.methods import newton
from oneout.solver.methods.refit import Refit
from oneout.solver.training import Training
from solver.samples import LOSSES, draw, name_of


def problem(loss):
    kernel, x, y = draw("rough spline", 20, loss)
    return Training(Design(Dense(kernel(x, x)), np.arange(20)), y, curve_of(loss), [2.0])


def spoiled(sample, size):
    """The exact fit to slightly wrong predictions, and its true distance from the exact fit."""
    w, push = sample.weights(), size * np.cos(np.arange(20))
    exact, off = (newton.minimise(sample, w, np.zeros(20), force) for force in (None, push))
    change = off.a - exact.a
    return sample.assess(w, off.a, off.z), exact, np.sqrt(change @ sample.gram.times(change))


@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
@pytest.mark.parametrize("size", [1e-3, 1e-7])
def test_bounds_hold(loss, size):
    sample = problem(loss).objective(2.0)
    solution, exact, distance = spoiled(sample, size)
    assert size / 100 < distance <= solution.distance
    for wanted in distance * np.geomspace(0.1, 1000, 9):
        assert distance <= sharpen(sample, sample.weights(), solution, wanted).distance
    method = Refit(problem(loss), 2.0)
    for k in (0, 7):
        error = abs(solution.p[k] - exact.p[k])
        assert error <= method.certify(sample.weights(), solution, k, allowed=error / 2)
