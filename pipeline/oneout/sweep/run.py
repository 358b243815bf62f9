"""Run, resume and extend are one thing: find what is missing, compute it, and summarise."""

import os
import platform
import socket
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any

import xarray as xr
from distributed import Client

from oneout.analysis.opening import refresh_summary
from oneout.errors import Refused, Stopped
from oneout.layout import Layout
from oneout.store import RunFolder
from oneout.store.packing import mend, pack_all
from oneout.study import Source, Study, blaming, load_study
from oneout.study.identity import combined, differences
from oneout.sweep import clusters
from oneout.sweep.backlog import Backlog, missing_draws, missing_facts
from oneout.sweep.dispatch import Dispatcher, Ticket
from oneout.sweep.resources import draw_bytes
from oneout.sweep.tasks import DrawTask, FactsTask, Order, Receipt, Task

_PACKAGES = ("oneout", "numpy", "scipy", "numba", "distributed", "xarray", "zarr")


class Watcher:
    """Is told how a run goes. This one keeps quiet."""

    def say(self, message: str) -> None:
        pass

    def progress(self, stage: str, done: int, total: int, seconds_left: float | None) -> None:
        pass


def memory_needs(study: Study) -> tuple[dict[str, int], clusters.Need]:
    """Of a task at each sample key, and of the largest."""
    needs = {
        sample: draw_bytes(study.problem(sample), n, study.in_ball)
        for sample, (_, n) in study.samples.items()
    }
    largest = max(needs, key=needs.__getitem__)
    return needs, clusters.Need(needs[largest], study.samples[largest][1])


def continuing(folder: RunFolder, layout: Layout, origin: str) -> Layout:
    """The layout to store, or a refusal if the folder holds another study."""
    if not folder.draws.exists():
        return layout
    stored = folder.layout().identity
    if found := differences(stored, layout.identity):
        listed = "".join(f"\n  {difference}" for difference in found)
        raise Refused(
            f"{origin} is not the study in {folder.path}:{listed}\nUndo the change, or choose another --out."
        )
    return replace(layout, identity=combined(stored, layout.identity))


@contextmanager
def recorded(folder: RunFolder, command: str) -> Iterator[dict[str, Any]]:
    """An entry of provenance.json. It has no `finished` if the command was cut short."""
    entry: dict[str, Any] = {
        "command": command,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": socket.gethostname(),
        "machine": platform.machine(),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
    }
    runs = [*folder.provenance(), entry]
    folder.record(runs)
    yield entry
    entry["finished"] = datetime.now(UTC).isoformat(timespec="seconds")
    folder.record(runs)


@contextmanager
def stopping_on_disk_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Stopped(
            f"Could not read or write {error.filename or folder.path}: {error.strerror or error}."
        ) from error


@dataclass
class _Sweep:
    folder: RunFolder
    layout: Layout
    order: Order
    workers: clusters.Workers
    memory: dict[str, int]
    watcher: Watcher
    hosts: set[str] = field(default_factory=set)

    def _dispatch(
        self, take: Callable[[], Ticket | None], tick: Callable[[], None]
    ) -> Iterator[tuple[int, Task, float | None]]:
        """Every task once it is stored, with the seconds it took unless it was given up."""
        dispatcher = Dispatcher(self.workers, self.order, self.memory, tick, self.watcher.say)
        for number, task, outcome in dispatcher.run(take):
            if isinstance(outcome, Receipt):
                self.hosts.add(outcome.host)
                yield number, task, outcome.seconds
            else:
                self.folder.add(task.sample, task.lost(outcome), {"host": socket.gethostname()})
                yield number, task, None
        tick()

    def find_facts(self, tasks: list[FactsTask]) -> None:
        done, total, tickets = 0, sum(task.size for task in tasks), enumerate(tasks)

        def tick() -> None:
            self.watcher.progress("constants", done, total, None)

        for _, task, _ in self._dispatch(lambda: next(tickets, None), tick):
            done += task.size

    def draw(self, work: list[DrawTask]) -> dict[str, Any]:
        backlog, started = Backlog(work, self.layout.sizes, self.workers.longest_task), time.monotonic()
        done, total, busy = 0, sum(task.size for task in work), 0.0

        def tick() -> None:
            seconds_left = backlog.seconds_left / self.workers.threads if done else None
            self.watcher.progress("fits", done, total, seconds_left)

        def take() -> Ticket | None:
            return backlog.take(time.monotonic() - started, self.workers.threads)

        for number, task, seconds in self._dispatch(take, tick):
            backlog.finish(number, task.size, seconds)
            done += task.size
            busy += seconds or 0
        return {
            "fits": done,
            "threads": self.workers.threads,
            "seconds_drawing": round(time.monotonic() - started, 3),
            "seconds_busy": round(busy, 3),
            "worker_hosts": sorted(self.hosts),
        }


