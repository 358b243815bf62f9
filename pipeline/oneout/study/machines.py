"""The [grid] table less n: which machines are fitted to each sample."""

import math
from dataclasses import dataclass
from itertools import product

from oneout.errors import suggest
from oneout.formula import Formula
from oneout.model.losses import LOSSES, Loss, make_loss
from oneout.study.keys import Grid, Invalid, at_key, spelled
from oneout.study.plugins import Files, is_reference, made


@dataclass(frozen=True)
class Machine:
    loss: Loss
    c_n: Formula | None
    radius: float | None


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
    loss = made(plugin.value)
    if not (isinstance(loss, type) and issubclass(loss, Loss)):
        raise ValueError(f"{name} must be a subclass of oneout.Loss")
    if getattr(loss, "task", None) not in ("regression", "classification"):
        raise ValueError(f'{name} needs `task`, "regression" or "classification"')
    if not isinstance(getattr(loss, "name", None), str) or loss.name in LOSSES:
        raise ValueError(f"{name} needs a `name` of its own")
    return _Kind(loss, plugin.identity, plugin.stored_as)


class Machines:
    def __init__(self, grid: Grid, files: Files) -> None:
        if (grid.c_n is None) == (grid.radius is None):
            raise Invalid("grid.c_n", "give either c_n, or radius for the second paper's estimator")
        with at_key("grid.loss"):
            self.kinds = list(dict.fromkeys(_find_loss(name, files) for name in grid.loss))
            if len({kind.loss.name for kind in self.kinds}) < len(self.kinds):
                raise ValueError("two different losses have the same `name`; rename one")
        with at_key("grid.c_n"):
            self.formulas = list(dict.fromkeys(Formula.parse(entry) for entry in grid.c_n or []))
        self.radii = sorted(set(grid.radius or []))
        self._free_s = sorted(set(grid.s))
        self.exponents = sorted({s for kind in self.kinds for s in self._exponents(kind)})
        self.epsilons = sorted({epsilon + 0.0 for epsilon in grid.epsilon})

    def _exponents(self, kind: _Kind) -> list[float]:
        return self._free_s if kind.loss.own_s is None else [float(kind.loss.own_s)]

    @property
    def scales(self) -> tuple[str, list]:
        return ("radius", self.radii) if self.radii else ("c_n", [formula.label for formula in self.formulas])

    def place(self) -> tuple[dict[str, Machine], list[tuple[tuple[int, int, int], int, str]]]:
        """The machines by key, and their places: (position on loss, s and scale; position on ε; key).

        A loss that takes no ε is one machine, shown at every ε.
        """
        machines, places = {}, []
        scales: list[tuple[Formula | None, float | None]] = [(formula, None) for formula in self.formulas]
        scales += [(None, radius) for radius in self.radii]
        combinations = product(enumerate(self.kinds), enumerate(scales), enumerate(self.epsilons))
        for (i, kind), (k, (c_n, radius)), (e, epsilon) in combinations:
            if c_n and c_n.canonical == "inf" and not kind.loss.has_hard_margin:
                continue
            for s in self._exponents(kind):
                loss = make_loss(kind.loss, s, epsilon if kind.loss.takes_epsilon else 0.0)
                if radius and loss.half_curvatures(0) is None:
                    raise Invalid("grid.loss", f"a radius grid takes squared and logistic, not {loss.name}")
                scale = f"c_n={c_n.canonical}" if c_n else f"radius={radius!r}"
                key = f"{kind.identity} s={loss.s!r} epsilon={loss.epsilon!r} {scale}"
                machines[key] = Machine(loss, c_n, radius)
                places.append(((i, self.exponents.index(s), k), e, key))
        if len({position[2] for position, _, _ in places}) < len(scales):
            raise Invalid("grid.c_n", '"inf" is the hard-margin machine; add hinge to grid.loss')
        return machines, places

    def c_values(self, sizes: list[int], machines: dict[str, Machine]) -> list[list[list[float]]]:
        """[s][c_n][n]; NaN where no machine uses the formula."""
        used = {(machine.loss.s, machine.c_n) for machine in machines.values()}

        def value(s: float, formula: Formula, n: int) -> float:
            if (s, formula) not in used:
                return math.nan
            if (c := formula(n=n, s=s)) <= 0:
                raise ValueError(f"{formula.label!r} is {c:g} at n = {n}, s = {s:g}; c_n must be positive")
            return c

        with at_key("grid.c_n"):
            return [
                [[value(s, f, n) for n in sizes] for f in self.formulas]
                for s in self.exponents
                if self.formulas
            ]
