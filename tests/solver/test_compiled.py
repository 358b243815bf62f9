"""The cache of compiled code never breaks a run."""

import importlib.util

import numba
import numpy as np
import pytest

from oneout.solver import cache, compiled, duals


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    source = tmp_path / "doubling.py"
    source.write_text("def double(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("doubling", source)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    def hits():
        function = compiled.compiled(module.double)
        assert function(2.0) == 4.0
        return sum(function.stats.cache_hits.values())

    return hits


def test_an_edit_of_the_sources_empties_the_cache(load, monkeypatch):
    assert [load(), load()] == [0, 1]
    monkeypatch.setattr(cache, "stamp", lambda path: "edited")
    assert [load(), load()] == [0, 1]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_rebuilt(load, tmp_path, pattern):
    load()
    next(tmp_path.rglob(pattern)).write_bytes(b"")
    assert [load(), load()] == [0, 1]


def test_no_writable_folder_means_no_cache(load, monkeypatch):
    def refuse(function):
        raise RuntimeError("no locator available")

    monkeypatch.setattr(cache, "SourceCache", refuse)
    assert [load(), load()] == [0, 0]


def test_the_vectorised_exponential():
    margins = np.linspace(-299, 299, 10_001)
    ones, force, stiffness = np.ones(10_001), np.empty(10_001), np.empty(10_001)
    duals.duals_at((2.0, 1.0, 0.0, 1.0, 1.0, np.inf), ones, ones, margins, force, stiffness)
    np.testing.assert_allclose(force, np.exp(-margins), rtol=1e-15)
