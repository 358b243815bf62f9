"""Memory and threads: what a draw needs, and keeping a worker within what it has."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import psutil
from distributed import get_worker
from threadpoolctl import ThreadpoolController

from oneout.errors import Refused
from oneout.experiment.cell import Cell
from oneout.experiment.estimators import Estimator
from oneout.model.losses import Loss
from oneout.problems import Problem

WORKER_BYTES = 400_000_000  # Python, the libraries and a problem's population


def cells_per_task(n: int) -> int:
    """Cells share a task's samples, but each holds a few vectors of length n until it is measured."""
    return max(1, min(50, 4_000_000 // n))


def batch_size(at: Cell) -> int:
    """Draws measured together. Batches save Python's overhead at small n, and change no bit."""
    nodes = at.problem.node_count
    return max(1, min(64, 2**22 // (at.n * max(4 * at.n, nodes))))


def draw_bytes(problem: Problem, n: int, estimator: Estimator, losses: Sequence[Loss]) -> int:
    """An estimate of a task's peak memory at this n, for cells with these losses, above `WORKER_BYTES`."""
    vectors = 8 * n * (20 + 10 * min(len(losses), cells_per_task(n)))
    return int(vectors + estimator.memory(problem, n, losses))


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


@dataclass(frozen=True)
class Need:
    """The memory of a study's largest task."""

    size: int
    n: int

    def check(self, available: float, whose: str) -> None:
        if (size := self.size + WORKER_BYTES) > available:
            raise Refused(
                f"grid.n: one draw at n = {self.n:,} needs about {gigabytes(size)} of memory, "
                f"and {whose} {gigabytes(available)}. Lower n, or use workers with that much."
            )

    def check_address_space(self, room: float) -> None:
        if (size := self.size + WORKER_BYTES) > room:
            raise Refused(
                f"grid.n: one draw at n = {self.n:,} needs about {gigabytes(size)} of memory, and "
                f"`ulimit -v` leaves {gigabytes(max(room, 0))} once oneout is loaded. Lower n, or raise it."
            )


def address_space() -> float:
    """The bytes that `ulimit -v` leaves this process. It counts all that is reserved, used or not."""
    import resource  # which Windows lacks

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return math.inf if limit == resource.RLIM_INFINITY else limit - psutil.Process().memory_info().vms


class _Gate:
    """Lets tasks into a worker process while their memory fits, and keeps BLAS on one thread meanwhile.

    The thread count is set here, not in the environment, because it changes the last bits of results.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._needs: list[int] = []
        self._limiter: Any = None

    @contextmanager
    def __call__(
        self, need: int, waiting: Callable[[], None] = lambda: None, every: float = 1.0
    ) -> Iterator[None]:
        """Calls `waiting` every so many seconds until there is room."""
        try:
            budget = (get_worker().memory_manager.memory_limit or math.inf) - WORKER_BYTES
        except ValueError:  # not on a worker
            budget = math.inf
        with self._changed:
            while not self._changed.wait_for(
                lambda: not self._needs or sum(self._needs) + need <= budget, every
            ):
                waiting()
            if not self._needs:
                self._limiter = _controller().limit(limits=1)
            self._needs.append(need)
        try:
            yield
        finally:
            with self._changed:
                self._needs.remove(need)
                if not self._needs:
                    self._limiter.restore_original_limits()
                self._changed.notify_all()


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


admitted = _Gate()


def one_thread() -> None:
    """For a thread that works on behalf of one that is admitted: OpenMP keeps a limit for each thread."""
    _controller().limit(limits=1)
