"""Piecewise quadratic losses on large samples (Lemma 7.7), against fits in 70 digits and the chord method."""

import numpy as np
import pytest

from oneout.model.losses import make_loss
from oneout.solver import Design
from oneout.solver.curve import curve_of
from oneout.solver.methods import pieces
from oneout.solver.methods.pieces import Pieces
from oneout.solver.training import Training
from solver.exact_kinks import exact_pieces
from solver.samples import draw, fitted, name_of

LOSSES = [make_loss("hinge", 2), make_loss("huber"), make_loss("modified_huber")]
LOSSES += [make_loss("epsilon_insensitive", 2, 0.2)]


def folds_of(kernel, x, y, loss, weight):
    method = Pieces(Training(Design.from_kernel(kernel, x), y, curve_of(loss), [weight]), weight)
    method.fit()
    return method.folds(np.arange(len(y)))


@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
@pytest.mark.parametrize("aim", [pieces.AIM, 1e-3], ids=["converged", "closed form"])
def test_the_bounds_hold_and_the_closed_form_nearly_attains_them(loss, aim, monkeypatch):
    monkeypatch.setattr(pieces, "AIM", aim)
    kernel, x, y = draw("heavy tails", 400, loss, noise=1.5)
    if loss.task == "classification":
        y = np.where(x[:, 1] + y > 0, 1.0, -1.0)  # so that margins reach the knots
    predictions, errors, _ = folds_of(kernel, x, y, loss, 1.0)
    worst = np.argsort(np.where(np.isinf(errors), 0, errors))[-4:]
    shares = [exact_pieces(x, y, loss, 1.0, k, predictions[k]) / errors[k] for k in worst]
    assert max(shares) <= 1
    assert max(shares) > 0.01


@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
@pytest.mark.parametrize("problem", ["gaussian line", "smooth spline"])
def test_it_agrees_with_the_whole_matrix_and_leaves_nothing_open(loss, problem, monkeypatch):
    kernel, x, y = draw(problem, 2300, loss, noise=1.0)
    x[-100:], y[-100:] = x[:100], y[:100]  # some points repeat, the last among them
    folds, gram = folds_of(kernel, x, y, loss, 0.3), kernel(x, x)
    assert folds.errors.max() <= 1e-6
    monkeypatch.setattr(pieces, "FEWEST_ROWS", len(y))
    slow = fitted(
        Design.from_gram(gram) if problem == "gaussian line" else Design.from_kernel(kernel, x), y, loss, 0.3
    )
    assert np.all(np.abs(folds.predictions - slow.loo_predictions) <= folds.errors + slow.certificate)
    np.testing.assert_allclose(gram @ folds.last_alpha, gram @ slow.last_fold_alpha, rtol=0, atol=1e-6)
