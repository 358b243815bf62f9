"""Fits that float64 determines are returned, however ill-scaled."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import QuantileRegressor

from oneout.errors import NotCertified
from oneout.model.kernels import Linear, PeriodicSpline
from oneout.model.losses import make_loss
from oneout.problems import Streams
from oneout.solver import Design, leave_one_out, predictor, solve
from oneout.solver.curve import curve_of
from oneout.solver.grams.line.gram import Semiseparable
from oneout.solver.methods import chord, newton
from oneout.solver.methods.precise.hessian import add_outer
from oneout.solver.methods.precise.method import Precise
from oneout.solver.methods.refit import Refit
from oneout.solver.training import Training
from solver import exact_smooth
from solver.samples import draw, fitted, name_of, refit

SQUARED = make_loss("squared")
REFUSED = json.loads((Path(__file__).parent / "refused_squares.json").read_text())
SWEEP = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "answers.py"))


def primal_refits(x, y, weight):
    columns, targets = (
        np.vstack([x, np.eye(x.shape[1]) / np.sqrt(weight)]),
        np.append(y, np.zeros(x.shape[1])),
    )
    return np.array(
        [x[k] @ np.linalg.lstsq(np.delete(columns, k, 0), np.delete(targets, k))[0] for k in range(len(y))]
    )


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: case["name"])
def test_least_squares_in_raw_units(case):
    x, y, expected = (np.array(case[key]) for key in ("x", "y", "loo_predictions"))
    on_features = fitted(Design.from_kernel(Linear(), x), y, SQUARED, case["c_n"] / len(y))
    for fit in (on_features, leave_one_out(x @ x.T, y, loss="squared", c_n=case["c_n"])):
        np.testing.assert_allclose(fit.loo_predictions, expected, rtol=0, atol=1e-6 * np.abs(expected).max())


def test_unscaled_diabetes():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    on_features = fitted(Design.from_kernel(Linear(), x), y, SQUARED, 100.0)
    for fit in (on_features, leave_one_out(x @ x.T, y, loss="squared", c_n=100 * len(y))):
        assert fit.loo_error == pytest.approx(3169.3458, abs=1e-3)


@pytest.mark.parametrize("weight", [1e8, 1e14])
def test_a_vanishing_ridge_in_a_well_conditioned_primal(weight):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 20)), rng.normal(size=100)
    design = Design.from_kernel(Linear(), x)
    fit, expected = fitted(design, y, SQUARED, weight), primal_refits(x, y, weight)
    np.testing.assert_allclose(fit.loo_predictions, expected, atol=1e-11)
    np.testing.assert_allclose(predictor(design, y, SQUARED, weight)(x), fit.predictions, atol=1e-11)


@pytest.mark.parametrize(("problem", "weight"), [("exponential", 1000.0), ("penguins, raw", 1000.0)])
def test_nearly_a_kink_with_ties_or_raw_units(problem, weight):
    (cell,) = SWEEP["sweep"](problem, 64, 1, ["hinge 1.01"], [weight])
    assert not cell.failed


def drawn(name, n, loss, number=0):
    problem = SWEEP["problem_of"](name)
    sample = problem.sample(n, Streams.of(SWEEP["SEED"], n, number))
    return Design.from_kernel(problem.full_kernel, sample.x), sample.y[loss.task]


@pytest.mark.parametrize("loss", [make_loss("modified_huber"), make_loss("hinge", 2)], ids=name_of)
def test_a_barely_separable_sample_at_a_huge_weight_has_the_hard_margin_machine(loss):
    design, y = drawn("linear, wide", 256, loss, 1)
    hard = fitted(design, y, make_loss("hinge"), np.inf)
    difference = fitted(design, y, loss, 1e12).loo_predictions - hard.loo_predictions
    assert np.abs(difference).max() <= 2e-6 * np.abs(hard.loo_predictions).max()


def test_kinks_on_many_features_at_a_huge_weight_are_pivoted(monkeypatch):
    """The precise method takes half a minute for them."""
    loss = make_loss("absolute")
    design, y = drawn("linear, wide", 200, loss, 3)
    monkeypatch.setattr(Precise, "fit", lambda self: pytest.fail("It iterated."))
    fit, x = fitted(design, y, loss, 1e8), design.features[design.site]
    for k in (0, 100, 199):  # so small a ridge leaves the median regression, which is a linear programme
        median = QuantileRegressor(alpha=0, fit_intercept=False).fit(np.delete(x, k, 0), np.delete(y, k))
        assert median.predict(x[[k]])[0] == pytest.approx(fit.loo_predictions[k], abs=1e-6)


def test_nearly_a_kink_in_raw_units_at_a_huge_weight():
    loss = make_loss("epsilon_insensitive", 1.2)
    design, y = drawn("cancer, raw", 64, loss)
    fit = fitted(design, y, loss, 1e8)
    gram = exact_smooth.gram_of(design.features[design.site])
    (value,) = exact_smooth.held_out(gram, y, loss, 1e8, fit.last_fold_alpha, [63])
    assert abs(value - fit.loo_predictions[63]) <= fit.certificate[63]


def test_nearly_a_kink_on_a_gaussian_line_takes_no_fit_from_scratch_for_a_fold(monkeypatch):
    """Such fits, one a fold, are what made s = 1.01 some 70 times as slow as s = 1."""
    loss, fits, minimise = make_loss("hinge", 1.01), [], newton.minimise
    kernel, x, y = draw("gaussian line", 400, loss)
    monkeypatch.setattr(newton, "minimise", lambda *given: fits.append(1) or minimise(*given))
    fit = fitted(Design.from_kernel(kernel, x), y, loss, 1000.0)
    assert len(fits) == 1
    for k in np.abs(fit.loo_predictions - fit.predictions).argsort()[-3:]:
        rest = np.arange(400) != k
        refit = predictor(Design.from_kernel(kernel, x[rest]), y[rest], loss, 1000.0)
        assert refit(x[[k]])[0] == pytest.approx(fit.loo_predictions[k], abs=1e-5)


def test_huber_on_prices_does_not_push_at_every_point(monkeypatch):
    """No quick bound certifies this fit, and a pair of refits for each prediction took minutes."""
    rng = np.random.default_rng(0)
    x = np.c_[rng.integers(1950, 2020, 2100), rng.lognormal(7, 0.4, 2100).round(), np.ones(2100)]
    y, loss = (150 * x[:, 1] + 3e4 * rng.normal(size=2100)).round(-3), make_loss("huber")
    monkeypatch.setattr(Refit, "certify", lambda *_: pytest.fail("It refitted."))
    residuals = y - predictor(Design.from_kernel(Linear(), x), y, loss, 1000.0)(x)
    assert abs(np.sign(residuals).mean()) < 0.01  # at this scale it is a median regression


def test_a_closed_form_on_another_form_comes_before_iterating(monkeypatch):
    monkeypatch.setattr(chord.Chord, "fit", lambda self: pytest.fail("It iterated."))
    _, x, y = draw("rough spline", 2300, SQUARED)
    fitted(Design.from_kernel(PeriodicSpline(3), x), y, SQUARED, 3000.0)


def test_a_matrix_whose_rounding_decides_the_answer_is_refused():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    (result,) = solve(Design.from_gram(x @ x.T), y, SQUARED, [1e12])
    assert isinstance(result, NotCertified)


@pytest.mark.parametrize("problem", SWEEP["PROBLEMS"])
def test_the_short_sweep(problem):
    cells = SWEEP["sweep"](problem, 8, 1) + SWEEP["sweep"](problem, 32, 1, weights=[1000.0])
    assert len(cells) == 8 * len(SWEEP["LOSSES"]) and not [str(cell) for cell in cells if cell.failed]


@pytest.mark.parametrize(
    "loss",
    [make_loss("huber"), make_loss("logistic"), make_loss("hinge", 1.5), make_loss("hinge", 3)],
    ids=name_of,
)
def test_the_chord_method_needs_no_square_matrix_on_the_line(loss, monkeypatch):
    _, x, y = draw("rough spline", 150, loss)
    expected = fitted(Design.from_gram(PeriodicSpline(1)(x, x)), y, loss, 0.3)
    monkeypatch.setattr(chord, "WHOLE", 0)
    monkeypatch.setattr(chord.Chord, "structured", True)
    monkeypatch.setattr(chord.Chord, "persists", False)
    design = Design.from_kernel(PeriodicSpline(1), x)
    method = chord.Chord(Training(design, y, curve_of(loss), [0.3]), 0.3)
    assert isinstance(method.objective.gram, Semiseparable)
    folds = method.folds(np.arange(150))
    assert np.mean(folds.errors <= 1e-6) > 0.9
    assert np.all(np.abs(folds.predictions - expected.loo_predictions) <= folds.errors + expected.certificate)


@pytest.mark.parametrize(("weight", "number"), [(10.0, 69), (100.0, 98)])
def test_a_fold_that_stalls_from_the_full_fit_is_solved_from_zero(weight, number):
    problem, loss = SWEEP["problem_of"]("penguins, raw"), make_loss("hinge", 1.5)
    sample = problem.sample(8, Streams.of(SWEEP["SEED"], 8, number))
    x, y = sample.x, sample.y["classification"]
    fit = fitted(Design.from_kernel(Linear(), x), y, loss, weight)
    for k in range(8):
        rest = np.arange(8) != k
        refit = predictor(Design.from_kernel(Linear(), x[rest]), y[rest], loss, weight)
        assert refit(x[[k]])[0] == pytest.approx(fit.loo_predictions[k], abs=1e-5)


@pytest.mark.parametrize("share", [-1.1, -0.9, 0.01, 1e6])
def test_one_point_is_added_to_a_factor_or_taken_out(share):
    rng = np.random.default_rng(0)
    x, row = rng.normal(size=(12, 9)), rng.normal(size=9)
    matrix = np.eye(9) + x.T @ x
    weight = share / (row @ np.linalg.solve(matrix, row))  # below a share of −1 the sum is indefinite
    lower = np.linalg.cholesky(matrix)
    assert add_outer(lower, weight, row) == (share > -1)
    expected = np.linalg.cholesky(matrix + (share > -1) * weight * np.outer(row, row))
    np.testing.assert_allclose(lower, expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(("name", "loss"), [("cube 1", "modified_huber"), ("spline 3", "exponential")])
def test_folds_that_only_an_allowance_keeps_open_need_no_fits_of_their_own(name, loss, monkeypatch):
    problem, loss = SWEEP["problem_of"](name), SWEEP["LOSSES"][loss]
    sample = problem.sample(512, Streams.of(SWEEP["SEED"], 512, 0))
    gram, y = problem.full_kernel(sample.x, sample.x), sample.y[loss.task]
    with monkeypatch.context() as patch:
        patch.delattr("oneout.solver.methods.precise.method.refine_folds")
        patch.setattr(chord.Chord, "fold", None)
        fit = fitted(Design.from_kernel(problem.full_kernel, sample.x), y, loss, 1000.0)
    for k in (0, 200):
        assert refit(gram, y, loss, 1000.0, k)[k] == pytest.approx(fit.loo_predictions[k], abs=2e-6)


@pytest.mark.parametrize("loss", [make_loss("exponential"), make_loss("hinge", 2)], ids=name_of)
def test_the_last_fold_does_not_keep_the_drift_of_its_first_try(loss):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(150, 2))
        y, gram = np.sign(x[:, 0] + rng.normal(size=150)), x @ x.T / 2
        fit, right = fitted(Design.from_gram(gram), y, loss, 1e5), refit(gram, y, loss, 1e5, 149)
        assert np.abs(gram @ fit.last_fold_alpha - right).max() <= 1e-6 * max(1, np.abs(right).max())
