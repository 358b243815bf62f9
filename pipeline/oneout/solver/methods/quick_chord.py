"""The chord method with few refits or none, for samples on which the precise method refits more cheaply."""

from oneout.solver.methods.chord import Chord
from oneout.solver.methods.precise.costs import descends, fold_work, is_cheap, is_near_kink
from oneout.solver.training import Training

SWAMPED = 3e7  # beyond this C·trace, the rounding of G·a seldom leaves the chord method a certificate
STEEP_SWAMPED = 1e7  # near a kink on many features, a descent is quicker from here on
FEW = 1024  # with more points, it is worth a try even so
DEARER = 8  # near a kink, a precise fold from the full fit costs this many of the usual ones


class _BeforePrecise(Chord):
    @property
    def strengths(self) -> tuple[float, ...]:
        """A descent is quicker than a bracket while the features stay in the cache."""
        return () if descends(self.training) and self.training.design.n <= FEW else super().strengths


class QuickChord(_BeforePrecise):
    most_refits = 0

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        design = training.design
        most = STEEP_SWAMPED if training.curve.steep and descends(training) else SWAMPED
        swamped = design.n <= FEW and weight * design.gram.trace > most and design.has_few_features
        return super().supports(training, weight) and is_cheap(training) and not swamped

    @property
    def most_work(self) -> float:
        return fold_work(self.training)


class NearKinkChord(_BeforePrecise):
    most_refits = 3  # which cost about as much as a precise full fit

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        return super().supports(training, weight) and is_near_kink(training)

    @property
    def most_work(self) -> float:
        return DEARER * fold_work(self.training)
