"""Each right side of the first paper against a value worked out apart from the code.

The law is uniform on x = 1, 2, −1 with y = 1 and K = xx', so EK = 2 and M² = 4. The sample is the
three points.
"""

import math
from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

import oneout
from finite_laws import Points, cell
from oneout.model.losses import LOSSES, make_loss
from oneout.problems import PROBLEMS
from oneout.theory import BOUNDS
from oneout.theory.power import approximation_c

X = np.array([1.0, 2.0, -1.0])
LAW = Points(X, [1, 1, 1])
HINGE, SQUARED = make_loss("hinge"), make_loss("squared")


def on_sample(loss, c, law=LAW, **options):
    columns, constants = law.measure(law.setting(loss, 3, c, **options), [(0, 1, 2)])
    return {name: float(values[0]) for name, values in columns.items()} | constants


def test_least_squares():
    # C = 1: w = 2/7, α = y − p = (5, 3, 9)/7, δ = (5, 12, 9)/7, T = 115/147, and Q_1 = 17/21.
    expected = {
        "loo_error": ((5 / 6) ** 2 + 1 + 1.5**2) / 3,
        "parameter_stability:left": (5 / 42 + 4 / 7 + 3 / 14) / 3,
        "parameter_stability:right": 26 / 21,
        "parameter_stability:worst": 5 / 7 - 5 / 42,
        "loo_perturbed_loss:right": (10**2 + 15**2 + 18**2) / 147,
        "power_loo_minkowski:right": (math.sqrt(115) + math.sqrt(250)) ** 2 / 147,
        "power_loo_holder:right": 25 * 115 / 147,
        "power_oracle": 25 * 17 / 21,
        "power_oracle_small_s": 25 * 17 / 21,
        "power_oracle_large_s": 25 * 17 / 21,
        "least_squares_oracle": 25 * 17 / 21,
    }
    found = on_sample(SQUARED, 3)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_deletion_sums():
    one_out = np.array([1 / 6, 0, 1 / 2])  # the slope without point i
    alone = X / (1 + X**2)  # the slope on point m alone
    residuals = 1 - one_out * X
    total = sum(
        (np.mean(residuals**2) - sum((1 - alone[3 - i - j] * X[i]) ** 2 for i in range(3) if i != j) / 3) ** 2
        for j in range(3)
    )
    changes = sum(
        ((residuals[i] + abs((1 - one_out[i] * X[j]) * X[i] * X[j])) ** 2 - residuals[i] ** 2) ** 2
        for i, j in permutations(range(3), 2)
    )
    found = on_sample(SQUARED, 3)
    assert found["efron_stein_variance:right"] == found["loo_deletion_sum:left"] == pytest.approx(total)
    assert found["loo_deletion_sum:right"] == pytest.approx(5 / 9 * (np.mean(residuals**4) + changes))


def test_hinge():
    # C = 0.1: every α is C, w = 0.2, δ = (0.1, 0.4, 0.1), T = 2.6/3, κ² = 0.6, and R* = 1 − 2c/9.
    cap, best = 1 + math.sqrt(0.6 * 4), 1 - 0.6 / 9
    expected = {
        "loo_error_count:left": 2 / 3,
        "loo_error_count:right": 2 / 3,  # the second point is a tie
        "lipschitz_loo_gap:right": 2.6 / 3 + 0.3 * 2 / 3,
        "lipschitz_deletion_sum:right": 2 / 3 * (cap**2 + 0.6**2 - 0.1**2 * 18),
        "lipschitz_expected_gap": 0.2,
        "lipschitz_variance": 2 / 3 * (cap**2 + 0.6**2),
        "lipschitz_oracle": best + 0.2,
        "clipped_variance": 2 / 3 * (0.95**2 + 0.6**2),
        "clipped_variance:left": (0.9 + 0.95 + 0.95) / 3,
        "power_oracle_small_s": best + 0.2,
        "svm_loo_hinge:right": 1.4 * 2.6 / 3 + 0.04 * 4 / 3,
        "svm_oracle": 4.2 / 3 * best,
    }
    found = on_sample(HINGE, 0.3, clip=0.95)
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert on_sample(HINGE, 3)["svm_oracle"] == pytest.approx(8 * (2 / 3 + 1 / 24), rel=1e-3)  # at w = ½


def test_separable():
    law = Points(X, [1, 1, -1])  # the shortest separator is w = 1
    assert on_sample(HINGE, 0.3, law)["svm_separable:right"] == pytest.approx((3 + 0.6 * 4) / 0.6 / 3)
    assert on_sample(HINGE, math.inf, law)["hard_margin_loo:right"] == pytest.approx(4 / 3)


def least(function):
    return minimize_scalar(function, bounds=(-3, 3), options={"xatol": 1e-10}).fun


def test_exponential():
    found, steep = on_sample(make_loss("exponential"), 0.5), math.exp(math.sqrt(8 * 0.5) * 2)
    best = least(lambda w: np.exp(-w * X).mean() + w**2)
    assert found["exponential_oracle"] == pytest.approx(best + 0.5 * steep * 2 / 3)
    assert found["exponential_variance"] == pytest.approx(2 / 3 * (steep + 0.25 * steep**2 * 4))


