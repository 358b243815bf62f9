"""The problem that the iterative solvers see, and their common certificate."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.curve import Curve
from oneout.solver.design import Design, distinct_rows
from oneout.solver.gram import ROUNDING, Dense, Gram
from oneout.solver.lowrank import pivoted_cholesky

MANY = 2048


class Groups(NamedTuple):
    """Identical points (x, y), merged. Point i belongs to group `member[i]`."""

    gram: Gram
    y: Array
    counts: Array
    member: Indices

    @classmethod
    def of(cls, design: Design, y: Array) -> "Groups":
        if not design.merged:
            return cls(design.gram, y, design.counts, design.site)
        first, member = distinct_rows(np.column_stack([design.site, y]))
        gram, sites = design.gram, len(design.counts)
        if isinstance(gram, Dense) and len(first) > max(MANY, 2 * sites):  # few inputs with many targets
            factor = pivoted_cholesky(gram.diagonal, gram.matrix.__getitem__, any_rank=True)
            gram = factor[0] if factor else gram
        if len(first) > sites:
            gram = gram.take(design.site[first])
        return cls(gram, y[first], np.bincount(member).astype(float), member)


class Solution(NamedTuple):
    """Coefficients a that lie on their curves at z, and the predictions p = G·a that they really give."""

    a: Array
    z: Array
    p: Array
    blur: Array  # a bound on the rounding in p − z
    gap: float  # a bound on Σ (a − a*)(p − p*), which is ‖p − p*‖²
    distance: float  # a bound on ‖p − p*‖, at most √gap

    @property
    def converged(self) -> bool:
        """Whether more work would be wasted."""
        return self.gap <= 1e-22 or bool(np.all(np.abs(self.p - self.z) <= 2 * self.blur))


@dataclass(frozen=True, eq=False)
class Sample:
    """Minimise Σ w_i·L(p_i, y_i)/s + ½‖p‖², with w = weight·counts. A fold lowers one count by 1."""

    gram: Gram
    y: Array
    counts: Array
    curve: Curve
    weight: float

    def weights(self, without: int | None = None) -> Array:
        w = self.weight * self.counts
        if without is not None:
            w[without] = self.weight * (self.counts[without] - 1)
        return w

    def assess(self, w: Array, a: Array, z: Array, push: Array | None = None) -> Solution:
        """Certify points (z, a) of the curves. `push` is an outside force that acts besides a."""
        total = a if push is None else a + push
        p = self.gram.times(total)
        blur = self.gram.rounding(total) + ROUNDING * (np.abs(z) + np.abs(self.y))
        gap = self.curve.total_gap(w, self.y, a, z, p, blur)
        return Solution(a, z, p, blur, gap, math.sqrt(gap))
