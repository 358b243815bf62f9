"""Run the shipped studies into runs/, and rebuild this folder from them: `make results`.

With --pages, only rebuild the pages and figures from the summaries that are here.
"""

import shutil
import subprocess
import sys

from claims import CLAIMS, Claim
from findings import HEADER, HERE, SLACK, table
from matplotlib.figure import Figure

from oneout import plots
from oneout.store import RunFolder
from oneout.store.summary import archive_summary

INTRODUCTION = f"""# The papers' claims, measured

`make results` runs the studies and writes this folder. Each study's own folder opens with
`oneout.open_summary` and `oneout report`.

Slopes are of log mean against log n, over the study's whole range of n, and of the excess risk unless the
claim names something else. A slope *agrees* if it is within {SLACK} plus three standard errors of the
prediction. "≤" marks an upper bound on the limit, which a curve may beat, or miss at finite n while the
inequality itself holds. *Bends* marks a curve that is not a power law over the range. For a bound on a
risk, the ratio compares the excesses over the reference risk.
[Outputs](../docs/outputs.md#bounds-and-verdicts) defines the verdicts on bounds.

"""


def page_name(number: int, claim: Claim) -> str:
    return f"{number}-{claim.slug}.md"


def pages() -> dict[str, str]:
    found, rows = {}, []
    for number, claim in enumerate(CLAIMS, 1):
        own = [finding.row() for finding in claim.findings]
        rows += [[f"**[{number}. {claim.title}]({page_name(number, claim)})**", *[""] * 4], *own]
        studies = ", ".join(f"[`{study}`](../studies/{study}.toml)" for study in claim.studies)
        parts = [
            f"# {claim.title}",
            claim.text,
            f"Studies: {studies}. The [index](README.md) explains the columns.",
            table(HEADER, own),
            claim.extra(),
            *(
                f"![{figure.study}: {figure.name}]({figure.study}/{figure.name}.png)"
                for figure in claim.figures
            ),
        ]
        found[page_name(number, claim)] = "\n\n".join(part.strip() for part in parts if part) + "\n"
    return found | {"README.md": INTRODUCTION + table(HEADER, rows)}


def run(study: str) -> None:
    folder = HERE.parent / "runs" / study
    subprocess.run([sys.executable, "-m", "oneout", "run", study, "--out", folder], check=True)
    (kept := HERE / study).mkdir(exist_ok=True)
    archive_summary(RunFolder(folder), kept)
    for name in ("study.toml", "provenance.json"):
        shutil.copyfile(folder / name, kept / name)


def main() -> None:
    if sys.argv[1:] != ["--pages"]:
        for study in dict.fromkeys(study for claim in CLAIMS for study in claim.studies):
            run(study)
    for name, text in pages().items():
        (HERE / name).write_text(text, "utf-8")
    for figure in (figure for claim in CLAIMS for figure in claim.figures):
        canvas = Figure(figsize=(7.5, 4.2), layout="constrained")
        getattr(plots, figure.plot)(HERE / figure.study, canvas.subplots(), **figure.options)
        canvas.savefig(HERE / figure.study / f"{figure.name}.png", dpi=100)


if __name__ == "__main__":
    main()
