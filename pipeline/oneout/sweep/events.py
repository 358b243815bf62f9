"""The records of the rota: workers, tasks under way, and what it asks the driver to do."""

import math
from dataclasses import dataclass

from oneout.sweep.backlog import Job
from oneout.sweep.messages import Receipt, Terms
from oneout.sweep.tasks import Task


@dataclass(frozen=True)
class Worker:
    name: str = ""
    threads: int = 1
    memory: float = math.inf  # bytes
    restartable: bool = True  # whether it has a nanny


Roster = dict[str, Worker]  # by address


@dataclass(frozen=True, eq=False)
class Ticket:
    """A task with its history."""

    task: Task
    job: Job | None = None  # of draws
    deaths: int = 0  # of workers that ran it, or the block that it is a piece of
    alone: bool = False  # a suspect, which gets a worker to itself
    slow: float = 0.0  # the seconds after which it was last set aside, if it was


@dataclass(eq=False)
class Flight:
    """One attempt at a ticket."""

    number: int
    ticket: Ticket
    address: str
    threads: int
    terms: Terms
    sent: float
    heard: float  # when it last gave a sign of life


@dataclass(frozen=True)
class Finished:
    task: Task
    receipt: Receipt


@dataclass(frozen=True)
class GivenUp:
    task: Task
    reason: str


@dataclass(frozen=True)
class Slow:
    """It was set aside after so many seconds."""

    task: Task
    waited: float
    usual: float | None  # seconds of the fits beside it, if any has ended


@dataclass(frozen=True)
class Recall:
    """Have the worker abandon the step after so many items."""

    flight: Flight
    done: int


@dataclass(frozen=True)
class Restart:
    address: str


Event = Finished | GivenUp | Slow | Recall | Restart
