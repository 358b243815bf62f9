"""A user's problem: any object with `kernel(a, b)` and `sample(n, streams)`."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from oneout.arrays import Array
from oneout.errors import NotApplicable
from oneout.model.kernels import FromFunction, Kernel
from oneout.model.losses import Loss, Task
from oneout.problems.finite import Finite
from oneout.problems.law import Law, Observed
from oneout.problems.sample import Sample, Streams

TEST_SAMPLE = 8192
_TRIAL_SIZE = 24


def _as_sample(x: Any, y: Any, labels: Any = None) -> Sample:
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    labels = y if labels is None else np.asarray(labels, dtype=float)
    if x.ndim not in (1, 2) or y.shape != x.shape[:1] or labels.shape != y.shape:
        raise ValueError(f"the problem gave inputs of shape {x.shape} and outputs of shape {y.shape}")
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise ValueError("the problem gave NaN or infinite values")
    outputs: dict[Task, Array] = {"regression": y}
    if np.all(np.abs(labels) == 1):
        outputs["classification"] = labels
    return Sample(x.reshape(len(x), -1), outputs)


def _same(a: Sample, b: Sample) -> bool:
    return all(map(np.array_equal, (a.x, *a.y.values()), (b.x, *b.y.values())))


def _as_law(sample: Sample, weights: Array) -> Law:
    return Law(sample.x, weights / weights.sum(), {task: Observed(y) for task, y in sample.y.items()})


class Custom(Finite):
    source: Any

    @cached_property
    def plain_kernel(self) -> Kernel:
        return FromFunction(self.source.kernel)

    def sample(self, n: int, streams: Streams) -> Sample:
        sample = _as_sample(*self.source.sample(n, streams))
        if len(sample.x) != n:
            raise ValueError(f"the problem gave {len(sample.x)} points for n = {n}")
        return sample

    def check(self, task: Task) -> None:
        for method in ("kernel", "sample"):
            if not callable(getattr(self.source, method, None)):
                raise ValueError(f"the object that the factory returns needs a method `{method}`")
        if self._stream_fault:
            raise ValueError(f"{self._stream_fault}; `sample` must take all its randomness from `streams`")

    @cached_property
    def _stream_fault(self) -> str:
        streams = [Streams.of(0, _TRIAL_SIZE, draw) for draw in (0, 0, 1)]
        states = [stream.bit_generator.state for stream in streams[0]]
        try:
            first, again, other = (self.sample(_TRIAL_SIZE, each) for each in streams)
        except Exception:  # if it also happens in a real draw, it is recorded there
            return ""
        if not _same(first, again):
            return "one draw gave two different samples"
        untouched = states == [stream.bit_generator.state for stream in streams[0]]
        return "two draws gave the same sample" if untouched and _same(first, other) else ""

    @property
    def knows_population(self) -> bool:
        return hasattr(self.source, "population")

    @cached_property
    def law(self) -> Law:
        if not self.knows_population:
            raise NotApplicable("the problem does not supply its population")
        weights, *rows = self.source.population()
        return _as_law(_as_sample(*rows), np.asarray(weights, dtype=float))

    def test_law(self, streams: Callable[[], Streams]) -> Law:
        if self.knows_population:
            return self.law
        # A fresh test sample for each draw keeps mean risks unbiased and their standard errors honest.
        return _as_law(self.sample(TEST_SAMPLE, streams()), np.ones(TEST_SAMPLE))

    def reference(self, loss: Loss, sample: Sample | None = None) -> Array:
        if not hasattr(self.source, "reference"):
            return super().reference(loss, sample)
        x = self.law.nodes if sample is None else sample.x
        best = np.asarray(self.source.reference(loss, x), dtype=float)
        if best.size not in (1, len(x)):
            raise ValueError(f"`reference` must give one value for each of {len(x)} points, not {best.shape}")
        return best.ravel() + np.zeros(len(x))

    def moments(self, task: Task) -> float:
        return float(getattr(self.source, "moments", math.inf))

    @property
    def separable(self) -> bool:
        return self.knows_population and super().separable

    @property
    def space_dimension(self) -> float:
        return float(getattr(self.source, "space_dimension", math.inf))

    @property
    def rank(self) -> float:
        return self.space_dimension
