"""Memory and threads: what a draw needs, and keeping a worker within what it has."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from distributed import get_worker
from threadpoolctl import ThreadpoolController

from oneout.problems import Problem
from oneout.theory import Setting

WORKER_BYTES = 400_000_000  # Python, the libraries and a problem's population


def cells_per_task(n: int) -> int:
    """Cells share a task's samples, but each holds a few vectors of length n until it is measured."""
    return max(1, min(50, 4_000_000 // n))


def batch_size(at: Setting) -> int:
    """Draws measured together. Batches save Python's overhead at small n, and change no bit."""
    nodes = len(at.problem.law.nodes) if at.problem.knows_population else 8192
    return max(1, min(64, 2**22 // (at.n * max(4 * at.n, nodes))))


def draw_bytes(problem: Problem, n: int, in_ball: bool) -> int:
    """An estimate of a task's peak memory at this n, above `WORKER_BYTES`."""
    vectors = 8 * n * (20 + 10 * cells_per_task(n))
    if in_ball:
        width = problem.basis(problem.law.nodes[:1]).shape[1]
        return int(vectors + 8 * width * ((2 if problem.intercept else 1) * n + 6 * width + 8192))
    points = min(n, problem.support_size)
    # Finding a numerical rank can take a second, so it is asked for only where it matters.
    width = min(points, problem.space_dimension if points <= 4096 else problem.rank)
    return int(vectors + 6 * 8 * points * width)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


class _Gate:
    """Lets tasks into a worker process while their memory fits, and keeps BLAS on one thread meanwhile.

    The thread count is set here, not in the environment, because it changes the last bits of results.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._needs: list[int] = []
        self._limiter: Any = None

    @contextmanager
    def __call__(self, need: int) -> Iterator[None]:
        try:
            budget = (get_worker().memory_manager.memory_limit or math.inf) - WORKER_BYTES
        except ValueError:  # not on a worker
            budget = math.inf
        with self._changed:
            self._changed.wait_for(lambda: not self._needs or sum(self._needs) + need <= budget)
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
