"""Each lemma of docs/certificates.md against refits in high precision.

A bound must hold, and somewhere come within a factor of 100 of the true error: so it could not be divided by
100. Where rounding alone is too kind for that, a solution or a matrix is made wrong on purpose.
"""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from oneout.model.kernels import Gaussian, Linear
from oneout.model.losses import make_loss
from oneout.solver import Design, coefficient_errors, prediction_errors
from oneout.solver.certificates import sharpen
from oneout.solver.curve import curve_of
from oneout.solver.grams.dense import Dense
from oneout.solver.grams.factored import Factored
from oneout.solver.methods import newton
from oneout.solver.methods.chord import Chord
from oneout.solver.methods.least_norm import LeastNorm
from oneout.solver.methods.precise import residuals
from oneout.solver.methods.precise.method import OnPoints, Precise
from oneout.solver.methods.primal_ridge import PrimalRidge
from oneout.solver.methods.refit import Refit, Trials
from oneout.solver.methods.ridge import Ridge
from oneout.solver.tiny import with_sharp_tiny_folds
from oneout.solver.training import Training
from solver import exact_smooth as reference
from solver.exact_smooth import exact
from solver.samples import LOSSES, draw, fitted, name_of

N = 7
SQUARED, NEAR_KINK = make_loss("squared"), make_loss("epsilon_insensitive", 1.1)
SMOOTH = [make_loss(name) for name in ("logistic", "exponential")] + [make_loss("epsilon_insensitive", 3)]
CURVED = [*SMOOTH, SQUARED, make_loss("huber"), make_loss("hinge", 2), make_loss("epsilon_insensitive", 1.5)]


def assert_sharp(errors, bounds):
    worst = max(float(abs(e)) / b for e, b in zip(np.ravel(errors), np.ravel(bounds), strict=True))
    assert 0.01 < worst <= 1


def folds_by(kind, design, y, loss, weight, weights=None):
    method = kind(Training(design, y, curve_of(loss), weights or [weight]), weight)
    return method.fit(), method.folds(np.arange(len(y)))


def plain(gram):
    return Design(gram, np.arange(len(gram)))


def spoiled(loss, size):
    """The fit to slightly wrong predictions; the exact predictions; and the distance between the two."""
    kernel, x, y = draw("rough spline", N, loss)
    training = Training(plain(Dense(kernel(x, x))), y, curve_of(loss), [2.0])
    objective, gram = training.objective(2.0), exact(kernel(x, x))
    off = newton.minimise(objective, objective.weights(), np.zeros(N), size * np.cos(np.arange(N)))
    alpha = reference.coefficients(gram, exact(y), loss, 2, off.a)
    distance = math.sqrt((off.a - alpha) @ gram @ (off.a - alpha))
    return training, objective.assess(objective.weights(), off.a, off.z), gram @ alpha, distance


@pytest.mark.parametrize("order", "CF")
def test_lemma_1_2_on_a_million_sorted_terms(order):
    a = np.repeat([0.1, -0.1], [500_001, 499_999])
    gram = Factored(np.ones((len(a), 2), order=order))
    assert np.abs(gram.careful_times(a) - 2 * math.fsum(a)).max() <= gram.rounding(a).min() / 1000


def test_lemma_1_2_on_short_sums():
    rng = np.random.default_rng(0)
    x, a = np.sort(rng.random((512, 1)), axis=0), np.repeat([1.0, -1.0], 256) * rng.random(512)
    gram, rational = Dense(Gaussian(1.0)(x, x)), np.vectorize(Fraction, otypes=[object])
    errors = rational(gram.careful_times(a)[::8]) - rational(gram.matrix[::8]) @ rational(a)
    assert_sharp(errors, gram.rounding(a)[::8])


@pytest.mark.parametrize("loss", CURVED, ids=name_of)
def test_lemma_2_1_the_gap(loss):
    _, solution, _, distance = spoiled(loss, 1e-7)
    assert_sharp(distance, solution.distance)


@pytest.mark.parametrize("loss", [make_loss("epsilon_insensitive", 1.5), SMOOTH[0]], ids=name_of)
def test_lemma_2_2_the_bracket(loss):
    training, solution, p, _ = spoiled(loss, 1e-7)
    errors, w = np.abs(solution.p - p).astype(float), training.objective(2.0).weights()
    bounds = [Refit(training, 2.0).certify(w, solution, k, allowed=errors[k] / 2) for k in range(N)]
    assert_sharp(errors, bounds)
    trials = Trials(solution.p, np.full(N, math.inf), np.full(N, 1e-14))
    assert_sharp(errors, Chord(training, 2.0).bracket(np.arange(N), False, trials, errors.max()))


def test_lemma_2_3_stiff_points():
    training, solution, _, distance = spoiled(NEAR_KINK, 1e-9)
    objective, wanted = training.objective(2.0), distance * np.geomspace(0.1, 1000, 17)
    best = min(sharpen(objective, objective.weights(), solution, each).distance for each in wanted)
    assert_sharp(distance, best)
    assert best < solution.distance / 10


