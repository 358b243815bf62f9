"""The best prediction so far for each fold, and which folds are still open."""

import math
from collections.abc import Callable

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.kinks.bounds import Candidate
from oneout.solver.kinks.ellipsoid import Ellipsoid
from oneout.solver.kinks.fitting import Fitter, Solved
from oneout.solver.kinks.folds import Traced
from oneout.solver.kinks.patch import PatchSolver
from oneout.solver.linalg import CACHED_PANEL, panels
from oneout.solver.precision import TOLERANCE, settled_tolerance, tolerance

FEWEST_FOLDS = 128  # in a batch, for its matrix products to run at full speed
HOPELESS = 10.0  # tolerances: the folds to come are unlikely to raise the scale by more
NOBODY = -1


def is_near(distance: float, full: Candidate) -> bool:
    """Whether this distance certifies a fold of this fit as a function, and not only at its own point."""
    return distance * full.root.max() <= tolerance(full.p)


class Ledger:
    """Fold k keeps the share `shrink[k]` of point k's weight. The arrays have shape (m,).

    If the fold `last` gets certified as a function, `last_a` keeps its coefficients.
    """

    def __init__(
        self,
        predictions: Array,
        errors: Array,
        shrink: Array,
        last: int = NOBODY,
        last_a: Array | None = None,
    ) -> None:
        self.predictions, self.errors, self.shrink = predictions.copy(), np.fmin(errors, math.inf), shrink
        self.last, self.last_a, self.open = last, last_a, np.arange(len(errors))
        self.last_guess: Array | None = None  # its latest coefficients, certified or not
        self.close()

    def keep(self, ellipsoid: Ellipsoid) -> None:
        """Take the full fit's predictions for the folds whose load the tied points take over."""
        errors = ellipsoid.fold_errors(self.open, self.shrink[self.open])
        self.improve(self.open, ellipsoid.solved.fit.p[self.open], errors)
        self.close()

    def record(self, patch: PatchSolver, way: Callable[[Indices, Array], Traced], folds: Indices) -> Indices:
        """Solve these folds. Returns those that stay open, though the patch was large enough for them."""
        inside, stayed = patch.place[folds] >= 0, np.zeros(len(self.errors), bool)
        width = len(patch.points)
        for kind in (folds,) if inside.all() else (folds[inside], folds[~inside]):
            for part in panels(len(kind), width, max(CACHED_PANEL, FEWEST_FOLDS * width)):
                batch = kind[part]
                out = way(batch, self.shrink[batch])
                stayed[batch] = ~out.escaped
                self.improve(batch, out.predictions, out.errors)
                row = min(int(batch.searchsorted(self.last)), len(batch) - 1)
                if batch[row] == self.last:
                    self.last_guess = self._whole_last(patch, out.a[row])
                    self.last_a = self.last_guess if is_near(out.distances[row], patch.full) else self.last_a
        self.close()
        return self.open[stayed[self.open]]

    def record_alone(self, fitter: Fitter, solved: Solved) -> None:
        """Solve each open fold as a fit of its own, until one fails. The others would be of no use then."""
        for k in self.open.tolist():
            own_fitter = fitter.without(k, self.shrink[k])
            own = own_fitter.refined(own_fitter.refined(solved))  # the first pass rounds like its change
            fold = np.array([k])
            out = PatchSolver(own_fitter, own, len(own.fit.a)).refit(fold, np.ones(1))
            self.improve(fold, out.predictions, out.errors)
            if not self.errors[k] <= HOPELESS * tolerance(own.fit.p):
                break
            if k == self.last and is_near(own.bound.distance, own.fit):
                self.last_a = own.fit.a
        self.close()

    def improve(self, folds: Indices, predictions: Array, errors: Array) -> None:
        better = errors < self.errors[folds]
        if not better.all():
            folds, predictions, errors = folds[better], predictions[better], errors[better]
        self.predictions[folds], self.errors[folds] = predictions, errors

    def _whole_last(self, patch: PatchSolver, on_patch: Array) -> Array:
        full, shrink = patch.full, self.shrink[self.last]
        a = full.a.copy()
        low, high = shrink * full.lines.low[self.last], shrink * full.lines.high[self.last]
        a[self.last] = min(max(full.a[self.last], low), high)
        a[patch.points] = on_patch
        return a

    def close(self) -> None:
        is_open = self.errors[self.open] > TOLERANCE
        if is_open.any():
            is_open = self.errors[self.open] > settled_tolerance(self.predictions, self.errors)
        self.open = self.open[is_open]
