"""Slow draws, frozen workers and deadly fits, on a simulated clock."""

import math
import random

import numpy as np
import pytest

from oneout.sweep.backlog import LEAST_PATIENCE
from oneout.sweep.events import Worker
from oneout.sweep.rota import AMONG_KILLERS, KILLER, MOST_DEATHS
from oneout.sweep.tasks import DrawTask, FactsTask
from sweep.simulation import DEADLY, Simulation, fits

CELLS = ["hinge c_n=1", "hinge c_n=2", "squared c_n=1"]
TASK = DrawTask("n", dict.fromkeys(CELLS), np.arange(400))
EVERY = set(fits(TASK))


def simulated(odd=(), usual=0.02, **options):
    """A fit takes `usual` seconds, but for those in `odd`."""

    def cost(task):
        return [sum(odd.get(("n", cell, i), usual) for cell in task.cells) for i in task.draws.tolist()]

    odd = dict(odd)
    return Simulation([TASK], {"n": 16}, cost, **options)


def whole(*draws):
    return {("n", cell, draw) for cell in CELLS for draw in draws}


HUNG = [whole(50, 51, 250, 399), whole(0), {("n", CELLS[1], 7), ("n", CELLS[2], 300)}]


@pytest.mark.parametrize("workers", [1, 2, 50])
@pytest.mark.parametrize("hung", HUNG, ids=len)
def test_draws_that_never_end_are_named_and_all_else_is_stored(hung, workers):
    simulation = simulated(dict.fromkeys(hung, math.inf), workers=workers).run(until=1000)
    assert simulation.stored() == dict.fromkeys(EVERY - hung, 1)
    assert simulation.named().keys() == hung
    assert simulation.rota.slow == len(hung) and not simulation.rota.time_left(simulation.now)[1]


@pytest.mark.parametrize("limit", [1, 100])
@pytest.mark.parametrize("hung", HUNG, ids=len)
def test_a_time_limit_fails_exactly_the_fits_that_pass_it(hung, limit):
    odd = dict.fromkeys(whole(20), 0.9 * limit) | dict.fromkeys(hung, 1.1 * limit)
    simulation = simulated(odd, time_limit=limit).run()
    assert simulation.failed() == dict.fromkeys(hung, f"it took longer than the time limit of {limit} s")
    assert simulation.stored() == dict.fromkeys(EVERY - hung, 1)


def test_a_limit_below_a_whole_draw_wastes_little():
    simulation = simulated(usual=4, time_limit=5, workers=1).run()
    assert simulation.stored().keys() == EVERY and simulation.now < 1.02 * 4 * len(EVERY)


def test_a_slow_draw_gets_its_time_in_the_end():
    simulation = simulated({("n", CELLS[0], 30): 5000}).run()
    assert simulation.stored() == dict.fromkeys(EVERY, 1)
    assert simulation.now < 5000 + 5 * LEAST_PATIENCE


def test_fits_that_never_end_do_not_starve_one_that_is_only_slow():
    odd = dict.fromkeys(whole(5, 6), math.inf) | {("n", CELLS[0], 300): 100}
    assert simulated(odd).run(until=1500).stored().keys() == EVERY - whole(5, 6)


def test_a_loss_that_never_ends_holds_up_no_other():
    hung = {fit for fit in EVERY if "hinge" in fit[1]}
    assert simulated(dict.fromkeys(hung, math.inf)).run(until=300).stored().keys() == EVERY - hung


@pytest.mark.parametrize("restartable", [True, False])
@pytest.mark.parametrize("moment", [0, 3, 11.9])
def test_a_frozen_worker_holds_up_no_other(moment, restartable):
    simulation = simulated(workers=[Worker(restartable=restartable)] * 2)
    simulation.at(moment, simulation.frozen.add, "worker0")
    assert simulation.run().stored() == dict.fromkeys(EVERY, 1)
    assert simulation.now < 0.02 * len(EVERY) + 3  # what the other takes alone


def test_draws_that_all_silence_their_workers_are_not_taken_for_killers():
    """As a long call does that holds the GIL."""
    simulation = simulated(usual=100, workers=200)
    simulation.rota.pulse = lambda number, pulse, now: None
    assert simulation.run().stored().keys() == EVERY and not simulation.failed()


