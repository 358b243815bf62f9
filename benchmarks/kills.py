"""The fault test of tests/sweep/ordeal.py, with one seed after another until enough faults have landed.

python benchmarks/kills.py [--faults 1000] [--seed 1]
"""

import argparse
import os
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

from oneout.sweep.clusters import local
from oneout.sweep.resources import Need

sys.path.remove(str(Path(__file__).resolve().parent))  # whose sweep.py would hide tests/sweep
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sweep.ordeal import Ordeal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help="the first one")
    arguments = parser.parse_args()

    started = time.monotonic()
    with tempfile.TemporaryDirectory() as root:
        os.environ["ONEOUT_TEST_TRAPS"] = str(traps := Path(root, "traps"))
        traps.mkdir()
        with local(Need(0, 20), 1) as workers:
            ordeal = Ordeal(Path(root), traps, workers.client, rounds=2, volleys=13)
        for seed in count(arguments.seed):
            ordeal.endure(seed)
            print(
                f"seed {seed}: equal to the undisturbed run; {ordeal.counts.total()} faults so far",
                flush=True,
            )
            if ordeal.counts.total() >= arguments.faults:
                break
    for fault, times in sorted(ordeal.counts.items()):
        print(f"{times:4}  {fault}")
    print(f"{ordeal.counts.total()} faults in {(time.monotonic() - started) / 60:.0f} minutes")


if __name__ == "__main__":
    main()
