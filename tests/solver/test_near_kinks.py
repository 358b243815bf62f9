"""Exponents just over 1 on smooth kernels, where the chord method guides the precise one."""

import numba
import numpy as np
import pytest

from oneout.model.losses import make_loss
from oneout.problems import Streams
from oneout.solver import Design
from oneout.solver.curve import curve_of
from oneout.solver.methods import refit as refit_method
from oneout.solver.methods.chord import Chord
from oneout.solver.methods.precise.guide import Guide
from oneout.solver.methods.precise.hessian import Hessian, refresh, solve_with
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


def guide_of(name, n, weight):
    method = method_of(OnPoints, *sample_of(name, n, HINGE), HINGE, weight)
    full = method.fit()
    return method, full, method._guide, np.flatnonzero(full.alpha)


@pytest.mark.parametrize(("name", "goes_on"), [("spline 2", True), ("spline 3", False)])
def test_a_guide_goes_on_only_if_most_of_its_probes_converge(name, goes_on):
    *_, guide, support = guide_of(name, 256, 100.0)
    found = np.concatenate([folds for folds, _ in guide.folds_near(support)])
    assert len(set(found)) == len(found)
    assert len(found) > 0.8 * len(support) if goes_on else len(found) <= 16


def test_a_guide_foresees_how_far_folds_move():
    method, full, guide, support = guide_of("spline 1", 64, 0.01)
    moves = np.abs(method.folds(support).predictions - full.predictions[support])
    np.testing.assert_allclose(guide.moves()[support], moves, rtol=0.01)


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


@numba.njit
def _solved(space, curvature, hessian, x, move):
    refresh(space, curvature, hessian)
    solve_with(space, hessian, x, move)


def test_a_fold_factorises_only_what_differs_from_the_shared_curvature():
    """Curvatures rise, fall and vanish, on points that share one and on points that are too stiff to."""
    gram, y = sample_of("spline 1", 32, HINGE)
    space, rng = method_of(OnPoints, gram, y, HINGE, 1.0).space, np.random.default_rng(0)
    full = np.tile([0.0, 3.0, 100.0, 1e7], 8)
    hessian = Hessian.flat(space)._replace(curvature=full).for_folds(space)
    own = hessian._replace(curvature=hessian.curvature.copy())
    curvature, right = full * np.repeat([0, 0.2, 50, 1, 1, 1, 1, 1], 4), rng.normal(size=32)
    _solved(space, curvature, own, x := right.copy(), move := np.empty(32))
    assert np.count_nonzero(own.curvature != own.shared) == 3 * 2 + 7
    np.testing.assert_allclose(x, np.linalg.solve(np.eye(32) + curvature[:, None] * gram, right), atol=1e-10)
    np.testing.assert_allclose(move, gram @ x, atol=1e-10)


def test_a_few_changes_of_curvature_leave_the_other_rows_in_their_order():
    gram, y = sample_of("spline 1", 96, HINGE)
    space, rng = method_of(OnPoints, gram, y, HINGE, 1.0).space, np.random.default_rng(0)
    full = np.tile([0.0, 3.0, 1e5, 1e7], 24)
    hessian = Hessian.flat(space)._replace(curvature=full).for_folds(space)
    own, curvature = hessian._replace(curvature=hessian.curvature.copy()), full.copy()
    for turn in range(40):
        curvature[rng.choice(96, 3)] = rng.choice([0.0, 1.0, 3.0, 1e3, 1e7], 3)
        before, stay, right = own.place.copy(), curvature == own.curvature, rng.normal(size=96)
        _solved(space, curvature, own, x := right.copy(), np.empty(96))
        exact = np.linalg.solve(np.eye(96) + curvature[:, None] * gram, right)
        np.testing.assert_allclose(x, exact, atol=1e-8)
        kept = stay & (before >= 0)
        assert not turn or np.array_equal(own.place[kept], before[kept].argsort().argsort())


def test_a_fold_is_not_retried_for_an_eigenvalue_that_cannot_help(monkeypatch):
    method = method_of(Chord, *sample_of("spline 2, no noise", 512, ABSOLUTE), ABSOLUTE, 100.0)
    runs, converge, points = [], method._converge, np.arange(0, 512, 32)
    monkeypatch.setattr(method, "_converge", lambda *given: runs.append(len(given[2])) or converge(*given))
    trials = method.attempt(points, True, np.zeros(16))
    assert sum(runs) < 32 and trials.errors.min() > 1e-6
    assert method.bracket(points, True, trials, 1e-6).max() <= 1e-6


@pytest.mark.parametrize(("drop", "pushed"), [(True, 2 * 256), (False, 2 * refit_method.PROBES)])
def test_before_a_quick_method_a_full_fit_needs_all_its_probes(drop, pushed, monkeypatch):
    method, points = method_of(Chord, *sample_of("spline 1", 256, ABSOLUTE), ABSOLUTE, 1.0), np.arange(256)
    method.most_refits = 0
    trials = method.attempt(points, drop, np.zeros(256))._replace(
        errors=np.ones(256), gaps=np.full(256, 1e-14)
    )
    trials.predictions[0] += 1  # no bracket can certify that
    counts, attempt = [], method.attempt
    monkeypatch.setattr(method, "attempt", lambda *given: counts.append(len(given[0])) or attempt(*given))
    assert method.bracket(points, drop, trials, 1e-6)[0] > 0.99
    assert sum(counts) == pushed + 2 * 2  # its two further strengths