def test_the_only_worker_is_restarted_when_it_freezes():
    simulation = simulated(workers=1)
    simulation.at(10, simulation.frozen.add, "worker0")
    assert simulation.run(until=25).rota.silent == 1
    assert simulation.run(until=60).stored().keys() == EVERY


@pytest.mark.parametrize("workers", [1, 2])
def test_workers_that_freeze_before_their_first_pulse_are_restarted(workers):
    simulation = simulated(workers=workers)
    simulation.frozen.update(simulation.roster)
    assert simulation.run(until=1000).stored() == dict.fromkeys(EVERY, 1)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize(
    "killers",
    [{("n", CELLS[1], 47)}, whole(3), {fit for fit in EVERY if fit[1] == CELLS[2] and fit[2] % 9 == 0}],
    ids=len,
)
def test_only_the_fits_at_fault_are_given_up(killers, threads):
    simulation = simulated(dict.fromkeys(killers, DEADLY), workers=[Worker(threads=threads)] * 2).run()
    assert simulation.failed() == dict.fromkeys(killers, KILLER)
    assert simulation.stored() == dict.fromkeys(EVERY - killers, 1)


def test_a_fit_that_never_ends_is_named_though_its_workers_died_before():
    hung, costs = ("n", CELLS[0], 0), iter([DEADLY, DEADLY])
    task = DrawTask("n", {CELLS[0]: None}, np.arange(1))
    simulation = Simulation([task], {"n": 16}, lambda task: next(costs, math.inf))
    assert simulation.run(until=1000).named().keys() == {hung}


def test_the_search_ends_if_everything_kills():
    simulation = simulated(usual=DEADLY).run()
    assert simulation.failed().keys() == EVERY and AMONG_KILLERS in simulation.failed().values()
    assert len(simulation.sent) < 2 * MOST_DEATHS


def test_large_tasks_go_to_large_workers_while_there_are_any():
    simulation = simulated(workers=[Worker(memory=1e9), Worker(memory=9e9)], memory={"n": 5e9})
    simulation.at(10, simulation.roster.pop, "worker1")
    assert simulation.run().stored().keys() == EVERY
    assert {(time >= 10, address) for time, address in simulation.sent} == {
        (False, "worker1"),
        (True, "worker0"),
    }


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_faults_settles_every_fit_once(seed):
    rng = random.Random(seed)
    odd = {fit: rng.choice([DEADLY, math.inf, 40]) for fit in rng.sample(sorted(EVERY), 6)}
    simulation = simulated(odd, 0.3, workers=[Worker(threads=rng.choice([1, 2]))] * 3, time_limit=60)

    def strike(fault):
        fault(rng.choice(sorted(simulation.roster)))

    for fault in (simulation.frozen.add, simulation.frozen.add, *[simulation.kill] * 4):
        simulation.at(rng.uniform(0, 150), strike, fault)
    simulation.run(until=1e4)
    assert simulation.failed().keys() == {fit for fit, seconds in odd.items() if seconds != 40}
    assert simulation.stored() == dict.fromkeys(EVERY - simulation.failed().keys(), 1)
    assert not simulation.rota.busy and not any(job.left for job in simulation.rota.backlog.jobs)


def test_the_constants_of_a_cell_are_found_by_one_worker_at_every_n():
    class Noting(Simulation):
        def begin(self, flight):
            finders.setdefault(next(iter(flight.ticket.task.keys)), []).append(flight.address)
            super().begin(flight)

    finders, samples, cells = {}, ["n=8", "n=16", "n=32"], "abcdef"
    simulation = Noting([], dict.fromkeys(samples, 8), lambda task: 1.0, workers=3)
    for sample in samples:
        for cell in cells[:: 1 if sample == "n=8" else -1]:
            simulation.rota.add(FactsTask(sample, {cell: ["population"]}))
    simulation.run()
    assert {cell: (len(each), len(set(each))) for cell, each in finders.items()} == dict.fromkeys(
        cells, (3, 1)
    )
