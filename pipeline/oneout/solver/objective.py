"""What the iterative methods minimise, and their common certificate."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array
from oneout.solver.curve import DualCurve
from oneout.solver.grams.base import Gram
from oneout.solver.precision import ROUNDING, TOLERANCE

NEGLIGIBLE_GAP = (1e-5 * TOLERANCE) ** 2  # even a kernel of size 1e10 is then within the tolerance


class Solution(NamedTuple):
    """Coefficients a that lie on their curves at z, and the predictions p = G·a that they really give."""

    a: Array
    z: Array
    p: Array
    rounding: Array  # a bound on the rounding in p − z
    gap: float  # a bound on Σ (a − a*)(p − p*), which is ‖p − p*‖²
    distance: float  # a bound on ‖p − p*‖, at most √gap

    @property
    def converged(self) -> bool:
        """Whether more work would be wasted."""
        return self.gap <= NEGLIGIBLE_GAP or bool((np.abs(self.p - self.z) <= 2 * self.rounding).all())


@dataclass(frozen=True, eq=False)
class Objective:
    """Minimise Σ w_i·L(p_i, y_i)/s + ½‖p‖², with w = weight·counts. A fold lowers one count by 1."""

    gram: Gram
    y: Array
    counts: Array
    curve: DualCurve
    weight: float

    def weights(self, without: int | None = None) -> Array:
        w = self.weight * self.counts
        if without is not None:
            w[without] = self.weight * (self.counts[without] - 1)
        return w

    def assess(self, w: Array, a: Array, z: Array, push: Array | None = None) -> Solution:
        """Certify points (z, a) of the curves by Lemma 2.1. `push` is fixed coefficients that add to a."""
        total = a if push is None else a + push
        p = self.gram.careful_times(total)
        rounding = self.gram.rounding(total) + ROUNDING * (np.abs(z) + np.abs(self.y))
        gap = self.curve.total_gap(w, self.y, a, z, p, rounding)
        return Solution(a, z, p, rounding, gap, math.sqrt(gap))
