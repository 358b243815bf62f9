"""From a cell's setting to its facts, and from a batch of draws to their measurements."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from oneout.arrays import Array
from oneout.errors import NotApplicable
from oneout.problems import Problem, Streams
from oneout.problems.law import Law
from oneout.solver import Fit, solve
from oneout.solver.ball import minimise_in_ball
from oneout.theory import Bound, Setting
from oneout.theory.fits import BallFits, Draw, Fits

Columns = dict[str, Array]  # name → one value for each draw


@dataclass(frozen=True)
class Request:
    """What to measure in one cell: the bounds that apply there, by key, each with its constant."""

    setting: Setting
    reference_risk: float
    bounds: dict[str, tuple[Bound, float]]

    def excess(self, risk: Array) -> Array:
        return risk - (self.reference_risk if self.reference_risk < math.inf else math.nan)


@dataclass
class TestedDraw(Draw):
    """A draw that can take the true risk of its fits."""

    test_streams: Callable[[], Streams] = field(kw_only=True)

    @classmethod
    def make(cls, problem: Problem, seed: int, n: int, index: int) -> "TestedDraw":
        sample = problem.sample(n, Streams.of(seed, n, index))
        return cls(problem, sample, test_streams=lambda: Streams.of(seed, n, index, test=True))

    @cached_property
    def law(self) -> Law:
        return self.problem.test_law(self.test_streams)

    @cached_property
    def at_nodes(self) -> Callable[[Array], Array]:
        return self.problem.at_nodes(self.sample, self.design, self.law)


def measure(draws: list[TestedDraw], requests: Sequence[Request]) -> Iterator[Columns]:
    """The columns of each request in turn. Requests with one loss should be neighbours: they share a path."""
    for (loss, in_ball), group in groupby(requests, lambda r: (r.setting.loss, r.setting.radius is not None)):
        path = list(group)
        if in_ball:
            yield from (_with_bounds(request, *_in_ball(draws, request)) for request in path)
            continue
        weights = [request.setting.c / request.setting.n for request in path]
        solved = [
            [
                _read(draw, fit, path[0].setting)
                for fit in solve(draw.design, draw.outputs(loss), loss, weights)
            ]
            for draw in draws
        ]
        reference = _reference_losses(draws, path[0].setting)
        for request, readings in zip(path, zip(*solved, strict=True), strict=True):
            yield _with_bounds(request, *_regularised(draws, request, readings, reference))


def _read(draw: TestedDraw, fit: Fit | Exception, at: Setting) -> dict[str, Any]:
    """All that is needed of a fit, so that its factorisations can be freed."""
    if isinstance(fit, Exception):
        raise fit
    variance, integrated = at.problem.noise_variance, math.nan
    if at.loss.half_curvatures(0) == (1, 1) and draw.sample.truth is not None:
        integrated = fit.expected_loo_error(draw.sample.truth, variance) - variance
    fields = (
        "alpha",
        "predictions",
        "loo_predictions",
        "certificate",
        "distance",
        "norm_squared",
        "last_fold_alpha",
    )
    return {name: getattr(fit, name) for name in fields} | {"integrated_excess": integrated}


def _reference_losses(draws: list[TestedDraw], at: Setting) -> Array:
    try:
        best = np.array([at.problem.reference(at.loss, draw.sample) for draw in draws])
    except NotApplicable:
        return np.full(len(draws), math.nan)
    return at.loss.value(best, np.array([draw.outputs(at.loss) for draw in draws])).mean(axis=1)


def _risks(draws: list[TestedDraw], at: Setting, p: Array, tie: Array) -> tuple[Array, Array]:
    """Risks of predictions (draw, fit, node), and the misclassification rate of each draw's first fit."""
    law = draws[0].law
    if any(draw.law is not law for draw in draws):
        each = [_risks([draw], at, p[[i]], tie[[i]]) for i, draw in enumerate(draws)]
        return np.concatenate([risk for risk, _ in each]), np.concatenate([rate for _, rate in each])
    # Where the tails are too heavy for the loss, no finite set of nodes would show it.
    diverges = at.loss.growth >= at.problem.moments(at.loss.task) < math.inf
    risks = np.full(p.shape[:2], math.inf) if diverges else law.risk(at.loss, p)
    if at.loss.task == "regression":
        return risks, np.full(len(draws), math.nan)
    return risks, law.misclassification(p[:, 0], tie[:, None])


