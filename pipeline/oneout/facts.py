"""What is true of a cell whatever the draw. It is computed once, and stored as plain data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oneout.errors import NotApplicable
from oneout.problems import Problem
from oneout.problems.optimum import predicted_squared_risk
from oneout.theory import Bound, Setting

SCALES = np.logspace(-6, 1, 57)  # the λ at which D_λ and M_λ are recorded
LISTED_EIGENVALUES = 512


def _or_nan(compute: Callable[[], Any]) -> float:
    try:
        return float(compute())
    except NotApplicable:
        return math.nan


def population_facts(at: Setting) -> dict[str, float]:
    problem, loss = at.problem, at.loss
    if at.radius is None:
        reference = _or_nan(lambda: problem.law.risk(loss, problem.reference(loss)))
    else:
        reference = at.ball.best_risk
    moments = problem.moments(loss.task)
    facts = {
        "reference_risk": reference,
        "zero_risk": _or_nan(lambda: problem.law.risk(loss, np.zeros(len(problem.law.nodes)))),
        "loss_moments": moments / loss.growth if moments < math.inf else math.inf,
        "target_norm": _or_nan(lambda: problem.target_norm),
        "space_dimension": problem.space_dimension,
        "spectral_decay": problem.decay,
    }
    if at.c < math.inf:
        facts["regularised_excess"] = _or_nan(at.oracle) - reference
        if loss.half_curvatures(0) == (1, 1):
            predicted = _or_nan(lambda: predicted_squared_risk(problem, loss, at.n, at.c))
            facts["predicted_excess_risk"] = predicted - reference
    return facts


def bound_facts(bound: Bound, key: str, at: Setting) -> dict[str, Any]:
    """Why the bound makes no claim here; or its constant, and the columns that hold its sides."""
    try:
        constant = bound.settle(at)
    except NotApplicable as reason:
        return {"reason": str(reason)}
    sides = {
        side: f"{key}:{side}" if side in bound.columns else getattr(bound, side) for side in ("left", "right")
    }
    return {
        "kind": bound.kind,
        "constant": constant,
        "columns": [f"{key}:{name}" for name in bound.columns],
        "limits": bound.limits,
        "bounded": bound.option == "clip",
        "linearised": bound.linearise is not None,
        **sides,
        **({"allowed": 1 - at.confidence} if bound.kind == "probability" else {}),
    }


def spectrum_facts(problem: Problem, in_ball: bool) -> dict[str, list[float]]:
    try:
        spectrum = problem.basis_spectrum if in_ball else problem.spectrum
    except NotApplicable:
        return {}
    return {
        "eigenvalue": spectrum.eigenvalues[:LISTED_EIGENVALUES].tolist(),
        "lam": SCALES.tolist(),
        "effective_dimension": [spectrum.dimension(lam) for lam in SCALES],
        "m_lambda": [math.sqrt(spectrum.leverage(lam)) for lam in SCALES],
    }
