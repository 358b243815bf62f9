"""The cache of compiled code never breaks a run, and changes no bit."""

import importlib.util
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from oneout.model.losses import EXPONENTIAL, POWER, Form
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
    duals.duals_at(Form(EXPONENTIAL), ones, ones, margins, force, stiffness)
    np.testing.assert_allclose(force, np.exp(-margins), rtol=1e-15)


@pytest.mark.parametrize("degree", [0.01, 0.2, 1.5, 6.3])
def test_the_vectorised_power(degree):
    excess = np.geomspace(1e-25, 1e12, 10_001)
    ones, size, curvature = np.ones(10_001), np.empty(10_001), np.empty(10_001)
    duals.duals_at(Form(POWER, degree, one_sided=0.0), ones, excess, 0 * ones, size, curvature)
    np.testing.assert_allclose(size, excess**degree, rtol=(3 + degree) * np.finfo(float).eps)


HINGE_FITS = """
import numpy as np, oneout
for seed in range(20):
    x, y = np.random.default_rng(seed).uniform(-1, 1, (2, 24))
    fit = oneout.leave_one_out(np.exp(-abs(x[:, None] - x)), np.sign(y), loss="hinge", c_n=100)
    print(fit.certificate.tolist(), fit.loo_error)
"""


def test_fresh_and_cached_code_give_the_same_bits(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (
        subprocess.check_output([sys.executable, "-c", HINGE_FITS], env=environment) for _ in range(2)
    )
    assert any(tmp_path.rglob("*.nbc"))
    assert fresh.splitlines() == cached.splitlines()


def test_an_upgrade_of_numba_costs_only_the_cache(load, monkeypatch):
    monkeypatch.delattr(numba.core.codegen, "JITCodeLibrary")
    monkeypatch.delitem(sys.modules, "oneout.solver.sealed")
    monkeypatch.delattr(numba.core.caching, "IndexDataCacheFile")
    monkeypatch.delitem(sys.modules, "oneout.solver.cache")
    assert [load(), load()] == [0, 0]


def test_the_stamp_follows_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    (folder := tmp_path / "solver").mkdir()
    sources = {
        "a": "from oneout.solver import (\n    b,\n)",
        "b": "from oneout.solver.c import X",
        "c": "",
        "d": "",
    }
    for name, text in sources.items():
        (folder / f"{name}.py").write_text(text)
    stamps = [cache.stamp.__wrapped__(folder / "a.py")]
    for name in "dc":
        (folder / f"{name}.py").write_text("X = 2")
        stamps.append(cache.stamp.__wrapped__(folder / "a.py"))
    assert stamps[0] == stamps[1] != stamps[2]
