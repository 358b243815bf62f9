"""Feeding tasks to a cluster through a bounded window, and getting past those that kill their workers."""

import queue
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass

from distributed import Future, KilledWorker

from oneout.errors import Stopped, describe
from oneout.sweep.clusters import Workers
from oneout.sweep.tasks import Order, Receipt, Task, execute

Ticket = tuple[int, Task]  # the number is the caller's own


@dataclass
class Dispatcher:
    workers: Workers
    order: Order
    memory: dict[str, int]  # sample → bytes that a task needs
    tick: Callable[[], None]  # called about once a second, and after every task

    def run(self, take: Callable[[], Ticket | None]) -> Iterator[tuple[int, Task, Receipt | None]]:
        """Every task with its receipt, or with None if it is a single fit that kills its worker even alone.

        Dask blames all the tasks of a worker that dies. So a blamed task is split and tried again, and the
        smallest pieces wait until they can run with nothing else.
        """
        pieces: deque[Ticket] = deque()
        suspects: deque[Ticket] = deque()
        running: dict[Future, Ticket] = {}
        finished: queue.SimpleQueue[Future] = queue.SimpleQueue()

        def submit(ticket: Ticket) -> None:
            need = self.memory[ticket[1].sample]
            future = self.workers.client.submit(
                execute, self.order, ticket[1], need, pure=False, workers=self.workers.able(need)
            )
            running[future] = ticket
            future.add_done_callback(finished.put)

        alone = False
        try:
            while True:
                self.workers.tend()
                self.tick()
                while (
                    not alone
                    and len(running) < 2 * self.workers.threads
                    and (ticket := pieces.popleft() if pieces else take())
                ):
                    submit(ticket)
                if not running:
                    if not suspects:
                        return
                    alone = True
                    submit(suspects.popleft())
                try:
                    future = finished.get(timeout=1)
                except queue.Empty:
                    continue
                number, task = running.pop(future)
                if (receipt := self._receipt(future)) or alone:
                    yield number, task, receipt
                else:
                    (pieces if task.size > 1 else suspects).extend((number, piece) for piece in task.split())
        finally:
            for future in running:
                future.release()

    def _receipt(self, future: Future) -> Receipt | None:
        try:
            return future.result()
        except KilledWorker:
            return None
        except Stopped:
            raise
        except CancelledError as error:
            raise Stopped("The connection to the Dask scheduler was lost.") from error
        except OSError as error:
            raise Stopped(
                f"A worker could not write to {self.order.folder}: {error.strerror or error}."
            ) from error
        except Exception as error:
            raise Stopped(f"A worker could not run its task. {describe(error)}") from error
        finally:
            future.release()  # or Dask would compute it again when its worker dies
