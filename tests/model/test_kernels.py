import math

import mpmath
import numpy as np
import pytest

import oneout
from oneout.model import kernels

A = np.array([[0.0], [1e-9], [0.13], [0.5], [0.77], [0.999]])
ZERO = np.zeros((1, 1))


@pytest.mark.parametrize("r", [1, 2, 3, 6, 12])
def test_periodic_spline_is_its_fourier_series(r):
    series = [float(1 + 2 * mpmath.clcos(2 * r, 2 * mpmath.pi * x).real) for x in A[:, 0]]
    np.testing.assert_allclose(kernels.PeriodicSpline(r)(A, ZERO)[:, 0], series, rtol=0, atol=2e-14)


@pytest.mark.parametrize("r", [0.6, 0.75, 1, 1.25, 1.5, 2, 3.3, 12])
def test_cosine_spline_is_its_polylogarithm(r):
    x = 2 * math.pi * A
    turns = [mpmath.expj(theta) for theta in x[1:, 0]]
    with mpmath.workdps(40):
        expected = [mpmath.zeta(2 * r), *((mpmath.polylog(2 * r, z) / z).real for z in turns)]
    np.testing.assert_allclose(kernels.CosineSpline(r)(x, ZERO)[:, 0], np.array(expected, float), atol=1e-12)


@pytest.mark.parametrize(
    "kernel",
    [
        *(make(0.7) for make in kernels.KERNELS.values()),
        kernels.Delta(),
        kernels.ExponentialKernel(),
        kernels.PeriodicSpline(2),
        kernels.CosineSpline(1),
        kernels.WithIntercept(kernels.ExponentialKernel()),
        kernels.FromFunction(lambda a, b: np.minimum(a, b.T)),
    ],
    ids=lambda kernel: type(kernel).__name__,
)
def test_diagonals_and_features_agree_with_the_matrix(kernel):
    x = np.random.default_rng(0).random((150, 1))
    gram = kernel(x, x)
    assert np.linalg.eigvalsh(gram)[0] > -1e-11
    np.testing.assert_allclose(kernel.diagonal(x), gram.diagonal(), rtol=1e-14)
    if (features := kernel.features(x)) is not None:
        np.testing.assert_allclose(features @ features.T, gram, rtol=1e-14)


def test_inputs_far_from_the_origin_keep_their_distance():
    x = np.array([[1e8], [1e8 + 1]])
    assert kernels.Gaussian(1.0)(x, x)[0, 1] == pytest.approx(math.exp(-0.5), rel=1e-15)


def test_effective_dimension_uses_the_eigenvalues_of_gram_over_n():
    gram = np.diag([3.0, 6.0, 0.0])
    assert oneout.effective_dimension(gram, 1.0) == pytest.approx(1 / 2 + 2 / 3)
    np.testing.assert_allclose(oneout.effective_dimension(gram, [1e-12, 2]), [2, 1 / 3 + 1 / 2])


def test_interpolation_norm_is_infinite_outside_the_range():
    ones = np.ones((3, 3))
    assert oneout.interpolation_norm(ones, [2, 2, 2]) == pytest.approx(2)
    assert oneout.interpolation_norm(ones, [2, 2, 2.001]) == math.inf
    assert oneout.interpolation_norm(np.zeros((2, 2)), [0, 1]) == math.inf
    assert oneout.interpolation_norm(np.eye(2), [3, 4]) == pytest.approx(5)


def test_interpolation_norm_is_at_most_the_norm_also_when_ill_conditioned():
    x = np.random.default_rng(0).random((60, 1))
    kernel = kernels.Gaussian(0.5)
    assert 0.999 < oneout.interpolation_norm(kernel(x, x), kernel(x, np.array([[0.3]]))[:, 0]) <= 1 + 1e-6


@pytest.mark.parametrize(
    ("gram", "lam", "cause"),
    [
        ([[1, 2]], 1, "square"),
        ([[1, 2], [0, 1]], 1, "symmetric"),
        ([[1, 2], [2, 1]], 1, "semi-definite"),
        ([[math.nan]], 1, "NaN"),
        ([[1]], 0, "lam"),
    ],
)
def test_bad_matrices_are_named(gram, lam, cause):
    with pytest.raises(ValueError, match=cause):
        oneout.effective_dimension(gram, lam)


def test_the_polynomial_kernel_takes_a_degree():
    x = np.array([[2.0]])
    assert kernels.make_kernel("polynomial", 1.0)(x, x) == 5**3
    assert kernels.make_kernel("polynomial", 1.0, degree=2)(x, x) == 5**2
