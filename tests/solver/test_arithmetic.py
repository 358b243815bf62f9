"""Compiled sums, roots and factors, each against plain or exact arithmetic."""

from fractions import Fraction

import numba
import numpy as np
import pytest

from oneout.model.losses import POWER, Form
from oneout.solver import compensated, duals, signed
from oneout.solver.kinks import span

exact = np.vectorize(Fraction, otypes=[object])


@pytest.mark.parametrize("terms", [1, 7, 8, 9, 130, 2000])
def test_a_sum_of_rows_is_within_its_slip_however_it_cancels(terms):
    rng = np.random.default_rng(terms)
    high = rng.normal(size=terms) * 10.0 ** rng.integers(-6, 7, terms) * (np.arange(terms) % 5 != 3)
    low, matrix = high * rng.uniform(-1e-16, 1e-16, terms), rng.normal(size=(terms, 5))
    matrix[0, 0] = -(high[1:] @ matrix[1:, 0]) / high[0]
    sums, rests = compensated.row_sum(high, low, matrix)
    errors = exact(sums) + exact(rests) - (exact(high) + exact(low)) @ exact(matrix)
    assert np.all(np.abs(errors.astype(float)) <= compensated.slip(terms) * (np.abs(high) @ np.abs(matrix)))
    assert np.array_equal(sums, sums + rests)


def test_a_projection_on_a_cubic_curve_is_exact_to_rounding():
    c, totals = (grid.ravel() for grid in np.meshgrid(np.logspace(-20, 20, 41), np.logspace(-30, 30, 61)))
    (z, b, h), zeros = np.empty((3, len(c))), np.zeros(len(c))
    duals.project(Form(POWER, 3.0, one_sided=0.0), zeros + 1, zeros, -totals, zeros, c, z, b, h)
    misses = (exact(-z) + exact(c) * exact(-z) ** 3) / exact(totals) - 1
    assert np.abs(misses.astype(float)).max() < 2e-15
    np.testing.assert_allclose([b, h], [-(z**3), 3 * z**2], rtol=2e-15)


@numba.njit
def _moved_to_the_end(moment, signs, gone, order, x):
    """Factorise, delete a row and append it again, and solve."""
    lower = np.zeros(moment.shape)
    signed.factorise(moment.copy(), signs, lower)
    done = signed.delete_row(lower, signs, gone)
    lower[-1] = moment[gone][order]
    signed.append_row(lower, signs[order])
    signed.substitute(lower, signs[order], x)
    return done


@pytest.mark.parametrize(("size", "gone"), [(1, 0), (2, 0), (7, 6), (7, 3), (30, 0), (30, 11)])
def test_a_signed_factor_solves_its_system_after_a_row_has_moved(size, gone):
    rng = np.random.default_rng(size + gone)
    signs, x = rng.choice([-1.0, 1.0], size), rng.normal(size=size)
    rows = rng.normal(size=(size, size)) * np.where(signs > 0, 30, 0.4 / size**0.5)[:, None]
    moment, order = rows @ rows.T, np.append(np.delete(np.arange(size), gone), gone)
    right = np.linalg.solve((np.diag(signs) + moment)[np.ix_(order, order)], x)
    assert _moved_to_the_end(moment, signs, gone, order, x)
    np.testing.assert_allclose(x, right, atol=1e-9)


@numba.njit
def _substituted(triangle, size, x, y):
    span.forward(triangle, size, x)
    span.backward(triangle, size, y)


@pytest.mark.parametrize("size", [0, 1, 3, 4, 5, 8, 23])
def test_substitution_reads_only_its_own_triangle(size):
    rng = np.random.default_rng(size)
    triangle = np.triu(rng.normal(size=(size, size))) + 4 * np.eye(size)
    right, held = rng.normal(size=size) * (np.arange(size) >= size // 2), np.full((25, 25), np.nan)
    held[np.triu_indices(size)] = triangle[np.triu_indices(size)]
    _substituted(held, size, x := right.copy(), y := right.copy())
    np.testing.assert_allclose([triangle.T @ x, triangle @ y], [right, right], atol=1e-12)