@pytest.mark.parametrize("weights", [[50.0], list(np.geomspace(1, 50, 8))], ids=["Cholesky", "eigenvectors"])
def test_lemma_3_1_ridge_on_a_matrix(weights):
    kernel, x, y = draw("gaussian line", N, SQUARED)
    gram = Dense(kernel(x, x) + 1e-13 * np.outer(np.sign(y), np.sign(y)) * (len(weights) // 8 * 3 + 1))
    gram.precision = 1e-13
    full, folds = folds_by(Ridge, plain(gram), y, SQUARED, weights[-1], weights)
    errors = folds.predictions - reference.held_out(kernel(x, x), y, SQUARED, weights[-1], full.alpha)
    assert_sharp(errors, folds.errors)


def test_lemma_3_1_under_rounding_alone():
    errors, bounds = [], []
    for seed in range(30):
        kernel, x, y = draw("gaussian line", 3, SQUARED, seed=seed)
        gram = kernel(x / 100, x / 100)
        full, folds = folds_by(Ridge, plain(Dense(gram)), y, SQUARED, 1e5)
        errors.append(folds.predictions - reference.held_out(gram, y, SQUARED, 1e5, full.alpha))
        bounds.append(folds.errors)
    assert_sharp(errors, bounds)


def test_lemma_3_2_ridge_on_a_factor():
    rng = np.random.default_rng(0)
    features, y = rng.normal(size=(N, 2)), rng.normal(size=N)
    left_out = 1e-6 * np.sign(y) * np.linalg.norm(features, axis=1)
    full, folds = folds_by(Ridge, plain(Factored(features, 1.001e-12)), y, SQUARED, 30.0)
    gram = reference.gram_of(np.column_stack([features, left_out]))
    assert_sharp(folds.predictions - reference.held_out(gram, y, SQUARED, 30.0, full.alpha), folds.errors)


def nearly_collinear(seed, n, dimension):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 1)) * np.ones(dimension) + 1e-4 * rng.normal(size=(n, dimension)), rng.normal(
        size=n
    )


@pytest.mark.parametrize(("n", "dimension", "form"), [(5, 2, Factored), (3, 3, Factored), (3, 4, Dense)])
def test_lemma_3_3_least_norm(n, dimension, form):
    errors, bounds = [], []
    for seed in range(100):
        x, y = nearly_collinear(seed, n, dimension)
        x = x if form is Factored else x + 0.01 * np.eye(n, dimension)
        _, folds = folds_by(LeastNorm, plain(form(x if form is Factored else x @ x.T)), y, SQUARED, math.inf)
        errors.append(folds.predictions - reference.held_out_of_least_norm(x, y))
        bounds.append(folds.errors)
    assert_sharp(errors, bounds)


def test_lemma_3_4_ridge_in_the_primal():
    errors, bounds = [], []
    for seed in range(30):
        x, y = nearly_collinear(seed, 4, 2)
        x *= [1e4, 1]
        full, folds = folds_by(PrimalRidge, Design.from_kernel(Linear(), x), y, SQUARED, 1e9)
        errors.append(
            folds.predictions - reference.held_out(reference.gram_of(x), y, SQUARED, 1e9, full.alpha)
        )
        bounds.append(folds.errors)
    assert_sharp(errors, bounds)


@pytest.mark.parametrize("loss", [*SMOOTH, make_loss("epsilon_insensitive", 1.5)], ids=name_of)
def test_the_chord_method_by_lemmas_4_1_and_2_1(loss):
    errors, bounds = [], []
    for weight in (0.1, 1.0):
        kernel, x, y = draw("gaussian cube", N, loss)
        full, folds = folds_by(Chord, Design.from_kernel(kernel, x), y, loss, weight)
        errors.append(folds.predictions - reference.held_out(kernel(x, x), y, loss, weight, full.alpha))
        bounds.append(folds.errors)
    assert_sharp(errors, bounds)


@pytest.mark.parametrize("loss", CURVED, ids=name_of)
@pytest.mark.parametrize("on_features", [False, True])
def test_lemma_5_1_on_a_spoiled_iterate(loss, on_features):
    _, x, y = draw("heavy tails", N, loss)
    design = Design.from_kernel(Linear(), x) if on_features else Design.from_gram(x @ x.T + np.eye(N))
    gram = reference.gram_of(x) if on_features else exact(design.given)
    method = Precise(Training(design, y, curve_of(loss), [2.0]), 2.0)
    alpha = reference.coefficients(gram, exact(y), loss, 2, method.fit().alpha)
    ratios = []
    for k in range(N):
        a = alpha.astype(float) * (1 + 1e-9 * (np.arange(N) == k))
        point = residuals.Doubled(a, 0 * a, a @ method.space.features, 0 * method.space.features[0])
        now = residuals.residuals_of(method.form, method.space, point)
        bound = residuals.distance_of(method.form, method.space, np.full(N, 2.0), point, now)
        miss = point.v - alpha @ exact(x) if on_features else a - alpha
        ratios.append(math.sqrt(miss @ miss if on_features else miss @ gram @ miss) / bound)
    assert_sharp(ratios, np.ones(N))


