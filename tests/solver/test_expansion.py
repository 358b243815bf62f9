from functools import cache

import numpy as np
import pytest

from oneout.model.kernels import ExponentialKernel, Gaussian, Linear
from oneout.model.losses import make_loss
from oneout.solver import Design, solve
from oneout.solver.curve import curve_of
from oneout.solver.grams.factored import Factored
from oneout.solver.grams.line.gram import Semiseparable
from oneout.solver.grams.line.sensitivity import LineSensitivity
from oneout.solver.grams.sensitivity import FeatureSensitivity
from oneout.solver.methods import expansion
from oneout.solver.methods.chord import Chord
from oneout.solver.methods.expansion import Expansion
from oneout.solver.methods.refit import Trials
from oneout.solver.training import Training
from solver import exact_line as exact

N = 400
CHECKED = np.array([0, 1, 2, 3, 50, 200, N - 1])
LINE = {name: kernel for name, (kernel, _) in exact.KERNELS.items()}
# A kernel, a loss, the weight C, and the number of distinct inputs.
CASES = [
    (LINE["spline 1"], "logistic", 0.02, N),
    (LINE["spline 1"], "exponential", 0.1, N),
    (LINE["spline 2"], "logistic", 1.0, N),
    (LINE["matern + 1"], "exponential", 0.05, 300),
    (LINE["laplacian"], "logistic", 0.5, 300),
    (ExponentialKernel(), "logistic", 1.0, N),
    (Gaussian(0.3), "exponential", 0.1, N),
    (Linear(), "logistic", 0.5, 300),
]


def sample(n, sites=None):
    rng = np.random.default_rng(n)
    x = exact.inputs(sites or n)[np.arange(n) % (sites or n)]
    return x, np.where(rng.random(n) < 1 / (1 + np.exp(-3 * np.cos(5 * x[:, 0]))), 1.0, -1.0)


def refit(matrix, y, loss, weights):
    """The predictions of one fit, by Newton's method with its residuals in long double."""
    long, a = matrix.astype(np.longdouble), np.zeros(len(y), np.longdouble)
    for _ in range(40):
        pull = np.exp(-y * (long @ a))
        share = 1 / (1 + pull) if loss == "logistic" else 1
        jacobian = np.eye(len(y)) + (weights * pull * share**2).astype(float)[:, None] * matrix
        step = np.linalg.solve(jacobian, (weights * y * pull * share - a).astype(float))
        a += step
        if np.abs(matrix @ step).max() < 1e-9:
            return long @ a
    raise AssertionError("no convergence")


@cache
def exact_folds(kernel, loss, weight, sites):
    """All predictions of the folds that are checked."""
    x, y = sample(N, sites)
    return np.array([refit(kernel(x, x), y, loss, weight * (np.arange(N) != k)) for k in CHECKED], float)


def method_of(kernel, loss, weight, sites):
    x, y = sample(N, sites)
    training = Training(Design.from_kernel(kernel, x), y, curve_of(make_loss(loss)), [weight])
    assert Expansion.supports(training, weight)
    return Expansion(training, weight), training.groups.member[CHECKED]


def first_order(method, points, monkeypatch):
    removal = method._removal(points)
    squares = method._sensitivity.squares(method._centre.curvature * method._diagonal, points)
    yield removal.first_order, removal.first_order_error(removal.crude_quartic)
    yield removal.first_order, removal.first_order_error(removal.quartic(sum(squares)))


def second_order(method, points, monkeypatch):
    removal = method._removal(points)
    for allowed in (0.0, 1e-3):  # the second leaves out most of a factor's directions
        cubes = method._sensitivity.cubes(method._centre.skew, points, np.full(len(points), allowed))
        predictions, errors = removal.second_order(*cubes)
        yield predictions, errors + removal.second_order_error(removal.crude_quartic)


def every_pass(method, points, monkeypatch):
    """With windows that cut off much, and with the usual ones."""
    passes = []

    def note(_trials, slots, predictions, errors):
        passes.append((np.zeros(len(points)), np.full(len(points), np.inf)))
        passes[-1][0][slots], passes[-1][1][slots] = predictions, errors

    monkeypatch.setattr(expansion, "_improve", note)
    never_closed = Trials(*np.full((3, len(points)), np.inf))
    for limits in (np.full(len(points), 0.1), method._removal(points).affordable_leak):
        for window in method._sensitivity.windows(points, limits):
            method._on_window(window, method._removal(points[window.members]), window.members, never_closed)
    return passes


