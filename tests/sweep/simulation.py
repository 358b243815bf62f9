"""The real rota and backlog, with make-believe workers and a simulated clock."""

import heapq
import math
from collections import Counter
from itertools import count

import numpy as np

from oneout.sweep.backlog import Backlog
from oneout.sweep.events import Finished, GivenUp, Recall, Restart, Slow, Worker
from oneout.sweep.messages import Pulse, Receipt
from oneout.sweep.rota import Rota
from oneout.sweep.tasks import Errand

DEADLY = math.nan  # as the cost of a draw: it kills its worker


def fits(task):
    return [(task.sample, cell, draw) for cell in task.cells for draw in task.draws.tolist()]


class Simulation:
    """`cost(task)` gives the seconds of each of a task's draws. Dask never notices a frozen worker here."""

    def __init__(self, work, sizes, cost, workers=2, memory=(), **options):
        self.cost, self.now, self.names = cost, 0.0, (f"worker{i}" for i in count())
        self.rota = Rota(dict.fromkeys(sizes, 0) | dict(memory), backlog=Backlog(work, sizes), **options)
        workers = [Worker()] * workers if isinstance(workers, int) else workers
        self.roster = {next(self.names): worker for worker in workers}
        self.frozen, self.sent, self.outcomes = set(), [], []
        self._agenda, self._order, self._ends = [], count(), {}
        self.at(0, self._look)

    def at(self, time, action, *arguments):
        heapq.heappush(self._agenda, (time, next(self._order), action, arguments))

    def run(self, until=1e7):
        while self.rota.busy and self._agenda[0][0] <= until:
            self.now, _, action, arguments = heapq.heappop(self._agenda)
            action(*arguments)
            while self.rota.events:
                self.happen(self.rota.events.popleft())
            for flight in self.rota.assign(self.now):
                self.begin(flight)
        return self

    def happen(self, event):
        match event:
            case Recall(flight, done):
                ends = self._ends[flight.number]
                self._reply(flight, done, 1, self.now - flight.sent - ends[done])
            case Restart(address):
                self.kill(address)
            case _:
                self.note(event)

    def note(self, outcome):
        self.outcomes.append((self.now, outcome))

    def kill(self, address):
        """Its nanny starts another."""
        if address in self.roster:
            self.roster[next(self.names)] = self.roster.pop(address)

    def begin(self, flight):
        task, terms = flight.ticket.task, flight.terms
        self.sent.append((self.now, flight.address))
        costs = np.ones(1) if isinstance(task, Errand) else np.broadcast_to(self.cost(task), task.items)
        ends = self._ends[flight.number] = np.concatenate([[0], np.cumsum(costs)])
        done = int(np.sum(ends[:-1] < terms.block_seconds))
        if len(bad := np.flatnonzero(~(costs[:done] < terms.step_seconds))):
            time = self.now + ends[done := int(bad[0])]
            if np.isnan(costs[done]):
                self.at(time, self.kill, flight.address)
            else:
                self.at(time + terms.step_seconds, self._reply, flight, done, 1, terms.step_seconds)
        else:
            self.at(self.now + ends[done], self._reply, flight, done, 0, 0.0)

    def _alive(self, flight):
        return (
            flight.number in self._ends
            and flight.address in self.roster
            and flight.address not in self.frozen
        )

    def _reply(self, flight, done, stuck, waited):
        if self._alive(flight):
            ends = self._ends.pop(flight.number)[: done + 1]
            receipt = Receipt(done, ends[-1], np.diff(ends).max(initial=0), stuck, waited)
            self.rota.receipt(flight.number, receipt, self.now)

    def _look(self):
        for flight in self.rota.flights.values():
            if self._alive(flight) and self.now - flight.heard >= flight.terms.pulse_seconds:
                ends, spent = self._ends[flight.number], self.now - flight.sent
                done = int(ends.searchsorted(spent, "right")) - 1
                self.rota.pulse(flight.number, Pulse(done, spent - ends[done]), self.now)
        self.rota.attend(dict(self.roster), self.now)
        self.at(self.now + max(1, len(self.roster) / 100, self.now / 3000), self._look)

    def stored(self, until=math.inf):
        done = (each.task for time, each in self.outcomes if isinstance(each, Finished) and time <= until)
        return Counter(fit for task in done for fit in fits(task))

    def failed(self):
        return {
            fit: each.reason
            for _, each in self.outcomes
            if isinstance(each, GivenUp)
            for fit in fits(each.task)
        }

    def named(self):
        return {
            fit: time for time, each in self.outcomes if isinstance(each, Slow) for fit in fits(each.task)
        }
