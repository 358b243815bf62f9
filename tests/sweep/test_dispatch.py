"""The dispatcher, on a make-believe cluster."""

from concurrent.futures import Future

import numpy as np
import pytest
from distributed import KilledWorker

from oneout.errors import Stopped
from oneout.sweep.clusters import Workers
from oneout.sweep.dispatch import AMONG_KILLERS, KILLER, MOST_DEATHS, Dispatcher
from oneout.sweep.tasks import DrawTask, Order, Receipt


def fits(task):
    return [(cell, draw) for cell in task.cells for draw in task.draws.tolist()]


class Held(Future):
    def release(self):
        self.cluster.held.remove(self)


class Cluster:
    """A task dies if it holds a deadly fit, and so does one that is submitted while such a task is held."""

    status = "running"

    def __init__(self, deadly=lambda cell, draw: False, limits=(0, 0)):
        self.deadly, self.limits = deadly, dict(enumerate(limits))
        self.held, self.most_held, self.placements = [], 0, []

    def scheduler_info(self, n_workers):
        return {"workers": {i: {"nthreads": 1, "memory_limit": limit} for i, limit in self.limits.items()}}

    def submit(self, function, order, task, need, pure, workers):
        future = Held()
        future.cluster, future.deadly = self, any(self.deadly(*fit) for fit in fits(task))
        self.placements.append(workers)
        self.held.append(future)
        self.most_held = max(self.most_held, len(self.held))
        if workers:  # they leave, and the task waits
            self.limits = {i: limit for i, limit in self.limits.items() if i not in workers}
        elif any(other.deadly for other in self.held[-2:]):
            future.set_exception(KilledWorker("task", None, 1))
        else:
            future.set_result(Receipt("host", 1.0))
        return future


def outcomes(cluster, blocks=10, need=0):
    tickets = enumerate(DrawTask("n", dict.fromkeys("abc"), np.arange(20) + 20 * i) for i in range(blocks))
    workers = Workers(cluster)
    workers.tend()
    dispatcher = Dispatcher(
        workers, Order("folder", "token", ""), {"n": need}, lambda: None, lambda text: None
    )
    found = [
        (fit, outcome)
        for _, task, outcome in dispatcher.run(lambda: next(tickets, None))
        for fit in fits(task)
    ]
    assert len(found) == len(dict(found)) == 60 * blocks
    assert not cluster.held
    return {fit: outcome for fit, outcome in found if not isinstance(outcome, Receipt)}


def test_the_window_of_tasks_is_bounded():
    assert outcomes(cluster := Cluster(), blocks=200) == {}
    assert cluster.most_held == 4


@pytest.mark.parametrize(
    "killers", [{("b", 47)}, {(cell, 3) for cell in "abc"}, {("c", draw) for draw in range(200)}], ids=len
)
def test_only_the_fits_at_fault_are_given_up(killers):
    assert outcomes(Cluster(lambda *fit: fit in killers)) == dict.fromkeys(killers, KILLER)


def test_the_search_ends_if_everything_kills():
    cluster = Cluster(lambda cell, draw: True)
    assert set(outcomes(cluster).values()) == {AMONG_KILLERS}
    assert len(cluster.placements) < 2 * MOST_DEATHS


def test_large_tasks_go_to_large_workers_while_there_are_any():
    assert outcomes(cluster := Cluster(limits=(1e9, 9e9)), blocks=1, need=5e9) == {}
    assert cluster.placements == [[1], None]


def test_a_lost_scheduler_stops_the_run():
    cluster = Cluster()
    cluster.status = "closed"
    with pytest.raises(Stopped, match="connection"):
        outcomes(cluster)
