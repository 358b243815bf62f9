"""One fit at one weight. Each method in turn takes the folds that are still open."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oneout.arrays import Indices
from oneout.errors import NotCertified
from oneout.solver.methods.base import ADVICE, Folds, FullFit, Method, require
from oneout.solver.methods.hard_margin import hard_margin
from oneout.solver.methods.registry import METHODS
from oneout.solver.methods.ridge import Ridge
from oneout.solver.precision import TOLERANCE, settled_tolerance
from oneout.solver.training import Training


class Answer(NamedTuple):
    method: Method  # the last that was needed
    full: FullFit
    folds: Folds  # of all points, and all certified


def full_fit(training: Training, weight: float) -> FullFit:
    return next(_fitted_methods(training, weight))[1]


def fit_and_folds(training: Training, weight: float) -> Answer:
    open_, known = np.arange(training.design.n), None
    for method, full in _fitted_methods(training, weight):
        try:
            folds = method.folds(open_)
        except NotCertified:
            continue
        known = folds if known is None else _merged(known, open_, folds)
        if known.last_alpha is not None and known.errors.max() <= TOLERANCE:
            return Answer(method, full, known)
        is_open = ~(known.errors <= settled_tolerance(known.predictions, known.errors))
        is_open[-1] |= known.last_alpha is None
        if not len(open_ := np.flatnonzero(is_open)):
            return Answer(method, full, known)
    if known is not None:
        require(known.errors.max(), settled_tolerance(known.predictions, known.errors), "A fold")
    raise NotCertified(f"A fold cannot be certified. {ADVICE}")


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
                design, reason = training.design, str(failure)
                # The closed form on another form is far quicker than iterating on this one.
                if kind is Ridge and not design.gram.truncation and (design.whole or design.shortened):
                    raise
            else:
                yield method, full
    if full is None:
        raise NotCertified(reason)


def _merged(known: Folds, points: Indices, new: Folds) -> Folds:
    """At each of these points, the prediction with the smaller bound."""
    predictions, errors = known.predictions.copy(), known.errors.copy()
    better = ~(errors[points] <= new.errors) & ~np.isnan(new.errors)
    predictions[points[better]], errors[points[better]] = new.predictions[better], new.errors[better]
    return (known if new.last_alpha is None else new)._replace(predictions=predictions, errors=errors)