def _whole(summary: xr.Dataset, folder: RunFolder, layout: Layout) -> xr.Dataset:
    """The summary, if it accounts for every draw: a block can be lost between its receipt and now."""
    counted = (summary["draws_done"] + summary["draws_failed"]).values
    own = {sample: len(layout.own_draws(sample)) for sample in layout.cells}
    if any(counted[slot.position] < own[slot.sample] for slot in layout.slots):
        raise Stopped(
            f"Blocks that were written to {folder.path} are damaged or gone. Check its file system."
        )
    return summary


def sweep(
    study: Study,
    folder: RunFolder,
    launch: clusters.Launcher,
    watcher: Watcher,
    shard: tuple[int, int] = (0, 1),
) -> xr.Dataset:
    with blaming(study.origin):
        for notice in study.check_problems():
            watcher.say(notice)
        memory, need = memory_needs(study)
    with stopping_on_disk_errors(folder), folder.writing():
        layout = continuing(folder, replace(study.layout, shard=shard), study.origin)
        facts, damaged, lacks_draws = [], [], False
        for shelf in folder.shelves(layout, verify=True):
            facts += missing_facts(shelf)
            damaged += shelf.damaged
            lacks_draws = lacks_draws or bool(missing_draws(shelf))

        def adopt() -> None:
            folder.adopt(layout, study.files.attachments.values())
            mend(folder, damaged)
            if damaged:
                watcher.say(f"{len(damaged)} stored parts failed their checksums and were mended.")

        if not (facts or lacks_draws):
            watcher.say("Every draw is already stored.")
            adopt()
            pack_all(folder)
            return refresh_summary(folder, layout)
        order = Order(os.path.abspath(folder.path), folder.token, layout.study)
        with ExitStack() as cluster:
            with blaming(study.origin):
                workers = cluster.enter_context(launch(need))
                workers.check(order, need, watcher.say)
            adopt()
            with recorded(folder, "run") as entry:
                running = _Sweep(folder, layout, order, workers, memory, watcher)
                if facts:
                    running.find_facts(facts)
                entry |= running.draw(
                    [task for shelf in folder.shelves(layout) for task in missing_draws(shelf)]
                )
                cluster.close()
                pack_all(folder)
                return _whole(refresh_summary(folder, layout), folder, layout)


def run(study: Source, out: str | os.PathLike[str] | None = None, client: Client | None = None) -> xr.Dataset:
    """Compute what is missing of a study, and return its summary.

    `study` is a path, a shipped study's name, or a dict with the keys of a study file. `out` defaults to
    runs/<name>. Without a Dask `client`, a local cluster is started. Failed draws give a warning.
    """
    loaded = load_study(study)
    launch = partial(clusters.borrowed, client=client) if client else clusters.local
    folder = RunFolder(out or f"runs/{loaded.name}")
    summary = sweep(loaded, folder, launch, _Logger())
    if failed := int(summary["draws_failed"].sum()):
        warnings.warn(
            f"{failed} draws failed; `oneout status {folder.path}` gives the reasons.", stacklevel=2
        )
    return summary


class _Logger(Watcher):
    def say(self, message: str) -> None:
        print(message, file=sys.stderr)
