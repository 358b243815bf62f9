"""A checked study: its grid, and the problem, machine and bounds of each cell."""

import hashlib
import json
import math
from collections.abc import Iterator
from functools import cached_property
from itertools import filterfalse, product
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from oneout.errors import suggest
from oneout.formula import Formula
from oneout.layout import QUANTITIES, Layout, Slot
from oneout.model.losses import is_built_in
from oneout.problems import Problem
from oneout.study import keys
from oneout.study.family import Family
from oneout.study.identity import Identity, stream_fingerprint
from oneout.study.keys import Grid, Invalid, Top, at_key, known_keys, spelled, validated
from oneout.study.machines import Machines
from oneout.study.plugins import Files, is_reference, made
from oneout.theory import BOUNDS, Bound, Setting


class Study:
    def __init__(self, table: dict[str, Any], name: str, base: Path, origin: str) -> None:
        self.name, self.origin, self.files = name, origin, Files(base)
        self._table = known_keys(table, Top.model_fields, "")
        self.top = validated(Top, self._table, "")
        self._grid_table = known_keys(self.top.grid, Grid.model_fields, "grid.")
        grid = validated(Grid, self._grid_table, "grid.")
        self.family = Family(self.top.problem, self.files)
        self._machines = Machines(grid, self.files)
        self.sizes = sorted(set(grid.n))
        self.in_ball = grid.radius is not None
        self._draws = self._count_draws()
        self._check_size()
        self.machines, self._places = self._machines.place()
        self._c_values = self._machines.c_values(self.sizes, self.machines)
        self._stored_bounds: list[str] = []
        with at_key("bounds"):
            self.bounds = dict(self._find_bounds())
            if len({bound.name for bound in self.bounds.values()}) < len(self.bounds):
                raise ValueError("two different bounds have the same name; rename one")
        variants = product(*(range(len(self.family.choices[key])) for key in self.family.swept))
        self.samples = {
            self._sample_key(variant, n): (variant, n) for variant in variants for n in self.sizes
        }

    def _count_draws(self) -> dict[int, int]:
        with at_key("draws"):
            if isinstance(self.top.draws, float) and not self.top.draws.is_integer():
                raise ValueError(f"must be a whole number or a formula in n, not {self.top.draws}")
            formula = Formula.parse(self.top.draws, ("n",))
            draws = {n: formula.count(n) for n in self.sizes}
            if max(draws.values()) > keys.MAX_DRAWS:
                raise ValueError(
                    f"{max(draws.values()):,} is past the limit of {keys.MAX_DRAWS:,} for a cell"
                )
        return draws

    def _check_size(self) -> None:
        cells = math.prod(len(labels) for _, labels in self._axes)
        if cells > keys.MAX_CELLS:
            raise Invalid(
                "grid", f"has {cells:,} points, past the limit of {keys.MAX_CELLS:,}; split the study"
            )
        if (fits := cells // len(self.sizes) * sum(self._draws.values())) > keys.MAX_FITS:
            raise Invalid(
                "draws", f"the study has {fits:,} fits, past the limit of {keys.MAX_FITS:,}; split it"
            )
        if self.top.leave_two_out and self.sizes[-1] > keys.MAX_N_LEAVE_TWO_OUT:
            raise Invalid(
                "leave_two_out",
                f"costs n² folds a draw, and is limited to n ≤ {keys.MAX_N_LEAVE_TWO_OUT}; lower grid.n",
            )

    def _find_bounds(self) -> Iterator[tuple[str, Bound]]:
        """Each bound under its key in the store, which holds all that its values depend on."""
        for entry in self.top.bounds:
            source, name = "", spelled(entry)
            if is_reference(entry):
                plugin = self.files.plugin(entry)
                source, name = f"({plugin.identity})", plugin.stored_as
                found = keys.listed(made(plugin.value))
                if not all(isinstance(bound, Bound) and bound.name not in BOUNDS for bound in found):
                    raise ValueError(f"{entry} must be a oneout.Bound, or a list of them, under a new name")
            elif name == "default":
                found = [b for b in BOUNDS.values() if b.in_ball == self.in_ball]
                found = [b for b in found if self.top.leave_two_out or not b.leave_two_out]
            elif name in BOUNDS:
                found = [BOUNDS[name]]
            else:
                raise ValueError(f"{entry!r} is unknown. {suggest(name, BOUNDS)}")
            self._stored_bounds.append(name)
            for bound in found:
                if bound.leave_two_out and not self.top.leave_two_out:
                    raise ValueError(f"{bound.name} needs leave-two-out fits; set leave_two_out = true")
                for side in (bound.left, bound.right):
                    if isinstance(side, str) and side not in QUANTITIES:
                        raise ValueError(f"{bound.name} names {side!r}. {suggest(side, QUANTITIES)}")
                option = "confidence" if bound.kind == "probability" else bound.option
                yield (
                    f"{bound.name}{source}" + (f"[{option}={getattr(self.top, option)}]" if option else ""),
                    bound,
                )

    def _sample_key(self, variant: tuple[int, ...], n: int) -> str:
        content = json.dumps(
            [self.top.seed, self.family.identity, self.family.departures(variant)], sort_keys=True
        )
        return f"n{n}-{hashlib.sha256(content.encode()).hexdigest()[:16]}"

    def problem(self, sample: str) -> Problem:
        return self.family.problem(*self.samples[sample])

    def setting(self, sample: str, cell: str) -> Setting:
        machine, n = self.machines[cell], self.samples[sample][1]
        c = machine.c_n(n=n, s=machine.loss.s) if machine.c_n else math.nan
        return Setting(
            self.problem(sample), machine.loss, n, c, machine.radius, self.top.clip, self.top.confidence
        )

    def check_problems(self) -> list[str]:
        """Build each problem, refuse one that cannot serve the grid, and give what the user should know."""
        notices: dict[str, None] = {}
        losses = dict.fromkeys(machine.loss for machine in self.machines.values())
        hard = any(formula.canonical == "inf" for formula in self._machines.formulas)
        for sample in self.samples:
            problem = self.problem(sample)
            with at_key("problem"):
                for task in sorted({loss.task for loss in losses}):
                    problem.check(task)
            with at_key("grid.loss"):
                for loss in filterfalse(is_built_in, losses):
                    problem.check_risks(loss)
            if hard and not problem.separable:
                raise Invalid(
                    "grid.c_n",
                    '"inf" needs a separable problem, and this one is not known to be. Use a finite c_n '
                    'or, on a synthetic problem with its target in H, labels = "sign" with no flips',
                )
            if self.in_ball and not problem.knows_population:
                raise Invalid("grid.radius", "needs a problem that supplies its population")
            notices |= dict.fromkeys(problem.notices)
        if "s" in self._grid_table and all(kind.loss.own_s for kind in self._machines.kinds):
            notices["grid.s is not used: only hinge and epsilon_insensitive take any exponent."] = None
        if any(self._machines.epsilons) and not any(kind.loss.takes_epsilon for kind in self._machines.kinds):
            notices["grid.epsilon is not used: only epsilon_insensitive takes it."] = None
        return list(notices)

    @property
    def _sweeps_epsilon(self) -> bool:
        return isinstance(self._grid_table.get("epsilon"), list)

    @cached_property
    def _axes(self) -> list[tuple[str, list[Any]]]:
        return [
            ("loss", [kind.loss.name for kind in self._machines.kinds]),
            ("s", self._machines.exponents),
            self._machines.scales,
            ("n", self.sizes),
            *([("epsilon", self._machines.epsilons)] if self._sweeps_epsilon else []),
            *((key, self.family.labels(key)) for key in self.family.swept),
        ]

    @property
    def identity(self) -> Identity:
        return {
            "seed": self.top.seed,
            "problem": self.family.identity,
            "parameters": {
                key: [c.identity for c in choices] for key, choices in self.family.choices.items()
            },
            "defaults": self.family.defaults,
            "swept": self.family.swept,
            "files": self.files.digests,
            "stream": stream_fingerprint(),
            "numpy": np.__version__,
        }

    @cached_property
    def toml(self) -> str:
        """The study as a run folder keeps it, with references to the copies of its files."""
        table = self._table | ({"bounds": self._stored_bounds} if "bounds" in self._table else {})
        grid = self._grid_table | {"loss": [kind.stored_as for kind in self._machines.kinds]}
        return tomli_w.dumps(table | {"problem": self.family.table(), "grid": grid})

    @cached_property
    def layout(self) -> Layout:
        slots = [
            Slot((*position, self.sizes.index(n), *[e] * self._sweeps_epsilon, *variant), sample, cell)
            for sample, (variant, n) in self.samples.items()
            for position, e, cell in self._places
        ]
        return Layout(
            name=self.name,
            axes=self._axes,
            c_values=self._c_values,
            slots=slots,
            sizes={sample: n for sample, (_, n) in self.samples.items()},
            draws={sample: self._draws[n] for sample, (_, n) in self.samples.items()},
            bounds=[(bound.name, key) for key, bound in self.bounds.items()],
            identity=self.identity,
            study=self.toml,
        )
