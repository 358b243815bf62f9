"""The rows of a table as the population."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import InstanceOf

from oneout.arrays import Array, Indices
from oneout.data import MAX_BYTES, Observations, read_table
from oneout.files import Attachment, Finder
from oneout.model.kernels import Kernel
from oneout.model.losses import Loss, Task
from oneout.problems.finite import Finite, pooled_minimisers
from oneout.problems.law import Law, Observed
from oneout.problems.parameters import Choice, KernelParameters, Reader
from oneout.problems.sample import Sample, Streams


class DataFile(Reader):
    def read(self, value: Any, files: Finder) -> Choice:
        file = files.attach(str(value), MAX_BYTES)
        return Choice(file, f"sha256:{file.digest}", file.name, file.stored_as)


class ColumnNames(Reader):
    """One value is itself a list, so a sweep is a list of lists."""

    def is_sweep(self, value: Any) -> bool:
        return isinstance(value, list) and any(isinstance(item, list) for item in value)

    def read(self, value: Any, files: Finder) -> Choice:
        return Choice.of([value] if isinstance(value, str) else value)


class Dataset(Finite, KernelParameters):
    """The rows of a CSV file, drawn with replacement"""

    path: Annotated[InstanceOf[Attachment], DataFile()]
    target: str
    features: Annotated[tuple[str, ...] | None, ColumnNames()] = None
    missing: Literal["refuse", "drop"] = "refuse"
    positive: bool | float | str | None = None
    decimal: Literal[".", ","] | None = None
    standardize: bool = True

    @cached_property
    def table(self) -> Observations:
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
        return self.chosen_kernel(default_bandwidth=1.0 if self.kernel == "linear" else spread)

    def check(self, task: Task) -> None:
        if task not in self.law.responses:
            raise ValueError(self.table.why_no_values if task == "regression" else self.table.why_no_labels)

    @property
    def notices(self) -> tuple[str, ...]:
        return (
            *self.table.notices,
            *self.kernel_notices,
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
