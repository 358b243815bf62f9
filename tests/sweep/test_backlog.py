from collections import Counter

import numpy as np
import pytest

from oneout.sweep.backlog import LONGEST_TASK, SHORTEST_TASK, Backlog
from oneout.sweep.tasks import DrawTask

SIZES = {"small": 16, "large": 2048}


def drain(paces, draws=1000, threads=2, **options):
    """The blocks, each with its start and its length in seconds, if a fit takes paces[sample]."""
    work = [DrawTask(sample, dict.fromkeys("abc"), 2 * np.arange(draws)) for sample in paces]
    backlog, clock, blocks = Backlog(work, SIZES, **options), 0.0, []
    while ticket := backlog.take(clock, threads):
        number, block = ticket
        blocks.append((block, clock, seconds := block.size * paces[block.sample]))
        backlog.finish(number, block.size, seconds)
        clock += seconds / threads
    assert backlog.seconds_left == pytest.approx(0, abs=1e-3)
    return blocks


@pytest.mark.parametrize("draws", [1, 2, 17, 1000])
def test_every_draw_is_handed_out_once(draws):
    blocks = drain({"small": 1e-4, "large": 1.0}, draws)
    handed = Counter((block.sample, draw) for block, _, _ in blocks for draw in block.draws)
    assert handed == {(sample, 2 * i): 1 for sample in SIZES for i in range(draws)}


def test_large_n_starts_first_and_all_fill_together():
    blocks = drain({"small": 0.1, "large": 1.0})
    assert blocks[0][0].sample == "large"
    half = [block for block, start, _ in blocks if start < blocks[-1][1] / 2]
    for sample in SIZES:
        assert 400 < sum(len(block.draws) for block in half if block.sample == sample) < 600


def test_a_kill_loses_little():
    for _, start, seconds in drain({"small": 0.1}, 1_000_000)[1:]:
        assert seconds <= min(max(SHORTEST_TASK, start / 100), LONGEST_TASK) + 1e-6


def test_blocks_keep_within_a_workers_lifetime():
    assert 19 < max(seconds for _, _, seconds in drain({"small": 0.1}, 100_000, longest=20)) <= 20


def test_a_wrong_guess_of_the_pace_costs_little():
    assert len(drain({"small": 60.0})[0][0].draws) <= 8
    assert len(drain({"large": 1e-5})) <= 6
