"""The hinge loss at c_n = ∞."""

import numpy as np

from oneout.errors import NotCertified
from oneout.model.losses import Hinge
from oneout.solver.curve import curve_of
from oneout.solver.methods.pivoting import Pivoting
from oneout.solver.training import Training


class NotSeparable(NotCertified, ValueError):
    """No hard-margin machine exists, to working precision."""


def hard_margin(training: Training) -> Pivoting:
    """The hinge machine at a weight that no coefficient reaches, in the full fit or in any fold.

    Σ|α| is at most twice the optimal value, which a fold only lowers, and equals it if no margin is short.
    """
    training = Training(training.design, training.y, curve_of(Hinge()), ())
    groups = training.groups
    scale = float(groups.gram.diagonal.max()) or 1.0
    weight = 1e3 / scale
    while weight * scale < 1e13:
        method = Pivoting(training, weight)
        a, p = method.first.fit.a, method.first.fit.p
        mass, shortfall = float(np.abs(a).sum()), float(np.max(1 - p * groups.y))
        if shortfall > 1e-3 or np.abs(a).max() >= weight:
            weight *= 100
        elif 1.5 * mass < weight < 20 * mass:
            return method
        else:
            return Pivoting(training, 2 * mass)
    raise NotSeparable("The sample is not separable with this kernel, so c_n = inf has no solution.")
