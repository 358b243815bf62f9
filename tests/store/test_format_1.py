"""A folder that the first release wrote. Never make it again: later releases must cope with it as it is."""

import shutil
from pathlib import Path

import pytest
import xarray as xr

import oneout
from oneout.store import RunFolder
from oneout.store.summary import read_summary
from oneout.study import read_toml
from sweep.harness import assert_same, draws, files, fits, parts, saved, tally

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"
CELL = {"loss": "hinge", "s": 1, "c_n": "sqrt(n)", "n": 12}
ERRORS = [1.0490208237715788, 0.7449849520902424, 1.1337736304289467, 1.1893450223080573]


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "old")


def test_it_opens_whole(old):
    before = files(old)
    assert tally(old) == (32, 0, 0)
    errors = draws(old)["loo_error"]
    assert errors.count() == 32
    assert errors.sel(CELL).values.tolist() == pytest.approx(ERRORS, rel=1e-12)
    stored = read_summary(RunFolder(old))
    shutil.rmtree(old / "summary.zarr")
    for summary in (stored, oneout.open_summary(old), oneout.open_summary(FIXTURE)):
        xr.testing.assert_allclose(summary["loo_error_mean"], errors.mean("draw"))
        assert (summary["bound_verdict"].sel(CELL).sel(bound="doubled") == "holds").item()
    assert files(old).items() <= before.items()


def test_its_draws_can_be_made_again(old):
    assert [oneout.replay(old, draw, **CELL).fit.loo_error for draw in range(4)] == pytest.approx(ERRORS)


def test_it_extends(old, tmp_path, client):
    before = draws(old)["loo_error"]
    table = read_toml(old / "study.toml")
    table["draws"], table["grid"]["n"] = 5, [8, 12, 16]
    oneout.run(saved(table, old / "larger.toml"), old, client=client)
    assert tally(old) == (60, 0, 0)
    xr.testing.assert_equal(draws(old)["loo_error"].sel(n=[8, 12], draw=slice(3)), before)
    assert [part.suffix for part in parts(old)] == [".part"] * 3
    assert len(fits(parts(old))) == 60  # so today's keys name the stored cells
    oneout.run(old / "larger.toml", tmp_path / "fresh", client=client)
    assert_same(old, tmp_path / "fresh", exactly=False)
