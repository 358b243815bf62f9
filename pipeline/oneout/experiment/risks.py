"""The true risks of a batch of fits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from oneout.arrays import Array
from oneout.errors import NotApplicable
from oneout.experiment.cell import Cell
from oneout.experiment.draw import Draw

_TIE = 1e-12  # times the radius: a prediction of a fit in a ball that is this small has no sure sign


@dataclass(frozen=True)
class Risks:
    """One value for each draw; NaN where there is none."""

    risk: Array
    fold_risk: Array  # of the fit without the last point
    misclassification: Array
    excess: Array
    reasons: Mapping[int, str] = field(default_factory=dict)  # by place in the batch: why they are not sure


def of_kernel_machines(cell: Cell, draws: list[Draw]) -> Risks:
    """Of fits Σ α_i K(x_i, ·)."""
    alphas = (np.column_stack([draw.fit.alpha, draw.fit.last_fold_alpha]) for draw in draws)
    p = np.array([draw.training.at_nodes(a).T for draw, a in zip(draws, alphas, strict=True)], order="C")
    risks, wrong = _integrated(cell, draws, p, np.array([draw.fit.certificate.max() for draw in draws]))
    return Risks(risks[:, 0], risks[:, 1], wrong, _excess(cell, risks[:, 0]))


def of_coefficients(cell: Cell, draws: list[Draw]) -> Risks:
    """Of fits on the problem's basis, which have no folds."""
    problem = cell.problem
    p = np.array([[problem.node_basis @ problem.align(draw.fit.coefficients)] for draw in draws])
    risks, wrong = _integrated(cell, draws, p, np.full(len(draws), _TIE * cell.scale))
    return Risks(risks[:, 0], np.full(len(draws), math.nan), wrong, _excess(cell, risks[:, 0]))


def reference_errors(cell: Cell, draws: list[Draw]) -> Array:
    """The reference predictor's mean loss on each training set."""
    try:
        best = np.array([cell.problem.reference(cell.loss, draw.training.sample) for draw in draws])
    except NotApplicable:
        return np.full(len(draws), math.nan)
    return cell.loss.value(best, np.array([draw.y for draw in draws])).mean(axis=1)


def _excess(cell: Cell, risk: Array) -> Array:
    return risk - (cell.reference_risk if cell.reference_risk < math.inf else math.nan)


def _integrated(cell: Cell, draws: list[Draw], p: Array, tie: Array) -> tuple[Array, Array]:
    """Risks of predictions (draw, fit, node), and the misclassification rate of each draw's first fit."""
    law, loss = draws[0].training.law, cell.loss
    if any(draw.training.law is not law for draw in draws):
        each = [_integrated(cell, [draw], p[[i]], tie[[i]]) for i, draw in enumerate(draws)]
        return np.concatenate([risk for risk, _ in each]), np.concatenate([rate for _, rate in each])
    # Where the tails are too heavy for the loss, no finite set of nodes would show it.
    diverges = loss.growth >= cell.problem.moments(loss.task) < math.inf
    risks = np.full(p.shape[:2], math.inf) if diverges else law.risk(loss, p)
    if np.isnan(risks).any():
        raise ValueError("the loss gave NaN")
    if loss.task == "regression":
        return risks, np.full(len(draws), math.nan)
    return risks, law.misclassification(p[:, 0], tie[:, None])
