from contextlib import ExitStack
from itertools import count

import pytest

from sweep.harness import Command


class Traps:
    """See trapped.py."""

    def __init__(self, folder):
        self.folder = folder

    def set(self, *names):
        for name in names:
            (self.folder / name).touch()

    def lift(self):
        for path in self.folder.iterdir():
            path.unlink()

    def held(self):
        """The processes, or Slurm's jobs, that have run into a `hold`."""
        return [int(path.name.removeprefix("held-")) for path in self.folder.glob("held-*")]


@pytest.fixture
def traps(tmp_path_factory, monkeypatch):
    traps = Traps(tmp_path_factory.mktemp("traps"))
    monkeypatch.setenv("ONEOUT_TEST_TRAPS", str(traps.folder))
    yield traps
    traps.lift()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def start(tmp_path):
    """start(*arguments) gives that `oneout` command, running in tmp_path."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Command(tmp_path / f"{next(numbers)}.log", *arguments, **options)
        )
