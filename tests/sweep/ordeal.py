"""A study is run, extended and merged while its processes are killed and its files are damaged.

The seed fixes the faults and the moments they are aimed at. Where they land also depends on the machine.
"""

import random
import time
from collections import Counter
from contextlib import suppress

import psutil
import xarray as xr

import oneout
from sweep.harness import Command, assert_same, parts, run_shard, saved, stored, study, tally, wait_for

SMALL = {"loss": ["squared", "hinge"], "n": [8, 12, 16]}
LARGE = {"loss": ["squared", "hinge", "logistic"], "c_n": ["sqrt(n)", 10], "n": [8, 12, 16, 20]}


def truncate(path, rng):
    path.write_bytes(path.read_bytes()[: rng.randrange(path.stat().st_size)])


def flip(path, rng):
    content = bytearray(path.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)


def delete(path, rng):
    path.unlink()


DAMAGES = (truncate, flip, delete)


class Ordeal:
    def __init__(self, root, client, rounds=1):
        """The undisturbed run and the shards are made once, on `client`."""
        self.root, self.rounds, self.counts = root, rounds, Counter()
        self.small = saved(study(30 * rounds, bounds=["default"], **SMALL), root / "small.toml")
        self.large = saved(study(45 * rounds, bounds=["default"], **LARGE), root / "large.toml")
        self.undisturbed, self.shards = root / "undisturbed", [root / "shard0", root / "shard1"]
        oneout.run(self.large, self.undisturbed, client=client)
        for index, shard in enumerate(self.shards):
            run_shard(self.large, shard, client, (index, 2))

    @property
    def kills(self):
        return sum(count for name, count in self.counts.items() if "killed" in name)

    def endure(self, seed):
        self.rng, self.out, self.spoilt = random.Random(seed), self.root / f"run{seed}", set()
        self.stage, self.arguments = "running", ("run", self.small, "--workers", 2)
        self.attempt(self.kill_starting_driver)
        self.batter(self.kill_worker, self.kill_worker, self.kill_driver)
        self.attempt(self.kill_worker)

        self.stage, self.arguments = "extending", ("run", self.large, "--workers", 2)
        self.attempt(self.fail_writes)
        self.batter(self.kill_worker, self.kill_worker, self.kill_driver)
        self.attempt(self.kill_summarising_driver)
        self.complete()

        self.stage, self.arguments = "merging", ("merge", *self.shards)
        self.out = self.root / f"merged{seed}"
        self.batter(self.kill_driver)
        self.batter(self.kill_summarising_driver)
        self.complete()

    def batter(self, *faults):
        for _ in range(self.rounds):
            self.attempt(*faults)
            self.damage()

    def attempt(self, *faults):
        sound = stored(self.out)
        self.expected = {0}
        self.litter = {*self.out.glob(".staging/*"), *self.out.glob(".staging/*/*")}
        with Command(self.root / "attempt.log", *self.arguments, "--out", self.out) as self.command:
            for fault in faults:
                fault()
            assert self.command.finish() in self.expected, self.command.output
        assert -9 in self.expected or "Traceback" not in self.command.output, self.command.output
        assert sound <= stored(self.out), "finished blocks were lost"

    def complete(self):
        self.attempt()
        assert tally(self.out) == tally(self.undisturbed)
        assert_same(self.out, self.undisturbed, exactly=False)
        xr.testing.assert_equal(xr.open_zarr(self.out / "summary.zarr").load(), oneout.open_summary(self.out))

    # Moments. Each is False if the command has ended first.

    def after(self, condition, most_seconds):
        delay = self.rng.uniform(0, most_seconds)
        wait_for(lambda: self.command.ended or condition())
        time.sleep(delay)
        return not self.command.ended

    def amid_blocks(self):
        before, more = parts(self.out), self.rng.randint(1, 2)
        return self.after(
            lambda: len(parts(self.out) - before) >= more, 0.02 if self.stage == "merging" else 0.3
        )

    def staged(self, pattern):
        """Whether this command, and not one killed before it, has such a file under way."""
        with suppress(FileNotFoundError):
            return set(self.out.glob(f".staging/{pattern}")) - self.litter

    # Faults

    def kill(self, when):
        self.command.process.kill()
        if self.command.process.wait() == -9:
            self.expected.add(-9)
            self.counts[f"driver killed while {when}"] += 1

    def kill_starting_driver(self):
        if self.after(lambda: self.staged("*"), 3):
            self.kill("starting")

    def kill_driver(self):
        if self.amid_blocks():
            self.kill(self.stage)

    def kill_summarising_driver(self):

        if self.after(lambda: self.staged("*/summary.zarr"), 0.3):
            self.kill("summarising")

    def kill_worker(self):
        choice = self.rng.randrange(2)
        if self.amid_blocks() and (workers := self.command.workers()):
            with suppress(psutil.NoSuchProcess):
                workers[choice % len(workers)].kill()
                self.counts[f"worker killed while {self.stage}"] += 1

    def fail_writes(self):
        size = self.rng.randrange(300)
        if self.amid_blocks():
            for worker in self.command.workers():
                with suppress(psutil.NoSuchProcess):
                    worker.rlimit(psutil.RLIMIT_FSIZE, (size, size))
            if self.command.finish():
                assert "could not write" in self.command.output, self.command.output
                self.expected.add(1)
                self.counts["run stopped by failing writes"] += 1

    def damage(self):
        """Each kind of damage, to a part, and to one other file."""
        sound = sorted(parts(self.out) - self.spoilt)
        for part, damage in zip(self.rng.sample(sound, min(3, len(sound))), DAMAGES, strict=False):
            damage(part, self.rng)
            self.spoilt.add(part)
            self.counts["block damaged"] += 1
        names = ("draws.zarr/zarr.json", "provenance.json", "study.toml", "summary.zarr/zarr.json")
        others = [path for name in names if (path := self.out / name).exists() and path.stat().st_size]
        self.rng.choice(DAMAGES)(self.rng.choice(others), self.rng)
        self.counts["other file damaged"] += 1
