"""A result page: the question, the answer, the set-up, captioned figures, and the tables behind them."""

import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cases import DRIFT, HERE, Case, summary_of, table
from matplotlib.axes import Axes

from oneout.analysis.wording import counted, label

SLOPES = ["curve", "slope, all n", "slope, last decade", "predicted limit", "finite-n theory", "verdict"]
BOUNDS = ["curve", "bound", "looseness at the largest n", "verdicts"]

READING = f"""## How to read the pages

- The machine minimises (c_n/s)·(1/n) Σ L(p(x_i), y_i) + ½‖p‖². Z is its leave-one-out (LOO) error and T
  its training error. [Bounds](../docs/bounds.md) has the other symbols.
- ±, and a band in a figure, is always a 95% interval of the Monte Carlo error.
- A slope is of log mean against log n, and of the excess risk unless its row names something else. The
  *last decade* is the shortest end of the grid that spans a factor of ten in n. Every verdict on a slope
  is about that decade.
- A slope *agrees* only if its interval holds the predicted limit, and *agrees at finite n* if it holds
  instead the finite-n prediction for least squares. "≤" marks the exponent of an upper bound. A curve may
  fall faster than that, or more slowly at finite n while the inequality itself holds.
- A slope is *still moving* if it differs from that of the decade before by more than {DRIFT}, and their
  intervals are apart.
- The *looseness* of a bound on a risk is its excess over the reference risk, divided by the measured
  excess. That of any other is its right side over its left.
- A bound on a risk is *vacuous* if it promises no more than p = 0 achieves. A verdict on a mean is
  *inconclusive* with under 30 draws, as at the largest n of some studies.
  [Outputs](../docs/outputs.md#bounds-and-verdicts) has the rules."""


@dataclass(frozen=True)
class Illustration:
    study: str
    name: str
    caption: str
    draw: Callable[[Axes], Any]

    @property
    def path(self) -> str:
        return f"{self.study}/{self.name}.png"


def plotted(
    function: Callable[..., Axes], study: str, name: str, caption: str, **options: Any
) -> Illustration:
    """By a function of oneout.plots."""
    return Illustration(study, name, caption, partial(function, HERE / study, **options))


def _shown(value: Any) -> str:
    return ", ".join(map(label, value)) if isinstance(value, list) else label(value)


def _set_up(study: str) -> list[str]:
    summary = summary_of(study)
    settings, draws = tomllib.loads(summary.attrs["study"]), summary.draws_asked.values
    problem, grid = settings["problem"], settings["grid"]
    name, n = problem.pop("name"), summary.n.values
    machines = "; ".join(f"{key} = `{_shown(value)}`" for key, value in grid.items() if key != "n")
    return [
        f"[{study}](../studies/{study}.toml)",
        "; ".join([f"`{name}`", *(f"{key} = `{_shown(value)}`" for key, value in problem.items())]),
        machines,
        f"{n[0]:,} to {n[-1]:,}",
        " to ".join(dict.fromkeys(f"{count:,}" for count in (draws.max(), draws[draws > 0].min()))),
    ]


@dataclass(frozen=True)
class Page:
    """Only `question`, `set_up` and the captions are fixed text, and they state no result."""

    slug: str
    title: str
    question: str
    set_up: str
    answer: Callable[[], str]
    figures: list[Illustration]
    cases: list[Case] = field(default_factory=list)
    more: Callable[[], str] = str

    @property
    def studies(self) -> list[str]:
        return list(dict.fromkeys(item.study for item in (*self.cases, *self.figures)))

    def _parts(self) -> Iterator[str]:
        yield f"# {self.title}"
        yield f"**Question.** {self.question}"
        yield f"**Answer.** {self.answer()}"
        yield "## Set-up"
        yield f"{self.set_up} The [index](README.md#how-to-read-the-pages) explains the terms."
        yield table(["study", "problem", "machines", "n", "draws"], map(_set_up, self.studies))
        yield "## Figures"
        for number, figure in enumerate(self.figures, 1):
            yield f"![Figure {number}]({figure.path})"
            yield f"**Figure {number}.** {figure.caption}"
        if self.cases:
            yield "## Slopes"
            yield table(SLOPES, (case.slope_row() for case in self.cases))
            yield "\n".join(f"- {each.text}: {each.doubt}." for each in self.cases if each.doubt)
        if bounded := [case for case in self.cases if case.bound]:
            yield "## Bounds"
            yield table(BOUNDS, (case.bound_row() for case in bounded))
            yield statements({case.bound: case.study for case in bounded})
        yield self.more()

    def text(self) -> str:
        return "\n\n".join(filter(None, self._parts())) + "\n"


def statements(studies: dict[str, str]) -> str:
    """Of each bound, from a study that has it."""
    about = {bound: summary_of(study).sel(bound=bound) for bound, study in studies.items()}
    rows = (
        [f"`{bound}`", f"`{each.bound_formula.item()}`", each.bound_source.item()]
        for bound, each in about.items()
    )
    return "The bounds state:\n\n" + table(["bound", "statement", "source"], rows)


def index(pages: dict[str, Page]) -> str:
    summaries = [summary_of(study) for study in {study for page in pages.values() for study in page.studies}]
    done, failed = (
        sum(int(each[name].sum()) for each in summaries) for name in ("draws_done", "draws_failed")
    )
    violated = sum(int((each.bound_verdict == "violated").sum()) for each in summaries)
    cases = [case for page in pages.values() for case in page.cases]
    rows = ([f"[{page.title}]({name})", page.question, page.answer()] for name, page in pages.items())
    parts = [
        "# The papers' claims, measured",
        f"These {len(summaries)} studies hold {counted(done, 'fit')}, of which {failed:,} failed. A "
        f"corrected bound is violated in {counted(violated, 'cell')}. Of the {len(cases)} slopes on these "
        f"pages, {sum(case.moving for case in cases)} are still moving at the largest n.",
        table(["page", "question", "answer"], rows),
        "`make results` runs the studies and writes this folder: every number and verdict is computed from "
        "the summaries kept here. Each study's folder opens with `oneout.open_summary` and `oneout report`.",
        READING,
    ]
    return "\n\n".join(parts) + "\n"
