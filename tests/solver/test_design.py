"""Every form of a design describes the same sample."""

from fractions import Fraction

import numpy as np
import pytest

from oneout.model.kernels import Gaussian
from oneout.model.losses import make_loss
from oneout.solver import Design, solve
from oneout.solver.curve import curve_of
from oneout.solver.grams import base
from oneout.solver.grams.dense import Dense
from oneout.solver.grams.factored import Factored
from oneout.solver.training import Training
from solver.samples import COMMON, PROBLEMS, assert_matches_refits, draw, fitted, name_of

SQUARED = make_loss("squared")


def plain(gram):
    """No merging and no factor."""
    return Design(Dense(gram), np.arange(len(gram)))


@pytest.mark.parametrize(
    ("problem", "form", "sites"),
    [
        ("exponential", Factored, 400),
        ("gaussian line", Factored, 400),
        ("gaussian cube", Dense, 400),
        ("few atoms", Dense, 21),
    ],
)
def test_the_form_is_chosen_by_itself(problem, form, sites):
    kernel, x, _ = draw(problem, 400, SQUARED)
    for chosen in (Design.from_kernel(kernel, x), Design.from_gram(kernel(x, x))):
        assert isinstance(chosen.gram, form) and len(chosen.counts) == sites


@pytest.mark.parametrize("loss", COMMON, ids=name_of)
@pytest.mark.parametrize("problem", ["heavy tails", "gaussian line", "lattice"])
def test_shortcuts_agree_with_the_plain_matrix(problem, loss):
    kernel, x, y = draw(problem, 40 if problem == "lattice" else 200, loss)
    quick, slow = (
        fitted(each, y, loss, 0.3) for each in (Design.from_kernel(kernel, x), plain(kernel(x, x)))
    )
    assert np.all(
        np.abs(quick.loo_predictions - slow.loo_predictions) <= quick.certificate + slow.certificate
    )
    assert quick.norm_squared == pytest.approx(slow.norm_squared)


@pytest.mark.parametrize("problem", PROBLEMS)
def test_evaluation_at_new_points(problem, monkeypatch):
    monkeypatch.setattr(base, "KEPT_ENTRIES", 3000)
    kernel, x, _ = draw(problem, 250, SQUARED)
    points = draw(problem, 40, SQUARED, seed=1)[1]
    points[0] *= 3 if isinstance(kernel, Gaussian) else 1
    alpha, made = np.random.default_rng(0).normal(size=(250, 2)), Design.from_kernel(kernel, x)
    np.testing.assert_allclose(made.diagonal, kernel(x, x).diagonal())
    np.testing.assert_allclose(made.at(points)(alpha), kernel(points, x) @ alpha, atol=1e-9)
    for j in (0, 249):
        rest, a = np.delete(x, j, axis=0), alpha[1:, 0]
        np.testing.assert_allclose(made.without(j).at(points)(a), kernel(points, rest) @ a, atol=1e-9)
        assert made.without(j).norm_squared(a) == pytest.approx(a @ kernel(rest, rest) @ a)


@pytest.mark.parametrize("count", [1, 3, 20])
@pytest.mark.parametrize(
    ("problem", "n"), [("rough spline", 30), ("rough spline", 520), ("exponential", 100), ("many atoms", 30)]
)
def test_squared_paths_against_the_inverse(problem, n, count):
    kernel, x, y = draw(problem, n, SQUARED)
    weights, target = np.geomspace(0.1, 10, count), np.cos(x[:, 0])
    fits = solve(Design.from_kernel(kernel, x), y, SQUARED, list(weights), truth=target, noise_variance=0.3)
    for fit, weight in [(fits[0], weights[0]), (fits[-1], weights[-1])]:
        inverse = np.linalg.inv(kernel(x, x) + np.eye(n) / weight)
        alpha, diagonal = inverse @ y, inverse.diagonal()
        expected = np.mean(((inverse @ target) ** 2 + 0.3 * (inverse**2).sum(axis=0)) / diagonal**2)
        np.testing.assert_allclose(fit.loo_predictions, y - alpha / diagonal, atol=1e-8)
        np.testing.assert_allclose(
            fit.last_fold_alpha, alpha - inverse[-1] * alpha[-1] / diagonal[-1], atol=1e-7
        )
        assert fit.integrated_loo_error == pytest.approx(expected)


@pytest.mark.parametrize("loss", COMMON, ids=name_of)
def test_bits_do_not_depend_on_the_order_of_weights(loss):
    kernel, x, y = draw("gaussian line", 200, loss)
    weights = list(np.geomspace(0.01, 3, 9))
    forward = solve(Design.from_kernel(kernel, x), y, loss, weights)
    backward = solve(Design.from_kernel(kernel, x), y, loss, weights[::-1])[::-1]
    for one, other in zip(forward, backward, strict=True):
        for name in ("alpha", "loo_predictions", "certificate", "last_fold_alpha"):
            assert np.array_equal(getattr(one, name), getattr(other, name))


@pytest.mark.parametrize("loss", [make_loss("absolute"), make_loss("huber")], ids=name_of)
def test_few_atoms_with_many_targets_need_no_large_matrix(loss):
    kernel, x, y = draw("few atoms", 2200, loss)
    made = Design.from_kernel(kernel, x)
    assert isinstance(Training(made, y, curve_of(loss), []).groups.gram, Factored)
    atom = x[:, 0] == x[0, 0]  # atoms do not interact
    alone = fitted(Design.from_kernel(kernel, x[atom]), y[atom], loss, 0.5)
    np.testing.assert_allclose(
        fitted(made, y, loss, 0.5).loo_predictions[atom], alone.loo_predictions, atol=1e-6
    )


def test_the_whole_matrix_takes_over_where_a_factor_is_too_coarse():
    loss = make_loss("absolute")
    kernel, x, y = draw("gaussian line", 200, loss)
    for made in (Design.from_kernel(kernel, x), Design.from_gram(kernel(x, x))):
        made.gram.precision = 1e-3
        assert_matches_refits(fitted(made, y, loss, 1.0), kernel(x, x), y, loss, 1.0, [0])


def test_a_large_low_rank_sample_is_certified():
    kernel, x, y = draw("gaussian line", 200_000, SQUARED)
    fit = fitted(Design.from_kernel(kernel, x), y, SQUARED, 10.0)
    assert fit.loo_error == pytest.approx(0.25, abs=0.005)


@pytest.mark.parametrize("form", [Dense, Factored])
def test_accurate_products_survive_cancellation(form):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(37, 3))
    a = 1e12 * np.linalg.svd(features.T)[2][-1]
    exact = np.vectorize(Fraction, otypes=[object])
    matrix = exact(features @ features.T) if form is Dense else exact(features) @ exact(features).T
    values, errors = form(features @ features.T if form is Dense else features).accurate_times(a)
    assert np.all(np.abs(exact(values) - matrix @ exact(a)) <= errors) and errors.max() < 1e-14
