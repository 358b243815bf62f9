"""Section 7 of docs/certificates.md. Each bound holds, and would fail if it were divided by 100.

Fits are spoiled on purpose, so that their errors are far above rounding, and compared with fits in 70 digits.
"""

import numpy as np
import pytest

from oneout.model import kernels
from oneout.model.losses import make_loss
from oneout.solver import Design
from oneout.solver.curve import curve_of
from oneout.solver.kinks import bounds
from oneout.solver.kinks.ellipsoid import Ellipsoid
from oneout.solver.kinks.patch import PatchSolver
from oneout.solver.kinks.smoothing import smoothed_fit
from oneout.solver.kinks.ties import Ties, levers_of
from oneout.solver.methods.pivoting import Pivoting
from oneout.solver.training import Training
from solver.exact_kinks import ExactKinks
from solver.samples import draw, name_of

HINGE, ABSOLUTE, TUBE = make_loss("hinge"), make_loss("absolute"), make_loss("epsilon_insensitive", 1, 0.2)
each_loss = pytest.mark.parametrize("loss", [HINGE, ABSOLUTE, TUBE], ids=name_of)
SPOILED = 1e-7


def pivoting(kernel, x, y, loss, weight):
    return Pivoting(Training(Design.from_kernel(kernel, x), y, curve_of(loss), [weight]), weight)


def assert_sharp(errors, bounds):
    assert 0.01 < np.max(np.divide(errors, bounds)) <= 1


class Spoiled:
    """An exact fit whose free coefficients were moved, and its true errors."""

    def __init__(self, loss, size=SPOILED, problem="smooth spline", n=24, weight=3.0):
        kernel, x, y = draw(problem, n, loss)
        self.method, self.matrix = pivoting(kernel, x, y, loss, weight), kernel(x, x)
        self.exact, first = ExactKinks(y, loss, weight, self.matrix), self.method.first
        self.free, a = first.free, first.fit.a.copy()
        a[self.free] += size * np.cos(np.arange(len(self.free)))
        self.fit = first.fit._replace(a=a, p=self.matrix @ a)
        self.distance = self.exact.distance(a)
        self.errors = np.abs(self.fit.p - self.exact.fit(a)[1].astype(float))
        self.gap, self.correction, self.rest = bounds.gaps(self.fit, self.matrix, first.span, 0.0)


@each_loss
def test_the_gap(loss):
    """Lemma 7.1"""
    spoiled = Spoiled(loss, size=0.01)
    assert_sharp(spoiled.distance, bounds.bound_of(0.0, spoiled.gap).distance)


@each_loss
def test_the_correction_on_the_free_points(loss):
    """Lemma 7.2"""
    spoiled = Spoiled(loss, problem="rough spline")
    distance = bounds.bound_of(spoiled.correction, spoiled.rest).distance
    assert_sharp(spoiled.distance, distance)
    assert distance < np.sqrt(spoiled.gap) / 100


@each_loss
def test_a_point_on_the_wrong_side_counts(loss):
    """Lemma 7.2, where the fit is so far off that other points than the free ones must move."""
    spoiled = Spoiled(loss, size=0.1, problem="rough spline")
    assert spoiled.rest > 0
    assert_sharp(spoiled.distance, bounds.bound_of(spoiled.correction, spoiled.rest).distance)


@each_loss
@pytest.mark.parametrize("way", ["follow", "refit"])
def test_a_prediction_through_its_own_row(loss, way):
    """Lemma 7.3. The solver is told predictions that are off by as much as it is warned of."""
    spoiled = Spoiled(loss, size=0.0, weight=100.0)
    first, n = spoiled.method.first, len(spoiled.matrix)
    off = first.fit._replace(
        p=first.fit.p + SPOILED * (-1.0) ** np.arange(n), rounding=np.full(n, 1.001 * SPOILED)
    )
    patch = PatchSolver(spoiled.method.fitter, first._replace(fit=off), n)
    patch.patch = patch.patch._replace(aim=0.0)
    folds = np.flatnonzero(off.a)[:10]
    out = getattr(patch, way)(folds, np.zeros(len(folds)))
    assert np.median(out.errors / (out.distances * off.root[folds])) < 0.5
    assert_sharp(
        [spoiled.exact.miss(off.a, p, k) for k, p in zip(folds, out.predictions, strict=True)], out.errors
    )


