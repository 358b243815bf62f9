"""Folds of a rough kernel on a line, where thousands of points lie on a kink, as the hinge loss has them.

A point that is pinned to its kink shields those behind it, so a fold changes sides only in a window around
its own point. The points outside are kept pinned by a large curvature h, which makes S = (G⁻¹ + h)⁻¹ the
window's Gram matrix. Nothing of that is trusted: each fold is certified on all points, at a cost of O(n).
"""

from collections.abc import Iterator

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.grams.dense import Dense
from oneout.solver.kinks.fitting import Fitter, Solved
from oneout.solver.kinks.ledger import Ledger, is_near
from oneout.solver.kinks.patch import PatchSolver
from oneout.solver.kinks.ties import PINNING, Ties
from oneout.solver.precision import TOLERANCE

HALOS = (24, 200, 1200)  # movable points on either side of a window's folds; each is tried in turn
FEWEST_FOLDS = 128  # in a window, to share the cost of its halo
REACH = 2.0  # a point is movable if this multiple of the largest first move of a fold would take it to a kink
AIM = 0.9 * TOLERANCE  # the rest is for the rounding of the prediction itself


class Windows:
    def __init__(self, ties: Ties, solved: Solved, positions: Array) -> None:
        """positions: of the points on the line. Its ends count as neighbours, as they are on a circle."""
        self.ties, self.gram, self.solved = ties, ties.fitter.gram, solved
        lines, root, a, p, _ = solved.fit
        # A point with little room could not bear what being pinned asks of it.
        self.pinning = np.minimum(lines.room(a) ** 2 / solved.bound.budget, PINNING / root**2)
        reach = REACH * ((lines.high - lines.low) * self.gram.response(self.pinning).diagonal).max()
        self.order, self.movable = positions.argsort(kind="stable"), lines.slack(p) <= reach

    def solve(self, ledger: Ledger) -> None:
        for halo in HALOS:
            for folds, points in self._windows(ledger.open, halo):
                for k, a in zip(
                    folds.tolist(), self._follow(folds, points, ledger.shrink[folds]), strict=True
                ):
                    self._certify(k, a, ledger)
            ledger.close()

    def _windows(self, folds: Indices, halo: int) -> Iterator[tuple[Indices, Indices]]:
        """Runs of neighbouring folds, each with the sorted points of its window."""
        movable = self.order[self.movable[self.order]]
        is_open = np.isin(self.order, folds)
        waiting, ranks = self.order[is_open], np.cumsum(self.movable[self.order])[is_open]
        length = max(FEWEST_FOLDS, halo)
        while len(waiting):
            count = min(int(ranks.searchsorted(ranks[0] + length)), 2 * length)
            around = movable.take(np.arange(ranks[0] - halo, ranks[count - 1] + halo), mode="wrap")
            yield waiting[:count], np.union1d(waiting[:count], around)
            waiting, ranks = waiting[count:], ranks[count:]

    def _follow(self, folds: Indices, points: Indices, shrink: Array) -> Iterator[Array]:
        """The coefficients of these folds, on all points."""
        full, pinning = self.solved.fit, self.pinning.copy()
        pinning[points] = 0
        response = self.gram.response(pinning)
        window = Fitter(Dense(response.block(points)), full.lines.take(points))
        patch = PatchSolver(window, window.near(full.take(points)), len(points))
        places = points.searchsorted(folds)
        out = patch.follow(places, shrink)
        if len(again := np.flatnonzero(~(out.errors <= AIM))):
            out.a[again] = patch.refit(places[again], shrink[again]).a
        for local in out.a:
            a = full.a.copy()
            a[points[patch.points]] = local
            yield a - pinning * response.times(a - full.a)

    def _certify(self, k: int, a: Array, ledger: Ledger) -> None:
        fitter = self.ties.fitter.without(k, ledger.shrink[k])
        fold = Ties(fitter, self.ties.levers).exchanged(a, AIM / self.gram.largest_root)
        error = fold.bound.distance * fold.fit.root[k] + fold.fit.rounding[k]
        ledger.improve(np.array([k]), fold.fit.p[[k]], np.array([error]))
        if k == ledger.last and is_near(fold.bound.distance, fold.fit):
            ledger.last_a = fold.fit.a
