"""What is missing, and how it is cut into tasks. No processes and no clock: this only decides."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from oneout.arrays import Indices
from oneout.store import Shelf
from oneout.store.shelf import SAMPLE
from oneout.sweep.resources import cells_per_task
from oneout.sweep.tasks import DrawTask, FactsTask, Known

SHORTEST_TASK = 1.5  # seconds; Dask and zarr cost about 20 ms a task
LONGEST_TASK = 300.0
_MOST_FITS = 100_000  # in one task, which caps its memory

T = TypeVar("T")


def _batched(items: Sequence[T], most: int) -> Iterator[Sequence[T]]:
    """In as few batches as possible, of nearly equal length."""
    count = math.ceil(len(items) / most)
    return (items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count))


def missing_facts(shelf: Shelf) -> list[FactsTask]:
    if not len(shelf.layout.own_draws(shelf.sample)):
        return []
    lacking = [(cell, keys) for cell in (*shelf.cells, SAMPLE) if (keys := shelf.unknown(cell))]
    return [FactsTask(shelf.sample, dict(batch)) for batch in _batched(lacking, 20)]


def missing_draws(shelf: Shelf) -> list[DrawTask]:
    """All that is missing or failed, with the cells that lack the same draws together."""
    groups = defaultdict(list)
    draws: dict[bytes, Indices] = {}
    keys = [key for _, key in shelf.layout.bounds]
    for cell in shelf.cells:
        if not shelf.unknown(cell) and len(todo := shelf.state(cell).todo):
            draws.setdefault(pattern := todo.tobytes(), todo)
            groups[pattern].append((cell, Known.of(shelf.facts[cell], keys)))
    most = cells_per_task(shelf.layout.sizes[shelf.sample])
    return [
        DrawTask(shelf.sample, dict(batch), draws[pattern])
        for pattern, cells in groups.items()
        for batch in _batched(cells, most)
    ]


@dataclass
class _Job:
    whole: DrawTask
    pace: float  # seconds a fit: a guess until a block has come back
    sent: int = 0  # draws
    left: int = 0  # fits not yet back


class Backlog:
    """Hands out blocks so that all cells fill evenly, each as long as the measured pace allows."""

    def __init__(self, work: Sequence[DrawTask], sizes: dict[str, int], longest: float = math.inf) -> None:
        self._longest = min(longest, LONGEST_TASK)
        ordered = sorted(work, key=lambda task: -sizes[task.sample])
        self._jobs = [_Job(task, _guess(sizes[task.sample]), left=task.size) for task in ordered]
        self._next = [(0.0, index) for index in range(len(self._jobs))]
        self.seconds_left = sum(job.pace * job.left for job in self._jobs)  # on one core

    def take(self, elapsed: float, threads: int) -> tuple[int, DrawTask] | None:
        """A job's number and its next block. Blocks lengthen with the run: a kill loses about 1% of it."""
        if not self._next:
            return None
        _, index = heapq.heappop(self._next)
        job = self._jobs[index]
        seconds = max(SHORTEST_TASK, min(elapsed / 100, self.seconds_left / threads / 4, self._longest))
        cells, total = len(job.whole.cells), len(job.whole.draws)
        trusted = 8 + 8 * (job.whole.size - job.left) // cells  # the guessed pace may be far too fast
        most = min(trusted, _MOST_FITS // cells, math.ceil(total / 2))
        count = max(1, min(int(seconds / (job.pace * cells)), most))
        block = replace(job.whole, draws=job.whole.draws[job.sent : job.sent + count])
        job.sent += len(block.draws)
        if job.sent < total:
            heapq.heappush(self._next, (job.sent / total, index))
        return index, block

    def finish(self, index: int, fits: int, seconds: float | None) -> None:
        job = self._jobs[index]
        self.seconds_left -= job.pace * job.left
        job.left -= fits
        if seconds:
            job.pace = seconds / fits
        self.seconds_left += job.pace * job.left


def _guess(n: int) -> float:
    return 2e-3 + 0.3 * (n / 1000) ** 2
