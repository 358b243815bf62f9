"""What a study will cost, from a short pilot in this process."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import psutil
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from oneout.layout import POPULATION
from oneout.study import Study
from oneout.sweep.backlog import SHORTEST_TASK
from oneout.sweep.resources import WORKER_BYTES, Need, admitted, cells_per_task
from oneout.sweep.run import memory_needs
from oneout.sweep.tasks import DrawTask, FactsTask, Known

_BUDGET = 40.0  # seconds of pilot, after which larger n are extrapolated
_MOST_CELLS = 24  # tried at one n


@dataclass(frozen=True)
class Row:
    n: int
    cells: int
    draws: int
    seconds: float  # on one core
    memory: int  # of a worker
    disk: float
    measured: bool


@dataclass(frozen=True)
class Plan:
    rows: list[Row]
    workers: int
    seconds: float  # from start to end
    failures: list[str]


@dataclass(frozen=True)
class _Pace:
    """For one cell."""

    facts: float
    fit: float
    bytes: float


def _pilot(study: Study, cells: list[tuple[str, str]], seconds: float, failures: set[str]) -> _Pace:
    keys, chosen = list(study.bounds), defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(cells))[:_MOST_CELLS]:
        chosen[cells[index][0]].append(cells[index][1])
    paces, weights = [], []
    for sample, names in chosen.items():
        started = time.perf_counter()
        facts = FactsTask(sample, {cell: [POPULATION, *keys] for cell in sorted(names)}).compute(study)
        finding = time.perf_counter() - started
        failures |= (
            lost := {
                entry["failed"] for cell in facts.values() for entry in cell.values() if "failed" in entry
            }
        )
        if lost:
            continue
        known = {cell: Known.of(facts[cell], keys) for cell in sorted(names)}
        first, count, deadline = 0, 1, time.perf_counter() + seconds / len(chosen)
        while True:  # only the last and longest round counts
            started = time.perf_counter()
            block = DrawTask(sample, known, np.arange(first, first + count)).compute(study)
            spent = time.perf_counter() - started
            if time.perf_counter() + spent > deadline:
                break
            first, count = first + count, 3 * count
        failures |= set(block.failures.values())
        stored = 8 * np.count_nonzero(np.nan_to_num(block.values))  # NaN and zeros compress to nothing
        paces.append(np.array([finding, spent / count, stored / count]) / len(names))
        weights.append(len(names))
    return _Pace(*np.average(paces, axis=0, weights=weights)) if paces else _Pace(0.0, 0.0, 0.0)


def plan(study: Study, workers: int | None = None) -> Plan:
    # The driver has loaded by now what each worker will load after it.
    start_up = 2.5 * (time.time() - psutil.Process().create_time())
    layout, (memory, _) = study.layout, memory_needs(study)
    rows: list[Row] = []
    paces: list[tuple[int, _Pace]] = []
    failures: set[str] = set()
    by_n: dict[int, list[tuple[str, str]]] = defaultdict(list)
    for sample, names in layout.cells.items():
        by_n[layout.sizes[sample]] += [(sample, cell) for cell in names]
    with admitted(0):
        if study.sizes[0] <= 512:  # load the compiled code first
            _pilot(study, by_n[study.sizes[0]], 0, failures)
        deadline = time.perf_counter() + _BUDGET
        for n, cells in by_n.items():
            pace = _extrapolated(paces, n) if paces else None
            tried = min(len(cells), _MOST_CELLS)
            need = WORKER_BYTES + max(memory[sample] for sample, _ in cells)
            if pace is None:
                Need(need - WORKER_BYTES, n).check(MEMORY_LIMIT, "this machine, which runs the pilot, has")
            if measured := pace is None or (
                need < MEMORY_LIMIT and time.perf_counter() + pace.fit * tried < deadline
            ):
                paces.append((n, pace := _pilot(study, cells, 1.0, failures)))
            assert pace is not None
            draws = layout.draws[cells[0][0]]
            seconds = len(cells) * (pace.facts + draws * pace.fit)
            parts = math.ceil(len(cells) / cells_per_task(n)) * 3 + min(
                seconds / SHORTEST_TASK, len(cells) * draws, 2000
            )
            disk = len(cells) * (draws * pace.bytes + 8000) + 12_000 * parts
            rows.append(Row(n, len(cells), draws, seconds, need, disk, measured))
    workers = workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // max(row.memory for row in rows)))
    return Plan(rows, workers, start_up + sum(row.seconds for row in rows) / workers, sorted(failures))


def _extrapolated(paces: list[tuple[int, _Pace]], n: int) -> _Pace:
    """Along the last measured power of n, kept between linear and cubic."""
    (before, slower), (last, pace) = paces[max(len(paces) - 2, 0)], paces[-1]
    power = (
        math.log(pace.fit / slower.fit, last / before) if before < last and pace.fit and slower.fit else 2.5
    )
    return replace(pace, fit=pace.fit * (n / last) ** min(max(power, 1), 3))
