import numpy as np
import pytest

from oneout.solver.linalg import distinct_rows

VALUES = [0.0, -0.0, 1.0, 1 + 2.0**-52, -1.0, 5e-324, 1e308, -1e308, 0.5]


@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
@pytest.mark.parametrize("width", [1, 2, 5])
@pytest.mark.parametrize("count", [1, 2, 7, 64, 3000])
@pytest.mark.parametrize("values", [VALUES, [0.0, 1.0], np.arange(2048) / 64], ids=["odd", "two", "grid"])
def test_against_a_dictionary(values, count, width):
    matrix, seen = np.random.default_rng(count).choice(values, (count, width)), {}
    earliest = [seen.setdefault(tuple(row), i) for i, row in enumerate(matrix.tolist())]
    first, kind = distinct_rows(matrix)
    assert first.tolist() == list(seen.values())
    assert first[kind].tolist() == earliest
