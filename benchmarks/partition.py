"""A driver and two workers as three hosts, with a link cut: python benchmarks/partition.py [--cut 120]

The hosts are network namespaces, joined by a bridge in a fourth. They have no route to anything else, and
this machine's own network is not touched. It needs root and iproute2.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import oneout

sys.path.remove(str(Path(__file__).resolve().parent))  # whose sweep.py would hide tests/sweep
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import itertools

from sweep.harness import assert_same, saved, stored, study, wait_for

HOSTS = {"driver": "10.77.0.1", "near": "10.77.0.2", "far": "10.77.0.3"}
SCHEDULER = f"tcp://{HOSTS['driver']}:8786"
DRAWS_A_SECOND = 20  # of one worker, at most, while the trap `dawdle` is set


def namespace(host):
    return f"oneout-{os.getpid()}-{host}"


def ip(host, *words):
    subprocess.run(["ip", "-netns", namespace(host), *words], check=True)


@contextmanager
def network():
    with ExitStack() as stack:
        for host in ("switch", *HOSTS):
            try:
                subprocess.run(
                    ["ip", "netns", "add", namespace(host)], check=True, capture_output=True, text=True
                )
            except (OSError, subprocess.CalledProcessError) as error:
                print(f"Skipped: network namespaces cannot be made here ({getattr(error, 'stderr', error)}).")
                sys.exit(0)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace(host)])
        ip("switch", "link", "add", "name", "bridge0", "up", "type", "bridge")
        for host, address in HOSTS.items():
            ip(
                "switch",
                "link",
                "add",
                "name",
                host,
                "type",
                "veth",
                "peer",
                "name",
                "eth0",
                "netns",
                namespace(host),
            )
            ip("switch", "link", "set", "dev", host, "master", "bridge0", "up")
            ip(host, "address", "add", f"{address}/24", "dev", "eth0")
            ip(host, "link", "set", "dev", "eth0", "up")
            ip(host, "link", "set", "dev", "lo", "up")
        yield


@contextmanager
def started(host, log, *arguments):
    command = ["ip", "netns", "exec", namespace(host), sys.executable, "-m", *map(str, arguments)]
    with open(log, "w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cut", type=float, default=120, help="seconds")
    cut = parser.parse_args().cut
    with network(), tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        root, quiet = Path(scratch), ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        table, out = study(int(DRAWS_A_SECOND * (cut + 60) / 2), loss=["squared", "hinge"]), root / "out"
        oneout.run(table, root / "undisturbed", workers=1)
        os.environ["ONEOUT_TEST_TRAPS"] = scratch
        (dawdle := root / "dawdle").touch()

        def start(host, name, *arguments):
            return stack.enter_context(started(host, root / f"{name}.log", *arguments))

        start("driver", "scheduler", "distributed.cli.dask_scheduler", "--host", HOSTS["driver"], *quiet)
        for host in ("near", "far"):
            start(
                host,
                host,
                "distributed.cli.dask_worker",
                SCHEDULER,
                "--nthreads=1",
                f"--host={HOSTS[host]}",
                *quiet,
            )
        wait_for(
            lambda: all("Registered to" in (root / f"{host}.log").read_text() for host in ("near", "far"))
        )
        run = start(
            "driver",
            "run",
            "oneout",
            "run",
            saved(table, root / "s.toml"),
            "--out",
            out,
            "--scheduler",
            SCHEDULER,
        )
        wait_for(lambda: run.poll() is not None or len(stored(out)) > 300, every=1)

        ip("switch", "link", "set", "dev", "far", "nomaster")  # its packets vanish, and neither end is told
        began, counts = time.monotonic(), [len(stored(out))]
        while time.monotonic() < began + cut:
            time.sleep(10)
            counts.append(len(stored(out)))
        assert run.poll() is None, (root / "run.log").read_text()
        ip("switch", "link", "set", "dev", "far", "master", "bridge0")
        gains = [later - earlier for earlier, later in itertools.pairwise(counts)]
        print(f"Fits stored in each 10 s of the cut: {gains}")
        assert min(gains) > 0, "the run stood still"

        time.sleep(10)
        dawdle.unlink()
        assert run.wait(600) == 0, (root / "run.log").read_text()
        assert_same(out, root / "undisturbed")
        print(
            f"After a cut of {cut:.0f} s, {len(stored(out)):,} fits equal the undisturbed ones bit for bit."
        )


if __name__ == "__main__":
    main()
