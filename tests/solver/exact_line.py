"""Kernels on the line from their definitions, in 50 digits, and samples that are hard for them."""

import mpmath
import numpy as np

from oneout.model.kernels import Laplacian, Matern, PeriodicSpline, WithIntercept

mp = mpmath.mp.clone()
mp.dps = 50


def spline(r, constant=1):
    scale = (-1) ** (r + 1) * (2 * mp.pi) ** (2 * r) / mp.factorial(2 * r)
    powers = [scale * mp.binomial(2 * r, j) * mp.bernoulli(j) for j in range(2 * r + 1)]
    return lambda u: constant + mp.fdot(powers, [u ** (2 * r - j) for j in range(2 * r + 1)])


def matern(u):
    return (1 + mp.sqrt(3) * u * 2) * mp.exp(-mp.sqrt(3) * u * 2)


# Between them these have every size of state: 1, 2, 3, 5 and 7.
KERNELS = {
    "laplacian": (Laplacian(0.25), lambda u: mp.exp(-4 * u)),
    "narrow laplacian + 1": (WithIntercept(Laplacian(2.0**-8)), lambda u: 1 + mp.exp(-256 * u)),
    "matern": (Matern(0.5), matern),
    "matern + 1": (WithIntercept(Matern(0.5)), lambda u: 1 + matern(u)),
    "spline 1": (PeriodicSpline(1), spline(1)),
    "spline 1 + 1": (WithIntercept(PeriodicSpline(1)), spline(1, constant=2)),
    "spline 2": (PeriodicSpline(2), spline(2)),
    "spline 3": (PeriodicSpline(3), spline(3)),
}


def inputs(n, seed=0):
    """Out of order, with a pair that nearly repeats and a pair that nearly meets around the circle."""
    x = np.random.default_rng(seed).random((n, 1))
    x[1], x[2], x[3] = x[0] + 1e-12, 0.0, 1 - 1e-9
    return x


def gram(name, x):
    return mp.matrix([[KERNELS[name][1](abs(mp.mpf(a) - mp.mpf(b))) for b in x[:, 0]] for a in x[:, 0]])


def misses(computed, exact):
    return np.array([float(abs(mp.mpf(a) - b)) for a, b in zip(computed, exact, strict=True)])
