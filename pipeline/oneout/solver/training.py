"""A sample with its targets and its loss: what every method is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.curve import DualCurve
from oneout.solver.design import Design
from oneout.solver.grams.base import Gram, Inverse
from oneout.solver.linalg import distinct_rows
from oneout.solver.objective import Objective


class Groups(NamedTuple):
    """Identical points (x, y), merged. Point i belongs to group `member[i]`."""

    gram: Gram
    y: Array
    counts: Array
    member: Indices

    @property
    def merged(self) -> bool:
        """Whether some points repeat. If not, point i is group i."""
        return len(self.y) < len(self.member)

    def spread(self, values: Array) -> Array:
        """From groups to points."""
        return values[self.member] if self.merged else values

    def without_last(self, a: Array) -> Array:
        """α on points, from the coefficients of the groups in the fit without the last point."""
        alpha = a.copy()
        if self.merged:
            counts = self.counts.copy()
            counts[self.member[-1]] = max(counts[self.member[-1]] - 1, 1)
            alpha = (a / counts)[self.member]
        alpha[-1] = 0
        return alpha


@dataclass(frozen=True, eq=False)
class Training:
    """It keeps the work that the weights of one path share."""

    design: Design
    y: Array
    curve: DualCurve
    weights: Sequence[float]  # every C that will be asked for

    @cached_property
    def groups(self) -> Groups:
        design, gram = self.design, self.design.gram
        if not design.merged:
            return Groups(gram, self.y, design.counts, design.site)
        first, member = distinct_rows(np.column_stack([design.site, self.y]))
        gram = gram.take(design.site[first]) if len(first) > len(gram) else gram
        return Groups(gram, self.y[first], np.bincount(member).astype(float), member)

    @cached_property
    def inverse(self) -> Callable[[float], Inverse]:
        return self.design.gram.inverses(self.design.counts, self.weights)

    def objective(self, weight: float, *, structured: bool = False) -> Objective:
        """`structured` keeps the Gram matrix's own form, for a method that needs only products and solves."""
        groups = self.groups
        return Objective(
            groups.gram if structured else groups.gram.entrywise,
            groups.y,
            groups.counts,
            self.curve,
            float(weight),
        )
