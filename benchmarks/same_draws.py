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
from release import environment

import oneout

DRAWS = 2
LARGEST_N = 512  # of a study with c_n; the release takes seconds a draw beyond
RISKS = ("risk", "fold_risk", "excess_risk", "misclassification_risk")


def released_studies() -> Path:
    code = "from oneout.study import shipped_studies; print(shipped_studies()['quickstart'].parent)"
    return Path(
        subprocess.check_output(
            [sys.executable, "-c", code], env=environment(released=True), text=True
        ).strip()
    )


def shortened(path: Path) -> str:
    table = tomllib.loads(path.read_text("utf-8")) | {"draws": DRAWS}
    sizes = np.atleast_1d(table["grid"]["n"])
    table["grid"]["n"] = sizes[(sizes <= LARGEST_N) | (sizes == sizes.min())].tolist()
    if "path" in table["problem"]:
        table["problem"]["path"] = str(path.parent / table["problem"]["path"])
    return tomli_w.dumps(table)


def compare(path: Path, scratch: Path) -> str:
    (study := scratch / path.name).write_text(shortened(path), "utf-8")
    runs = []
    for released in (True, False):
        out = scratch / f"{path.stem}-{released}"
        command = [sys.executable, "-m", "oneout", "run", study, "--out", out, "--workers", "1"]
        subprocess.run(command, env=environment(released=released), check=True, capture_output=True)
        runs.append(oneout.open_draws(out, bounds=True).load())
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
            scale = abs(old.excess_risk).mean("draw") if name in RISKS[:3] else abs(old[name]).mean("draw")
            moved.append(f"`{name}` {float((change / scale).where(beyond).max()):.1e}")
    return f"| {path.stem} | {equal / count:.0%} of {count:,} | {', '.join(moved) or 'none'} |"


def main() -> None:
    warnings.simplefilter("ignore")  # the release's folders may hold stale values, which is the point
    print(
        "| study | equal bits | moved beyond the certificates, by at most this share of the excess or value |"
    )
    print("| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for path in sorted(released_studies().glob("*.toml")):
            if path.stem in sys.argv[1:] or not sys.argv[1:]:
                print(compare(path, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
