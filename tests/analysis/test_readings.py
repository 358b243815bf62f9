import math

import pytest

from oneout.analysis.readings import Comparison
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


def test_looseness_has_two_digits():
    assert list(map(times, [1.0, 4.44, 9.97, 123.4, 2.5e7])) == ["1.0×", "4.4×", "10×", "120×", "2.5e+07×"]
