"""Real processes: signals, locks, sockets, and where the workers come from."""

import os
import signal
import socket
import subprocess

import psutil
import pytest
import xarray as xr

import oneout
from oneout.store import RunFolder
from oneout.sweep import clusters, worker
from oneout.sweep.resources import Need
from sweep.harness import (
    assert_same,
    computed,
    draws,
    files,
    listening,
    saved,
    stored,
    study,
    tally,
    wait_for,
)

STUDY = study(4)


@pytest.fixture
def held(out, tmp_path, traps, start):
    """A local run that has stored all but one block, in which a worker is stuck."""
    traps.set("hold-8-3")
    command = start("run", saved(STUDY, tmp_path / "study.toml"), "--out", out, "--workers", 1)
    command.reach(lambda: traps.held() and stored(out))
    return command


def assert_resumes(out, client):
    kept = stored(out)
    oneout.run(STUDY, out, client=client)
    assert computed(out) == 8 - len(kept) < 8
    oneout.run(STUDY, out.with_name("fresh"), client=client)
    assert_same(out, out.with_name("fresh"))


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGTERM, os.killpg)]
)
def test_a_signal_ends_the_run_cleanly(number, send, held, out, traps, client):
    send(held.process.pid, number)
    assert held.finish() == 128 + number, held.output
    assert "Interrupted. Finished blocks are kept" in held.output and "Traceback" not in held.output, (
        held.output
    )
    assert not (out / ".staging").exists()
    traps.lift()
    assert_resumes(out, client)


def test_ctrl_c_while_the_workers_start(out, tmp_path, traps, start):
    traps.set("hold-8")
    command = start("run", saved(STUDY, tmp_path / "study.toml"), "--out", out, "--workers", 2)
    command.reach(command.workers)
    command.signal_all(signal.SIGINT)
    assert command.finish() == 130, command.output
    assert "Traceback" not in command.output, command.output


def test_a_signal_during_a_finaliser_is_not_lost(tmp_path, start):
    (tmp_path / "slow.py").write_text(
        "import signal, time\n"
        "class Doomed:\n"
        "    def __del__(self): signal.raise_signal(signal.SIGTERM)\n"
        "Doomed()\n"
        "while True: time.sleep(0.1)\n"
    )
    command = start("run", saved(STUDY | {"problem": {"name": "slow.py:Doomed"}}, tmp_path / "study.toml"))
    assert command.finish() == 143, command.output
    assert "Traceback" not in command.output


def test_during_a_run(held, out, traps, client, start):
    assert {address.ip for address in listening(held.members())} == {"127.0.0.1"}

    with pytest.raises(oneout.Refused, match="in use by another run"):
        oneout.run(study(9), out, client=client)
    assert "draws = 4" in (out / "study.toml").read_text()

    status = start("status", out)
    assert status.finish() == 0
    assert "running" in status.output
    so_far, summary = draws(out), oneout.open_summary(out)
    assert 0 < so_far["loo_error"].count() <= summary["draws_done"].sum() < 8

    traps.lift()
    assert held.finish() == 0, held.output
    xr.testing.assert_equal(draws(out).where(so_far.notnull()), so_far)
    assert not RunFolder(out).in_use()


def test_workers_and_order_change_no_bit(tmp_path, client, start):
    """The run on two workers is also one from a script with no `__main__` guard."""
    grid = {
        "loss": ["squared", "hinge", "logistic"],
        "s": [1, 1.5],
        "c_n": ["sqrt(n)", 100, 1],
        "n": [16, 40],
    }
    top = {"bounds": ["default"], "problem": {"name": "periodic_spline"}}
    oneout.run(study(20, **grid) | top, tmp_path / "one", client=client)
    backwards = study(20, **{key: values[::-1] for key, values in grid.items()}) | top
    (tmp_path / "script.py").write_text(
        "import oneout, oneout.sweep.clusters\n"
        "oneout.sweep.clusters.CPU_COUNT = 2\n"
        "print('at the top')\n"
        f"oneout.run({backwards!r} | {{'draws': 3}}, 'two')\n"  # so that the blocks differ too
        f"oneout.run({backwards!r}, 'two')\n"
        "print(__file__)\n"
    )
    script = start(program=["script.py"])
    assert script.finish() == 0, script.output
    assert script.output.count("at the top") == 1
    for opened in (draws, oneout.open_summary):
        one, two = opened(tmp_path / "one"), opened(tmp_path / "two")
        xr.testing.assert_equal(two.sel(loss=one["loss"], c_n=one["c_n"]), one)


def test_joining_a_scheduler(out, tmp_path, client, start):
    command = start(
        "run", saved(STUDY, tmp_path / "s.toml"), "--out", out, "--scheduler", client.scheduler.address
    )
    assert command.finish() == 0, command.output
    assert tally(out) == (8, 0, 0)
    assert client.submit(abs, -1).result() == 1  # it is left running


def test_a_scheduler_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*unused.getsockname())
        with pytest.raises(oneout.Refused, match="no Dask scheduler answers"), clusters.joined(None, address):
            pass


@pytest.mark.parametrize(
    ("name", "stand_in", "message"),
    [
        (
            "RunFolder",
            lambda path, token: RunFolder(f"{path}-unmounted", token),
            "cannot write to the run folder",
        ),
        ("RELEASES", {"oneout": "0.0", "numpy": "1.0"}, "has oneout 0.0 with NumPy 1.0"),
    ],
)
def test_unfit_workers_are_refused_at_the_start(name, stand_in, message, tmp_path, client, monkeypatch):
    monkeypatch.setattr(worker, name, stand_in)
    with pytest.raises(oneout.Refused, match=message):
        oneout.run(STUDY, tmp_path / "new" / "out", client=client)
    assert files(tmp_path) == {}


def test_too_little_memory_is_refused(out, tmp_path, monkeypatch):
    monkeypatch.setattr(clusters, "MEMORY_LIMIT", 10**9)
    table = study(1, n=[30_000]) | {"problem": {"name": "cube", "dimension": 10}}
    with pytest.raises(oneout.Refused, match=r"grid\.n: one draw at n = 30,000"):
        oneout.run(table, out)
    assert files(tmp_path) == {}
    assert clusters.local_worker_count(Need(0, 8), 16) == 2


def test_local_workers_keep_freed_memory_and_are_replaced_if_they_close(monkeypatch):
    for name in clusters.ENVIRONMENT:  # an earlier cluster leaves its values in this process
        monkeypatch.delenv(name, raising=False)
    with clusters.local(Need(0, 8), 1) as workers:
        (pid,) = workers.client.run(os.getpid).values()
        at_start = psutil.Process(pid).environ()
        (nanny,) = workers.client.cluster.workers.values()
        workers.client.sync(nanny.close)
        wait_for(lambda: workers.tend() and workers.roster)
        assert list(workers.client.run(os.getpid).values()) != [pid]
    assert {name: int(at_start[name]) for name in clusters.ENVIRONMENT} == clusters.ENVIRONMENT


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_stops_the_run_and_loses_nothing(small_disk, tmp_path, client):
    out, kept = tmp_path / "disk" / "out", set()
    for pages in (1, 3, 6, 10, 14, 18, 24, 60):  # full at the manifest, the constants, the draws, the summary
        small_disk(pages * 4096)
        with pytest.raises(oneout.Stopped, match="No space left"):
            oneout.run(STUDY, out, client=client)
        assert kept <= (kept := stored(out))
    assert kept
    small_disk("20m")
    oneout.run(STUDY, out, client=client)
    oneout.run(STUDY, tmp_path / "fresh", client=client)
    assert_same(out, tmp_path / "fresh")
