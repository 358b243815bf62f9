"""A radial kernel on the cube."""

import math
from functools import cached_property
from itertools import product
from typing import Literal

import numpy as np
from pydantic import Field

from oneout.arrays import Array
from oneout.errors import NotApplicable
from oneout.model.kernels import Kernel
from oneout.problems.parameters import KernelParameters
from oneout.problems.synthetic import Synthetic


def gauss_rule(size: int) -> tuple[Array, Array]:
    """Four-point Gauss rules on size/4 equal panels of [−1, 1]."""
    panels = size // 4
    nodes, weights = np.polynomial.legendre.leggauss(4)
    centres = (2 * np.arange(panels) + 1) / panels - 1
    return (centres[:, None] + nodes / panels).ravel(), np.tile(weights, panels)


def _spread(count: int, dimension: int) -> Array:
    """Evenly spread points of the cube: multiples of the generalised golden ratio's inverse powers."""
    ratio = 2.0
    for _ in range(60):
        ratio = (1 + ratio) ** (1 / (dimension + 1))
    steps = ratio ** -np.arange(1.0, dimension + 1)
    return 2 * ((0.5 + np.arange(1, count + 1)[:, None] * steps) % 1) - 1


class Cube(Synthetic, KernelParameters):
    """x uniform on [−1, 1]^d; f* a kernel expansion of norm 1, or a root cusp outside H"""

    dimension: int = Field(2, ge=1, le=100)
    target: Literal["expansion", "cusp"] = "expansion"

    @cached_property
    def plain_kernel(self) -> Kernel:
        return self.chosen_kernel(default_bandwidth=math.sqrt(self.dimension) / 2)

    @property
    def notices(self) -> tuple[str, ...]:
        return self.kernel_notices

    @cached_property
    def _expansion(self) -> tuple[Array, Array]:
        centres, signs = _spread(6, self.dimension), np.array([1.0, -1.0] * 3)
        return centres, signs / math.sqrt(signs @ self.plain_kernel(centres, centres) @ signs)

    def draw_inputs(self, n: int, rng: np.random.Generator) -> Array:
        return 2 * rng.random((n, self.dimension)) - 1

    def truth(self, x: Array) -> Array:
        if self.target == "cusp":  # its derivative is not square-integrable, so no kernel here holds it
            return np.sign(x[:, 0]) * np.sqrt(np.abs(x[:, 0]))
        centres, coefficients = self._expansion
        return np.einsum("ij,j->i", self.plain_kernel(x, centres), coefficients)

    def _sobol(self, count: int) -> Array:
        from scipy.stats import qmc  # slow to import, and only this problem needs it

        return 2 * qmc.Sobol(self.dimension, scramble=False).random(count) - 1 + 1 / count

    def quadrature(self, size: int) -> tuple[Array, Array]:
        if self.dimension == 1:
            line, weights = gauss_rule(size)
            nodes = line[:, None]
        else:
            nodes = self._sobol(8192 if self.dimension == 2 and size <= 1024 else 16384)
            weights = np.ones(len(nodes))
        signs = np.array(list(product([-1.0, 1.0], repeat=min(self.dimension, 6))))
        corners = signs[:, np.arange(self.dimension) % 6]
        return np.vstack([nodes, corners]), np.r_[weights, np.zeros(len(corners))]

    @property
    def landmarks(self) -> Array:
        return np.vstack([self._expansion[0], self._sobol(512)])

    @property
    def target_norm(self) -> float:
        if self.target == "cusp":
            raise NotApplicable("the target lies outside H")
        return 1.0

    @property
    def sup_truth(self) -> float:
        return 1.0 if self.target == "cusp" else super().sup_truth
