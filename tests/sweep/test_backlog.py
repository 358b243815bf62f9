"""How work is cut into blocks, on a simulated clock."""

from collections import Counter

import numpy as np
import pytest

from oneout.sweep.backlog import LONGEST_TASK, SHARE_OF_RUN, SHORTEST_TASK
from oneout.sweep.tasks import DrawTask
from sweep.simulation import Simulation

SIZES = {"small": 16, "large": 2048, "huge": 10**6}
CELLS = [f"squared c_n={c}" for c in (1, 2, 3)]


def simulated(paces, draws=1000, **options):
    """A draw of a sample's three cells takes paces[sample] seconds."""
    work = [DrawTask(sample, dict.fromkeys(CELLS), 2 * np.arange(draws)) for sample in paces]
    return Simulation(work, SIZES, lambda task: paces[task.sample], **options)


def lengths(simulation):
    return [(time - each.receipt.seconds, each.receipt.seconds) for time, each in simulation.run().outcomes]


@pytest.mark.parametrize("draws", [1, 2, 17, 1000])
def test_every_draw_is_stored_once(draws):
    simulation = simulated({"small": 1e-4, "large": 1.0}, draws).run()
    expected = {
        (sample, cell, 2 * i) for sample in ("small", "large") for cell in CELLS for i in range(draws)
    }
    assert simulation.stored() == dict.fromkeys(expected, 1)
    assert simulation.rota.backlog.seconds_left == pytest.approx(0, abs=1e-3)


def test_large_n_starts_first_and_all_fill_together():
    simulation = simulated({"small": 0.4, "large": 1.0}, workers=1).run()
    assert simulation.outcomes[0][1].task.sample == "large"
    halfway = Counter(sample for sample, cell, _ in simulation.stored(simulation.now / 2) if cell == CELLS[0])
    assert all(400 < halfway[sample] < 600 for sample in ("small", "large"))


def test_a_kill_loses_little():
    for start, seconds in lengths(simulated({"small": 0.1}, 1_000_000)):
        assert seconds <= 1.5 * min(max(SHORTEST_TASK, start * SHARE_OF_RUN), LONGEST_TASK) + 0.11


def test_blocks_keep_within_a_workers_lifetime():
    found = lengths(simulated({"small": 0.1}, 100_000, longest_block=20))
    assert 19 < max(seconds for _, seconds in found) <= 20.001


@pytest.mark.parametrize(("sample", "pace"), [("huge", 1.0), ("huge", 3e4), ("large", 1e-4), ("small", 60.0)])
def test_no_pace_misleads(sample, pace):
    """Whatever a draw takes, the run takes little more than its work, and the time left is about right."""
    simulation = simulated({sample: pace}, 400, workers=10)
    least = 40 * pace
    if pace >= 1:
        left, sure = simulation.run(until=least / 2).rota.time_left(simulation.now)
        assert sure and left == pytest.approx(least / 2, rel=0.15)
    assert simulation.run().now <= 1.1 * least + 1
    assert len(simulation.sent) <= 430 and not simulation.failed()


def test_the_time_left_is_only_a_least_until_every_pace_is_known():
    simulation = simulated({"small": 0.1, "huge": 1000}, 100).run(until=5)
    assert not simulation.rota.time_left(simulation.now)[1]
    assert simulation.run(until=1100).rota.time_left(simulation.now)[1]


@pytest.mark.parametrize("pace", [0.01, 2.0])
def test_a_thousand_workers_need_under_fifty_tasks_a_second(pace):
    draws = np.arange(int(2e4 / pace))
    work = [DrawTask(f"sample{i}", dict.fromkeys(CELLS), draws) for i in range(20)]
    sizes = {task.sample: 16 * 2 ** (i % 12) for i, task in enumerate(work)}
    simulation = Simulation(work, sizes, lambda task: pace, workers=1000).run(until=180)
    minutes = Counter(int(time // 60) for time, _ in simulation.sent if time > 0)
    assert max(minutes.values()) <= 50 * 60
    assert len(simulation.rota.flights) == 1000
