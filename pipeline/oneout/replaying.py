"""One draw of a stored run, made again in this process."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

from threadpoolctl import threadpool_limits

from oneout.arrays import Array
from oneout.errors import Refused, suggest
from oneout.facts import bound_facts, population_facts
from oneout.formula import Formula
from oneout.layout import Layout
from oneout.measure import Request, TestedDraw, fit_in_ball, measure
from oneout.solver import Fit
from oneout.store import RunFolder
from oneout.study import stored_study
from oneout.study.identity import differences
from oneout.study.keys import spelled
from oneout.theory import Setting
from oneout.theory.fits import certified


@dataclass(frozen=True)
class BallFit:
    """The empirical minimiser of a `radius` study."""

    coefficients: Array  # on the problem's explicit features
    predictions: Array
    train_error: float


@dataclass(frozen=True, repr=False)
class Replay:
    """A training set. `gram`, `fit` and `measurements` are lazy, and raise what the run met."""

    _draw: TestedDraw
    _setting: Setting
    _request: Callable[[], Request]

    @property
    def x(self) -> Array:
        return self._draw.sample.x

    @property
    def y(self) -> Array:
        return self._draw.outputs(self._setting.loss)

    @cached_property
    def gram(self) -> Array:
        if self._setting.radius is not None:
            return self._draw.features @ self._draw.features.T
        return self._setting.problem.full_kernel(self.x, self.x)

    @cached_property
    def fit(self) -> Fit | BallFit:
        at = self._setting
        with threadpool_limits(1):
            if at.radius is None:
                return certified(self._draw.design, self.y, at.loss, at.c / at.n)
            w, _ = fit_in_ball(self._draw, at)
        predictions = self._draw.features @ w
        return BallFit(w, predictions, float(at.loss.value(predictions, self.y).mean()))

    @cached_property
    def measurements(self) -> dict[str, float]:
        """The draw's quantities, and the sides of its bounds under "<bound>:left" and the like."""
        with threadpool_limits(1):
            (columns,) = measure([self._draw], [self._request()])
        return {name: float(values[0]) for name, values in columns.items()}


def _index(name: str, labels: list[Any], wanted: Any) -> int:
    wanted = wanted.item() if hasattr(wanted, "item") else wanted
    if wanted in labels:
        return labels.index(wanted)
    if isinstance(labels[0], str):
        same = Formula.parse if name in ("c_n", "count") else lambda label: spelled(str(label))
        with suppress(ValueError):
            return [same(label) for label in labels].index(same(wanted))
    raise Refused(f"{name} = {wanted!r} is not in the study's grid. {suggest(str(wanted), map(str, labels))}")


def _find(layout: Layout, cell: dict[str, Any]) -> tuple[str, str]:
    axes = dict(layout.axes)
    for name in cell.keys() - axes.keys():
        raise Refused(f"The grid has no dimension {name!r}. {suggest(name, axes)}")
    fixed = {layout.dims.index(name): _index(name, axes[name], wanted) for name, wanted in cell.items()}
    slots = [slot for slot in layout.slots if all(slot.position[axis] == i for axis, i in fixed.items())]
    if not slots:
        raise Refused(f"The study has no cell with {cell}. A loss with a fixed exponent sits at its own s.")
    if len({(slot.sample, slot.cell) for slot in slots}) > 1:
        open_dims = [
            name for axis, name in enumerate(layout.dims) if len({s.position[axis] for s in slots}) > 1
        ]
        raise Refused(f"Several cells match. Also give {', '.join(open_dims)}.")
    return slots[0].sample, slots[0].cell


def replay(dir: str | os.PathLike[str], draw: int, **cell: Any) -> Replay:
    """Draw number `draw` of the cell named as in the summary; dimensions with one value may be left out.

    This runs the plug-ins that the folder holds.
    """
    folder = RunFolder(dir)
    layout = folder.layout()
    sample, key = _find(layout, cell)
    if not isinstance(draw, Real) or draw % 1 != 0 or draw < 0:
        raise Refused(f"draw must be a whole number from 0 up, not {draw!r}.")
    study = stored_study(layout.study, folder.path)
    if found := differences(layout.identity, study.identity):
        raise Refused(f"The draws of {folder.path} cannot be made again here: {'; '.join(found)}.")
    setting = study.setting(sample, key)

    def request() -> Request:
        facts = {name: bound_facts(bound, name, setting) for name, bound in study.bounds.items()}
        bounds = {
            name: (study.bounds[name], entry["constant"])
            for name, entry in facts.items()
            if "constant" in entry
        }
        return Request(setting, population_facts(setting)["reference_risk"], bounds)

    return Replay(TestedDraw.make(setting.problem, study.top.seed, setting.n, int(draw)), setting, request)
