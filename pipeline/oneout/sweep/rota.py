"""Who computes what, and what follows when a task is slow, falls silent or loses its worker.

No processes and no clock: the dispatcher reports what happens, with the time, and carries out the `events`.
Each thread of a worker has one task at a time, so no task waits behind another, and blame is exact.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from oneout.sweep.backlog import TASKS_A_SECOND, Backlog, block_seconds
from oneout.sweep.events import Event, Finished, Flight, GivenUp, Recall, Restart, Roster, Slow, Ticket
from oneout.sweep.messages import Pulse, Receipt, Terms
from oneout.sweep.resources import WORKER_BYTES
from oneout.sweep.tasks import DrawTask, Errand, FactsTask

PULSE_SECONDS = 2.0  # at least; more on a large cluster
SILENT_PULSES = 5  # that a task may miss before it is given out again
LONGEST_SILENCE = 600.0  # seconds, of a worker whose task went to another; enough to load oneout
FACTS_PATIENCE = 300.0  # seconds; constants have no pace to go by, and may rightly outlast many fits
ERRAND_SECONDS = 3600.0
MOST_DEATHS = 64  # pieces in a row that lose their workers, after which the search for the culprits ends
_LONGER_TURN = 8  # of a slow fit, over its last; this wastes about as much as the fit takes, at most
_RESTART_SECONDS = 30.0  # for which a worker that was told to restart gets no task

KILLER = "it killed its worker or froze it, also when alone (out of memory, or a crash in compiled code)"
AMONG_KILLERS = "its block killed workers, and so did every piece of such blocks that was tried"


@dataclass
class Rota:
    memory: dict[str, int]  # sample → bytes that a task needs
    time_limit: float = math.inf  # seconds, of a single fit
    longest_block: float = math.inf
    backlog: Backlog = field(default_factory=lambda: Backlog([], {}))
    events: deque[Event] = field(default_factory=deque)
    flights: dict[int, Flight] = field(default_factory=dict)  # by number; each takes up its worker's thread
    threads: int = 1  # that answer
    silent: int = 0  # workers
    _roster: Roster = field(default_factory=dict)
    _largest: float = 0.0  # memory of a worker
    _free: dict[str, int] = field(default_factory=dict)  # address → idle threads, if it has any
    _answered: set[str] = field(default_factory=set)  # workers that have finished loading oneout
    _resting: dict[str, float] = field(default_factory=dict)  # address → until when
    _open: dict[Ticket, list[Flight]] = field(default_factory=dict)  # under way, with all their copies
    _last_cell: dict[str, str] = field(default_factory=dict)  # address → a cell of its last constants
    _numbers: Iterator[int] = field(default_factory=count)
    _deaths: int = 0  # of pieces, since a task last came back
    # Tickets wait in this order: `_first`, the backlog, `_silent`, `_blamed`, `_slow`.
    _first: deque[Ticket] = field(default_factory=deque)
    _silent: deque[Ticket] = field(default_factory=deque)  # under way, and worth a copy
    _blamed: deque[Ticket] = field(default_factory=deque)  # a stack, to reach sound pieces soon
    _slow: deque[Ticket] = field(default_factory=deque)
    finishing: bool = True  # whether slow tickets are handed out, or kept for later

    def add(self, task: FactsTask | Errand) -> None:
        self._first.append(Ticket(task))

    @property
    def _waiting(self) -> bool:
        return bool(
            self._first or self.backlog or self._silent or self._blamed or (self.finishing and self._slow)
        )

    @property
    def busy(self) -> bool:
        return bool(self._open) or self._waiting

    @property
    def slow(self) -> int:
        return len(self._slow) + sum(ticket.slow > 0 for ticket in self._open)

    # Handing out

    def assign(self, now: float) -> list[Flight]:
        """New flights for the idle threads. `now` counts from the start of the run."""
        flights, nothing_for = [], set()
        seconds = block_seconds(now, self.threads, self.backlog.seconds_left, self.longest_block)
        for address in [address for address in self._free if address not in self._resting]:
            worker = self._roster[address]
            while address in self._free:
                kind = worker.memory, self._free[address] == worker.threads
                if kind in nothing_for or not (ticket := self._next(address, *kind, seconds)):
                    nothing_for.add(kind)
                    break
                threads = worker.threads if ticket.alone else 1
                terms = self._terms(ticket, seconds)
                flight = Flight(next(self._numbers), ticket, address, threads, terms, now, now)
                flights.append(flight)
                self.flights[flight.number] = flight
                self._open.setdefault(ticket, []).append(flight)
                self._free[address] -= threads
                if not self._free[address]:
                    del self._free[address]
        return flights

    def _next(self, address: str, memory: float, empty: bool, seconds: float) -> Ticket | None:
        def fits(sample: str) -> bool:  # what no worker has room for goes to the largest
            return memory >= min(self.memory.get(sample, 0) + WORKER_BYTES, self._largest)

        def pick(queue: deque[Ticket], among: Iterable[Ticket] | None = None) -> Ticket | None:
            suitable = (t for t in among or queue if fits(t.task.sample) and (empty or not t.alone))
            if ticket := next(suitable, None):
                queue.remove(ticket)
            return ticket

        # A worker keeps what it has found for a cell, and much of that holds at every n.
        last_cell = self._last_cell.get(address)
        familiar = (t for t in self._first if isinstance(t.task, FactsTask) and last_cell in t.task.keys)
        if ticket := (last_cell and pick(self._first, familiar)) or pick(self._first):
            return ticket
        if taken := self.backlog.take(seconds, self.threads, fits):
            job, block = taken
            if job.fits and job.draw_seconds > self.time_limit / 2:  # the limit is each fit's own
                self._first.extend(Ticket(piece, job) for piece in block.by_cell())
                return pick(self._first)
            return Ticket(block, job)
        return pick(self._silent) or pick(self._blamed) or (pick(self._slow) if self.finishing else None)

    def _terms(self, ticket: Ticket, seconds: float) -> Terms:
        pulse = max(PULSE_SECONDS, self.threads / TASKS_A_SECOND)
        match ticket.task:
            case DrawTask(sample=sample):
                return Terms(self.memory[sample], 1.5 * seconds, self.time_limit, pulse)
            case FactsTask(sample=sample):
                return Terms(self.memory[sample], 1.5 * seconds, max(self.time_limit, FACTS_PATIENCE), pulse)
        return Terms(step_seconds=ERRAND_SECONDS, pulse_seconds=pulse)

    def _patience(self, flight: Flight) -> float:
        """Seconds after which a step is taken from its worker."""
        ticket, limit = flight.ticket, flight.terms.step_seconds
        if ticket.slow or ticket.alone or isinstance(ticket.task, Errand):
            return limit
        return min(limit, ticket.job.patience if ticket.job else FACTS_PATIENCE)

    # What happens

    def pulse(self, number: int, pulse: Pulse, now: float) -> None:
        if flight := self.flights.get(number):
            flight.heard = now
            self._answered.add(flight.address)
            ticket, patience = flight.ticket, self._patience(flight)
            if ticket.slow and self._waiting:  # or one that never ends would starve the rest
                patience = max(_LONGER_TURN * ticket.slow, ticket.job.patience if ticket.job else 0)
            elif ticket.alone and ticket.job and not ticket.slow:  # it answers, so it is slow and no killer
                patience = ticket.job.patience
            if patience <= pulse.age < flight.terms.step_seconds:
                self.events.append(Recall(flight, pulse.done))

    def receipt(self, number: int, receipt: Receipt, now: float) -> None:
        if not (flight := self._land(number)):
            return
        if receipt.lingers:
            self._restart(flight.address, now)
        if flight not in self._open.get(ticket := flight.ticket, ()):  # a copy has come back before it
            return
        self._close(ticket)
        self._deaths = 0
        task, job, begun = ticket.task, ticket.job, receipt.done + receipt.stuck
        if isinstance(task, FactsTask):
            self._last_cell[flight.address] = next(iter(task.keys))
        if receipt.done:
            self.events.append(Finished(done := task.part(slice(receipt.done)), receipt))
            if job:
                self.backlog.finish(job, done.size, receipt)
        if begun < task.items:
            rest = task.part(slice(begun, None))
            if job and isinstance(rest, DrawTask) and job.is_whole(rest):
                self.backlog.give_back(job, rest.draws)
            else:  # these are dear, so other workers may as well share them
                self._first.extend(replace(ticket, task=piece) for piece in rest.split())
        if receipt.stuck:
            stuck = replace(ticket, task=task.part(slice(receipt.done, begun)))
            self._overran(stuck, receipt.waited, flight.terms.step_seconds)

    def _overran(self, ticket: Ticket, waited: float, limit: float) -> None:
        """Narrow it down to single fits. Those wait until the rest is done, or fail at the limit."""
        task, job = ticket.task, ticket.job
        if job and isinstance(task, DrawTask) and job.is_whole(task) and not job.fits and waited < limit:
            self.backlog.postpone(job, task.draws, waited)
            self.events.append(Slow(task, waited, None))
        elif task.size > 1:
            self._first.extend(replace(ticket, task=piece) for piece in task.split(task.items))
        elif waited >= limit:
            self._give_up(ticket, f"it took longer than the time limit of {limit:g} s")
        else:
            self._slow.append(replace(ticket, slow=waited))
            self.events.append(Slow(task, waited, job.pace if job and job.fits else None))

    def attend(self, roster: Roster, now: float, retired: Collection[str] = ()) -> None:
        """Take note of who is there, and of who has fallen silent. Retired workers leave no blame."""
        self._roster, self._free = roster, {address: worker.threads for address, worker in roster.items()}
        self._resting = {address: until for address, until in self._resting.items() if until > now}
        self._answered &= roster.keys()
        silent: dict[str, int] = defaultdict(int)
        for flight in list(self.flights.values()):
            if flight.address not in roster:
                del self.flights[flight.number]
                sent_away = flight.address in retired or flight.address in self._resting
                self._lose(flight, blame=not sent_away)
                continue
            self._free[flight.address] -= flight.threads
            if (silence := now - flight.heard) > SILENT_PULSES * flight.terms.pulse_seconds:
                silent[flight.address] += flight.threads
                self._missed(flight, silence, now)
        self._free = {address: threads for address, threads in self._free.items() if threads > 0}
        self.threads = max(1, sum(worker.threads - silent[address] for address, worker in roster.items()))
        self.silent = sum(map(bool, silent.values()))
        self._largest = max((each.memory for at, each in roster.items() if not silent[at]), default=0)

    def awaits(self, number: int) -> bool:
        """Whether that flight is still wanted."""
        flight = self.flights.get(number)
        return flight is not None and flight in self._open.get(flight.ticket, ())

    def died(self, number: int) -> None:
        """Dask has given the task up, for the workers that it killed."""
        if flight := self._land(number):
            self._lose(flight)

    def _missed(self, flight: Flight, silence: float, now: float) -> None:
        """It is frozen, cut off, or in a long call that holds the GIL. So it may yet come back."""
        if flight not in (copies := self._open.get(ticket := flight.ticket, [])):
            if silence > LONGEST_SILENCE and flight.address not in self._resting:
                self._restart(flight.address, now)  # or an unwanted task holds its thread for ever
            return
        grace = SILENT_PULSES * flight.terms.pulse_seconds
        if silence > grace + self._patience(flight):
            if ticket.job:  # if none of its draws has ended yet, they may all take this long
                ticket.job.in_vain = max(ticket.job.in_vain, silence)
            self._lose(flight)
            if flight.address in self._answered:
                self._restart(flight.address, now)
        elif flight is copies[-1] and ticket not in self._silent and silence > grace * 4 ** (len(copies) - 1):
            self._silent.append(ticket)  # ever later, since its copies may all be in that long call

    def _lose(self, flight: Flight, blame: bool = True) -> None:
        """Try a block again, then its pieces. A fit is given up only if it kills a worker of its own."""
        if flight not in (copies := self._open.get(ticket := flight.ticket, [])):
            return
        copies.remove(flight)
        if copies:
            return
        self._close(ticket)
        if not blame or not ticket.deaths:
            again = replace(ticket, deaths=ticket.deaths + blame)
            (self._slow if ticket.slow else self._first).append(again)
            return
        self._deaths += ticket.deaths > 1
        again = replace(ticket, deaths=ticket.deaths + 1)
        if ticket.alone:
            self._give_up(ticket, KILLER)
        elif ticket.task.size > 1:
            self._blamed.extendleft(replace(again, task=piece) for piece in ticket.task.split())
        else:
            (self._slow if ticket.slow else self._blamed).append(replace(again, alone=True))
        while self._deaths >= MOST_DEATHS and self._blamed:
            self._give_up(self._blamed.pop(), AMONG_KILLERS)

    def _give_up(self, ticket: Ticket, reason: str) -> None:
        self.events.append(GivenUp(ticket.task, reason))
        if ticket.job:
            self.backlog.finish(ticket.job, ticket.task.size)

    def _land(self, number: int) -> Flight | None:
        if flight := self.flights.pop(number, None):
            self._free[flight.address] = self._free.get(flight.address, 0) + flight.threads
        return flight

    def _close(self, ticket: Ticket) -> None:
        del self._open[ticket]
        if ticket in self._silent:
            self._silent.remove(ticket)

    def _restart(self, address: str, now: float) -> None:
        if self._roster[address].restartable:
            self._resting[address] = now + _RESTART_SECONDS
            self.events.append(Restart(address))

    # The outlook

    def time_left(self, now: float) -> tuple[float, bool]:
        """Seconds, and whether that is an estimate. If not it is the least: some draws have no known pace."""
        jobs, work = [job for job in self.backlog.jobs if job.left], self.backlog.seconds_left
        last = max((job.draw_seconds for job in jobs if job.waiting), default=0)
        sure = all(job.fits for job in jobs) and not self.slow and bool(self._roster)
        for ticket, (flight, *_) in self._open.items():
            if ticket.job:
                expected = ticket.job.pace * ticket.task.size
                spent = min(flight.heard - flight.sent, expected)
                work, last = work - spent, max(last, expected - spent)
                sure &= now - flight.sent < 3 * expected + SILENT_PULSES * flight.terms.pulse_seconds
        return max(work / self.threads, last), sure
