"""The chord method without refits, for samples on which the precise method refits more cheaply."""

from oneout.solver.methods.chord import Chord
from oneout.solver.methods.precise.method import is_cheap
from oneout.solver.training import Training

SWAMPED = 3e7  # beyond this C·trace, the rounding of G·a seldom leaves the chord method a certificate
FEW = 1024  # with more points, it is worth a try even so

# A precise fold costs about as much as block steps of WORK·m·(rank² + PASSES), measured in members cubed.
WORK = 0.3
PASSES = 1500  # what it spends on each point besides the Hessian


class QuickChord(Chord):
    refits = False

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        design = training.design
        swamped = design.n <= FEW and weight * design.gram.trace > SWAMPED and design.has_few_features
        return super().supports(training, weight) and is_cheap(training) and not swamped

    @property
    def most_work(self) -> float:
        gram = self.objective.gram
        rank = len(gram) if (features := gram.as_features()) is None else features.shape[1]
        return WORK * len(gram) * (rank**2 + PASSES)
