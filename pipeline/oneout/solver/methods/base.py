"""What a method offers: a certified fit, and as many of its folds as it can certify."""

from typing import NamedTuple

from oneout.arrays import Array, Indices
from oneout.errors import NotCertified
from oneout.solver.objective import Solution
from oneout.solver.training import Training

ADVICE = "The problem is too ill-conditioned for float64: lower c_n, or rescale the kernel or y."


class FullFit(NamedTuple):
    """The fit to all n points. The arrays have shape (n,)."""

    alpha: Array
    predictions: Array
    norm_squared: float
    distance: float  # a bound on ‖p − p*‖
    solution: Solution | None = None  # the same on groups, so that a later method need not fit again
    errors: Array | None = None  # bounds for the predictions of `solution`, so that it need not certify again
    primal: Array | None = None  # weights of `design.features`, if they are what `distance` speaks of


class Folds(NamedTuple):
    """Held-out predictions at the points that were asked for."""

    predictions: Array
    errors: Array  # a bound for each, which may be infinite. Those over the tolerance go to the next method.
    last_alpha: Array | None = None  # α without point n − 1, shape (n,). That fold is open until this comes.


class Method:
    """Solves one sample at one weight C. `earlier` is the fit of a method that left some folds open."""

    def __init__(self, training: Training, weight: float, earlier: FullFit | None = None) -> None:
        self.training, self.weight, self.earlier = training, weight, earlier

    @classmethod
    def supports(cls, training: Training, weight: float) -> bool:
        """Whether it can work on this loss (`training.curve`) and on what `training.design.gram` offers."""
        raise NotImplementedError

    def fit(self) -> FullFit:
        """Raises `NotCertified`, and the next method then fits afresh."""
        raise NotImplementedError

    def folds(self, points: Indices) -> Folds:
        """After `fit`, for distinct points in rising order. Raises `NotCertified` to pass them all on."""
        raise NotImplementedError


class LeastSquares(Method):
    """A closed form for the squared loss. Its predictions are H·y, for a hat matrix H."""

    def complements(self) -> Array:
        """1 − H_kk for each point, up to a common positive factor."""
        raise NotImplementedError

    def integrated_loo_error(self, truth: Array, variance: float) -> float:
        """The mean of the leave-one-out error over y = truth + noise of this variance."""
        raise NotImplementedError


def require(error: float, allowed: float, subject: str) -> None:
    if not error <= allowed:
        raise NotCertified(f"{subject} is certified only to {error:.1e}, short of the tolerance. {ADVICE}")
