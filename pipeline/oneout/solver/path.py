"""Fit one sample at many weights: choose a method, run its folds, and redo those it cannot certify."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from oneout.arrays import Array, Indices
from oneout.errors import NotCertified, Refused
from oneout.model.losses import Hinge, Loss
from oneout.solver import ridge
from oneout.solver.chord import Chord
from oneout.solver.curve import Curve, curve_of
from oneout.solver.design import Design
from oneout.solver.fit import TOLERANCE, Fit, tolerance
from oneout.solver.gram import Factored
from oneout.solver.method import Method, sharpen
from oneout.solver.pivoting import Pivoting
from oneout.solver.sample import Groups, Sample

MOST_REFITS = 100_000  # beyond this, iterating where the closed form fails would take hours
ADVICE = "The problem is too ill-conditioned for float64: lower c_n, or rescale the kernel or y."


class NotSeparable(NotCertified, ValueError):
    """No hard-margin machine exists, to working precision."""


def solve(design: Design, y: Array, loss: Loss, weights: Sequence[float]) -> list[Fit | NotCertified]:
    """One result for each weight C = c_n/n, in order. A failure is returned, so that the others survive."""
    y, curve = np.array(y, float), curve_of(loss)
    _check_weights(loss, weights)
    results: dict[float, Fit | NotCertified] = {}
    if curve.quadratic:
        results.update(_closed_forms(design, y, loss, sorted(set(weights))))
    if missing := set(weights) - results.keys():
        groups = Groups.of(design, y)
        for weight in missing:
            try:
                if curve.quadratic and len(groups.y) > MOST_REFITS:
                    raise NotCertified(f"The closed form cannot be certified. {ADVICE}")
                results[weight] = _iterate(design, y, loss, groups, _method(groups, curve, weight))
            except NotCertified as failure:
                results[weight] = failure.with_traceback(None)
    for weight, result in results.items():
        if type(result) is NotCertified and design.untruncated:
            (results[weight],) = solve(design.untruncated, y, loss, [weight])
    return [results[weight] for weight in weights]


def fit_only(design: Design, y: Array, loss: Loss, weight: float) -> Array:
    """α of the full fit, with no folds."""
    _check_weights(loss, [weight])
    groups = Groups.of(design, np.array(y, float))
    method = _method(groups, curve_of(loss), weight)
    try:
        _certify_full(method)
    except NotCertified:
        if not design.untruncated:
            raise
        return fit_only(design.untruncated, y, loss, weight)
    return (method.full.a / groups.counts)[groups.member]


def _check_weights(loss: Loss, weights: Sequence[float]) -> None:
    if not all(weight > 0 for weight in weights):
        raise ValueError(f"Weights must be positive, not {list(weights)}.")
    if math.inf in weights and not loss.has_hard_margin:
        raise Refused(f"c_n = inf is the hard-margin machine and needs the hinge loss, not {loss.name}.")


def _closed_forms(design: Design, y: Array, loss: Loss, weights: list[float]) -> dict[float, Fit]:
    """The fits for which the formula is accurate enough."""
    fits, inverse = {}, ridge.inverses(design, weights)
    for weight in weights:
        try:
            machine = ridge.Ridge(design, inverse(weight), weight, alone=len(weights) == 1)
        except np.linalg.LinAlgError:
            continue
        fit = machine.fit(y, loss)
        worst = fit.certificate.max()
        if worst <= TOLERANCE or worst <= tolerance(fit.loo_predictions):
            fits[weight] = fit
    return fits


def _method(groups: Groups, curve: Curve, weight: float) -> Method:
    if weight == math.inf:
        return _hard_margin(groups)
    sample = Sample(groups.gram, groups.y, groups.counts, curve, float(weight))
    if curve.form is None:
        return Method(sample, groups.member[-1])
    return (Pivoting if curve.polyline and not _interpolates(sample) else Chord)(sample, groups.member[-1])


def _interpolates(sample: Sample) -> bool:
    """Whether a few features fit every target. Then all points are on a kink, and every pivot is a tie."""
    gram, loss, y = sample.gram, sample.curve.loss, sample.y
    if not isinstance(gram, Factored) or loss.task != "regression" or loss.epsilon:
        return False
    springs = np.full(len(y), 1e10 / gram.trace)
    a = gram.newton_step(springs, springs * y)
    a += gram.newton_step(springs, springs * (y - gram.times(a)))
    return bool(np.all(np.abs(a) < sample.weights() / 2))


def _hard_margin(groups: Groups) -> Method:
    """The hinge machine at a weight that no coefficient reaches, in the full fit or in any fold.

    Σ|α| is at most twice the optimal value, which a fold only lowers, and equals it if no margin is short.
    """
    curve, scale = curve_of(Hinge()), float(groups.gram.diagonal.max()) or 1.0
    weight = 1e3 / scale
    while weight * scale < 1e13:
        method = _method(groups, curve, weight)
        a, p = method.full.a, method.full.p
        mass, shortfall = float(np.abs(a).sum()), float(np.max(1 - p * groups.y))
        if shortfall > 1e-3 or np.abs(a).max() >= weight:
            weight *= 100
        elif 1.5 * mass < weight < 20 * mass:
            return method
        else:
            return _method(groups, curve, 2 * mass)
    raise NotSeparable("The sample is not separable with this kernel, so c_n = inf has no solution.")


def _certify_full(method: Method) -> Array:
    """Bounds on the errors of the full fit's predictions."""
    sample, full = method.sample, method.full
    errors = full.distance * sample.gram.root + full.blur
    if errors.max() <= TOLERANCE or errors.max() <= (allowed := tolerance(full.p)):
        return errors
    w = sample.weights()
    full = method.full = sharpen(sample, w, full, (allowed - full.blur.max()) / sample.gram.largest_root)
    errors = full.distance * sample.gram.root + full.blur
    estimates = np.array([full.p, errors, np.full(len(w), full.gap)])
    errors = method.bracket(np.arange(len(w)), False, estimates, allowed)
    for k in np.flatnonzero(~(errors <= allowed)).tolist():
        errors[k] = method.certify(w, full, k, allowed)
        _require(errors[k], allowed, "The full fit")
    return errors


