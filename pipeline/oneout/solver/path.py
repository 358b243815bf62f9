"""Fit one sample at many weights, in the units and the form of its Gram matrix that serve it best."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from oneout.arrays import Array
from oneout.errors import NotCertified, Refused
from oneout.model.losses import Loss
from oneout.solver.chain import fit_and_folds, full_fit
from oneout.solver.curve import curve_of
from oneout.solver.design import Design
from oneout.solver.fit import Fit
from oneout.solver.grams.base import Evaluator
from oneout.solver.methods.base import LeastSquares
from oneout.solver.methods.hard_margin import NotSeparable
from oneout.solver.methods.registry import METHODS
from oneout.solver.tiny import with_sharp_tiny_folds
from oneout.solver.training import Training

WIDEST_RESCALING = 400  # binary digits by which a change of unit may move the loss, so that nothing overflows


def solve(
    design: Design,
    y: Array,
    loss: Loss,
    weights: Sequence[float],
    *,
    truth: Array | None = None,
    noise_variance: float = 0.0,
) -> list[Fit | NotCertified]:
    """One result for each weight C = c_n/n, in order. A failure is returned, so that the others survive.

    With `truth`, the mean of y at each point, fits of the squared loss get their `integrated_loo_error`.
    """
    results: dict[float, Fit | NotCertified] = {}
    y, waiting = np.array(y, float), sorted(set(weights))
    for training in _trainings(design, y, loss, waiting):
        for weight in waiting:
            try:
                fit = _fit(training, weight, truth, noise_variance)
                results[weight] = with_sharp_tiny_folds(design, fit) if loss.task == "classification" else fit
            except NotCertified as failure:
                results[weight] = failure.with_traceback(None)
        if not (waiting := [weight for weight in waiting if _may_yet_succeed(results[weight])]):
            break
    return [results[weight] for weight in weights]


def fit_only(design: Design, y: Array, loss: Loss, weight: float) -> Array:
    """α of the full fit, with no folds."""
    return _coefficients(design, y, loss, weight)[0]


def predictor(design: Design, y: Array, loss: Loss, weight: float) -> Evaluator:
    """The full fit, with no folds, as a function of new points."""
    return design.function(*_coefficients(design, y, loss, weight))


def _coefficients(design: Design, y: Array, loss: Loss, weight: float) -> tuple[Array, Array | None]:
    """`Fit.alpha` and `Fit.primal`."""
    for training in _trainings(design, np.array(y, float), loss, [weight]):
        try:
            full, unit = full_fit(training, weight * training.curve.weight_factor), training.curve.unit
            return unit * full.alpha, None if full.primal is None else unit * full.primal
        except NotCertified as failure:
            if not _may_yet_succeed(last := failure):
                break
    raise last


def _may_yet_succeed(result: Fit | NotCertified) -> bool:
    return isinstance(result, NotCertified) and not isinstance(result, NotSeparable)


def _trainings(design: Design, y: Array, loss: Loss, weights: Sequence[float]) -> Iterator[Training]:
    """The ways to pose one problem, best first.

    Small targets are scaled up to 1, which makes the tolerance follow them. Only if that fails in every form
    are they taken as they are.
    """
    if not all(weight > 0 for weight in weights):
        raise ValueError(f"Weights must be positive, not {list(weights)}.")
    if math.inf in weights and not loss.takes_infinite_weight:
        raise Refused(
            f"c_n = inf needs the hinge loss (the hard-margin machine) or the squared loss, not {loss.name}."
        )
    best = _unit(y, loss)
    for unit in (best, 1.0) if best < 1 else (best,):
        curve = curve_of(loss, unit)
        scaled = [weight * curve.weight_factor for weight in weights if weight < math.inf]
        for form in design.forms():
            yield Training(form, y if unit == 1 else y / unit, curve, scaled)


def _unit(y: Array, loss: Loss) -> float:
    """The power of 2 at or just below the largest |y|, but at most 1. Dividing by it is exact."""
    if loss.task == "classification" or not 0 < (largest := abs(y).max()) < 1:
        return 1.0
    return 2.0 ** max(math.frexp(largest)[1] - 1, -(WIDEST_RESCALING // loss.s))


def _closed_form(training: Training, weight: float) -> LeastSquares:
    """The most accurate one, for a fit of the squared loss that had to be iterated."""
    kinds = [kind for kind in METHODS if issubclass(kind, LeastSquares) and kind.supports(training, weight)]
    return kinds[-1](training, weight)


def _fit(training: Training, weight: float, truth: Array | None, noise_variance: float) -> Fit:
    curve, unit = training.curve, training.curve.unit
    method, full, folds = fit_and_folds(training, weight * curve.weight_factor)
    complements, integrated = None, math.nan
    if curve.quadratic:
        closed_form = method if isinstance(method, LeastSquares) else _closed_form(training, weight)
        with suppress(NotCertified):
            complements = closed_form.complements()
            if truth is not None:
                integrated = closed_form.integrated_loo_error(truth, noise_variance)

    def restored(values: Array) -> Array:
        return values if unit == 1 else unit * values

    assert folds.last_alpha is not None
    return Fit(
        alpha=restored(full.alpha),
        predictions=restored(full.predictions),
        loo_predictions=restored(folds.predictions),
        certificate=restored(folds.errors),
        norm_squared=unit**2 * full.norm_squared,
        distance=unit * full.distance,
        last_fold_alpha=restored(folds.last_alpha),
        y=restored(training.y),
        loss=curve.loss,
        weight=weight,
        primal=None if full.primal is None else restored(full.primal),
        integrated_loo_error=integrated,
        complements=complements,
    )
