"""Feeding tasks to a cluster through a bounded window, and getting past those that kill their workers."""

import queue
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

from distributed import Future, KilledWorker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from oneout.errors import Stopped, describe
from oneout.sweep.clusters import LOST, Workers
from oneout.sweep.tasks import Order, Receipt, Task, execute

Ticket = tuple[int, Task]  # the number is the caller's own

MOST_DEATHS = 64  # tasks in a row that lose their workers, after which the search for the culprits ends

KILLER = "it killed its worker, also when run alone (out of memory, or a crash in compiled code)"
AMONG_KILLERS = "its block killed workers, and so did every piece of such blocks that was tried"


@dataclass
class Dispatcher:
    workers: Workers
    order: Order
    memory: dict[str, int]  # sample → bytes that a task needs
    tick: Callable[[], None]  # called about once a second, and after every task
    say: Callable[[str], None]
    _running: dict[Future, tuple[Ticket, list[str] | None]] = field(default_factory=dict)  # and where it may
    _finished: queue.SimpleQueue[Future] = field(default_factory=queue.SimpleQueue)

    def run(self, take: Callable[[], Ticket | None]) -> Iterator[tuple[int, Task, Receipt | str]]:
        """Every task with its receipt, or with the reason for giving it up.

        Dask blames all the tasks of a worker that dies. So a blamed task is split and tried again once the
        rest is done, and a single fit is given up only if it kills its worker with nothing else running.
        """
        blamed: list[Ticket] = []
        try:
            yield from self._pass(take, blamed.append)
            if blamed:
                self.say(f"Workers died in {len(blamed):,} blocks. Splitting those to find any fit at fault.")
                yield from self._search(blamed)
        finally:
            for future in self._running:
                future.release()

    def _search(self, blamed: list[Ticket]) -> Iterator[tuple[int, Task, Receipt | str]]:
        pieces: list[Ticket] = []  # a stack, so that the search soon reaches pieces that are sound
        suspects: list[Ticket] = []
        deaths = 0

        def split(ticket: Ticket) -> None:
            number, task = ticket
            (pieces if task.size > 1 else suspects).extend((number, piece) for piece in task.split())

        def died(ticket: Ticket) -> None:
            nonlocal deaths
            deaths += 1
            split(ticket)

        def take() -> Ticket | None:
            return pieces.pop() if pieces and deaths < MOST_DEATHS else None

        for ticket in blamed:
            split(ticket)
        for result in self._pass(take, died):
            deaths = 0
            yield result
        if deaths >= MOST_DEATHS:
            yield from ((*ticket, AMONG_KILLERS) for ticket in pieces + suspects)
            return
        for ticket in suspects:
            self._submit(ticket)
            yield *ticket, self._wait()[1] or KILLER

    def _pass(
        self, take: Callable[[], Ticket | None], died: Callable[[Ticket], None]
    ) -> Iterator[tuple[int, Task, Receipt]]:
        while True:
            while len(self._running) < 2 * self.workers.threads and (ticket := take()):
                self._submit(ticket)
            if not self._running:
                return
            if not (back := self._poll()):
                continue
            if receipt := back[1]:
                yield *back[0], receipt
            else:
                died(back[0])

    def _submit(self, ticket: Ticket) -> None:
        need = self.memory[ticket[1].sample]
        able = self.workers.able(need)
        try:
            future = self.workers.client.submit(
                execute, self.order, ticket[1], need, pure=False, workers=able
            )
        except ClosedClientError as error:
            raise Stopped(LOST) from error
        self._running[future] = ticket, able
        future.add_done_callback(self._finished.put)

    def _wait(self) -> tuple[Ticket, Receipt | None]:
        while not (back := self._poll()):
            pass
        return back

    def _poll(self) -> tuple[Ticket, Receipt | None] | None:
        """A task that comes back within a second, with its receipt unless its worker died."""
        self.workers.tend()
        self.tick()
        for future, (ticket, able) in list(self._running.items()):
            if able and self.workers.roster.keys().isdisjoint(able):  # Dask would wait for them for ever
                del self._running[future]
                future.release()
                self._submit(ticket)
        try:
            future = self._finished.get(timeout=1)
        except queue.Empty:
            return None
        if future not in self._running:
            return None
        self.workers.returned += 1
        return self._running.pop(future)[0], self._receipt(future)

    def _receipt(self, future: Future) -> Receipt | None:
        try:
            return future.result()
        except KilledWorker:
            return None
        except Stopped:
            raise
        except (CancelledError, ClosedClientError, CommClosedError) as error:
            raise Stopped(LOST) from error
        except OSError as error:
            raise Stopped(
                f"A worker could not write to {self.order.folder}: {error.strerror or error}."
            ) from error
        except Exception as error:
            raise Stopped(f"A worker could not run its task. {describe(error)}") from error
        finally:
            future.release()  # or Dask would compute it again when its worker dies
