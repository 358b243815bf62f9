"""What is missing, and how it is cut into tasks. No processes and no clock: this only decides."""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import TypeVar

import numpy as np

from oneout.arrays import Indices
from oneout.store import Shelf
from oneout.store.shelf import SAMPLE, Lack
from oneout.sweep.messages import Receipt
from oneout.sweep.resources import cells_per_task
from oneout.sweep.tasks import DrawTask, FactsTask, Known

SHORTEST_TASK = 1.5  # seconds; Dask and the store cost about 20 ms a task
LONGEST_TASK = 600.0
TASKS_A_SECOND = 40  # from all workers together, and as many pulses; one Python process must keep up
SHARE_OF_RUN = 1 / 30  # of the time so far, that a block lasts; a kill loses half a block on average
_MOST_FITS = 250_000  # in one task, which caps its memory

# A draw is far slower than its cell once it has taken all of these.
LEAST_PATIENCE = 15.0  # seconds
_TIMES_THE_MEAN = 20
_TIMES_THE_LONGEST = 3  # which includes a worker's first draw, with its loading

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


def missing_draws(shelf: Shelf, cells: Iterable[str] | None = None, since: int = 0) -> list[DrawTask]:
    """What is missing, failed or stale from that draw on, with the cells that lack the same together."""
    groups: dict[tuple[bytes, frozenset[str]], list[tuple[str, Lack]]] = defaultdict(list)
    for cell in shelf.cells if cells is None else cells:
        for columns, draws in shelf.state(cell).lacking:
            if len(draws := draws[draws >= since]):
                # Cells share a task though their bounds differ, since they share its samples.
                group = groups[
                    sha256(draws.data).digest(), frozenset(columns).intersection(shelf.layout.quantities)
                ]
                group.append((cell, Lack(columns, group[0][1].draws if group else draws)))
    keys, most = [key for _, key in shelf.layout.bounds], cells_per_task(shelf.layout.sizes[shelf.sample])
    return [
        DrawTask(
            shelf.sample,
            {cell: Known.of(shelf.facts[cell], keys) for cell, _ in batch},
            batch[0][1].draws,
            tuple(dict.fromkeys(column for _, lack in batch for column in lack.columns)),
        )
        for group in groups.values()
        for batch in _batched(group, most)
    ]


def block_seconds(elapsed: float, threads: int, seconds_left: float, longest: float = math.inf) -> float:
    """Blocks lengthen with the run, and shorten again so that all workers end together."""
    shortest = max(SHORTEST_TASK, threads / TASKS_A_SECOND)
    return max(shortest, min(elapsed * SHARE_OF_RUN, seconds_left / threads / 4, longest, LONGEST_TASK))


@dataclass(eq=False)
class Job:
    """Cells that lack the same draws, and what is known of their pace."""

    whole: DrawTask
    n: int
    unsent: deque[Indices] = field(init=False)
    waiting: int = field(init=False)  # draws in `unsent`
    left: int = field(init=False)  # fits that are neither stored nor given up
    fits: int = 0  # that were timed
    seconds: float = 0.0  # that those took
    longest_step: float = 0.0
    in_vain: float = 0.0  # the longest wait for a draw, before any had ended

    def __post_init__(self) -> None:
        self.unsent, self.waiting, self.left = (
            deque([self.whole.draws]),
            len(self.whole.draws),
            self.whole.size,
        )

    @property
    def pace(self) -> float:
        """Seconds a fit. Until one is timed, the least that any kernel takes: workers cut a block short."""
        return self.seconds / self.fits if self.fits else 2e-5 + 5e-8 * self.n

    @property
    def draw_seconds(self) -> float:
        return self.pace * len(self.whole.cells)

    @property
    def patience(self) -> float:
        """Seconds after which a draw is far slower than the others, or else than a dense solve."""
        if self.fits:
            usual = max(_TIMES_THE_MEAN * self.draw_seconds, _TIMES_THE_LONGEST * self.longest_step)
        else:
            dense = len(self.whole.cells) * 0.3 * (self.n / 1000) ** 2
            usual = max(_TIMES_THE_MEAN * dense, _TIMES_THE_LONGEST * self.in_vain)
        return max(LEAST_PATIENCE, usual)

    def is_whole(self, block: DrawTask) -> bool:
        """Whether a block of this job has all its cells."""
        return len(block.cells) == len(self.whole.cells)

    def pop(self, count: int) -> Indices:
        taken = []
        while count and self.unsent:
            draws = self.unsent.popleft()
            if len(draws) > count:
                self.unsent.appendleft(draws[count:])
            taken.append(draws[:count])
            count -= len(taken[-1])
        self.waiting -= sum(map(len, taken))
        return np.concatenate(taken)

    @property
    def turn(self) -> tuple[float, float, int]:
        """All cells fill evenly, the largest n first. Those of which no draw would end come last."""
        return 0 if self.fits else self.in_vain, 1 - self.waiting / len(self.whole.draws), -self.n


