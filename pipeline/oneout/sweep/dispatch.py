"""Between the rota and Dask: tasks go out, and pulses and receipts come back."""

import pickle
import queue
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from distributed import Future, KilledWorker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from oneout.errors import Stopped, describe
from oneout.sweep.events import Finished, Flight, GivenUp, Recall, Restart, Slow
from oneout.sweep.messages import Pulse
from oneout.sweep.rota import Rota
from oneout.sweep.worker import Order, execute, recall
from oneout.sweep.workers import LOST, Workers

_WAKE_SECONDS = 0.25
_PAUSE_SECONDS = 5.0  # a longer gap is the driver's own pause, such as Ctrl-Z, and no worker's silence

Outcome = Finished | GivenUp | Slow


@dataclass
class Dispatcher:
    workers: Workers
    order: Order
    rota: Rota
    inbox: queue.SimpleQueue[bytes] = field(default_factory=queue.SimpleQueue)
    now: float = 0.0  # seconds of the run
    futures: dict[int, Future] = field(default_factory=dict)  # by the flight's number
    demand: list[Future] = field(default_factory=list)  # see `_show_demand`
    _looked: float = field(default_factory=time.monotonic)

    def run(self, tick: Callable[[], None]) -> Iterator[Outcome]:
        """Until the rota has nothing left to do. `tick` is called whenever the workers are looked over."""
        self._looked = time.monotonic()
        self.rota.attend(self.workers.roster, self.now, self.workers.retired)
        while True:
            yield from self._events()  # first, since an outcome may lead to a new errand
            for flight in self.rota.assign(self.now):
                self._submit(flight)
            if not self.rota.busy:
                return
            self._listen()
            if self.workers.tend():
                self._check_futures()
                self.rota.attend(self.workers.roster, self.now, self.workers.retired)
                tick()
                self._show_demand()
                for number in self.futures.keys() - self.rota.flights.keys():
                    self.futures.pop(number).release()

    def _submit(self, flight: Flight) -> None:
        arguments = self.order, flight.number, flight.ticket.task, flight.terms
        key = f"oneout-{uuid.uuid4().hex}"
        try:
            self.futures[flight.number] = self.workers.client.submit(
                execute, *arguments, key=key, workers=[flight.address]
            )
        except ClosedClientError as error:
            raise Stopped(LOST) from error

    def _show_demand(self) -> None:
        """An adaptive cluster grows with its queue, and ours is in the rota. So queue what never runs."""
        wanted = self.rota.threads if self.rota.backlog else 0
        while len(self.demand) > wanted:
            self.demand.pop().release()
        while len(self.demand) < wanted:
            key = f"oneout-{uuid.uuid4().hex}"  # Dask expects it to last as long as others with this prefix
            self.demand.append(self.workers.client.submit(int, key=key, resources={"oneout-nothing": 1}))

    def _events(self) -> Iterator[Outcome]:
        while self.rota.events:
            match event := self.rota.events.popleft():
                case Recall(flight, done):
                    self.workers.tell(flight.address, recall, self.order, flight.number, done)
                case Restart(address):
                    self.workers.restart(address)
                case _:
                    yield event

    def _advance(self) -> None:
        looked, self._looked = self._looked, time.monotonic()
        self.now += min(self._looked - looked, _PAUSE_SECONDS)

    def _listen(self) -> None:
        messages = []
        with suppress(queue.Empty):
            messages.append(self.inbox.get(timeout=_WAKE_SECONDS))
            while True:
                messages.append(self.inbox.get_nowait())
        self._advance()
        for number, message in map(pickle.loads, messages):
            if isinstance(message, Pulse):
                self.rota.pulse(number, message, self.now)
            else:
                self.workers.returned += 1
                self.rota.receipt(number, message, self.now)

    def _check_futures(self) -> None:
        """An error comes with its task's status, so asking for it fetches nothing."""
        for number, future in self.futures.items():
            if future.status == "cancelled":
                raise Stopped(LOST)
            if future.status != "error":
                continue
            error = future.exception()
            if isinstance(error, KilledWorker) or not self.rota.awaits(number):
                self.rota.died(number)
            elif isinstance(error, Stopped):
                raise error
            elif isinstance(error, OSError):
                said = error.strerror or error
                raise Stopped(f"A worker could not write to {self.order.folder}: {said}.") from error
            else:
                raise Stopped(f"A worker could not run its task. {describe(error)}") from error


@contextmanager
def dispatching(workers: Workers, order: Order, rota: Rota) -> Iterator[Dispatcher]:
    dispatcher = Dispatcher(workers, order, rota)
    workers.client.subscribe_topic(order.token, lambda event: dispatcher.inbox.put(event[1]))
    try:
        yield dispatcher
    finally:
        for future in (*dispatcher.futures.values(), *dispatcher.demand):
            future.release()
        with suppress(ClosedClientError, CommClosedError):
            workers.client.unsubscribe_topic(order.token)