def _regularised(
    draws: list[TestedDraw], request: Request, readings: Sequence[dict[str, Any]], reference: Array
) -> tuple[Fits, Columns]:
    at = request.setting
    stacked = {name: np.array([reading[name] for reading in readings]) for name in readings[0]}
    fits = Fits(
        at,
        list(draws),
        np.array([draw.outputs(at.loss) for draw in draws]),
        np.array([draw.design.diagonal for draw in draws]),
        stacked["alpha"],
        stacked["predictions"],
        stacked["loo_predictions"],
        stacked["certificate"],
        stacked["distance"],
        fitted_norm_squared=stacked["norm_squared"],
    )
    alphas = np.stack([fits.alpha, stacked["last_fold_alpha"]], axis=2)
    p = np.array([draw.at_nodes(alpha).T for draw, alpha in zip(draws, alphas, strict=True)], order="C")
    risks, misclassification = _risks(draws, at, p, tie=fits.certificate.max(axis=1))
    columns = {
        "loo_error": fits.loo_error,
        "train_error": fits.train_error,
        "risk": risks[:, 0],
        "fold_risk": risks[:, 1],
        "misclassification_risk": misclassification,
        "excess_risk": request.excess(risks[:, 0]),
        "loo_excess": fits.loo_error - reference,
        "integrated_excess": stacked["integrated_excess"],
        "norm_squared": fits.norm_squared,
        "support_fraction": (fits.alpha != 0).mean(axis=1),
        "certificate": fits.certificate.max(axis=1),
    }
    if at.loss.task == "classification":
        columns["loo_misclassification"] = fits.loo_misclassification
    return fits, columns


def fit_in_ball(draw: Draw, at: Setting) -> tuple[Array, float]:
    """The empirical minimiser on the problem's basis, and a bound on its excess training error."""
    assert at.radius is not None
    y = draw.outputs(at.loss)
    return minimise_in_ball(
        draw.features, np.full(at.n, 1 / at.n), lambda p: at.loss.derivative(p, y), at.radius
    )


def _in_ball(draws: list[TestedDraw], request: Request) -> tuple[BallFits, Columns]:
    at, problem = request.setting, request.setting.problem
    found, gaps = zip(*(fit_in_ball(draw, at) for draw in draws), strict=True)

    def train_errors(coefficients: Sequence[Array]) -> Array:
        pairs = zip(draws, coefficients, strict=True)
        return np.array([at.loss.value(draw.features @ w, draw.outputs(at.loss)).mean() for draw, w in pairs])

    train = train_errors(found)
    fits = BallFits(at, list(draws), np.array(found), train - train_errors([at.ball.best] * len(draws)))
    p = np.array([[problem.node_basis @ problem.align(w)] for w in found])
    risks, misclassification = _risks(draws, at, p, np.full(len(draws), 1e-12 * at.ball.radius))
    return fits, {
        "train_error": train,
        "risk": risks[:, 0],
        "misclassification_risk": misclassification,
        "excess_risk": request.excess(risks[:, 0]),
        "norm_squared": (fits.coefficients**2).sum(axis=1),
        "certificate": np.array(gaps),
    }


def _with_bounds(request: Request, fits: Fits | BallFits, quantities: Columns) -> Columns:
    if np.isnan(quantities["train_error"]).any() or np.isnan(quantities["risk"]).any():
        raise ValueError("the loss gave NaN")  # in the store, NaN means that there is no value
    columns = dict(quantities)
    with np.errstate(over="ignore"):  # a right side that overflows is still a bound
        for key, (bound, constant) in request.bounds.items():
            measured = bound.measure(request.setting, fits, quantities, constant)
            columns |= {f"{key}:{name}": values for name, values in measured.items()}
    return columns
