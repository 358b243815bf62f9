"""The [grid] table less n: which machines are fitted to each sample."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from oneout.errors import suggest
from oneout.experiment.estimators import ESTIMATORS, Estimator, Scale
from oneout.model.losses import LOSSES, Loss, make_loss
from oneout.problems import Problem
from oneout.spelling import is_reference, spelled
from oneout.study.keys import Grid, Invalid, at_key, listed
from oneout.study.plugins import Files


@dataclass(frozen=True)
class Machine:
    loss: Loss
    scale: Scale


class Place(NamedTuple):
    """Where a machine stands in the grid."""

    position: tuple[int, int, int]  # on loss, s and the estimator's axis
    epsilon: int
    key: str


@dataclass(frozen=True)
class _Kind:
    loss: type[Loss]
    identity: str
    stored_as: str


def _find_loss(name: str, files: Files) -> _Kind:
    if not is_reference(name):
        if spelled(name) not in LOSSES:
            raise ValueError(f"{name!r} is unknown. {suggest(spelled(name), LOSSES)}")
        return _Kind(LOSSES[spelled(name)], spelled(name), spelled(name))
    plugin = files.plugin(name)
    loss = plugin.made()
    if not (isinstance(loss, type) and issubclass(loss, Loss)):
        raise ValueError(f"{name} must be a subclass of oneout.Loss")
    if getattr(loss, "task", None) not in ("regression", "classification"):
        raise ValueError(f'{name} needs `task`, "regression" or "classification"')
    if not isinstance(getattr(loss, "name", None), str) or loss.name in LOSSES:
        raise ValueError(f"{name} needs a `name` of its own")
    return _Kind(loss, plugin.identity, plugin.stored_as)


def _find_estimator(table: Mapping[str, Any]) -> Estimator:
    match [estimator for axis, estimator in ESTIMATORS.items() if axis in table]:
        case [estimator]:
            return estimator
    raise Invalid("grid.c_n", "give either c_n, or radius for the second paper's estimator")


class Machines:
    def __init__(self, grid: Grid, table: Mapping[str, Any], files: Files) -> None:
        self.estimator = _find_estimator(table)
        self.key = f"grid.{self.estimator.axis}"  # to blame for a scale
        with at_key("grid.loss"):
            self.kinds = list(dict.fromkeys(_find_loss(name, files) for name in grid.loss))
            if len({kind.loss.name for kind in self.kinds}) < len(self.kinds):
                raise ValueError("two different losses have the same `name`; rename one")
        with at_key(self.key):
            self.scales = self.estimator.scales(listed(table[self.estimator.axis]))
            if not self.scales:
                raise ValueError("is empty; give at least one value")
        self._free_s = sorted(set(grid.s))
        self.exponents = sorted({s for kind in self.kinds for s in self._exponents(kind)})
        self.epsilons = sorted({epsilon + 0.0 for epsilon in grid.epsilon})

    def _exponents(self, kind: _Kind) -> list[float]:
        return self._free_s if kind.loss.own_s is None else [float(kind.loss.own_s)]

    def place(self, problems: Callable[[], list[Problem]]) -> tuple[dict[str, Machine], list[Place]]:
        """The machines by key, and their places. A loss that takes no ε is one machine, shown at every ε."""
        losses = {
            (i, self.exponents.index(s), e): make_loss(kind.loss, s, epsilon * kind.loss.takes_epsilon)
            for (i, kind), (e, epsilon) in product(enumerate(self.kinds), enumerate(self.epsilons))
            for s in self._exponents(kind)
        }
        machines, places = {}, []
        for k, scale in enumerate(self.scales):
            with at_key(self.key):
                admitted = set(self.estimator.losses_at(scale, list(losses.values()), problems))
            for (i, j, e), loss in losses.items():
                if loss in admitted:
                    key = f"{self.kinds[i].identity} s={loss.s!r} epsilon={loss.epsilon!r} "
                    key += f"{self.estimator.axis}={scale.key}"
                    machines[key] = Machine(loss, scale)
                    places.append(Place((i, j, k), e, key))
        return machines, places

    def values(self, sizes: list[int], machines: dict[str, Machine]) -> list[list[list[float]]]:
        """[s][scale][n], NaN where no machine uses it; nothing if the scales' labels are their values."""
        if self.estimator.coordinate == self.estimator.axis:
            return []
        used = {(machine.loss.s, machine.scale) for machine in machines.values()}

        def value(s: float, scale: Scale, n: int) -> float:
            if (s, scale) not in used:
                return math.nan
            if (found := scale.value(n=n, s=s)) <= 0:
                where = f"{scale.label!r} is {found:g} at n = {n}, s = {s:g}"
                raise ValueError(f"{where}; {self.estimator.axis} must be positive")
            return found

        with at_key(self.key):
            return [[[value(s, scale, n) for n in sizes] for scale in self.scales] for s in self.exponents]
