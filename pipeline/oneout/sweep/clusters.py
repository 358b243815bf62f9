"""Where tasks run: a local cluster, or somebody's scheduler. jobqueue.py adds batch jobs."""

import logging
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing import resource_tracker
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Status
from distributed.system import MEMORY_LIMIT

from oneout.errors import Refused, Stopped, describe
from oneout.sweep.events import Roster
from oneout.sweep.resources import WORKER_BYTES, Need, address_space
from oneout.sweep.workers import Workers

# For clusters that we start. A task's memory is not Dask's to spill, so pausing would only hang the worker.
SETTINGS = {
    "distributed.scheduler.allowed-failures": 1,
    "distributed.deploy.lost-worker-timeout": "365d",  # or one that takes 15 s to restart is closed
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
ENVIRONMENT["VECLIB_MAXIMUM_THREADS"] = 1  # the threads of macOS's BLAS cannot be limited once it is loaded


CONNECT_SECONDS = 10
_FILES_A_WORKER = 3  # connections that the driver holds
_OTHER_FILES = 200

Launcher = Callable[[Need], AbstractContextManager[Workers]]


def local_worker_count(need: Need, asked: int | None) -> int:
    """As many as asked for, or as there are cores, but no more than the memory can feed."""
    need.check(MEMORY_LIMIT, "this machine has")
    need.check_address_space(address_space())
    return max(1, min(asked or CPU_COUNT, MEMORY_LIMIT // (need.size + WORKER_BYTES)))


def allow_files(workers: int) -> None:
    """Raise the limit on open files, which is often 1,024, to what so many workers need."""
    import resource  # which Windows lacks

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = _FILES_A_WORKER * workers + _OTHER_FILES
    if 0 <= hard < needed:
        raise Refused(
            f"{workers:,} workers need {needed:,} open files, and `ulimit -Hn` allows {hard:,}. "
            "Ask for fewer, or have the limit raised."
        )
    wanted = 4 * needed  # room for the connections of workers that have gone
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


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


@dataclass
class _Nannies:
    """Dask's nannies restart the workers that die. This replaces a nanny that has given up."""

    cluster: LocalCluster
    count: int
    _returned: int = 0
    _fruitless: int = 0  # nannies that have closed since a task last came back

    def keep_up(self, roster: Roster, returned: int) -> None:
        if returned > self._returned:
            self._returned, self._fruitless = returned, 0
        for name, nanny in list(self.cluster.workers.items()):
            if nanny.status in (Status.closed, Status.failed):
                if self._fruitless > 2 * self.count:
                    raise Stopped("The local workers keep closing before any block is done.")
                self._fruitless += 1
                del self.cluster.workers[name]
                self.cluster.scale(self.count)


@contextmanager
def local(need: Need, count: int | None = None) -> Iterator[Workers]:
    count = local_worker_count(need, count)
    allow_files(count)
    with (
        _hidden_main(),
        own_cluster(n_workers=count, memory_limit=MEMORY_LIMIT // count, host="127.0.0.1") as client,
    ):
        yield Workers(client, _Nannies(client.cluster, count).keep_up, own=True)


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
