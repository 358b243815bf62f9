"""Estimators: the ways of fitting a machine. A study chooses one by the key that its grid has."""

from oneout.experiment.estimators.ball import BALL
from oneout.experiment.estimators.base import Estimator, Scale
from oneout.experiment.estimators.penalised import PENALISED

ESTIMATORS: dict[str, Estimator] = {estimator.axis: estimator for estimator in (PENALISED, BALL)}

__all__ = ["BALL", "ESTIMATORS", "PENALISED", "Estimator", "Scale"]