@pytest.mark.parametrize(
    ("name", "kappa_squared", "cap"),
    [
        ("absolute", 2 * 0.3, lambda b: b + 1),
        ("huber", 2 * 0.3, lambda b: b + 1),
        ("logistic", 2 * 0.3 * math.log(2), lambda b: math.log1p(math.exp(b))),
        ("modified_huber", 0.3 / 2, lambda b: (1 + b) ** 2 / 4),
    ],
)
def test_loss_caps(name, kappa_squared, cap):
    expected = 2 / 3 * (cap(2 * math.sqrt(kappa_squared)) ** 2 + 0.6**2)
    assert on_sample(make_loss(name), 0.3)["lipschitz_variance"] == pytest.approx(expected)


@pytest.mark.parametrize("s", [1.5, 3])
def test_other_exponents(s):
    loss, c, t = make_loss("epsilon_insensitive", s), 2.0, s / (s - 1)
    found = on_sample(loss, c)

    def q(order):
        return least(lambda w: np.mean((np.abs(w * X - 1) ** s + s / (2 * c) * w**2) ** order) ** (1 / order))

    train = found["train_error"]
    norm, moment, rate, order = (66 ** (1 / 3), 22 ** (1 / 3), 1, 1) if s == 1.5 else (4, 4, 2 / 3, 2)
    holder = ((3 * train) ** (1 / s) + c / 3 * (3 * train) ** (1 / t) * norm) ** s / 3
    oracle = (q(1) ** (1 / s) + c / 3**rate * q(order) ** (1 / t) * moment) ** s
    assert found["power_loo_holder:right"] == pytest.approx(holder)
    assert found["power_oracle"] == pytest.approx(oracle, rel=1e-3)
    assert found["power_oracle_small_s" if s < 2 else "power_oracle_large_s"] == found["power_oracle"]

    samples, _ = LAW.every_sample(3)  # all equally likely
    trains = LAW.measure(LAW.setting(loss, 3, c), samples, [])[0]["train_error"]
    u = t if s < 2 else s
    kernel_norm = (3 * 22) ** (1 / 3) if s < 2 else 4
    gap = c / 3 ** (2 / s) * np.mean(trains ** (u / t)) ** (1 / u) * kernel_norm
    right = BOUNDS["power_expected_gap"].linearise(trains, found["power_expected_gap"], s)
    assert right.mean() == pytest.approx((trains.mean() ** (1 / s) + gap) ** s)


@pytest.mark.parametrize(("s", "rate"), [(1, 1), (1.5, 1), (4, 0.5)])
def test_approximation(s, rate):
    at = cell(PROBLEMS["atoms"](noise=0), make_loss("epsilon_insensitive", s), 16, 1.0)
    assert BOUNDS["approximation_rate"].settle(at) == pytest.approx((2 * math.sqrt(s / 2 / 16**rate)) ** s)
    share = s / 2 / approximation_c(at)  # at this c, Corollary 5.1's two terms are equal
    assert share ** (1 / s) == pytest.approx(approximation_c(at) / 16**rate * share ** (1 - 1 / s))


@pytest.mark.parametrize("s", [1, 1.5, 2, 3])
def test_dual_mass_identity(s):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(20, 3)), rng.choice([-1, 1], 20)
    fit = oneout.leave_one_out(x @ x.T, y, loss="hinge", c_n=7, s=s)
    assert np.abs(fit.alpha).sum() == pytest.approx(7 * fit.train_error + fit.alpha @ fit.predictions)


@pytest.mark.parametrize(("name", "s"), [*((name, None) for name in LOSSES), ("hinge", 1.5), ("hinge", 3)])
def test_every_sample_of_a_small_law(name, s):
    law = Points([[1, 0], [0.5, 1], [0.5, 1]], [1, 1, -1], [0.5, 0.3, 0.2])
    samples, chances = law.every_sample(3)
    at = law.setting(make_loss(name, s), 3, 2.0, clip=1.2)
    columns, constants = law.measure(at, samples)
    assert chances @ columns["loo_error"] == pytest.approx(chances @ columns["fold_risk"], abs=1e-6)
    assert len(constants) >= 6
    for key, constant in constants.items():
        bound = BOUNDS[key]
        if bound.kind == "draw":
            assert not columns[f"{key}:broken"].any(), key
        elif not bound.linearise:
            left = columns[bound.left if isinstance(bound.left, str) else f"{key}:left"]
            right = columns.get(bound.right if isinstance(bound.right, str) else f"{key}:right", 0 * left)
            left = (left - chances @ left) ** 2 if bound.kind == "variance" else left
            assert chances @ left <= chances @ right + constant, key


@pytest.mark.parametrize("name", ["hinge", "squared", "logistic"])
def test_parameter_stability_in_the_norm_of_h(name):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(12, 4)), rng.choice([-1, 1], 12)
    full = oneout.leave_one_out(x @ x.T, y, loss=name, c_n=12)
    for k in range(12):
        rest, labels = np.delete(x, k, axis=0), np.delete(y, k)
        fold = oneout.leave_one_out(rest @ rest.T, labels, loss=name, c_n=11)
        move = np.linalg.norm(x.T @ full.alpha - rest.T @ fold.alpha)
        assert move <= abs(full.alpha[k]) * np.linalg.norm(x[k]) + 1e-6
        assert move**2 <= full.alpha[k] * (full.predictions[k] - full.loo_predictions[k]) + 1e-6
