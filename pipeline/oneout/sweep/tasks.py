"""What a worker does. It writes its own results, and only a small receipt goes back."""

import os
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np

from oneout.arrays import Indices
from oneout.errors import PLUGIN_FAULTS, Stopped, describe
from oneout.experiment.cell import Cell
from oneout.experiment.training import TrainingSet
from oneout.layout import POPULATION
from oneout.measure import Request, measure, population_of, spectrum_of
from oneout.store import RunFolder
from oneout.store.parts import Block, Facts
from oneout.store.shelf import SAMPLE
from oneout.study import Study, stored_study
from oneout.sweep.resources import admitted, batch_size

RELEASES = {"oneout": version("oneout"), "numpy": np.__version__}


@dataclass(frozen=True)
class FactsTask:
    sample: str
    keys: dict[str, list[str]]  # cell → the facts it lacks

    @property
    def size(self) -> int:
        return len(self.keys)

    def split(self) -> list["FactsTask"]:
        return [replace(self, keys={cell: keys}) for cell, keys in self.keys.items()]

    def compute(self, study: Study) -> Facts:
        return {cell: {key: self._find(study, cell, key) for key in keys} for cell, keys in self.keys.items()}

    def _find(self, study: Study, cell: str, key: str) -> dict[str, Any]:
        try:
            if cell == SAMPLE:
                return spectrum_of(study.problem(self.sample), study.estimator)
            at = _cell(study, self.sample, cell)
            return (population_of(at) if key == POPULATION else study.bounds[key].claim(at, key)).stored()
        except PLUGIN_FAULTS as error:
            return {"failed": f"in {key}: {describe(error)}"}

    def lost(self, reason: str) -> Facts:
        return {cell: {key: {"failed": reason} for key in keys} for cell, keys in self.keys.items()}


@dataclass(frozen=True)
class Known:
    """The facts of a cell that its draws use."""

    constants: dict[str, float]  # of the bounds that apply

    @classmethod
    def of(cls, facts: dict[str, Any], keys: Sequence[str]) -> "Known":
        constants = {key: facts[key]["constant"] for key in keys if "constant" in facts[key]}
        return cls(constants)


@dataclass(frozen=True)
class DrawTask:
    sample: str
    cells: dict[str, Known]
    draws: Indices
    columns: tuple[str, ...] | None = None  # those to compute, if not all

    @property
    def size(self) -> int:
        return len(self.cells) * len(self.draws)

    def split(self) -> list["DrawTask"]:
        if len(self.draws) > 1:
            return [
                replace(self, draws=draws) for draws in np.array_split(self.draws, min(len(self.draws), 16))
            ]
        return [replace(self, cells={cell: known}) for cell, known in self.cells.items()]

    def compute(self, study: Study) -> Block:
        requests = [
            study.request(_cell(study, self.sample, cell), known.constants, self.columns)
            for cell, known in self.cells.items()
        ]
        columns = tuple(dict.fromkeys(column for request in requests for column in request.columns))
        block = Block(
            tuple(self.cells),
            columns,
            self.draws,
            np.full((len(requests), len(columns), len(self.draws)), np.nan),
            {},
        )
        step, everything = batch_size(requests[0].cell), list(range(len(requests)))
        for start in range(0, len(self.draws), step):
            _fill(block, study.top.seed, requests, everything, range(len(self.draws))[start : start + step])
        return block

    def lost(self, reason: str) -> Block:
        failures = {(cell, draw): reason for cell in self.cells for draw in self.draws.tolist()}
        return Block(
            tuple(self.cells),
            ("train_error",),
            self.draws,
            np.full((len(self.cells), 1, len(self.draws)), np.nan),
            failures,
        )


Task = FactsTask | DrawTask


@lru_cache(maxsize=64)
def _cell(study: Study, sample: str, key: str) -> Cell:
    return study.cell(sample, key)


def _fill(block: Block, seed: int, requests: list[Request], rows: list[int], places: range) -> None:
    """Measure these cells on these draws. If that raises, narrow it down to the single fits at fault."""
    try:
        at = requests[0].cell
        draws = [TrainingSet.drawn(at.problem, seed, at.n, int(block.draws[place])) for place in places]
        measured = list(measure(draws, [requests[row] for row in rows]))
    except PLUGIN_FAULTS as error:
        reason = describe(error)
    else:
        for row, found in zip(rows, measured, strict=True):
            for name, values in found.columns.items():
                block.values[row, block.columns.index(name), places.start : places.stop] = values
            for (name, place), gap in found.gaps.items():
                block.gaps[block.cells[row], name, int(block.draws[places[place]])] = gap
        return
    draws = []  # free their Gram matrices
    if len(places) > 1:
        for place in places:
            _fill(block, seed, requests, rows, range(place, place + 1))
    elif len(rows) > 1:
        for row in rows:
            _fill(block, seed, requests, [row], places)
    else:
        block.failures[block.cells[rows[0]], int(block.draws[places.start])] = reason


@dataclass(frozen=True)
class Order:
    """What every task of a run is told."""

    folder: str
    token: str
    study: str  # as TOML
    releases: tuple[str, ...] = tuple(RELEASES.values())  # of the driver


@dataclass(frozen=True)
class Receipt:
    host: str
    seconds: float  # of computing, without loading and writing


@lru_cache(maxsize=2)
def _load(order: Order) -> Study:
    return stored_study(order.study, RunFolder(order.folder).path)


def objection(order: Order) -> str:
    """Why this worker cannot serve the run, or nothing."""
    host = socket.gethostname()
    if order.releases != (own := tuple(RELEASES.values())):
        return (
            f"A worker on {host} has oneout {own[0]} with NumPy {own[1]}, not {order.releases[0]} with "
            f"{order.releases[1]}. Start the workers from the same environment."
        )
    if not os.access(RunFolder(order.folder, order.token).staging, os.W_OK):
        return (
            f"A worker on {host} cannot write to the run folder {order.folder}. Workers write their own "
            "results, so put --out on a file system that all of them see at that path."
        )
    return ""


def execute(order: Order, task: Task, memory: int) -> Receipt:
    if reason := objection(order):  # it may have joined after the check at the start
        raise Stopped(reason)
    host, study = socket.gethostname(), _load(order)
    if task.sample not in study.samples:
        raise Stopped(f"A worker on {host} has another version of a plug-in module. Install the same.")
    with admitted(memory):
        started = time.perf_counter()
        content = task.compute(study)
        seconds = time.perf_counter() - started
    RunFolder(order.folder, order.token).add(task.sample, content, {"host": host, **RELEASES})
    return Receipt(host, seconds)
