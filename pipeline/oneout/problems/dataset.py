"""The rows of a table as the population."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field, InstanceOf

from oneout.arrays import Array, Indices
from oneout.data import Table, read_table
from oneout.files import Attachment
from oneout.model.kernels import Kernel, make_kernel
from oneout.model.losses import Loss, Task
from oneout.problems.finite import Finite, pooled_minimisers
from oneout.problems.law import Law, Observed
from oneout.problems.sample import Sample, Streams


class Dataset(Finite):
    """The rows of a CSV file, drawn with replacement"""

    path: InstanceOf[Attachment]
    target: str
    features: tuple[str, ...] | None = None
    missing: Literal["refuse", "drop"] = "refuse"
    positive: bool | float | str | None = None
    decimal: Literal[".", ","] | None = None
    standardize: bool = True
    kernel: Literal["gaussian", "laplacian", "matern", "linear", "polynomial"] | Callable = "gaussian"
    bandwidth: float | None = Field(None, gt=0)  # default: the root mean square distance from the centre

    @cached_property
    def table(self) -> Table:
        return read_table(
            self.path.content,
            self.path.name,
            target=self.target,
            features=self.features,
            missing=self.missing,
            positive=self.positive,
            decimal=self.decimal,
        )

    @cached_property
    def law(self) -> Law:
        x = self.table.x
        if self.standardize:
            varies = np.ptp(x, axis=0) > 0
            x = varies * (x - x.mean(axis=0)) / np.where(varies, x.std(axis=0), 1)
        outputs: dict[Task, Array | None] = {
            "regression": self.table.values,
            "classification": self.table.labels,
        }
        return Law(
            x, np.full(len(x), 1 / len(x)), {t: Observed(y) for t, y in outputs.items() if y is not None}
        )

    @cached_property
    def plain_kernel(self) -> Kernel:
        spread = math.sqrt(self.law.nodes.var(axis=0).sum()) or 1.0
        return make_kernel(self.kernel, self.bandwidth or (1.0 if self.kernel == "linear" else spread))

    def check(self, task: Task) -> None:
        if task not in self.law.responses:
            raise ValueError(self.table.why_no_values if task == "regression" else self.table.why_no_labels)

    @property
    def notices(self) -> tuple[str, ...]:
        return (
            *self.table.notices,
            f"Samples are drawn with replacement from the {len(self.table.x):,} rows of {self.path.name}, "
            "so a fold can hold copies of its left-out row. This is not cross-validation of the table "
            "itself, which is oneout.leave_one_out on its Gram matrix.",
        )

    def sample(self, n: int, streams: Streams) -> Sample:
        rows = streams.inputs.integers(len(self.law.nodes), size=n)
        outputs = {task: response.mean[rows] for task, response in self.law.responses.items()}
        return Sample(self.law.nodes[rows], outputs, rows=rows)

    @cached_property
    def _groups(self) -> Indices:
        return np.unique(self.law.nodes, axis=0, return_inverse=True)[1].ravel()

    @cached_property
    def _references(self) -> dict[Loss, Array]:
        return {}

    def reference(self, loss: Loss, sample: Sample | None = None) -> Array:
        if loss not in self._references:
            self._references[loss] = pooled_minimisers(loss, self.law.response(loss.task).mean, self._groups)
        return self._references[loss] if sample is None else self._references[loss][sample.rows]

    @property
    def landmarks(self) -> Array:
        rows = np.unique(self.law.nodes, axis=0)
        return rows[:: math.ceil(len(rows) / 2048)]

    @property
    def space_dimension(self) -> float:
        """Functions that agree on the rows cannot be told apart, so their number caps the dimension."""
        explicit = self.full_kernel.features(self.law.nodes[:1])
        return min(int(self._groups.max()) + 1, math.inf if explicit is None else explicit.shape[1])

    @property
    def support_size(self) -> float:
        return len(self.law.nodes)
