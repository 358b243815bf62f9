"""Where tasks run: a local cluster, or somebody's scheduler. jobqueue.py adds batch jobs."""

import logging
import math
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing import resource_tracker
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Status
from distributed.system import MEMORY_LIMIT

from oneout.errors import Refused, Stopped, describe
from oneout.sweep.resources import WORKER_BYTES, gigabytes
from oneout.sweep.tasks import Order, objection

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

# Dask's default makes glibc hand every freed array back to the system, and a worker then spends up to half
# its time on page faults. These are the largest values that glibc would choose by itself.
ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": 2**25, "MALLOC_TRIM_THRESHOLD_": 2**26}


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


Roster = dict[str, dict[str, Any]]  # address → what the Dask scheduler knows of the worker

CONNECT_SECONDS = 10
LOST = "The connection to the Dask scheduler was lost."


@dataclass
class Workers:
    client: Client
    keep_up: Callable[[Roster, int], None] = lambda roster, returned: None  # replaces those who have gone
    longest_task: float = math.inf  # seconds
    returned: int = 0  # tasks that have come back, well or badly
    roster: Roster = field(default_factory=dict)
    _looked: float = -math.inf

    @property
    def threads(self) -> int:
        return max(1, sum(worker["nthreads"] for worker in self.roster.values()))

    @property
    def _limits(self) -> dict[str, float]:
        return {address: worker["memory_limit"] or math.inf for address, worker in self.roster.items()}

    def tend(self) -> None:
        """Now and then, see who is there and replace who is not."""
        if time.monotonic() - self._looked < (2 if self.roster else 0.5):
            return
        if self.client.status != "running":
            raise Stopped(LOST)
        self.roster = dict(self.client.scheduler_info(n_workers=-1)["workers"])
        self.keep_up(self.roster, self.returned)
        self._looked = time.monotonic()

    def able(self, need: int) -> list[str] | None:
        """The workers that have this much memory, or None if there is no need to choose."""
        able = [address for address, limit in self._limits.items() if limit >= need + WORKER_BYTES]
        return able if 0 < len(able) < len(self.roster) else None

    def check(self, order: Order, need: Need, say: Callable[[str], None]) -> None:
        """Wait for a worker, and refuse workers that could not do the job."""
        patience = time.monotonic() + 5
        self.tend()
        while not self.roster:
            if time.monotonic() > patience:
                say("Waiting for the first worker.")
                patience = math.inf
            time.sleep(0.1)
            self.tend()
        need.check(max(self._limits.values()), "the largest worker has")
        for address, reason in self.client.run(objection, order, on_error="return").items():
            if isinstance(
                reason, ImportError | AttributeError
            ):  # other errors are from one that has just died
                raise Refused(
                    f"The worker {address} cannot load this release of oneout ({describe(reason)}). "
                    "Start the workers from the same environment."
                )
            if reason and isinstance(reason, str):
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
    hidden = {name: attributes.pop(name) for name in attributes.keys() & {"__file__", "__spec__"}}
    attributes["__spec__"] = None
    try:
        yield
    finally:
        attributes.update(hidden)


def sheltered() -> ThreadPoolExecutor:
    """A thread that signals do not cut short. The processes it starts do not hear the terminal's Ctrl-C."""
    resource_tracker.ensure_running()  # its start would lift the block
    return ThreadPoolExecutor(
        1, initializer=signal.pthread_sigmask, initargs=(signal.SIG_BLOCK, [signal.SIGINT])
    )


@contextmanager
def own_cluster(**options: Any) -> Iterator[Client]:
    """A Dask scheduler in this process, with its client. Its web pages are on loopback."""
    options |= {
        "threads_per_worker": 1,
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    spawning = "distributed.nanny.pre-spawn-environ"
    settings = SETTINGS | {spawning: dask.config.get(spawning) | ENVIRONMENT}
    with dask.config.set(settings), ExitStack() as stack:

        def start() -> Client:
            cluster = stack.enter_context(LocalCluster(**options))
            client = Client(cluster, set_as_default=False)
            stack.callback(client.close)
            return client

        with sheltered() as thread:
            try:
                client = thread.submit(start).result()
            except Exception as error:
                raise Stopped(f"Dask could not start. {describe(error)}") from error
        yield client


@contextmanager
def local(need: Need, count: int | None = None) -> Iterator[Workers]:
    count = local_worker_count(need, count)
    with (
        _hidden_main(),
        own_cluster(n_workers=count, memory_limit=MEMORY_LIMIT // count, host="127.0.0.1") as client,
    ):

        def keep_up(roster: Roster, returned: int) -> None:  # Dask's nannies restart the ones that die
            if all(nanny.status != Status.running for nanny in client.cluster.workers.values()):
                raise Stopped("Every local worker has closed.")

        yield Workers(client, keep_up)


@contextmanager
def joined(need: Need, address: str) -> Iterator[Workers]:
    try:
        client = Client(address, set_as_default=False, timeout=CONNECT_SECONDS)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise Refused(f"--scheduler: no Dask scheduler answers at {address}. {describe(error)}") from None
    with client:
        yield Workers(client)


@contextmanager
def borrowed(need: Need, client: Client) -> Iterator[Workers]:
    yield Workers(client)
