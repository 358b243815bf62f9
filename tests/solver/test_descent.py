"""Precise folds on many features, which start from a descent with a mended Hessian or from a path."""

import numpy as np
import pytest

from oneout.model.kernels import Linear
from oneout.model.losses import make_loss
from oneout.solver import Design
from oneout.solver.curve import curve_of
from oneout.solver.methods.precise import costs, method
from oneout.solver.methods.precise.descent import Descent
from oneout.solver.training import Training
from solver import exact_smooth as reference
from solver.samples import fitted, name_of

SMOOTH = [make_loss(name) for name in ("logistic", "exponential", "huber", "modified_huber")]
SMOOTH += [make_loss("hinge", 2), make_loss("hinge", 4), make_loss("epsilon_insensitive", 3, 0.1)]
QUADRATIC = [*SMOOTH[2:5], make_loss("epsilon_insensitive", 2, 0.3)]
STEEP = [make_loss("hinge", 1.5), make_loss("epsilon_insensitive", 1.3)]


def sample(n, dimension, loss):
    """Its last tenth repeats its first."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, dimension))
    y = x.mean(axis=1) * np.sqrt(dimension) + rng.normal(size=n)
    x[-n // 10 :], y[-n // 10 :] = x[: n // 10], y[: n // 10]
    return x, np.sign(y) if loss.task == "classification" else y


def folds_of(x, y, loss, weight):
    precise = method.Precise(Training(Design.from_kernel(Linear(), x), y, curve_of(loss), [weight]), weight)
    precise.fit()
    return precise.folds(np.arange(len(y)))


def assert_exact(folds, x, y, loss, weight):
    for k in range(len(y)):
        start = fitted(Design.from_kernel(Linear(), np.delete(x, k, 0)), np.delete(y, k), loss, weight).alpha
        (value,) = reference.held_out(reference.gram_of(x), y, loss, weight, np.insert(start, k, 0), [k])
        assert abs(value - folds.predictions[k]) <= folds.errors[k] <= 1e-6


@pytest.mark.parametrize("loss", SMOOTH + STEEP, ids=name_of)
def test_a_descent_alone_matches_refits_in_80_digits(loss, monkeypatch):
    x, y = sample(10, 4, loss)
    with monkeypatch.context() as patch:
        patch.setattr(costs, "FEWEST_TO_GUIDE", 0)
        patch.delattr(method, "refine_folds")
        folds = folds_of(x, y, loss, 10.0)
    assert_exact(folds, x, y, loss, 10.0)


@pytest.mark.parametrize("loss", SMOOTH + STEEP, ids=name_of)
def test_folds_that_are_nearly_refits_seldom_need_a_factorisation(loss, monkeypatch):
    x, y = sample(130, 50, loss)
    refined, refine_folds = [], method.refine_folds
    monkeypatch.setattr(
        method, "refine_folds", lambda *given: refined.extend(given[5]) or refine_folds(*given)
    )
    quick = folds_of(x, y, loss, 100.0)
    assert len(refined) <= len(y) / 10
    monkeypatch.setattr(costs, "FEWEST_TO_GUIDE", 51)
    plain = folds_of(x, y, loss, 100.0)
    assert quick.errors.max() <= 1e-6
    assert np.all(np.abs(quick.predictions - plain.predictions) <= quick.errors + plain.errors)


@pytest.mark.parametrize("loss", [SMOOTH[0], STEEP[0]], ids=name_of)
@pytest.mark.parametrize("spoilt", [0, 1], ids=["coefficients", "weights"])
def test_a_wrong_descent_changes_no_result(loss, spoilt, monkeypatch):
    x, y = sample(80, 48, loss)
    right, folds = folds_of(x, y, loss, 10.0), Descent.folds

    def wrong(self, groups, *rest):
        starts = folds(self, groups, *rest)
        starts[spoilt][:] *= np.array([np.nan, 0, 1e3, 1 + 1e-4])[groups % 4, None]
        return starts

    monkeypatch.setattr(Descent, "folds", wrong)
    misled = folds_of(x, y, loss, 10.0)
    assert misled.errors.max() <= 1e-6 * max(1, np.abs(right.predictions).max())
    assert np.all(np.abs(misled.predictions - right.predictions) <= misled.errors + right.errors)


@pytest.mark.parametrize("loss", QUADRATIC, ids=name_of)
def test_paths_alone_match_refits_in_80_digits(loss, monkeypatch):
    x, y = (part[:-2] for part in sample(14, 10, loss))
    y[0] *= 1 if loss.task == "classification" else 20  # an outlier, on the linear piece of `huber`
    with monkeypatch.context() as patch:
        patch.setattr(costs, "FEWEST_TO_GUIDE", 0)
        patch.delattr(method, "refine_folds")
        patch.delattr(method, "Descent")
        folds = folds_of(x, y, loss, 3.0)
    assert_exact(folds, x, y, loss, 3.0)


def test_paths_from_a_fit_with_no_point_on_a_curved_piece():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 48)), rng.choice([-100.0, 100.0], 50)
    folds, gram = folds_of(x, y, make_loss("huber"), 0.01), x @ x.T
    expected = 0.01 * (gram - np.diag(gram.diagonal())) @ np.sign(y)
    np.testing.assert_allclose(folds.predictions, expected, atol=1e-9)
