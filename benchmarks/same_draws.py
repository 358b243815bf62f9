"""Every study that the release shipped, at a few draws, under the release and now.

    python benchmarks/same_draws.py [STUDY ...]

Prints, for each study, how many stored values are equal bit for bit, and the quantities that are not.
"""

import subprocess
import sys
import tempfile
import tomllib
import warnings
from pathlib import Path

import numpy as np
import tomli_w
from release import environment, release_path

import oneout

DRAWS = 2
LARGEST_N = 512  # of a study with c_n; the release takes seconds a draw beyond
RISKS = ("risk", "fold_risk", "excess_risk")
RUNNER = """
import pathlib, sys, distributed, oneout
local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
with distributed.Client(processes=False, n_workers=1, threads_per_worker=1, **local) as client:
    for study in pathlib.Path(sys.argv[1]).glob("*.toml"):
        oneout.run(study, study.with_suffix("." + sys.argv[2]), client=client)
"""


def shortened(path: Path) -> str:
    table = tomllib.loads(path.read_text("utf-8")) | {"draws": DRAWS}
    sizes = np.atleast_1d(table["grid"]["n"])
    table["grid"]["n"] = sizes[(sizes <= LARGEST_N) | (sizes == sizes.min())].tolist()
    if "path" in table["problem"]:
        table["problem"]["path"] = str(path.parent / table["problem"]["path"])
    return tomli_w.dumps(table)


def run_all(studies: Path, released: bool) -> None:
    """In one process, so that each version is loaded once."""
    command = [sys.executable, "-c", RUNNER, studies, "release" if released else "now"]
    subprocess.run(command, env=environment(released=released), check=True, stderr=subprocess.DEVNULL)


def compare(study: Path) -> str:
    runs = (oneout.open_draws(study.with_suffix(end), bounds=True).load() for end in (".release", ".now"))
    old, new = runs
    new = new.sel(bound=old.bound)
    certificate = (old.certificate + new.certificate).fillna(0)
    moved, equal, count = [], 0, 0
    for name in old.drop_vars("certificate"):
        there, change = old[name].notnull(), abs(new[name] - old[name]).where(new[name] != old[name], 0)
        count, equal = count + int(there.sum()), equal + int((change == 0).where(there, False).sum())
        # A loss moves by at most its slope times a certificate. Slopes here stay under 100.
        beyond = there & ~(change <= 100 * certificate * np.maximum(1, abs(old[name])) + 1e-12)
        if beyond.any():
            scale = abs(old.excess_risk).mean("draw") if name in RISKS else abs(old[name]).mean("draw")
            moved.append(f"`{name}` {float((change / scale).where(beyond).max()):.1e}")
    return f"| {study.stem} | {equal / count:.0%} of {count:,} | {', '.join(moved) or 'none'} |"


def main() -> None:
    warnings.simplefilter("ignore")  # the release's folders may hold stale values, which is the point
    print(
        "| study | equal bits | moved beyond the certificates, by at most this share of the excess or value |"
    )
    print("| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for path in (release_path().parent / "studies").glob("*.toml"):
            if path.stem in sys.argv[1:] or not sys.argv[1:]:
                Path(scratch, path.name).write_text(shortened(path), "utf-8")
        for released in (True, False):
            run_all(Path(scratch), released)
        for study in sorted(Path(scratch).glob("*.toml")):
            print(compare(study), flush=True)


if __name__ == "__main__":
    main()
