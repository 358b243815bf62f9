"""Smoothing splines on the circle."""

import math
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import Field

from oneout.arrays import Array
from oneout.model.kernels import CosineSpline, Kernel, PeriodicSpline
from oneout.problems.spectrum import Spectrum
from oneout.problems.synthetic import Synthetic

_TARGET_FREQUENCIES = 256


class _Circle(Synthetic):
    """K = 1 + 2 Σ_{k≥1} μ_k cos k(θ − θ'), with θ uniform, and f* = Σ_{k=1..256} a_k cos kθ of norm 1."""

    smoothness: float
    frequencies: int = Field(256, ge=1, le=2048)  # kept in a `radius` study
    period: ClassVar[float]

    def mu(self, k: Array) -> Array:
        raise NotImplementedError

    @cached_property
    def _amplitudes(self) -> Array:
        """a_k ∝ √μ_k · k^(−0.55), which puts f* only just inside H."""
        k = np.arange(1.0, _TARGET_FREQUENCIES + 1)
        return np.sqrt(2 * self.mu(k)) * k**-0.55 / np.linalg.norm(k**-0.55)

    def _waves(self, x: Array, count: int) -> np.ndarray:
        """e^(ikθ) for k = 1..count, by repeated products, which is several times faster than cosines."""
        first = np.exp(2j * math.pi / self.period * x)
        return np.cumprod(np.broadcast_to(first, (len(x), count)), axis=1)

    def draw_inputs(self, n: int, rng: np.random.Generator) -> Array:
        return self.period * rng.random((n, 1))

    def truth(self, x: Array) -> Array:
        panels = (self._waves(x[i : i + 256], _TARGET_FREQUENCIES) for i in range(0, len(x), 256))
        return np.concatenate([np.einsum("ik,k->i", waves.real, self._amplitudes) for waves in panels])

    def quadrature(self, size: int) -> tuple[Array, Array]:
        size = max(size, 4 * self.frequencies)
        return self.period * np.arange(size)[:, None] / size, np.ones(size)

    @property
    def sup_truth(self) -> float:
        return float(self._amplitudes.sum())

    def _series(self, x: Array, count: int) -> Array:
        """The features 1, then √(2μ_k)·(cos kθ, sin kθ) for k = 1..count."""
        scales = np.sqrt(2 * self.mu(np.arange(1.0, count + 1))).repeat(2)
        features = np.ones((len(x), 2 * count + 1))
        for i in range(0, len(x), 256):
            features[i : i + 256, 1:] = self._waves(x[i : i + 256], count).view(float) * scales
        return features

    def plain_basis(self, x: Array) -> Array:
        return self._series(x, self.frequencies)

    @cached_property
    def comparators(self) -> Array:
        series = self._series(self.law.nodes, _TARGET_FREQUENCIES)
        return self._with_constant(np.column_stack([series[:, 0], series[:, 1::2]]))  # the law is even

    @cached_property
    def spectrum(self) -> Spectrum:
        if self.margin:
            return self.basis_spectrum.with_trace(self.kernel_moment(1))
        pairs = self.mu(np.arange(1.0, 2**17)).repeat(2)
        return Spectrum(np.r_[1.0 + self.intercept, pairs]).with_trace(self.kernel_moment(1))

    @property
    def decay(self) -> float:
        return 2.0 * self.smoothness

    @property
    def rank(self) -> float:
        return math.inf


class PeriodicSplineProblem(_Circle):
    """x uniform on [0, 1]; K = 1 + 2 Σ k^(−2r) cos 2πk(x − x')"""

    smoothness: int = Field(1, ge=1, le=12)
    period = 1.0

    @property
    def plain_kernel(self) -> Kernel:
        return PeriodicSpline(self.smoothness)

    def mu(self, k: Array) -> Array:
        return k ** (-2.0 * self.smoothness)


class CosineSplineProblem(_Circle):
    """x uniform on [0, 2π); K = Σ (j + 1)^(−2r) cos j(x − x')"""

    smoothness: float = Field(1.0, gt=0.5, le=12)
    period = 2 * math.pi

    @property
    def plain_kernel(self) -> Kernel:
        return CosineSpline(self.smoothness)

    def mu(self, k: Array) -> Array:
        return (k + 1) ** (-2.0 * self.smoothness) / 2
