import pytest
from distributed import Client
from threadpoolctl import threadpool_limits

import oneout


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def client():
    """A Dask cluster inside the test's own process, on loopback."""
    with Client(
        processes=False,
        n_workers=1,
        threads_per_worker=1,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
        set_as_default=False,
    ) as running:
        yield running


@pytest.fixture
def run(client, tmp_path):
    """run(problem, grid, **top) gives the summary of that study, stored in tmp_path / "run"."""

    def run_study(problem, grid, **top):
        study = {"seed": 1, "draws": 4, "problem": problem, "grid": grid} | top
        return oneout.run(study, tmp_path / "run", client=client)

    return run_study
