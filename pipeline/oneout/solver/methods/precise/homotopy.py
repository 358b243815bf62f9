"""Starts for precise folds of a piecewise quadratic loss, at the ends of their paths. None is trusted.

On a curved piece, a point's excess is |a|/(w·gain). So it lies on the kink of a piecewise linear loss
if 1/(w·gain) is added to its K(x, x), and the paths of `kinks` apply. There are m points and f folds.
"""

import math

import numpy as np

from oneout.arrays import Array, Indices
from oneout.model.losses import Form
from oneout.solver.duals import RIGID
from oneout.solver.kinks.bounds import Candidate
from oneout.solver.kinks.folds import Batch, Patch
from oneout.solver.kinks.patch import NO_SCREEN
from oneout.solver.kinks.paths import trace
from oneout.solver.kinks.polyline import Polylines
from oneout.solver.kinks.tableau import tableau_of
from oneout.solver.linalg import cholesky
from oneout.solver.methods.precise.residuals import Space
from oneout.solver.precision import ROUNDING


class Homotopy:
    def __init__(self, form: Form, space: Space, weight: float, a: Array, p: Array) -> None:
        """About the full fit (a, p) to distinct points with explicit features. May raise `LinAlgError`."""
        self.features, ridge = space.features, 1 / (weight * form.gain)
        matrix = space.features @ space.transposed + ridge * np.eye(len(a))
        most = np.full(len(a), min(weight * form.cap, RIGID))
        lines = Polylines.of(space.y, most, bool(form.one_sided), float(form.epsilon))
        free, root = np.flatnonzero(lines.room(a) > 0), np.sqrt(matrix.diagonal())
        self.tableau = tableau_of(matrix, free, cholesky(matrix[np.ix_(free, free)]).T.copy())
        fit = Candidate(lines, root, a, p + ridge * a, ROUNDING * (np.abs(a) @ root) * root)
        self.patch = Patch(fit, 0.0, NO_SCREEN, ROUNDING, math.inf)

    def folds(self, points: Indices) -> tuple[Array, Array]:
        """Each fold's coefficients (f, m) and the change of its weights (f, r)."""
        fit, tableau, zeros = self.patch.fit, self.tableau, np.zeros(len(points))
        batch = Batch(True, len(fit.a), points, zeros, zeros, fit.root[points], fit.p[points], zeros)
        a = trace(self.patch, tableau, batch, tableau.swept, tableau.matrix).a
        return a, (a - fit.a) @ self.features
