"""The counterexamples of docs/corrections.md: each breaks the printed form and meets the corrected one."""

import math

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import zeta
from scipy.stats import binom

from finite_laws import Points, cell
from oneout.model.losses import make_loss
from oneout.problems import PROBLEMS
from oneout.theory import BOUNDS

HINGE = make_loss("hinge")


def by_count(law, at):
    """Z for each number of first points in a sample from a two-point law, and its probability."""
    counts = np.arange(at.n + 1)
    columns, _ = law.measure(at, [[0] * k + [1] * (at.n - k) for k in counts], [])
    return columns["loo_error"], binom.pmf(counts, at.n, law.weights[0])


def test_the_slope_bound_needs_an_absolute_value():
    law = Points(np.eye(2), [1, 1])
    columns, _ = law.measure(law.setting(HINGE, 2, 1.0), [(0, 1)])
    assert (columns["loo_error"][0], columns["train_error"][0]) == pytest.approx((1, 0.5))
    assert columns["lipschitz_loo_gap:right"][0] == pytest.approx(1)


def test_the_cap_has_sup_k_under_the_root():
    law = Points([0.1, 0.1], [1, -1])
    at = law.setting(HINGE, 2, 200.0)
    assert law.measure(at, [(0, 1)], [])[0]["loo_error"][0] == pytest.approx(2)
    assert at.loss_cap == pytest.approx(3)  # printed: 1 + 20 · 0.01


def test_the_clipped_variance_has_the_fourth_power_of_m():
    # 1000·hinge at c = 0.2 is hinge at c = 200, with every loss 1000 times as large.
    law = Points([1, 1], [1, -1])
    at = law.setting(HINGE, 200, 200.0, clip=2.0)
    errors, chances = by_count(law, at)
    variance = 1e6 * chances @ (errors - chances @ errors) ** 2
    assert variance == pytest.approx(61348, abs=1)
    assert 2 / 200 * (2000**2 + 0.2**2 * 1000**2) < variance < 1e6 * BOUNDS["clipped_variance"].settle(at)


@pytest.mark.parametrize(
    ("law", "loss", "n", "c", "left", "printed", "corrected"),
    [
        (Points([1, 1], [10, -10]), make_loss("squared"), 10, 1.0, 10.12, 3.48, 11.00),
        (Points([1, 1], [1, -1], [0.9, 0.1]), make_loss("hinge", 2), 200, 10.0, 0.606, 0.575, 0.679),
    ],
)
def test_the_oracle_has_d_to_the_power_s(law, loss, n, c, left, printed, corrected):
    at = law.setting(loss, n, c)
    errors, chances = by_count(law, at)
    misprint = minimize_scalar(
        lambda p: law.weights @ np.sqrt(loss.value(p, law.y)) + p**2 / c, bounds=(-2, 2)
    ).fun
    found = [chances @ errors, (1 + c / n) ** 2 * misprint, BOUNDS["power_oracle"].settle(at)]
    assert np.sqrt(found) == pytest.approx([left, printed, corrected], rel=2e-3)


@pytest.mark.parametrize(("s", "error", "printed"), [(1, 0.900, 0.707), (1.5, 0.932, 0.866)])
def test_the_approximation_bound_needs_its_factor_two(s, error, printed):
    # One kernel term fits one of ten points, and ‖p*‖²_[2] = 2.
    assert (0.9 ** (1 / s), math.sqrt(s * 2 / (2 * 2))) == pytest.approx((error, printed), abs=5e-4)
    at = cell(PROBLEMS["atoms"](count=10, noise=0), make_loss("epsilon_insensitive", s), 2, 1.0)
    assert printed < error < math.sqrt(2) * BOUNDS["approximation_rate"].settle(at) ** (1 / s)


def test_the_finite_dimension_rate_has_no_spare_factor():
    law = Points([0.01, 0.01], [1, -1])
    at = law.setting(make_loss("squared"), 25, math.nan, radius=100.0, confidence=1 - 4 * math.exp(-3))
    corrected = BOUNDS["finite_dimension_rate"].settle(at)
    counts = np.arange(26)
    columns, _ = law.measure(at, [[0] * k + [1] * (25 - k) for k in counts], [])
    excess, chances = columns["risk"] - 1, binom.pmf(counts, 25, 0.5)
    assert 1e-4 * corrected == pytest.approx(0.0061, abs=1e-4)
    assert chances @ (excess > 1e-4 * corrected) == pytest.approx(0.69, abs=0.005)
    assert excess.max() < corrected


def test_the_spline_kernel_exceeds_its_printed_bound():
    assert 2 / 3 < PROBLEMS["cosine_spline"](smoothness=2).kernel_moment(math.inf) == pytest.approx(zeta(4))
