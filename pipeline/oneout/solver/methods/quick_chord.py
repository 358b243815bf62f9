"""The chord method without its repairs, for samples on which the precise method repairs more cheaply."""

from functools import cached_property

from oneout.solver.methods.base import require
from oneout.solver.methods.chord import Chord
from oneout.solver.methods.precise.method import is_cheap
from oneout.solver.methods.refit import Certified
from oneout.solver.precision import TOLERANCE, tolerance
from oneout.solver.training import Training

SWAMPED = 3e7  # beyond this C·trace, the rounding of G·a leaves the chord method no certificate


class QuickChord(Chord):
    persists = False

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        design = training.design
        swamped = weight * design.gram.trace > SWAMPED and design.has_few_features
        return super().supports(training, weight) and is_cheap(training) and not swamped

    @cached_property
    def certified(self) -> Certified:
        errors = self.full.distance * self.objective.gram.root + self.full.rounding
        if not (worst := errors.max()) <= TOLERANCE:
            require(worst, tolerance(self.full.p), "The full fit")
        return Certified(self.full, errors)
