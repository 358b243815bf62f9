"""Kernel machines for scikit-learn, whose weight C = c_n/n is chosen by exact leave-one-out."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, softmax

from oneout.arrays import Array
from oneout.errors import NotCertified, Refused, suggest
from oneout.model.kernels import KERNELS, Kernel, WithIntercept, make_kernel
from oneout.model.losses import Loss, make_loss
from oneout.solver import Design, Fit, solve

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import FitFailedWarning
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "oneout.sklearn needs scikit-learn 1.6 or later. Install oneout with its extra: 'oneout[sklearn]'."
    ) from error

__all__ = ["KernelClassifierCV", "KernelRegressorCV"]

_DECADES = 3  # of the default grid, on either side of the C at which one point's loss and penalty balance
_DIRECT_ENTRIES = 1 << 25  # kernel values that take less time than finding a fast form of the Gram matrix


class _KernelMachineCV(BaseEstimator):
    """One machine for each column of targets, all at the same C."""

    def __init__(
        self,
        loss: str | type[Loss],
        *,
        s: float | None,
        epsilon: float,
        kernel: str | Callable[[Array, Array], Array],
        bandwidth: float | None,
        intercept: bool,
        Cs: int | ArrayLike,
    ) -> None:
        self.loss = loss
        self.s = s
        self.epsilon = epsilon
        self.kernel = kernel
        self.bandwidth = bandwidth
        self.intercept = intercept
        self.Cs = Cs

    def _make_loss(self) -> Loss:
        if not (isinstance(self.loss, str) or (isinstance(self.loss, type) and issubclass(self.loss, Loss))):
            raise Refused(f"loss must be a name or a subclass of oneout.Loss, not {self.loss!r}.")
        if not isinstance(self.s, Real | None) or not isinstance(self.epsilon, Real):
            raise Refused(f"s and epsilon must be numbers, not {self.s!r} and {self.epsilon!r}.")
        return make_loss(self.loss, self.s, self.epsilon)

    def _choose_bandwidth(self, x: Array) -> float:
        if self.bandwidth is None:
            return 1.0 if self.kernel == "linear" else math.sqrt(x.var(axis=0).sum()) or 1.0
        if not (isinstance(self.bandwidth, Real) and 0 < self.bandwidth < math.inf):
            raise Refused(f"bandwidth must be a positive number or None, not {self.bandwidth!r}.")
        return float(self.bandwidth)

    def _make_kernel(self, bandwidth: float) -> Kernel:
        if not callable(self.kernel) and self.kernel not in list(KERNELS):
            raise Refused(f"Unknown kernel {self.kernel!r}. {suggest(str(self.kernel), KERNELS)}")
        kernel = make_kernel(self.kernel, bandwidth)
        return WithIntercept(kernel) if self.intercept else kernel

    def _grid(self, diagonal: Array, targets: Array, loss: Loss) -> Array:
        if isinstance(self.Cs, Integral) and self.Cs > 1:
            # Multiplying y by t and K by k leaves the machine as it is if C is multiplied by t^(2−s)/k.
            size = math.sqrt(np.mean(targets**2)) or 1.0
            centre = size ** (2 - loss.s) / (float(diagonal.mean()) or 1.0)
            return centre * np.logspace(-_DECADES, _DECADES, int(self.Cs))
        grid = np.atleast_1d(self.Cs)
        if grid.ndim > 1 or not grid.size or grid.dtype.kind not in "iuf" or not (grid > 0).all():
            raise Refused(f"Cs must be a list of positive numbers, or how many to try, not {self.Cs!r}.")
        return grid.astype(float)

    def _fit(self, x: Array, targets: Array, loss: Loss) -> Self:
        """`targets` has shape (n,), or (n, k) for k machines."""
        bandwidth = self._choose_bandwidth(x)
        kernel = self._make_kernel(bandwidth)
        kernel.check(x)
        design, grid = Design.from_kernel(kernel, x), self._grid(kernel.diagonal(x), targets, loss)
        paths = [solve(design, column, loss, grid.tolist()) for column in targets.reshape(len(x), -1).T]
        errors = np.mean(
            [
                [math.nan if isinstance(fit, NotCertified) else fit.loo_error for fit in path]
                for path in paths
            ],
            axis=0,
        )
        if failure := next((fit for path in paths for fit in path if isinstance(fit, NotCertified)), None):
            if np.isnan(errors).all():
                raise failure
            skipped = ", ".join(f"{weight:g}" for weight in grid[np.isnan(errors)])
            warnings.warn(f"C = {skipped} was left out. {failure}", FitFailedWarning, stacklevel=3)
        best = int(np.nanargmin(errors))
        fits = [fit for path in paths if not isinstance(fit := path[best], NotCertified)]

        self.bandwidth_, self.Cs_, self.C_, self.loo_errors_ = bandwidth, grid, float(grid[best]), errors
        self.loo_predictions_ = np.column_stack([fit.loo_predictions for fit in fits]).reshape(targets.shape)
        self._keep(kernel, x, fits)
        return self

    def _keep(self, kernel: Kernel, x: Array, fits: list[Fit]) -> None:
        """Keep each p = Σ α_i K(x_i, ·): as weights if the kernel has features, else by its nonzero terms."""
        if (features := kernel.features(x)) is not None:
            # The solver's own weights, where it has them, are free of the cancellation in the sum.
            weights = [features.T @ fit.alpha if fit.primal is None else fit.primal for fit in fits]
            self._centres, coefficients = None, np.column_stack(weights)
        else:
            alpha = np.column_stack([fit.alpha for fit in fits])
            self._centres, coefficients = x[support := alpha.any(axis=1)], alpha[support]
        self._kernel, self._coefficients = kernel, coefficients[:, 0] if len(fits) == 1 else coefficients

    def _evaluate(self, X: ArrayLike) -> Array:
        check_is_fitted(self, "C_")
        x = validate_data(self, X, dtype=float, reset=False)
        if self._centres is None:
            return np.asarray(self._kernel.features(x)) @ self._coefficients
        if len(x) * len(self._centres) <= _DIRECT_ENTRIES:
            return self._kernel(x, self._centres) @ self._coefficients
        return Design.from_kernel(self._kernel, self._centres).at(x)(self._coefficients)


class KernelRegressorCV(RegressorMixin, _KernelMachineCV):
    """Minimises (C/s) Σ L(p(x_i), y_i) + ½‖p‖², at the C with the lowest exact leave-one-out error.

    `loss`, `s` and `epsilon` are as in a study. `kernel` is a name, or a function (a, b) → matrix.
    `bandwidth` defaults to the root mean square distance from the centre, and to 1 for `linear`.
    `intercept` adds 1 to the kernel. `Cs` lists the values of C = c_n/n to try, or says how many to spread
    over six decades that follow the scale of the kernel and of y.

    After `fit`, `C_` is the best of `Cs_`, `loo_errors_` holds the mean held-out loss at each of them, and
    `loo_predictions_` the held-out predictions at `C_`. `bandwidth_` is the bandwidth that was used.
    """

    def __init__(
        self,
        loss: str | type[Loss] = "squared",
        *,
        s: float | None = None,
        epsilon: float = 0.0,
        kernel: str | Callable[[Array, Array], Array] = "gaussian",
        bandwidth: float | None = None,
        intercept: bool = True,
        Cs: int | ArrayLike = 13,
    ) -> None:
        super().__init__(
            loss, s=s, epsilon=epsilon, kernel=kernel, bandwidth=bandwidth, intercept=intercept, Cs=Cs
        )

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the machine and all its folds at every C, and keep the best."""
        loss = self._make_loss()
        if loss.task != "regression":
            raise Refused(f"The loss {loss.name} is for class labels. Use KernelClassifierCV.")
        x, targets = validate_data(self, X, y, dtype=float, y_numeric=True, ensure_min_samples=2)
        return self._fit(x, targets.astype(float), loss)

    def predict(self, X: ArrayLike) -> Array:
        """p(x) for each row."""
        return self._evaluate(X)


