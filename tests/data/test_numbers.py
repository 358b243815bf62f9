import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oneout.data import read_table
from oneout.errors import Refused


def read(*cells, delimiter=";", **keys):
    """A table whose feature `a` holds these cells."""
    rows = [f'"{cell}"{delimiter}{"BM"[i % 2]}' for i, cell in enumerate(cells)]
    return read_table("\n".join([f"a{delimiter}y", *rows]).encode(), "f.csv", target="y", **keys)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
    st.sampled_from(["0", "−0"]),  # the second is beyond the fast conversion
)
def test_every_float_comes_back_exactly(values, delimiter, mark, zero):
    cells = [repr(value).replace(".", mark) for value in [*values, 0.5]]
    assert read(*cells, zero, delimiter=delimiter).x[:, 0].tolist() == [*values, 0.5, 0]


@pytest.mark.parametrize(
    ("cells", "keys", "expected"),
    [
        (["1.234", "2"], {"delimiter": ","}, [1.234, 2]),
        (["1.234", "0.125"], {}, [1.234, 0.125]),
        (["1,234", "0,125"], {}, [1.234, 0.125]),
        (["1,234", "2"], {"decimal": ","}, [1.234, 2]),
        (["1,234", "2"], {"decimal": "."}, [1234, 2]),
        (["1.234,5", "−2,5E-1"], {}, [1234.5, -0.25]),
        (["1'234.5", "+.5"], {}, [1234.5, 0.5]),
    ],
)
def test_spellings(cells, keys, expected):
    assert read(*cells, **keys).x[:, 0].tolist() == expected


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        (["2", "1.234"], {}, "line 3: '1.234' .* ambiguous.*problem.decimal"),
        (["2", "1,234"], {"delimiter": ","}, "line 3: '1,234' .* ambiguous.*problem.decimal"),
        (["1.5", "2,5"], {}, "line 3: '2,5' .* decimal comma, but '1.5'"),
        (["1.5", "2.5"], {"decimal": ","}, "line 2: '1.5' .* problem.decimal"),
        (["1", "2", "3O"], {"missing": "drop"}, "line 4: '3O' .* not a number"),
        (["1", "2", "1_000"], {}, "'1_000' .* not a number"),
        (["1", "2", "1-2"], {}, "'1-2' .* not a number"),
        (["45%", "50%"], {}, "without units or symbols"),
        (["$3", "$4"], {}, "without units or symbols"),
        (["3 mm", "4 mm"], {}, "without units or symbols"),
        (["<0.1", "<0.1", "0.3"], {}, "'<0.1' .* not a number"),
        (["1", "-Inf"], {"missing": "drop"}, "line 3: '-Inf' .* infinite"),
        (["1", "1e999"], {}, "infinite"),
        (["2007-11-11", "2007-11-16"], {}, "no numeric column"),
    ],
)
def test_doubtful_numbers_are_refused(cells, keys, message):
    with pytest.raises(Refused, match=f"f.csv.*{message}"):
        read(*cells, **keys)


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "NaN", "?", "-", "None", "#DIV/0!"])
def test_missing_cells_are_refused_or_dropped_with_a_count(gap):
    with pytest.raises(Refused, match=r"line 3: .* missing value.*problem\.missing"):
        read("1", gap, "3", "4")
    table = read("1", gap, "3", "4", missing="drop")
    assert table.x[:, 0].tolist() == [1, 3, 4]
    assert table.labels.tolist() == [-1, -1, 1]
    assert "dropped 1 of 4 rows with missing cells (line 3)" in table.notices[0]


def test_faults_in_unused_columns_do_not_matter():
    table = read_table(b"a,b,y\n1,,5\n2,inf,6\n", "f.csv", target="y", features=["a"])
    assert table.values.tolist() == [5, 6]


def test_notices_of_row_numbers_and_codes_for_missing():
    assert "row number" in read(1, 2, 3, 4).notices[0]
    assert "line 3: '-999'" in read(1, -999, 3).notices[0]
