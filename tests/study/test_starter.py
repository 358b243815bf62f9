import os

import pytest

import oneout
from oneout.study.starter import write_starter


def test_the_study_runs_as_written(tmp_path, client):
    starter = write_starter(tmp_path / "new")
    assert os.access(tmp_path / "new" / "cluster" / "array.sh", os.X_OK)
    text = starter.study.read_text("utf-8")
    starter.study.write_text(text.replace("draws = 40", "draws = 2"), "utf-8")
    summary = oneout.run(starter.study, tmp_path / "run", client=client)
    assert summary.draws_done.sum() == 2 * 16
    assert summary.miss_mean.count() == 16
    draw = oneout.replay(tmp_path / "run", 0, loss="squared", c_n="n", n=16)
    assert draw.risk > 0.08


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "mine.py").write_text("mine")
    first = write_starter(tmp_path)
    assert first.kept == [tmp_path / "mine.py"]
    assert (tmp_path / "mine.py").read_text() == "mine"
    again = write_starter(tmp_path)
    assert (again.written, set(again.kept)) == ([], {*first.written, *first.kept})
    with pytest.raises(oneout.Refused, match="Choose another folder"):
        write_starter(tmp_path / "mine.py")
