"""What the solver returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from oneout.arrays import Array
from oneout.model.losses import Loss

TOLERANCE = 1e-6


def tolerance(predictions: Array) -> float:
    """The largest certificate that counts as exact."""
    return TOLERANCE * max(1.0, float(np.abs(predictions).max()))


@dataclass(frozen=True, eq=False)
class Fit:
    """A machine fitted to n points, and its n leave-one-out predictions."""

    alpha: Array
    """A solution of the dual. Identical points share theirs equally."""
    predictions: Array
    """p(x_k) of the full fit."""
    loo_predictions: Array
    """p(x_k) of the fit without point k."""
    certificate: Array
    """A bound on each leave-one-out prediction's distance from the exact one."""
    norm_squared: float
    """‖p‖²"""
    distance: float
    """A bound on ‖p − p*‖, the full fit's distance from the exact one."""

    _y: Array = field(repr=False)
    _loss: Loss = field(repr=False)
    _last_fold: Callable[[], Array] = field(repr=False)
    _expected_error: Callable[[Array, float], float] = field(repr=False)

    @cached_property
    def train_error(self) -> float:
        return float(self._loss.value(self.predictions, self._y).mean())

    @cached_property
    def loo_error(self) -> float:
        return float(self._loss.value(self.loo_predictions, self._y).mean())

    @cached_property
    def last_fold_alpha(self) -> Array:
        """α of the fit without the last point, whose own entry is 0."""
        return self._last_fold()

    def expected_loo_error(self, target: Array, variance: float) -> float:
        """The mean of `loo_error` over y = target + noise of this variance, for the squared loss."""
        if self._loss.half_curvatures(0) != (1, 1):
            raise ValueError(f"The noise can be integrated out for squared loss only, not {self._loss.name}.")
        return self._expected_error(target, variance)
