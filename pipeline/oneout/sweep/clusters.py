"""Where tasks run: a local cluster, somebody's scheduler, or batch jobs from a profile."""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from oneout.errors import Refused, Stopped, describe
from oneout.sweep.resources import WORKER_BYTES, gigabytes
from oneout.sweep.tasks import Order, unreachable

# For clusters that we start. A task's memory is not Dask's to spill, so pausing would only hang the worker.
SETTINGS = {
    "distributed.scheduler.allowed-failures": 1,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.low-level-log-length": 100,
    "distributed.admin.system-monitor.gil.enabled": False,
}


@dataclass(frozen=True)
class Need:
    """The memory of a study's largest task."""

    size: int
    n: int

    def check(self, available: float, whose: str) -> None:
        if self.size + WORKER_BYTES > available:
            raise Refused(
                f"grid.n: one draw at n = {self.n:,} needs about {gigabytes(self.size + WORKER_BYTES)} of memory, "
                f"and {whose} {gigabytes(available)}. Lower n, or use workers with that much."
            )


@dataclass
class Workers:
    client: Client
    replace_lost: Callable[[], None] = lambda: None
    threads: int = 1
    _limits: dict[str, float] = field(default_factory=dict)
    _looked: float = -math.inf

    def tend(self) -> None:
        """Now and then, see who is there and replace who is not."""
        if time.monotonic() - self._looked < 2:
            return
        self._looked = time.monotonic()
        if self.client.status != "running":
            raise Stopped("The connection to the Dask scheduler was lost.")
        self.replace_lost()
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        self._limits = {address: worker["memory_limit"] or math.inf for address, worker in workers.items()}
        self.threads = max(1, sum(worker["nthreads"] for worker in workers.values()))

    def able(self, need: int) -> list[str] | None:
        """The workers that have this much memory, or None if there is no need to choose."""
        able = [address for address, limit in self._limits.items() if limit >= need + WORKER_BYTES]
        return able if 0 < len(able) < len(self._limits) else None

    def check(self, order: Order, need: Need, say: Callable[[str], None]) -> None:
        """Wait for a worker, and refuse workers that could not do the job."""
        started = time.monotonic()
        told = False
        self.tend()
        while not self._limits:
            if not told and time.monotonic() - started > 5:
                say("Waiting for the first worker.")
                told = True
            time.sleep(0.2)
            self.tend()
        need.check(max(self._limits.values()), "the largest worker has")

        def releases() -> tuple[str, ...]:  # nested, so that it reaches a worker that lacks this package
            from importlib.metadata import version

            return version("oneout"), version("numpy")

        for address, found in self.client.run(releases, on_error="return").items():
            if not isinstance(found, OSError) and found != releases():
                raise Refused(
                    f"The worker {address} does not have oneout {version('oneout')} with NumPy {version('numpy')} "
                    f"({found}). Start the workers from the same environment."
                )
        for reason in self.client.run(unreachable, order, on_error="return").values():
            if reason and isinstance(reason, str):  # an error here is a worker that has just died
                raise Refused(reason)


Launcher = Callable[[Need], AbstractContextManager[Workers]]


def local_worker_count(need: Need, asked: int | None) -> int:
    """As many as asked for, or as there are cores, but no more than the memory can feed."""
    need.check(MEMORY_LIMIT, "this machine has")
    return max(1, min(asked or CPU_COUNT, MEMORY_LIMIT // (need.size + WORKER_BYTES)))


@contextmanager
def _hidden_main() -> Iterator[None]:
    """Keep spawned workers from running the user's script again, so that it needs no `__main__` guard."""
    attributes = vars(sys.modules["__main__"])
    hidden = {name: attributes.pop(name) for name in ("__file__", "__spec__") if name in attributes}
    attributes["__spec__"] = None
    try:
        yield
    finally:
        attributes.update(hidden)


@contextmanager
def local(need: Need, count: int | None = None) -> Iterator[Workers]:
    count = local_worker_count(need, count)
    options: dict[str, Any] = {
        "n_workers": count,
        "threads_per_worker": 1,
        "memory_limit": MEMORY_LIMIT // count,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    with dask.config.set(SETTINGS), _hidden_main(), LocalCluster(**options) as cluster:
        with Client(cluster, set_as_default=False) as client:
            yield Workers(client)


@contextmanager
def joined(need: Need, address: str) -> Iterator[Workers]:
    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise Refused(f"--scheduler: no Dask scheduler answers at {address}. {describe(error)}") from None
    with client:
        yield Workers(client)


@contextmanager
def borrowed(need: Need, client: Client) -> Iterator[Workers]:
    yield Workers(client)
