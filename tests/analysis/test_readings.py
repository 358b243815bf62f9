import math

import numpy as np
import pytest
import xarray as xr

from analysis.made_up import N, summary_of
from oneout.analysis.curves import Curves
from oneout.analysis.readings import Comparison, best_schedules
from oneout.analysis.wording import times


@pytest.mark.parametrize(
    ("predicted", "sharp", "finite_n", "verdict"),
    [
        (-0.505, True, math.nan, "agrees"),
        (-0.52, True, math.nan, "slower by 0.02"),
        (-0.48, True, -0.52, "faster by 0.02"),
        (-0.48, True, -0.505, "agrees at finite n"),
        (-0.48, False, math.nan, "faster than bound"),
        (-0.52, False, -0.5, "slower than bound"),
        (math.nan, False, math.nan, ""),
    ],
)
def test_a_slope_agrees_only_with_what_its_interval_holds(predicted, sharp, finite_n, verdict):
    assert Comparison(-0.5, -0.51, -0.49, predicted, sharp, finite_n).verdict == verdict


def test_the_best_schedule_is_judged_at_the_last_n_that_has_a_risk():
    worse, better = (summary_of(np.r_[level / N[:-1], np.nan]) for level in (2, 1))
    both = xr.concat([worse, better.assign_coords(c_n=["better"])], "c_n")
    assert [curve.place["c_n"] for curve in best_schedules(Curves(both))] == ["better"]


def test_looseness_has_two_digits():
    assert list(map(times, [1.0, 4.44, 9.97, 123.4, 2.5e7])) == ["1.0×", "4.4×", "10×", "120×", "2.5e+07×"]
