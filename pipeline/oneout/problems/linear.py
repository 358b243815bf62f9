"""The linear kernel on spherically symmetric inputs.

The target is x_1, so a predictor's risk depends only on w_1 and on the length of the rest of w. Risks are
therefore integrals over a plane in any dimension: the nodes lie in the plane of the first two axes, and
`align` turns the rest of w onto the second.
"""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.special import betaincc, logsumexp

from oneout.arrays import Array
from oneout.model.kernels import Kernel, Linear
from oneout.model.losses import Task
from oneout.problems.law import Law
from oneout.problems.sample import Sample
from oneout.problems.synthetic import Synthetic
from oneout.solver import Design


class LinearProblem(Synthetic):
    """K = x·x'; f* = x_1; E xxᵀ = I, with x on a sphere, Gaussian or Student-t"""

    dimension: int = Field(5, ge=1, le=500)
    inputs: Literal["bounded", "gaussian", "student_t"] = "bounded"
    input_df: float = Field(5.0, gt=2)

    @property
    def plain_kernel(self) -> Kernel:
        return Linear()

    def draw_inputs(self, n: int, rng: np.random.Generator) -> Array:
        x = rng.standard_normal((n, self.dimension))
        if self.inputs == "bounded":
            x /= np.sqrt(np.mean(x**2, axis=1, keepdims=True))
        elif self.inputs == "student_t":
            x *= np.sqrt((self.input_df - 2) / rng.chisquare(self.input_df, (n, 1)))
        return x

    def truth(self, x: Array) -> Array:
        return x[:, 0].copy()

    def _plane_radius_squared(self, survival: Array) -> Array:
        """The value that x_1² + x_2² exceeds with this probability."""
        d, df = self.dimension, self.input_df
        if self.inputs == "gaussian":
            return -2 * np.log(survival)
        if self.inputs == "student_t":
            return (df - 2) * np.expm1(-2 / df * np.log(survival))
        return d * (1 - survival ** (2 / (d - 2))) if d > 2 else np.full_like(survival, d)

    def quadrature(self, size: int) -> tuple[Array, Array]:
        d = self.dimension
        if d == 1 and self.inputs == "bounded":
            return np.array([[-1.0], [1.0]]), np.ones(2)
        # A Fibonacci lattice in (radius, angle), stretched into the tail and mirrored in both axes.
        count, stride = (2584, 1597) if size <= 1024 else (6765, 4181)
        index = np.arange(count)
        angle, t = (index + 0.5) / count * math.pi / 2, (index * stride % count + 0.5) / count
        power = 1 if self.inputs == "bounded" else 6
        quadrant = np.sqrt(self._plane_radius_squared(t**power)) * np.array([np.cos(angle), np.sin(angle)])
        weights = t ** (power - 1)
        if self.inputs == "bounded":  # the rim, where linear and quadratic forms peak
            rim = np.linspace(0, math.pi / 2, 129)
            quadrant = np.hstack([quadrant, math.sqrt(d) * np.array([np.cos(rim), np.sin(rim)])])
            weights = np.r_[weights, np.zeros_like(rim)]
        plane = np.vstack([quadrant.T * signs for signs in ((1, 1), (1, -1), (-1, 1), (-1, -1))])
        return np.pad(plane[:, :d], ((0, 0), (0, max(d - 2, 0)))), np.tile(weights, 4)

    def align(self, w: Array) -> Array:
        turned, rest = w.copy(), slice(1, self.dimension)
        if self.dimension > 1:
            turned[rest] = 0
            turned[1] = np.linalg.norm(w[rest], axis=0)
        return turned

    def at_nodes(self, sample: Sample, design: Design, law: Law) -> Callable[[Array], Array]:
        features = self.basis(sample.x)
        return lambda alpha: self.node_basis @ self.align(features.T @ alpha)

    @property
    def comparators(self) -> Array:
        return self._with_constant(self.law.nodes[:, :1])

    @property
    def covariance(self) -> Array:
        first = float(self.law.average(self.law.nodes[:, 0] ** 2)) if self.margin else 1.0
        rest = (self.kernel_moment(1) - self.intercept - first) / max(self.dimension - 1, 1)
        return np.diag([first] + [rest] * (self.dimension - 1) + [1.0] * self.intercept)

    def moments(self, task: Task) -> float:
        return min(super().moments(task), self.input_df if self.inputs == "student_t" else math.inf)

    def kernel_moment(self, v: float) -> float:
        d, df = self.dimension, self.input_df
        if self.inputs == "bounded":
            return float(d + self.intercept)
        if v == math.inf or (self.inputs == "student_t" and 2 * v >= df):
            return math.inf
        # The trapezoidal rule in u = ln ‖x‖², in logarithms, since v is huge as s nears 2.
        u = np.arange(-60, 600, 0.01)
        square = np.exp(u)
        decay = square / 2 if self.inputs == "gaussian" else (d + df) / 2 * np.log1p(square / (df - 2))
        log_density = d / 2 * u - decay
        if self.margin:
            share = np.minimum(self.margin**2 / square, 1)
            with np.errstate(divide="ignore"):
                log_density += np.log(betaincc(0.5, (d - 1) / 2, share) if d > 1 else 1.0 * (share < 1))
        return math.exp(
            (logsumexp(log_density + v * np.log(square + self.intercept)) - logsumexp(log_density)) / v
        )

    @property
    def space_dimension(self) -> float:
        return self.dimension + self.intercept