@pytest.mark.parametrize("loss", [SQUARED, make_loss("logistic"), NEAR_KINK], ids=name_of)
def test_lemma_5_1_on_features_in_their_own_units(loss):
    _, x, y = draw("heavy tails", N, loss)
    x = (x + 5) * [1, 30, 1000]
    full, folds = folds_by(Precise, Design.from_kernel(Linear(), x), y, loss, 100.0)
    starts = [
        fitted(Design.from_kernel(Linear(), np.delete(x, k, 0)), np.delete(y, k), loss, 100.0) for k in (0, 6)
    ]
    for k, start in zip((0, 6), starts, strict=True):
        (value,) = reference.held_out(reference.gram_of(x), y, loss, 100.0, np.insert(start.alpha, k, 0), [k])
        assert abs(value - folds.predictions[k]) <= folds.errors[k] <= 1e-6
    np.testing.assert_allclose(x @ full.primal, full.predictions, atol=1e-12)


@pytest.mark.parametrize("loss", [*CURVED, NEAR_KINK], ids=name_of)
@pytest.mark.parametrize(("method", "fewest"), [(Precise, N + 1), (OnPoints, N + 1), (OnPoints, 0)])
def test_lemma_5_1_on_a_matrix(method, fewest, loss, monkeypatch):
    monkeypatch.setattr("oneout.solver.methods.precise.method.FEWEST_TO_GUIDE", fewest)
    kernel, x, y = draw("smooth spline", N, loss)
    design = Design.from_gram(kernel(x, x))
    _, folds = folds_by(method, design, y, loss, 100.0)
    for k in range(N):
        start = fitted(design.without(k), np.delete(y, k), loss, 100.0).alpha
        (value,) = reference.held_out(exact(design.given), y, loss, 100.0, np.insert(start, k, 0), [k])
        assert (
            abs(value - folds.predictions[k])
            <= folds.errors[k]
            <= 1e-6 * max(1, abs(folds.predictions).max())
        )


@pytest.mark.parametrize("loss", [make_loss("logistic"), make_loss("hinge", 2)], ids=name_of)
def test_lemmas_6_1_and_6_2_tiny_predictions(loss):
    x = np.array([0, 0.5, 1.2, 8.3, 15.3, 16, 16.4])[:, None]
    y, kernel, far = np.array([1.0, -1, 1, 1, -1, 1, -1]), Gaussian(1.0), np.array([[-9.0], [30.0]])
    design, gram = Design.from_kernel(kernel, x), exact(kernel(x, x))
    fit = fitted(design, y, loss, 1.0)
    alpha = reference.coefficients(gram, exact(y), loss, 1, fit.alpha)
    wrong = fit.alpha * (1 + 1e-9 * np.cos(np.arange(N)))
    distance = math.sqrt((wrong - alpha) @ gram @ (wrong - alpha))
    off = replace(fit, alpha=wrong, predictions=kernel(x, x) @ wrong, distance=distance)
    assert_sharp(wrong - alpha, coefficient_errors(design, off))
    assert_sharp(exact(kernel(far, x)) @ (wrong - alpha), prediction_errors(design, off, far))
    vague = with_sharp_tiny_folds(design, replace(off, certificate=np.full(N, 1e-6)))
    (value,) = reference.held_out(gram, y, loss, 1, fit.alpha, [3])
    assert abs(vague.loo_predictions[3] - value) <= vague.certificate[3] < 1e-4 * abs(value)


@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
@pytest.mark.parametrize("size", [1e-3, 1e-7])
def test_section_2_holds_for_every_loss(loss, size):
    kernel, x, y = draw("rough spline", 20, loss)
    training = Training(plain(Dense(kernel(x, x))), y, curve_of(loss), [2.0])
    objective, push = training.objective(2.0), size * np.cos(np.arange(20))
    w = objective.weights()
    right, off = (newton.minimise(objective, w, np.zeros(20), each) for each in (None, push))
    solution, distance = (
        objective.assess(w, off.a, off.z),
        math.sqrt(objective.gram.norm_squared(off.a - right.a)),
    )
    assert size / 100 < distance <= solution.distance
    for wanted in distance * np.geomspace(0.1, 1000, 9):
        assert distance <= sharpen(objective, w, solution, wanted).distance
    for k in (0, 7):
        error = abs(solution.p[k] - right.p[k])
        assert error <= Refit(training, 2.0).certify(w, solution, k, allowed=error / 2)
