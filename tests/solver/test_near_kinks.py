"""Exponents just over 1 on smooth kernels, where the chord method guides the precise one."""

import numpy as np
import pytest

from oneout.model.losses import make_loss
from oneout.problems import Streams
from oneout.solver import Design
from oneout.solver.curve import curve_of
from oneout.solver.methods import refit as refit_method
from oneout.solver.methods.chord import Chord
from oneout.solver.methods.precise.guide import Guide
from oneout.solver.methods.precise.method import OnPoints
from oneout.solver.training import Training
from solver.samples import assert_matches_refits, fitted, refit
from solver.test_answers import SWEEP

HINGE, ABSOLUTE = make_loss("hinge", 1.01), make_loss("epsilon_insensitive", 1.2)


def sample_of(name, n, loss):
    problem = SWEEP["problem_of"](name)
    sample = problem.sample(n, Streams.of(SWEEP["SEED"], n, 0))
    return problem.full_kernel(sample.x, sample.x), sample.y[loss.task]


def method_of(kind, gram, y, loss, weight):
    return kind(Training(Design.from_gram(gram), y, curve_of(loss), [weight]), weight)


@pytest.mark.parametrize("guided", [True, False])
@pytest.mark.parametrize(("weight", "points"), [(100.0, [15, 38]), (1000.0, [113])])
def test_neighbours_that_are_almost_the_same_point(weight, points, guided, monkeypatch):
    """Weight has to pass between two points along which G is singular to within a few ulp."""
    if not guided:
        monkeypatch.setattr(Guide, "folds_near", lambda self, groups: [])
    gram, y = sample_of("spline 3", 512, HINGE)
    method = method_of(OnPoints, gram, y, HINGE, weight)
    method.fit()
    folds = method.folds(np.array(points))
    assert folds.errors.max() <= 1e-6
    for k, prediction in zip(points, folds.predictions, strict=True):
        assert refit(gram, y, HINGE, weight, k)[k] == pytest.approx(prediction, abs=2e-6)


def test_blocks_cross_their_kinks():
    """With Armijo's rule alone, four fifths of these folds stall."""
    method = method_of(Chord, *sample_of("spline 3", 256, HINGE), HINGE, 1.0)
    support = np.flatnonzero(method.full.a)
    gaps = method.attempt(support, True, np.zeros(len(support))).gaps
    assert np.mean(gaps < 1e-9) > 0.95


@pytest.mark.parametrize(("name", "loss"), [("spline 2", HINGE), ("penguins", ABSOLUTE)])
def test_folds_that_float64_cannot_certify_need_no_refits(name, loss, monkeypatch):
    gram, y = sample_of(name, 256, loss)
    refits, fold = [], Chord.fold
    with monkeypatch.context() as patch:
        patch.setattr(Chord, "fold", lambda self, k: refits.append(k) or fold(self, k))
        fit = fitted(Design.from_gram(gram), y, loss, 1000.0)
    assert len(refits) <= 4
    assert_matches_refits(fit, gram, y, loss, 1000.0, folds=np.flatnonzero(fit.alpha)[::40])


def test_a_wrong_guide_changes_no_result(monkeypatch):
    gram, y = sample_of("spline 2", 64, HINGE)
    method, points = method_of(OnPoints, gram, y, HINGE, 100.0), np.arange(64)
    method.fit()
    right, rng = method.folds(points), np.random.default_rng(0)
    starts = np.array([np.full(64, np.nan), np.zeros(64), 1e3 * rng.normal(size=64), 100 * y])
    monkeypatch.setattr(Guide, "folds_near", lambda self, groups: [(groups, starts[groups % 4])])
    misled = method.folds(points)
    assert misled.errors.max() <= 1e-6
    assert np.all(np.abs(misled.predictions - right.predictions) <= misled.errors + right.errors)


@pytest.mark.parametrize(("allowed", "pushed"), [(1e-6, 2 * 256), (1e-30, 3 * 2 * refit_method.PROBES)])
def test_a_push_goes_on_only_if_it_certifies_a_probe(allowed, pushed, monkeypatch):
    method, points = method_of(Chord, *sample_of("spline 1", 256, ABSOLUTE), ABSOLUTE, 1.0), np.arange(256)
    trials = method.attempt(points, True, np.zeros(256))._replace(
        errors=np.ones(256), gaps=np.full(256, 1e-14)
    )
    counts, attempt = [], method.attempt
    monkeypatch.setattr(method, "attempt", lambda *given: counts.append(len(given[0])) or attempt(*given))
    errors = method.bracket(points, True, trials, allowed)
    assert sum(counts) == pushed and (errors.max() <= allowed) == (allowed == 1e-6)
