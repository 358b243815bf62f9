"""The command line, with traps at moments that no signal from outside could hit. See ordeal.py.

It makes blocks short, packs often and has little patience, so that a short run meets much. Its workers are
forked from a process that has loaded all they need, so that killing one is cheap.
"""

import multiprocessing
import os
import random
import signal
import time
from pathlib import Path

import dask
import numpy as np
from distributed.utils import get_mp_context

import oneout
from oneout.cli import main
from oneout.store import RunFolder, packing
from oneout.sweep import backlog, rota, worker


def sprung(trap):
    """Each such trap goes off once, in the first process that comes by."""
    try:
        Path(os.environ["ONEOUT_TEST_TRAPS"], trap).unlink()
    except FileNotFoundError:
        return False
    return True


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def add(folder, *arguments, real=RunFolder.add):
    real(folder, *arguments)
    if multiprocessing.parent_process() and sprung("die-before-the-receipt"):
        die()


def execute(*arguments, real=worker.execute):
    real(*arguments)
    if sprung("die-after-the-task"):
        time.sleep(random.uniform(0, 0.01))  # so that its receipt may or may not get out
        die()


def remove_parts(folder, sample, paths, real=RunFolder.remove_parts):
    if sprung("die-packing"):
        real(folder, sample, paths[: random.randrange(len(paths) + 1)])
        die()
    real(folder, sample, paths)


def write_file(folder, path, *pieces, real=RunFolder.write_file):
    if (path.suffix == ".part" and random.random() < 0.3 and sprung("die-packing")) or (
        path.name == "zarr.json" and path.parent.name == "manifest" and sprung("die-between-the-manifests")
    ):
        die()
    real(folder, path, *pieces)


RunFolder.add, RunFolder.remove_parts, RunFolder.write_file = add, remove_parts, write_file

if __name__ == "__main__":
    backlog.SHORTEST_TASK, backlog.SHARE_OF_RUN, backlog.LEAST_PATIENCE = 0.4, 0, 2
    rota.PULSE_SECONDS, packing.LOOSE_PARTS = 0.4, 3
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    get_mp_context().set_forkserver_preload(["saboteur"])
    main()
else:
    worker.execute = execute
    for loss in ("squared", "hinge", "logistic"):
        oneout.leave_one_out(np.eye(8) + 1, np.resize([1.0, -1.0], 8), loss=loss, c_n=3)
