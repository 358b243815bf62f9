"""Time a task under the working tree and under the release, in turns, each in a process of its own.

    def ridge(n):                  # sent as source, so it makes its own imports; this part is not timed
        import numpy as np, oneout
        gram, y = np.eye(n), np.ones(n)
        return lambda: oneout.leave_one_out(gram, y, loss="squared", c_n=n)

    now, release = compare(ridge, 1024)
    print(release.seconds / now.seconds, now.peak_gb)

A task may import the modules beside this one, and the modules of `MOVED` under their present names.
"""

import atexit
import ctypes
import importlib
import inspect
import io
import os
import pickle
import subprocess
import sys
import tarfile
import textwrap
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

COMMIT = "9632c4f"
ROOT = Path(__file__).resolve().parent.parent
MOVED = {"oneout.model.kernels": "oneout.kernels", "oneout.model.losses": "oneout.losses"}
LEAST_SECONDS = 2.0  # for which a quick task is repeated, since the machine's speed drifts
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

Task = Callable[..., Callable[[], object]]


class Timing(NamedTuple):
    seconds: float  # of processor time
    peak_gb: float  # of the whole process, during the timed call (Linux only)


def release_path() -> Path:
    """The folder to put on PYTHONPATH for the release. It is taken from git on first use."""
    folder = ROOT / "build" / "release"
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        folder.parent.mkdir(exist_ok=True)
        unfinished = Path(mkdtemp(dir=folder.parent))
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(unfinished, filter="data")
        unfinished.rename(folder)
    return folder / "pipeline"


def environment(released: bool) -> dict[str, str]:
    """For a subprocess, such as `python -m oneout`, that runs one version on one BLAS thread."""
    package = release_path() if released else ROOT / "pipeline"
    path = [str(package), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(path)}


class Version:
    """A process that has imported one version, and holds one prepared task."""

    def __init__(self, released: bool) -> None:
        command = [sys.executable, __file__, *(["released"] if released else [])]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment(released))
        atexit.register(self.end)

    def end(self) -> None:
        atexit.unregister(self.end)
        self.process.communicate()

    def prepare(self, task: Callable[..., object], *arguments: object) -> object:
        """Call the function there. Its result is kept for `run` if it is callable, and else sent back."""
        return self._ask((textwrap.dedent(inspect.getsource(task)), task.__name__, arguments))

    def run(self) -> Timing:
        return Timing(*self._ask(None))

    def _ask(self, request: object) -> Any:
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)


@cache
def version(released: bool) -> Version:
    return Version(released)


def restart() -> None:
    """Start both versions anew, so that a peak holds no code or BLAS buffers that an earlier task left."""
    for released in (False, True):
        version(released).end()
    version.cache_clear()


def measure(task: Task, *arguments: object, released: bool = False, repeats: int = 3) -> Timing:
    """The best run of `task(*arguments)()` under one version."""
    version(released).prepare(task, *arguments)
    return min(version(released).run() for _ in range(repeats))


def compare(task: Task, *arguments: object, repeats: int = 3) -> tuple[Timing, Timing]:
    """The working tree's run and the release's, from the turn whose ratio of times is the median.

    The machine's speed jumps, so each version's best run would compare two different moments.
    The first call of a compiled routine loads or compiles it. With one repeat, run a small task first.
    """
    both = version(False), version(True)
    for each in both:
        each.prepare(task, *arguments)
    turns, end = [], time.monotonic() + (LEAST_SECONDS if repeats > 1 else 0)
    while len(turns) < repeats or time.monotonic() < end or (repeats > 1 and _is_close(turns)):
        turns.append((both[0].run(), both[1].run()))
    return sorted(turns, key=lambda turn: turn[0].seconds / turn[1].seconds)[len(turns) // 2]


def _is_close(turns: list[tuple[Timing, Timing]]) -> bool:
    """Whether one more turn is worth its time: there are few, they are short, and the race is close."""
    ratios = [now.seconds / release.seconds for now, release in turns]
    return len(turns) < 11 and min(ratios) < 1.5 and max(ratios) > 1 / 1.5 and turns[-1][0].seconds < 2


def _timed(call: Callable[[], object]) -> tuple[float, float]:
    Path("/proc/self/clear_refs").write_text("5")  # forget the earlier peak
    start = time.process_time()
    call()
    seconds = time.process_time() - start
    kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds, int(kilobytes) * 1024 / 1e9


def _serve(released: bool) -> None:
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # what a task prints must not mix with the replies
    for present, former in MOVED.items() if released else ():
        sys.modules[present] = importlib.import_module(former)
    call = None
    while sys.stdin.buffer.peek(1):
        if request := pickle.load(sys.stdin.buffer):
            source, name, arguments = request
            call, names = None, {}  # the last task's arrays are freed first,
            ctypes.CDLL(None).malloc_trim(0)  # and their pages given back
            exec(source, names)
            call = names[name](*arguments)
            pickle.dump(None if callable(call) else call, replies)
        else:
            pickle.dump(_timed(call), replies)


if __name__ == "__main__":
    _serve(released=len(sys.argv) > 1)
