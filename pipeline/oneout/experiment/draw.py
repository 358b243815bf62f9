"""One sample with its fit: what a quantity sees, and what `replay` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from oneout.arrays import Array
from oneout.errors import Refused
from oneout.experiment.cell import Cell
from oneout.experiment.training import TrainingSet
from oneout.model.losses import Loss


@dataclass(eq=False, repr=False)
class Draw:
    """A training set and the machine fitted to it. Nothing is computed before it is asked for."""

    cell: Cell
    training: TrainingSet
    on_path: Callable[[], Any] | None = None  # gives the fit, where it is found with those of other cells

    def __repr__(self) -> str:
        return f"<draw of {self.n} points: {self.loss.name}, {self.cell.estimator.axis} = {self.c:g}>"

    @property
    def n(self) -> int:
        """The number of points."""
        return self.cell.n

    @property
    def c(self) -> float:
        """The value of c_n, or the radius."""
        return self.cell.scale

    @property
    def loss(self) -> Loss:
        """The loss, with its `value(p, y)`."""
        return self.cell.loss

    @cached_property
    def x(self) -> Array:
        """The inputs, of shape (n, dimension)."""
        return self._guarded(self.training.sample.x)

    @cached_property
    def y(self) -> Array:
        """The targets, or the labels ±1."""
        return self._guarded(self.training.outputs(self.loss))

    def _guarded(self, values: Array) -> Array:
        """Read-only, since other cells and quantities share the sample."""
        view = values.view()
        view.flags.writeable = False
        return view

    @cached_property
    def gram(self) -> Array:
        """The n × n matrix K(x_i, x_j)."""
        return self.cell.estimator.gram(self.training)

    @cached_property
    def fit(self) -> Any:
        """What `leave_one_out` returns; in a `radius` study, the minimiser in the ball."""
        fit = self.on_path() if self.on_path else self.cell.estimator.fit(self.training, [self.cell])[0]
        if isinstance(fit, Exception):
            raise fit
        return fit

    @cached_property
    def risk(self) -> float:
        """The fit's true risk."""
        return float(self.cell.estimator.batch(self.cell, [self]).risks.risk[0])

    @cached_property
    def _predictor(self) -> Callable[[Array], Array]:
        return self.cell.estimator.predictor(self)

    def predict(self, x: ArrayLike) -> Array:
        """The fit's values at points of shape (count, dimension). On a line, a flat array will do."""
        points, dimension = np.array(x, float), self.x.shape[1]
        if points.ndim < 2 and dimension in (1, points.size):
            points = points.reshape(-1, dimension)
        if points.shape[1:] != (dimension,):
            raise Refused(f"predict needs points of shape (count, {dimension}), not {points.shape}.")
        return self._predictor(points) if len(points) else np.empty(0)

    def refit(self, rows: ArrayLike | slice) -> "Draw":
        """The draw with the machine fitted to these rows alone, at the same weight c/n.

        `rows` are indices, which may repeat, a mask or a slice.
        """
        try:
            chosen = np.arange(self.n)[rows if isinstance(rows, slice) else np.asarray(rows)]
        except IndexError as error:
            raise Refused(f"refit needs indices or a mask of the draw's {self.n} rows: {error}.") from None
        if chosen.ndim != 1 or not len(chosen):
            raise Refused("refit needs a flat list of at least one row.")
        scale = self.cell.estimator.scale_on(len(chosen), self.cell)
        return Draw(replace(self.cell, n=len(chosen), scale=scale), self.training.take(chosen))


@dataclass(eq=False, repr=False)
class Lent(Draw):
    """A draw as one of the user's quantities gets it. What that writes into `fit` or `gram` stays its own."""

    original: Draw = field(kw_only=True)

    @cached_property
    def fit(self) -> Any:
        fit = self.original.fit
        values = {each.name: getattr(fit, each.name) for each in fields(fit)}
        return replace(fit, **{name: v.copy() for name, v in values.items() if isinstance(v, np.ndarray)})

    @cached_property
    def risk(self) -> float:
        return self.original.risk

    def predict(self, x: ArrayLike) -> Array:
        return self.original.predict(x)
