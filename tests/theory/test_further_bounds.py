"""The two bounds from outside the papers: right sides by hand, and the claims by exact sums."""

import math
from itertools import product

import numpy as np
import pytest
from scipy.stats import binom

import oneout
from finite_laws import Points, cell
from oneout.errors import NotApplicable
from oneout.model.losses import make_loss
from oneout.problems import PROBLEMS
from oneout.theory import BOUNDS

RIDGE, TAIL = BOUNDS["ridge_dimension_oracle"], BOUNDS["uniform_stability_tail"]
SQUARED = make_loss("squared")


def test_the_ridge_bound_on_atoms_is_its_formula_and_above_the_exact_excess():
    ratios = []
    for m, noise, n, c in product([1, 8, 100], [0.0, 0.5], [4, 1000], [0.5, 30.0]):
        factor, bias, dimension = 1 + c / n, 1 / (m + c), m * c / (c + m)
        right = RIDGE.settle(cell(PROBLEMS["atoms"](count=m, noise=noise), SQUARED, n, c))
        assert right == pytest.approx(factor**2 * bias + factor * noise**2 * dimension / n, rel=1e-4)
        k = np.arange(n + 1)  # the points on one atom, whose mean is shrunk by Ck/(1 + Ck)
        excess = binom.pmf(k, n, 1 / m) @ ((1 / m + (noise * c / n) ** 2 * k) / (1 + c / n * k) ** 2)
        ratios.append(excess / right)
    assert 0.99 < max(ratios) <= 1


def test_the_ridge_bound_on_a_spline_counts_every_eigenvalue():
    n, c, k = 2048, 300.0, np.arange(1.0, 257)
    power = k**-3.1 / (k**-1.1).sum()  # of f* on each cosine
    bias, factor = (power / (1 + c / k**2)).sum(), 1 + c * (1 + math.pi**2 / 3) / n
    root = math.pi * math.sqrt(c)
    dimension = c / (1 + c) + root / math.tanh(root) - 1
    right = RIDGE.settle(cell(PROBLEMS["periodic_spline"](), SQUARED, n, c))
    expected = factor**2 * bias + factor * 0.25 * dimension / n
    assert expected * (1 - 1e-9) <= right <= expected * 1.001


@pytest.mark.parametrize(
    ("at", "reason"),
    [
        (cell(PROBLEMS["linear"](inputs="gaussian"), SQUARED, 8, 1.0), "unbounded"),
        (cell(PROBLEMS["atoms"](), SQUARED, 8, math.inf), "finite c_n"),
        (cell(PROBLEMS["atoms"](), make_loss("huber"), 8, 1.0), "least squares"),
        (Points([1, 2], [1, 1]).setting(SQUARED, 8, 1.0), "variance of y"),
    ],
)
def test_where_the_ridge_bound_makes_no_claim(at, reason):
    with pytest.raises(NotApplicable, match=reason):
        RIDGE.settle(at)


def test_the_stability_tail_by_hand():
    # M² = 4 and c = 2, so β = 8/50, and U_L = 1 + √(2c)·M = 5.
    at = Points([1, 2, -1], [1, 1, 1]).setting(make_loss("hinge"), 50, 2.0, confidence=0.9)
    assert TAIL.settle(at) == pytest.approx(0.32 + (32 + 5) * math.sqrt(math.log(10) / 100))


@pytest.mark.parametrize("name", ["hinge", "logistic", "absolute"])
def test_removing_a_point_moves_no_loss_by_more_than_beta(name):
    rng, loss, n, c = np.random.default_rng(0), make_loss(name), 12, 0.3
    x, y = np.r_[1.0, rng.uniform(-1, 1, n - 1)], rng.choice([-1.0, 1.0], n)  # M = 1

    def losses(rows):
        fit = oneout.leave_one_out(np.outer(x[rows], x[rows]), y[rows], loss=name, c_n=c / n * len(rows))
        return loss.value(fit.alpha @ x[rows] * np.linspace(-1, 1, 21), 1.0)

    moves = [abs(losses(np.arange(n)) - losses(np.delete(np.arange(n), k))).max() for k in range(n)]
    assert 0.2 * c / n < max(moves) <= c / n * (1 + 1e-6)


def test_the_stability_tail_holds_with_its_confidence():
    law, n = Points([1, 1], [1, -1]), 60
    at, counts = law.setting(make_loss("hinge"), n, 0.05, confidence=0.7), np.arange(n + 1)
    columns, constants = law.measure(at, [[0] * k + [1] * (n - k) for k in counts], [TAIL.name])
    above = columns["risk"] > columns["train_error"] + constants[TAIL.name]
    assert binom.pmf(counts, n, 0.5) @ above <= 0.3
    assert (columns["risk"] - columns["train_error"]).max() > constants[TAIL.name] / 5