@pytest.mark.filterwarnings("ignore:divide by zero")  # the linear kernel at 0
@pytest.mark.parametrize("stage", [first_order, second_order, every_pass])
def test_each_bound_holds_and_a_hundredth_of_it_would_not(stage, monkeypatch):
    for case in CASES:
        folds, shares = exact_folds(*case)[np.arange(len(CHECKED)), CHECKED], []
        for predictions, errors in stage(*method_of(*case), monkeypatch):
            shares.append(np.abs(predictions - folds) / errors)
        assert 0.01 < np.nanmax(shares) <= 1, case


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_expansion_alone_certifies_every_fold_and_the_last_one_whole(case, monkeypatch):
    monkeypatch.setattr(Chord, "supports", lambda *_: False)
    (kernel, loss, weight, sites), folds = case, exact_folds(*case)
    x, y = sample(N, sites)
    (fit,) = solve(Design.from_kernel(kernel, x), y, make_loss(loss), [weight])
    misses = np.abs(fit.loo_predictions[CHECKED] - folds[np.arange(len(CHECKED)), CHECKED])
    assert np.all(misses <= fit.certificate[CHECKED]) and fit.certificate.max() <= 1e-6
    np.testing.assert_allclose(kernel(x, x) @ fit.last_fold_alpha, folds[-1], atol=1e-6)


def test_a_fit_that_is_slightly_off_is_certified_through_its_hessian():
    (kernel, loss, weight, _), (method, points) = CASES[2], method_of(*CASES[2])
    objective, (x, y) = method.objective, sample(N)
    z = method.full.z + 2e-7 * np.cos(2 * np.pi * x[:, 0])
    a = objective.curve.project(objective.weights(), y, z, z, 0.0)[1]
    method.full = off = objective.assess(objective.weights(), a, z)
    errors = expansion.prediction_errors(method._centre, method._diagonal)
    shares = np.abs(off.p - refit(kernel(x, x), y, loss, np.full(N, weight))) / errors
    assert 0.01 < shares.max() <= 1 and np.all(errors < off.distance * objective.gram.root / 3)
    folds = exact_folds(*CASES[2])[np.arange(len(CHECKED)), CHECKED]
    for predictions, errors in second_order(method, points, None):
        assert np.all(np.abs(predictions - folds) <= errors)


@pytest.mark.parametrize("name", ["laplacian", "spline 1", "spline 2", "features"])
def test_the_sensitivity_is_within_its_bounds(name):
    x, rng, mp = exact.inputs(14), np.random.default_rng(0), exact.mp
    curvature, everyone = 10.0 ** rng.uniform(-4, 1, 14), np.arange(14)
    if name == "features":
        gram = Factored(rng.normal(size=(14, 4)))
        matrix = mp.matrix(gram.features) * mp.matrix(gram.features).T
        sensitivity = FeatureSensitivity(gram, curvature)
    else:
        gram, matrix = Semiseparable(LINE[name], x), exact.gram(name, x)
        sensitivity = LineSensitivity(gram.line, gram.order, curvature)
    s = np.array((matrix * (mp.eye(14) + mp.diag(curvature) * matrix) ** -1).tolist(), float)
    skew = curvature * rng.uniform(-1, 1, 14)
    assert np.all(np.abs(sensitivity.diagonal - s.diagonal()) <= sensitivity.errors)
    np.testing.assert_allclose(sensitivity.squares(curvature, everyone).values, curvature @ s**2, rtol=1e-7)
    np.testing.assert_allclose(sensitivity.cubes(skew, everyone, 0 * skew).values, skew @ s**3, rtol=1e-6)
    for k in everyone:
        (window,) = sensitivity.windows(everyone[[k]], np.array([0.2]))
        row, inside = np.empty((len(window.sites), 1)), window.sites
        leak = window.times(1.0 * (inside == k)[:, None], row)[0]
        assert curvature[inside] @ (row[:, 0] - s[k, inside]) ** 2 <= sensitivity.row_errors[k] ** 2
        outside = np.sqrt(np.delete(curvature * s[k] ** 2, inside).sum())
        assert outside - sensitivity.row_errors[k] <= leak <= 0.2 * 2**0.5  # two sides


@pytest.mark.parametrize("kernel", [LINE["spline 1"], ExponentialKernel()], ids=str)
def test_many_folds_need_no_other_method_and_match_a_refit(kernel, monkeypatch):
    monkeypatch.setattr(Chord, "supports", lambda *_: False)
    (x, y), loss, k = sample(30_000), make_loss("logistic"), 2  # the first point of the line
    (fit,) = solve(Design.from_kernel(kernel, x), y, loss, [0.1])
    rest = Design.from_kernel(kernel, np.delete(x, k, axis=0))
    (other,) = solve(rest, np.delete(y, k), loss, [0.1])
    assert abs(fit.loo_predictions[k] - rest.at(x[[k]])(other.alpha)[0]) <= fit.certificate[k] + 1e-9


def test_folds_that_move_too_far_are_left_to_the_next_method():
    (x, y), kernel = sample(N), LINE["spline 1"]
    (fit,) = solve(Design.from_kernel(kernel, x), y, make_loss("logistic"), [300.0])
    (whole,) = solve(Design.from_gram(kernel(x, x)), y, make_loss("logistic"), [300.0])
    assert np.abs(fit.loo_predictions - fit.predictions).max() > expansion.LARGEST_MOVE
    assert np.all(np.abs(fit.loo_predictions - whole.loo_predictions) <= fit.certificate + whole.certificate)