def _is_logistic(estimator: Any) -> bool:
    if estimator._make_loss().name != "logistic":
        raise AttributeError("Only loss='logistic' gives probabilities.")
    return True


class KernelClassifierCV(ClassifierMixin, _KernelMachineCV):
    """The machine of `KernelRegressorCV` on labels ±1, where +1 stands for `classes_[1]`.

    More than two classes get one machine each, against the rest. They share the C at which their mean
    leave-one-out loss is lowest, and `loo_predictions_` has a column for each. Any loss may be used.
    """

    def __init__(
        self,
        loss: str | type[Loss] = "logistic",
        *,
        s: float | None = None,
        epsilon: float = 0.0,
        kernel: str | Callable[[Array, Array], Array] = "gaussian",
        bandwidth: float | None = None,
        intercept: bool = True,
        Cs: int | ArrayLike = 13,
    ) -> None:
        super().__init__(
            loss, s=s, epsilon=epsilon, kernel=kernel, bandwidth=bandwidth, intercept=intercept, Cs=Cs
        )

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the machines and all their folds at every C, and keep the best."""
        loss = self._make_loss()
        x, labels = validate_data(self, X, y, dtype=float, ensure_min_samples=2)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise Refused("y holds only one class, and a classifier needs at least two.")
        signs = np.where(codes[:, None] == np.arange(len(self.classes_)), 1.0, -1.0)
        return self._fit(x, signs[:, 1] if len(self.classes_) == 2 else signs, loss)

    def decision_function(self, X: ArrayLike) -> Array:
        """p(x) for each row: of shape (rows,) for two classes, and otherwise (rows, classes)."""
        return self._evaluate(X)

    def _scores(self, X: ArrayLike) -> Array:
        scores = self._evaluate(X)
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The class with the highest p(x) for each row."""
        highest = self._scores(X).argmax(axis=1)
        return self.classes_[highest]

    @available_if(_is_logistic)
    def predict_proba(self, X: ArrayLike) -> Array:
        """sigmoid(p(x)) for each of `classes_`, scaled to add up to 1. Only for the logistic loss."""
        return softmax(log_expit(self._scores(X)), axis=1)
