"""Computing a task step by step on a thread of its own, so that a step that never ends can be left behind."""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from numba.core import event

from oneout.sweep.messages import Pulse, Receipt, Terms
from oneout.sweep.resources import one_thread

T = TypeVar("T")

_STEP_SECONDS = 0.75  # quicker items are batched up to this, which saves Python's overhead
_GROWTH = 8  # of a batch over the one before it
_LOOK_SECONDS = 0.1
_FROZEN_SECONDS = 2.0  # a longer gap between two looks is the whole process's pause, and no step's fault
_LOADING_SECONDS = 10.0  # that a worker's first draw of a problem may spend on what later draws reuse
_UNWIND_SECONDS = 2.0  # for an abandoned step to reach Python code, where it can be stopped


class _Abandoned(BaseException):
    """Raised inside a step. It is no `Exception`, so that it is not recorded as the step's own failure."""


class _Compiling(event.Listener):
    """Counts the seconds in which numba compiles or loads code, which belong to no draw."""

    def __init__(self) -> None:
        self._depth, self._since, self._total = 0, 0.0, 0.0
        self._lock = threading.Lock()

    def on_start(self, _: event.Event) -> None:
        with self._lock:
            if not self._depth:
                self._since = time.perf_counter()
            self._depth += 1

    def on_end(self, _: event.Event) -> None:
        with self._lock:
            if self._depth == 1:
                self._total += time.perf_counter() - self._since
            self._depth = max(0, self._depth - 1)  # it may have begun before this module was loaded

    def clock(self) -> float:
        """Stands still meanwhile."""
        with self._lock:
            return (self._since if self._depth else time.perf_counter()) - self._total


_compiling = _Compiling()
event.register("numba:compiler_lock", _compiling)
clock = _compiling.clock


class Steps(Generic[T]):
    """`compute(items)` for consecutive slices of range(count).

    If the worker is `cold`, a first step that ends a little past its limit is tried again, now warm.
    """

    def __init__(self, compute: Callable[[slice], T], count: int, terms: Terms, cold: bool = False) -> None:
        self._compute, self._count, self._terms = compute, count, terms
        self.results: list[T] = []
        self._current = slice(0, 1)
        self._seconds = self._longest = 0.0
        self._recalled, self._cold = -1, cold
        self._abandoned = False
        self._error: BaseException | None = None
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._work, name="oneout-steps", daemon=True)

    def recall(self, done: int) -> None:
        """Abandon the step after this many items, unless it has ended meanwhile."""
        self._recalled = done

    def run(self, pulse: Callable[[Pulse], None]) -> Receipt:
        """Afterwards `results` holds the steps that the receipt counts as done."""
        self._thread.start()
        watched, age, looked, pulsed = self._current, 0.0, clock(), time.monotonic()
        try:
            while self._alive_after(_LOOK_SECONDS):
                gap, looked = clock() - looked, clock()
                with self._lock:
                    age = age + min(gap, _FROZEN_SECONDS) if self._current is watched else 0.0
                    watched, done = self._current, self._current.start
                    limit = self._terms.step_seconds + _LOADING_SECONDS * self._cold
                    if done < self._count and (age >= limit or self._recalled == done):
                        self._abandoned = True
                        break
                if time.monotonic() - pulsed >= self._terms.pulse_seconds:
                    pulse(Pulse(done, age))
                    pulsed = time.monotonic()
        finally:
            lingers = self._stop()
        if self._error:
            raise self._error
        done, stop = self._current.start, self._current.stop
        if self._abandoned:
            return Receipt(done, self._seconds, self._longest, stop - done, age, lingers)
        return Receipt(done, self._seconds, self._longest)

    def _alive_after(self, seconds: float) -> bool:
        self._thread.join(seconds)
        return self._thread.is_alive()

    def _stop(self) -> bool:
        """Whether the thread goes on all the same. Python offers no other way to interrupt one."""
        if not self._thread.is_alive():
            return False
        thread = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Abandoned))
        return self._alive_after(_UNWIND_SECONDS)

    def _work(self) -> None:
        try:
            one_thread()
            while self._step():
                pass
        except BaseException as error:
            if not self._abandoned:
                self._error = error

    def _step(self) -> bool:
        """Whether another follows."""
        items, started = self._current, clock()
        result = self._compute(items)
        seconds, length = clock() - started, items.stop - items.start
        aim = min(_STEP_SECONDS, self._terms.block_seconds / 3, self._terms.step_seconds / 4)
        length = max(1, math.floor(length * min(_GROWTH, aim / max(seconds, 1e-9))))
        with self._lock:
            if self._abandoned:
                return False
            cold, self._cold = self._cold, False
            if cold and seconds > self._terms.step_seconds:
                self._current = slice(items.start, items.stop)  # a new step to the watch
                return True
            self.results.append(result)
            self._seconds += seconds
            self._longest = max(self._longest, seconds)
            self._current = slice(items.stop, min(items.stop + length, self._count))
        return items.stop < self._count and self._seconds < self._terms.block_seconds