_Turn = tuple[tuple[float, float, int], int, Job]


class Backlog:
    """Hands out blocks, each as long as the measured pace allows."""

    def __init__(self, work: Sequence[DrawTask], sizes: Mapping[str, int]) -> None:
        self.jobs = [Job(task, sizes[task.sample]) for task in work]
        self.seconds_left = sum(job.pace * job.left for job in self.jobs)  # on one core
        self._turns: list[_Turn] = []  # a heap, with entries that a later one has replaced
        self._latest: dict[Job, _Turn] = {}  # of the jobs that have draws waiting
        self._numbers = itertools.count()
        for job in self.jobs:
            self._line_up(job)

    def __bool__(self) -> bool:
        return bool(self._latest)

    def _line_up(self, job: Job) -> None:
        self._latest.pop(job, None)
        if job.waiting:
            self._latest[job] = (job.turn, next(self._numbers), job)
            heapq.heappush(self._turns, self._latest[job])

    def _first(self, fits: Callable[[str], bool]) -> Job | None:
        found, passed = None, []
        while self._turns and not found:
            *_, job = turn = heapq.heappop(self._turns)
            if self._latest.get(job) is turn:
                if fits(job.whole.sample):
                    found = job
                else:
                    passed.append(turn)
        for turn in passed:
            heapq.heappush(self._turns, turn)
        return found

    def take(self, seconds: float, threads: int, fits: Callable[[str], bool]) -> tuple[Job, DrawTask] | None:
        """The next block of about these seconds, among the samples that fit the worker."""
        if not (job := self._first(fits)):
            return None
        # Untimed draws may take hours, so no worker gets more than its share of them.
        share = math.ceil(len(job.whole.draws) / (2 if job.fits else max(2, threads)))
        count = min(int(seconds / job.draw_seconds), share, _MOST_FITS // len(job.whole.cells))
        block = replace(job.whole, draws=job.pop(max(1, count)))
        self._line_up(job)
        return job, block

    def give_back(self, job: Job, draws: Indices) -> None:
        """Draws that a worker did not begin."""
        job.unsent.appendleft(draws)
        job.waiting += len(draws)
        self._line_up(job)

    def postpone(self, job: Job, draws: Indices, waited: float) -> None:
        """Draws that did not end, with no other to compare them to. One loss may be holding up the rest."""
        job.in_vain = max(job.in_vain, waited)
        job.unsent.append(draws)
        job.waiting += len(draws)
        if len(job.whole.by_loss()) > 1:
            rest = replace(job.whole, draws=job.pop(job.waiting))
            job.left -= rest.size
            for task in rest.by_loss():
                self.jobs.append(Job(task, job.n, in_vain=waited))
                self._line_up(self.jobs[-1])
        self._line_up(job)

    def finish(self, job: Job, fits: int, receipt: Receipt | None = None) -> None:
        """Fits that are stored, or without a receipt given up."""
        self.seconds_left -= job.pace * job.left
        job.left -= fits
        if receipt:
            job.fits += fits
            job.seconds += max(receipt.seconds, 1e-9)
            job.longest_step = max(job.longest_step, receipt.longest_step)
        self.seconds_left += job.pace * job.left
        self._line_up(job)
