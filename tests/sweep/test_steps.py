"""A worker's watch over the steps of a task."""

import threading
import time

import numba
import pytest

from oneout.sweep import steps
from oneout.sweep.messages import Terms
from oneout.sweep.steps import Steps


def run(compute, count, pulse=lambda steps, pulse: None, cold=False, **terms):
    """The receipt, and the items of the steps that ended."""
    running = Steps(lambda items: compute(range(count)[items]), count, Terms(**terms), cold)
    receipt = running.run(lambda message: pulse(running, message))
    return receipt, [item for result in running.results for item in result]


def spinning_at(culprit):
    def compute(items):
        while culprit in items:
            time.sleep(0.001)
        return items

    return compute


def stepping():
    return [thread for thread in threading.enumerate() if thread.name == "oneout-steps"]


def test_quick_items_are_batched():
    batches = []
    receipt, done = run(lambda items: batches.append(items) or items, 1000)
    assert (receipt.done, receipt.stuck, done) == (1000, 0, list(range(1000)))
    assert len(batches[0]) == 1 and len(batches) < 50


def test_a_block_is_cut_short():
    receipt, done = run(lambda items: time.sleep(0.3 * len(items)) or items, 100, block_seconds=0.5)
    assert done == list(range(receipt.done)) and 1 <= receipt.done <= 2 and not receipt.stuck


def test_a_step_past_its_limit_is_stopped_and_those_before_it_are_kept():
    receipt, done = run(spinning_at(30), 100, step_seconds=0.5)
    assert done == list(range(receipt.done)) and 0 < receipt.done <= 30 < receipt.done + receipt.stuck
    assert receipt.waited >= 0.5 and not receipt.lingers and not stepping()


def test_a_recall_hits_only_the_step_that_it_names():
    def pulse(running, message):
        running.recall(message.done if message.age > 0.4 else message.done - 1)

    receipt, _ = run(spinning_at(30), 100, pulse, pulse_seconds=0.1)
    assert receipt.stuck and receipt.waited > 0.4


def test_a_step_in_compiled_code_is_left_behind(monkeypatch):
    monkeypatch.setattr(steps, "_UNWIND_SECONDS", 0.1)
    (lock := threading.Lock()).acquire()
    receipt, done = run(lambda items: lock.acquire() and items, 5, step_seconds=0.1)
    assert receipt.lingers and done == []
    lock.release()
    for thread in stepping():
        thread.join()


def test_loading_and_compiling_do_not_count():
    loaded = []

    def load(items):
        if not loaded:
            time.sleep(0.6)
            loaded.append(True)
        return items

    assert run(load, 3, cold=True, step_seconds=0.3)[1] == [0, 1, 2]
    assert run(lambda items: time.sleep(0.6) or items, 3, cold=True, step_seconds=0.3)[1] == []

    def compile_(items):
        with numba.core.compiler_lock.global_compiler_lock:
            time.sleep(0.6)
        return items

    assert run(compile_, 1, step_seconds=0.3)[1] == [0]


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run(lambda items: 1 / 0, 3)
