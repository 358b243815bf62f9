"""Fit one sample at many weights. Each method in turn takes the folds that are still open."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from oneout.arrays import Array, Indices
from oneout.errors import NotCertified, Refused
from oneout.model.losses import Loss
from oneout.solver.curve import curve_of
from oneout.solver.design import Design
from oneout.solver.fit import Fit
from oneout.solver.methods.base import ADVICE, Folds, FullFit, Method, require
from oneout.solver.methods.hard_margin import NotSeparable, hard_margin
from oneout.solver.methods.registry import METHODS
from oneout.solver.methods.ridge import Ridge
from oneout.solver.precision import TOLERANCE, tolerance
from oneout.solver.training import Training

SETTLED = 1e-3  # a prediction sets the tolerance's scale only if it is known to this share of itself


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
    training = _training(design, y, loss, weights)
    results: dict[float, Fit | NotCertified] = {}
    for weight in set(weights):
        try:
            results[weight] = _fit(training, weight, truth, noise_variance)
        except NotCertified as failure:
            results[weight] = failure.with_traceback(None)
            if not isinstance(failure, NotSeparable) and design.whole:
                (results[weight],) = solve(
                    design.whole, y, loss, [weight], truth=truth, noise_variance=noise_variance
                )
    return [results[weight] for weight in weights]


def fit_only(design: Design, y: Array, loss: Loss, weight: float) -> Array:
    """α of the full fit, with no folds."""
    try:
        return next(_fitted_methods(_training(design, y, loss, [weight]), weight))[1].alpha
    except NotCertified as failure:
        if isinstance(failure, NotSeparable) or not design.whole:
            raise
        return fit_only(design.whole, y, loss, weight)


def _training(design: Design, y: Array, loss: Loss, weights: Sequence[float]) -> Training:
    if not all(weight > 0 for weight in weights):
        raise ValueError(f"Weights must be positive, not {list(weights)}.")
    if math.inf in weights and not loss.has_hard_margin:
        raise Refused(f"c_n = inf is the hard-margin machine and needs the hinge loss, not {loss.name}.")
    return Training(design, np.array(y, float), curve_of(loss), sorted(set(weights) - {math.inf}))


def _fitted_methods(training: Training, weight: float) -> Iterator[tuple[Method, FullFit]]:
    """The methods that support this fit and certify it, in order. Raises if there is none."""
    first: Method | None = None
    if weight == math.inf and training.curve.loss.has_hard_margin:
        first = hard_margin(training)
        training, weight = first.training, first.weight
    full, reason = None, f"No method can solve a sample of this size. {ADVICE}"
    for kind in METHODS:
        if kind.supports(training, weight):
            method = first if first and type(first) is kind else kind(training, weight, full)
            try:
                full = method.fit()
            except NotCertified as failure:
                reason = str(failure)
            else:
                yield method, full
    if full is None:
        raise NotCertified(reason)


def _fit(training: Training, weight: float, truth: Array | None, noise_variance: float) -> Fit:
    everyone = open_ = np.arange(training.design.n)
    known: Folds | None = None
    for method, full in _fitted_methods(training, weight):  # noqa: B007
        try:
            folds = method.folds(open_)
        except NotCertified:
            continue
        known = folds if known is None else _merged(known, open_, folds)
        if known.last_alpha is not None and known.errors.max() <= TOLERANCE:
            break
        is_open = ~(known.errors <= _allowed(known))
        is_open[-1] |= known.last_alpha is None
        if not len(open_ := everyone[is_open]):
            break
    else:
        if known is not None:
            require(known.errors.max(), _allowed(known), "A fold")
        raise NotCertified(f"A fold cannot be certified. {ADVICE}")
    assert known.last_alpha is not None
    complements, integrated = None, math.nan
    if training.curve.quadratic:
        ridge = method if isinstance(method, Ridge) else Ridge(training, weight)
        with suppress(NotCertified):
            complements = ridge.complements()
            integrated = math.nan if truth is None else ridge.integrated_loo_error(truth, noise_variance)
    return Fit(
        alpha=full.alpha,
        predictions=full.predictions,
        loo_predictions=known.predictions,
        certificate=known.errors,
        norm_squared=full.norm_squared,
        distance=full.distance,
        last_fold_alpha=known.last_alpha,
        y=training.y,
        loss=training.curve.loss,
        weight=weight,
        integrated_loo_error=integrated,
        complements=complements,
        _design=training.design,
    )


def _allowed(folds: Folds) -> float:
    return tolerance(np.where(folds.errors < SETTLED * np.abs(folds.predictions), folds.predictions, 0))


def _merged(known: Folds, points: Indices, new: Folds) -> Folds:
    """At each of these points, the prediction with the smaller bound."""
    predictions, errors = known.predictions.copy(), known.errors.copy()
    better = ~(errors[points] <= new.errors) & ~np.isnan(new.errors)
    predictions[points[better]], errors[points[better]] = new.predictions[better], new.errors[better]
    return Folds(predictions, errors, known.last_alpha if new.last_alpha is None else new.last_alpha)