@each_loss
def test_the_screen(loss):
    """Lemma 7.4: the radius is that of the shortest move that brings a point outside the patch to a kink."""
    kernel, x, y = draw("heavy tails", 300, loss)
    method = pivoting(kernel, x, y, loss, 0.1)
    patch, fit = PatchSolver(method.fitter, method.first, 40), method.first.fit
    screen = patch.patch.screen
    inside, outside = x[patch.points], patch.place < 0
    metric = np.eye(3) + inside.T @ (screen.curvature[:, None] * inside)
    reach = np.sqrt(np.sum(x * np.linalg.solve(metric, x.T).T, axis=1))
    assert 0.99 < screen.radius / (fit.lines.slack(fit.p) / reach)[outside].min() <= 1


@each_loss
def test_all_predictions_through_their_rows(loss):
    """Lemma 7.5"""
    spoiled = Spoiled(loss)
    nearness = bounds.bound_of(0.0, spoiled.gap)
    solved = spoiled.method.first._replace(fit=spoiled.fit, bound=nearness)
    errors = Ellipsoid(solved, spoiled.method.fitter.gram).errors()
    assert_sharp(spoiled.errors, errors)
    assert errors.min() < solved.errors().min() / 100


def test_folds_whose_load_the_tied_points_take_over():
    """Lemma 7.6. Every target is fitted, and a fold moves its prediction by a_k·S_kk or so."""
    x = np.linspace(0, 1, 24, endpoint=False)[:, None]
    kernel, y = kernels.PeriodicSpline(2), np.cos(2 * np.pi * x[:, 0])
    method, exact = pivoting(kernel, x, y, ABSOLUTE, 1.0), ExactKinks(y, ABSOLUTE, 1.0, kernel(x, x))
    first, folds = method.first, np.array([0, 3, 10])
    loose = first._replace(bound=bounds.bound_of(0.0, 1e-2))  # so that the curvatures are moderate
    errors = Ellipsoid(loose, method.fitter.gram).fold_errors(folds, np.zeros(3))
    assert_sharp([exact.miss(first.fit.a, first.fit.p[k], k) for k in folds], errors)


def test_the_share_of_room_that_a_fold_uses_is_taken_from_its_own_row():
    """Lemma 7.6. The fit is the constant 1, and the positive points tie."""
    features = np.vander(np.random.default_rng(0).uniform(-1, 1, 90), 6)
    y = np.where(np.arange(90) % 4, 1.0, -1.0)
    method = pivoting(kernels.Linear(), features, y, HINGE, 10.0)
    tied = method._ties.solve(smoothed_fit(method.fitter.gram, method.fitter.lines, 0))
    ellipsoid, (lines, _, a, p, _) = Ellipsoid(tied, method.fitter.gram), tied.fit
    errors = ellipsoid.fold_errors(np.arange(90), np.zeros(90))
    absorbed, h = np.flatnonzero(errors < np.inf), ellipsoid.curvature
    response = features @ np.linalg.solve(np.eye(6) + features.T * h @ features, features.T)
    for k in absorbed:
        change = np.delete(a[k] * h * response[k] / (1 - h[k] * response[k, k]), k)
        assert np.all(np.abs(change) <= np.delete(lines.room(a), k))
    exact = ExactKinks(y, HINGE, 10.0, None, features)
    assert all(exact.miss(method.first.fit.a, p[k], k) <= errors[k] <= 1e-6 for k in absorbed[::30])
    ellipsoid.factor = None  # which leaves Cauchy–Schwarz
    assert np.isfinite(ellipsoid.fold_errors(np.arange(90), np.zeros(90))).sum() < len(absorbed) < 90


def test_the_levers_of_a_rough_kernel():
    """Lemma 7.8"""
    spoiled = Spoiled(HINGE, problem="rough spline", n=100, weight=0.1)
    levers = levers_of(spoiled.method.groups.gram)
    assert_sharp(np.sqrt(np.linalg.inv(spoiled.matrix).diagonal()), levers)
    solved = Ties(spoiled.method.fitter, levers).certified(spoiled.fit.a, np.empty(0))
    assert_sharp(spoiled.distance, solved.bound.distance)
    kernel, x, _ = draw("smooth spline", 3000, HINGE)
    assert levers_of(Design.from_kernel(kernel, x).gram) is None
