"""Problems with a known target f*: regression sees f* + noise, classification labels drawn from f*."""

import math
from functools import cache, cached_property
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.optimize import minimize_scalar
from scipy.special import expit

from oneout.arrays import Array
from oneout.errors import NotApplicable
from oneout.model.losses import Exponential, Hinge, Logistic, Loss, ModifiedHuber, Task, is_built_in
from oneout.problems.base import Problem
from oneout.problems.facts import Traits
from oneout.problems.law import Labels, Law, Noisy
from oneout.problems.noise import NOISES, Noise, check_expected_loss, expected_loss
from oneout.problems.sample import Sample, Streams


class Synthetic(Problem):
    noise: float = Field(0.5, ge=0)
    noise_law: Literal["gaussian", "uniform", "laplace", "student_t"] = "gaussian"
    noise_df: float = Field(5.0, gt=2)
    labels: Literal["sigmoid", "sign"] = "sigmoid"
    label_scale: float = Field(2.0, ge=0)
    flip: float = Field(0.0, ge=0, le=0.5)
    margin: float = Field(0.0, ge=0)

    def draw_inputs(self, n: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def truth(self, x: Array) -> Array:
        """f*(x)"""
        raise NotImplementedError

    def quadrature(self, size: int) -> tuple[Array, Array]:
        """Nodes and weights of the input law, before any margin. `size` is what one dimension needs."""
        raise NotImplementedError

    @property
    def sup_truth(self) -> float:
        return self.target_norm * math.sqrt(self.kernel_moment(math.inf) - self.intercept)

    @property
    def target_norm(self) -> float:
        return 1.0

    @cached_property
    def _noise(self) -> Noise:
        return NOISES[self.noise_law](self.noise, self.noise_df)

    def _eta(self, truth: Array) -> Array:
        eta = expit(self.label_scale * truth) if self.labels == "sigmoid" else (truth >= 0).astype(float)
        return self.flip + (1 - 2 * self.flip) * eta

    def sample(self, n: int, streams: Streams) -> Sample:
        x = self.draw_inputs(n, streams.inputs)
        truth = self.truth(x)
        while (inside := np.abs(truth) < self.margin).any():
            x[inside] = self.draw_inputs(int(inside.sum()), streams.inputs)
            truth[inside] = self.truth(x[inside])
        values = truth + self.noise * self._noise.unit(n, streams.noise)
        labels = np.where(streams.labels.random(n) < self._eta(truth), 1.0, -1.0)
        return Sample(x, {"regression": values, "classification": labels}, truth)

    @cached_property
    def law(self) -> Law:
        # Noise smooths the conditional risk. Without it the integrand has kinks and jumps.
        smooth = self.noise > 0 and self.labels == "sigmoid" and self.margin == 0
        nodes, weights = self.quadrature(1024 if smooth else 8192)
        truth = self.truth(nodes)
        kept = np.abs(truth) >= self.margin
        if weights[kept].sum() < 0.01 * weights.sum():
            raise ValueError(f"a margin of {self.margin:g} leaves under 1% of the inputs; lower it")
        truth = truth[kept]
        return Law(
            nodes[kept],
            weights[kept] / weights[kept].sum(),
            {"regression": Noisy(truth, self._noise), "classification": Labels(self._eta(truth))},
        )

    def check(self, task: Task) -> None:
        if self.margin:
            self.law.response(task)

    def check_risks(self, loss: Loss) -> None:
        if loss.task == "regression":
            check_expected_loss(loss, self._noise)

    def reference(self, loss: Loss, sample: Sample | None = None) -> Array:
        truth = self.law.response("regression").mean if sample is None else sample.truth
        assert truth is not None
        if loss.task == "classification":
            return loss.best_prediction(self._eta(truth))
        return truth + _best_offset(loss, self._noise)

    def moments(self, task: Task) -> float:
        return self._noise.moments if task == "regression" else math.inf

    def sup_output(self, task: Task) -> float:
        return self.sup_truth + self._noise.sup if task == "regression" else 1.0

    @property
    def noise_variance(self) -> float:
        return self.noise**2

    @property
    def _target_in_space(self) -> bool:
        try:
            return self.target_norm > 0
        except NotApplicable:
            return False

    def traits(self, loss: Loss) -> Traits:
        if loss.task == "regression":
            target_is_best = is_built_in(loss)  # those are even, as the noise is
        elif self.labels == "sigmoid":  # the best prediction is a multiple of the log odds
            target_is_best = self.flip == 0 and type(loss) in (Logistic, Exponential)
        else:  # f*/margin loses nothing
            target_is_best = self.flip == 0 and self.margin > 0 and type(loss) in (Hinge, ModifiedHuber)
        return Traits(
            well_specified=target_is_best and self._target_in_space,
            bounded_kernel=self.kernel_moment(math.inf) < math.inf,
            bounded_outputs=loss.task == "classification" or self._noise.sup < math.inf,
        )

    @property
    def separable(self) -> bool:
        return self.labels == "sign" and self.flip == 0 and self._target_in_space

    def separator_norm_squared(self, sample: Sample) -> float:
        assert sample.truth is not None
        return float(self.target_norm / np.abs(sample.truth).min()) ** 2


@cache
def _best_offset(loss: Loss, noise: Noise) -> float:
    """The r that minimises E L(r, e). It is 0 for an even loss, since the noise is symmetric."""
    probes = np.geomspace(1e-3, 1e3, 13)
    if np.array_equal(loss.value(probes, 0 * probes), loss.value(-probes, 0 * probes)):
        return 0.0
    risk = expected_loss(loss, noise)
    return float(minimize_scalar(lambda r: risk(np.array([r]))[0], tol=1e-10).x)