def _iterate(design: Design, y: Array, loss: Loss, groups: Groups, method: Method) -> Fit:
    certificate = _certify_full(method)
    full, member = method.full, groups.member
    held_out, support = full.p.copy(), _support(method, certificate)
    if len(support):
        estimates = method.attempt(support, True, np.zeros(len(support)))
        held_out[support], certificate[support] = estimates[:2]
        if not certificate.max() <= TOLERANCE:
            _redo(method, support, estimates, held_out, certificate)
    return Fit(
        alpha=(full.a / groups.counts)[member],
        predictions=full.p[member],
        loo_predictions=held_out[member],
        certificate=certificate[member],
        norm_squared=max(float(full.a @ full.p), 0.0),
        distance=full.distance,
        _y=y,
        _loss=loss,
        _last_fold=_last_fold(method, groups).copy,
        _expected_error=partial(_expected_error, design, method.sample.weight),
    )


def _support(method: Method, errors: Array) -> Indices:
    """The points whose folds need work. If a = 0, the full fit solves the fold too, with no larger gap."""
    sample, full = method.sample, method.full
    bracketed = errors < full.distance * sample.gram.root
    if not bracketed.any():
        return np.flatnonzero(full.a)
    # A bracket speaks for the fold only if it shows that the exact coefficient is 0 as well.
    swing = sample.curve.swing(sample.weights(), sample.y, full.a, full.p, errors)
    return np.flatnonzero((full.a != 0) | (bracketed & (swing > 0)))


def _redo(method: Method, support: Indices, estimates: Array, held_out: Array, certificate: Array) -> None:
    """Certify the folds that the first attempt left open: by brackets, and failing that by refits."""
    allowed = tolerance(np.where(certificate < 1e-3 * np.abs(held_out), held_out, 0))
    certificate[support] = method.bracket(support, True, estimates, allowed)
    for k in np.flatnonzero(~(certificate <= allowed)).tolist():
        fold = method.fold(k)
        held_out[k] = fold.p[k]
        if k == method.last:
            method.last_fold = fold.a
        allowed = max(allowed, tolerance(held_out[k : k + 1]))
        certificate[k] = method.certify(method.sample.weights(without=k), fold, k, allowed)
        _require(certificate[k], 1e3 * max(allowed, tolerance(fold.p)), "A fold")  # no hope: stop early
    _require(certificate.max(), tolerance(held_out), "A fold")


def _last_fold(method: Method, groups: Groups) -> Array:
    """α of the fit without the last point."""
    last, counts = method.last, groups.counts.copy()
    a = method.last_fold if method.full.a[last] else method.full.a
    if a is None:
        fold = method.fold(last)
        w, allowed = method.sample.weights(without=last), 2 * tolerance(fold.p)
        _require(method.certify(w, fold, last, allowed), allowed, "The last fold")
        a = fold.a
    counts[last] = max(counts[last] - 1, 1)
    alpha = (a / counts)[groups.member]
    alpha[-1] = 0
    return alpha


def _require(error: float, allowed: float, subject: str) -> None:
    if not error <= allowed:
        raise NotCertified(f"{subject} is certified only to {error:.1e}, short of the tolerance. {ADVICE}")


def _expected_error(design: Design, weight: float, target: Array, variance: float) -> float:
    inverse = ridge.inverses(design, [weight])(weight)
    return ridge.Ridge(design, inverse, weight).expected_error(target, variance)
