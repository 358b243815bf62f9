"""Inputs that break other tools are ordinary here."""

import math
from fractions import Fraction

import numpy as np
import pytest

from oneout.errors import NotCertified
from oneout.model.kernels import Gaussian
from oneout.model.losses import Hinge, make_loss
from oneout.solver import Design, fit_only, leave_one_out, solve
from solver.samples import COMMON, LOSSES, assert_matches_refits, draw, fitted, name_of


def gaussian(x):
    return Gaussian(1.0)(*2 * [np.array(x, float).reshape(len(x), -1)])


ANGLES = np.arange(8) * math.pi / 4
CASES = {
    "conflicting labels": (gaussian([0, 0, 0, 1, 1, 2]), [1, -1, 1, 1, -1, -1]),
    "rank one": (np.outer([1, 2, -1, 3], [1, 2, -1, 3]), [1, 1, -1, -1]),
    "a zero row": (np.diag([0, 1, 2]), [1, -1, 1]),
    "all zero": (np.zeros((3, 3)), [1, -1, 1]),
    "constant": (np.ones((4, 4)), [1, -1, 1, -1]),
    "one class": (gaussian([0, 1, 2, 3]), [1, 1, 1, 1]),
    "a class of one": (gaussian([0, 1, 2, 3]), [1, 1, -1, 1]),
    "symmetric": (gaussian(np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])), [1, -1] * 4),
    "far from the origin": (gaussian([10000, 10001, 10002]), [1, -1, 1]),
    "nearly repeated": (gaussian([0, 1e-7, 1, 1 + 1e-9]), [1, 1, -1, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_degenerate_samples(case):
    gram, y = (np.array(values, float) for values in CASES[case])
    for loss in LOSSES:
        for weight in (0.5, 1.0, 10.0):
            assert_matches_refits(fitted(Design.from_gram(gram), y, loss, weight), gram, y, loss, weight)


@pytest.mark.parametrize("loss", COMMON, ids=name_of)
def test_many_points_far_from_the_origin(loss):
    x = np.linspace(500, 501, 513)[:, None]
    y = np.sign(np.sin(9 * x[:, 0]))
    far, near = (fitted(Design.from_kernel(Gaussian(0.5), x - shift), y, loss, 1.0) for shift in (0, 500))
    np.testing.assert_allclose(far.loo_predictions, near.loo_predictions, atol=2e-6)


@pytest.mark.parametrize("loss", LOSSES, ids=name_of)
@pytest.mark.parametrize("n", [1, 5, 300])
def test_exact_ties_lie_within_their_certificates(loss, n):
    fit = fitted(Design.from_gram(np.diag(1.0 + np.arange(n) % 3)), (-1.0) ** np.arange(n), loss, 1.0)
    assert np.all(np.abs(fit.loo_predictions) <= fit.certificate)


def test_alpha_solves_the_dual_when_the_matrix_is_singular():
    fit = leave_one_out(np.ones((2, 2)), [1, -1], loss="squared", c_n=2)
    np.testing.assert_allclose(fit.alpha, [1, -1])
    np.testing.assert_allclose(fit.loo_predictions, [-0.5, 0.5])


@pytest.mark.parametrize("s", [1, 1.5, 2, 3])
def test_alpha_is_zero_off_the_support_and_shared_by_copies(s):
    kernel, x, y = draw("rough spline", 30, Hinge(), noise=0)
    x, y = np.tile(x, (2, 1)), np.tile(y, 2)
    fit = leave_one_out(kernel(x, x), y, loss="hinge", s=s, c_n=600)
    outside = fit.predictions * y > 1 + 1e-6
    assert outside.any() and not fit.alpha[outside].any()
    assert np.array_equal(fit.alpha[:30], fit.alpha[30:])
    assert np.abs(fit.alpha).sum() == pytest.approx(600 * fit.train_error + fit.norm_squared)


@pytest.mark.parametrize("ridge", [1e-6, 1e-9, 1e-12])
def test_a_tiny_ridge_on_a_singular_matrix_is_right_or_refused(ridge):
    x, y = [1, 2, 3, 5, 8], [3, -1, 4, 1, -5]
    try:
        fit = leave_one_out(np.outer(x, x), y, loss="squared", c_n=5 / ridge)
    except NotCertified:
        assert ridge < 1e-6
        return
    xy, xx = int(np.dot(x, y)), int(np.dot(x, x))
    exact = [float(a * (xy - a * b) / (xx - a * a + Fraction(ridge))) for a, b in zip(x, y, strict=True)]
    assert np.all(np.abs(fit.loo_predictions - exact) <= fit.certificate)


@pytest.mark.parametrize("loss", [make_loss("absolute"), make_loss("epsilon_insensitive", 1.1)], ids=name_of)
def test_every_point_on_the_kink(loss):
    kernel, x, _ = draw("heavy tails", 150, loss)
    y = x @ [0.5, -1, 0.25]
    fit = fitted(Design.from_kernel(kernel, x), y, loss, 10.0)
    np.testing.assert_allclose(fit.loo_predictions, y, atol=1e-6)


@pytest.mark.parametrize("problem", ["smooth spline", "gaussian line", "gaussian cube"])
def test_hard_margin(problem):
    kernel, x, y = draw(problem, 20, Hinge(), noise=0)
    design = Design.from_kernel(kernel, x)
    fit = fitted(design, y, Hinge(2.0), math.inf)
    assert (fit.predictions * y).min() == pytest.approx(1)
    assert np.abs(fit.alpha).sum() == pytest.approx(
        design.norm_squared(fit_only(design, y, Hinge(), math.inf))
    )
    assert_matches_refits(fit, kernel(x, x), y, Hinge(), math.inf)


@pytest.mark.parametrize("case", ["conflicting labels", "rank one", "a zero row", "all zero"])
def test_hard_margin_needs_a_separable_sample(case):
    gram, y = CASES[case]
    with pytest.raises(ValueError, match="not separable"):
        leave_one_out(gram, y, loss="hinge", c_n=math.inf)
    hard, soft = solve(Design.from_gram(gram), y, Hinge(), [math.inf, 1.0])
    assert isinstance(hard, NotCertified) and not isinstance(soft, NotCertified)
