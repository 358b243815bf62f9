"""The workers of a live cluster. Every question to Dask has a time limit, or is not waited for."""

import asyncio
import gc
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from distributed import Client

from oneout.errors import Refused, Stopped, describe
from oneout.sweep.events import Roster, Worker
from oneout.sweep.resources import Need
from oneout.sweep.worker import Order, interview

LOST = "The connection to the Dask scheduler was lost."

ANSWER_SECONDS = 100.0  # for the scheduler, and for a worker that has oneout still to import
_TRIES = 3  # to reach the scheduler; one may time out only because the driver was suspended
_STRAGGLER_SECONDS = 10.0  # for the other workers, once one has answered
_WORKERS_A_SECOND = 100  # that are looked over; the scheduler sends each one's whole record


@dataclass
class Workers:
    client: Client
    keep_up: Callable[[Roster, int], None] = lambda roster, returned: None  # replaces those who have gone
    retired: set[str] = field(default_factory=set)  # the addresses of those that `keep_up` sent away
    longest_task: float = math.inf  # seconds
    own: bool = False  # whether they were started for this run, and end with it
    returned: int = 0  # tasks that have come back
    roster: Roster = field(default_factory=dict)
    _looked: float = -math.inf

    def tend(self) -> bool:
        """Now and then, see who is there and replace who is not. Says whether it has looked."""
        if time.monotonic() - self._looked < max(0.5, len(self.roster) / _WORKERS_A_SECOND):
            return False
        self.roster = {
            address: Worker(str(w["name"]), w["nthreads"], w["memory_limit"] or math.inf, bool(w["nanny"]))
            for address, w in self._records().items()
        }
        self.keep_up(self.roster, self.returned)
        self._looked = time.monotonic()
        return True

    def _records(self) -> dict[str, dict[str, Any]]:
        for _ in range(_TRIES):
            if self.client.status != "running":
                break
            with suppress(OSError):
                ask = self.client.scheduler.identity
                return self.client.sync(ask, n_workers=-1, callback_timeout=ANSWER_SECONDS)["workers"]
        raise Stopped(LOST)

    def tell(self, address: str, function: Callable[..., None], *arguments: object) -> None:
        self._later(lambda: self.client.run(function, *arguments, workers=[address]))

    def restart(self, address: str) -> None:
        self._later(lambda: self.client.restart_workers([address], ANSWER_SECONDS, raise_for_error=False))

    def _later(self, request: Callable[[], Awaitable[object]]) -> None:
        async def attempt() -> None:
            with suppress(Exception):  # the worker may be gone or cut off, which the rota sees for itself
                await asyncio.wait_for(request(), ANSWER_SECONDS)

        if loop := self.client.loop:
            loop.add_callback(attempt)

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
        need.check(max(worker.memory for worker in self.roster.values()), "the largest worker has")
        rooms = []
        for address, answer in self.client.sync(self._interviews, order).items():
            if isinstance(
                answer, ImportError | AttributeError
            ):  # other errors are from one that has just died
                raise Refused(
                    f"The worker {address} cannot load this release of oneout ({describe(answer)}). "
                    "Start the workers from the same environment."
                )
            if isinstance(answer, tuple):
                objection, room = answer
                if objection:
                    raise Refused(objection)
                rooms.append(room)
                if self.own:  # the collector need not search the libraries again and again
                    self.tell(address, gc.freeze)
        need.check_address_space(max(rooms, default=math.inf))

    async def _interviews(self, order: Order) -> dict[str, object]:
        answers: dict[str, object] = {}

        async def ask(address: str) -> None:
            with suppress(Exception):
                answers.update(await self.client.run(interview, order, workers=[address], on_error="return"))

        asked = [asyncio.create_task(ask(address)) for address in self.roster]
        await asyncio.wait(asked, timeout=ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        for silent in (await asyncio.wait(asked, timeout=_STRAGGLER_SECONDS))[1]:
            silent.cancel()
        return answers
