"""Leverages on the line, held between two runs of the sweeps whose rounding is directed apart."""

import numpy as np

from oneout.arrays import Array
from oneout.solver.grams.line import sweeps
from oneout.solver.grams.line.cascade import Cascade, whiten
from oneout.solver.grams.line.states import Recurrence
from oneout.solver.grams.line.sweeps import Factor
from oneout.solver.precision import ROUNDING, TOLERANCE

WIDE = TOLERANCE / 20  # relative width of an enclosure from which a second look pays


def factor_of(line: Recurrence, curvature: Array, side: float = 0.0, spare: Factor | None = None) -> Factor:
    """See `sweeps.factorise`. It is written over `spare`, if there is one."""
    n, m = len(curvature), len(line.g)
    factor = spare or Factor(curvature, np.empty((n, m)), np.empty(n), np.empty(m))
    if not sweeps.factorise(line, side, factor):
        raise np.linalg.LinAlgError("The matrix is not positive definite to working precision.")
    return factor


def _complements(line: Recurrence, factor: Factor, side: float) -> Array:
    out = np.empty(len(factor.keeps))
    sweeps.inverse_diagonal(line, factor, side, True, out)
    return out


def _bounds(line: Recurrence, curvature: Array) -> tuple[Factor, Array, Array]:
    factor = factor_of(line, curvature, -1.0)
    low = _complements(line, factor, -1.0)
    factor = factor_of(line, curvature, 1.0, spare=factor)
    return factor, low, _complements(line, factor, 1.0)


class Enclosure:
    """Each 1 − W_i·S_ii lies within `radii` of `complements` (Lemma 8.2). May raise `LinAlgError`."""

    def __init__(self, line: Recurrence, curvature: Array) -> None:
        self.line, (self.factor, low, high) = line, _bounds(line, curvature)
        widths = high - low
        self.distortion = float(widths.sum())  # ‖√W·(S̃ − S)·√W‖ at most, for the S̃ of `factor`
        self.widest = float(widths.max())
        # A spline's first points fare worst, and from the other end they are the last.
        if self.widest > WIDE * high.min() and np.any(widths > WIDE * high):
            _, mirrored_low, mirrored_high = _bounds(line.mirrored(), curvature[::-1].copy())
            low, high = np.maximum(low, mirrored_low[::-1]), np.minimum(high, mirrored_high[::-1])
            widths = high - low
        widths *= 0.5
        self.complements = np.add(low, widths, out=low)
        self.radii = np.add(widths, np.multiply(high, ROUNDING, out=high), out=widths)

    def cascade(self) -> tuple[Cascade, float]:
        """S off its diagonal, for W > 0, and a bound on the error of √W·S·√W in norm."""
        n, m = self.factor.columns.shape
        cascade = Cascade(self.line.g, np.empty((n, m)), np.empty((n, m, m)), np.empty((n, m)))
        return cascade, self.distortion + float(self.radii.max()) + whiten(self.line, self.factor, cascade)
