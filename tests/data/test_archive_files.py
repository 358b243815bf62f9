"""Files in the styles of public data archives: each is read rightly, or refused by its true cause."""

from pathlib import Path

import pytest

from oneout.data import read_table
from oneout.errors import Refused

FILES = Path(__file__).parent / "files"


def read(source, target, **keys):
    """`source` is the name of a file in FILES, or the text of one."""
    content = source.encode() if "\n" in source else (FILES / source).read_bytes()
    return read_table(content, "f.csv", target=target, **keys)


def identifiers(table):
    return [notice.split("'")[1] for notice in table.notices if "identifier" in notice]


def test_an_identifier_with_gaps_gets_the_notice():
    assert identifiers(read("row_names.csv", "ill")) == ["row.names"]
    assert identifiers(read("k,a,y\n3,9,0\n8,2,1\n9,7,0\n40,1,1\n", "y")) == ["k"]
    assert identifiers(read("a,k,y\n9,3,0\n2,8,1\n7,9,0\n1,40,1\n", "y")) == []


@pytest.mark.parametrize(
    ("name", "noticed"),
    [
        *(
            (name, True)
            for name in ("idnum", "caseno", "rownames", "PassengerId", "ID_x", "Sample code number")
        ),
        *((name, False) for name in ("acid", "rows_sown", "no_of_rooms", "casino", "cases")),
    ],
)
def test_identifiers_are_known_by_name(name, noticed):
    assert identifiers(read(f"a,{name},y\n0.5,7,0\n0.1,3,1\n0.2,12,0\n", "y")) == [name] * noticed


def test_coded_categories_are_text():
    table = read("coded_categories.csv", "pay")
    assert table.features == ("age",)
    assert "left out 2 text columns: 'insured' (such as '1. Yes'), 'savings'" in table.notices[0]
    assert read("coded_categories.csv", "insured", positive="1. Yes").labels.tolist() == [1, -1, 1, -1]
    assert read("coded_categories.csv", "savings", positive="< 100 EU").labels.tolist() == [1, -1, -1, 1]


@pytest.mark.parametrize(
    "pair", [("0 No", "1 Yes"), ("<50", ">=50"), ("18-64", "65+"), ("1. Low", "2. Very high")]
)
def test_other_codes_are_classes_too(pair):
    assert read("a,y\n0.5,{}\n0.7,{}\n".format(*pair), "y").labels.tolist() == [-1, 1]


def test_numbers_in_single_quotes_are_numbers():
    table = read("quoted_labels.csv", "class")
    assert table.labels.tolist() == table.values.tolist() == [-1, 1, -1]
    for positive in (-1, "-1", "'-1'"):
        assert read("quoted_labels.csv", "class", positive=positive).labels.tolist() == [1, -1, 1]


@pytest.mark.parametrize(
    ("target", "first_row"),
    [("speed", [4, 3504]), ("gears", [18, 3504]), ("mass", [18, 4]), ("model", [18, 4, 3504])],
)
def test_tabs_and_spaces_together(target, first_row):
    assert read("mixed_whitespace.data", target).x[0].tolist() == first_row


def test_a_tab_before_the_target_alone():
    assert read("a b\ty\n1 2\t0\n3 4\t1\n", "y").x.tolist() == [[1, 2], [3, 4]]


def test_spaces_within_cells_between_tabs_stay():
    table = read("home town\tbody mass\ty\nNew York\t\t0\nSan Jose\t4\t1\n", "y", missing="drop")
    assert table.features == ("body mass",)
    assert table.x.tolist() == [[4]]


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("plants.arff", "class", "an ARFF file"),
        ("sparse.libsvm", "+1", "libsvm"),
        ("sparse.libsvm", "label", "libsvm"),
        ('[{"a": 1, "y": 2},\n{"a": 3, "y": 4}]', "y", "JSON"),
        ("\n<!DOCTYPE html>\n<p>a, y</p>", "y", "a web page"),
        *(("no_header.csv", target, "no header: line 1") for target in ("4", "15", "M", "rings")),
        *(("no_header_codes.csv", target, "no header: line 1") for target in ("7", "1", "K61", "class")),
        ("a,b,y\nmm,1/s,\n1,2,u\n3,4,v\n", "y", "line 2: 'mm' .* a row of units"),
        ("a,b,y\n,(g),[-]\n1,2,0\n3,4,1\n", "y", "line 2: '.g.' .* a row of units"),
    ],
)
def test_the_message_names_the_cause(source, target, cause):
    with pytest.raises(Refused, match=cause):
        read(source, target)


def test_names_can_be_numbers():
    table = read("land,2019,2020\nu,1.5,2.5\nv,3.5,4.5\n", "2020")
    assert table.values.tolist() == [2.5, 4.5]
    assert "although it holds numbers" in table.notices[0]


def test_control_characters_never_reach_a_message():
    text = "a\x1b[2J,no\x07te,y\n" + "0.5,x,u\n" * 60 + "-999,x,v\x1b[31m\x9b\n"
    messages = list(read(text, "y").notices)
    for keys in ({"target": "zzz"}, {"target": "y", "positive": "zzz"}, {"target": "y", "features": ["zzz"]}):
        with pytest.raises(Refused) as refusal:
            read(text, **keys)
        messages.append(str(refusal.value))
    assert all(message.isprintable() for message in messages)
    assert all("\\x1b" in message for message in messages[-3:])
