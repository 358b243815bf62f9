"""Tables and messages for the terminal. Users' text is never read as markup."""

import shlex
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oneout.analysis.curves import Curve, Curves, varying
from oneout.analysis.estimates import Measure, main_quantity
from oneout.analysis.exponents import UPPER
from oneout.analysis.rates import RateFit
from oneout.analysis.readings import Comparison, tally_of_bounds, violations
from oneout.analysis.status import Status
from oneout.analysis.wording import (
    counted,
    describe_place,
    estimate,
    interval,
    label,
    number,
    one_line,
    printable,
)
from oneout.store import RunFolder

if TYPE_CHECKING:
    from oneout.sweep.plan import Plan

MOST_ROWS = 20
_MAIN_COLUMNS = {"loo_error": "LOO error", "risk": "true risk", "excess_risk": "excess risk"}


def say(message: str) -> None:
    print(printable(message), flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, labels: int | None = None) -> None:
    """The first `labels` columns are text, as are those without a title. The rest are numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(
            Text(one_line(title)),
            justify="left" if labels is None or index < labels or not title else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(one_line(value)) for value in row))
    console = Console(width=None if sys.stdout.isatty() else 200)
    console.print()
    console.print(table)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def _paragraph(text: str, indent: str = "") -> None:
    say(textwrap.fill(one_line(text), 100, subsequent_indent=indent))


def _labels(curve: Curve, dims: Sequence[str]) -> list[str]:
    return [label(curve.place[dim]) for dim in dims]


def _last(curve: Curve, measure: Measure) -> str:
    found = measure(curve)
    return estimate(found.mean[-1], found.margin[-1])


def _more(count: int, noun: str) -> None:
    if count > MOST_ROWS:
        say(f"… and {counted(count - MOST_ROWS, f'more {noun}')}.")


def show_summary(summary: xr.Dataset) -> None:
    """The cells at the largest n, what is wrong, and how the bounds fared."""
    curves = Curves(summary)
    every = list(curves)
    dims = varying([curve.place for curve in every]) or ["loss"]
    shared = describe_place({dim: value for dim, value in every[0].place.items() if dim not in dims})
    shown = {
        title: Measure(name)
        for name, title in _MAIN_COLUMNS.items()
        if not np.isnan(curves.array(f"{name}_mean")[..., -1]).all()
    }
    say("")
    _paragraph(
        f"{summary.attrs['name']} at n = {curves.n[-1]:,.0f}{', ' * bool(shared)}{shared}, from "
        f"{counted(int(curves.array('draws_done')[..., -1].max()), 'draw')} (± is a 95% interval):"
    )
    rows = [
        [*_labels(curve, dims), *(_last(curve, measure) for measure in shown.values())]
        for curve in every[:MOST_ROWS]
    ]
    show_table([*dims, *shown], rows, labels=len(dims))
    _more(len(every), "cell")
    for note in sorted(set(summary["note"].values.ravel()) - {""}):
        _paragraph(f"Note: {note}.", "  ")
    if tally := tally_of_bounds(curves):
        say("")
        _paragraph(tally)
    if broken := violations(curves):
        _paragraph(f"VIOLATED: {broken}")


def show_slopes(summary: xr.Dataset) -> None:
    """Each remark is printed once, as a footnote."""
    curves = Curves(summary)
    if len(curves.n) < 2:
        say("\nNo slopes: they need at least two values of n.")
        return
    measure, every = Measure(main_quantity(curves)), list(curves)
    dims = varying([curve.place for curve in every]) or ["loss"]
    rows, remarks = [], dict[str, int]()
    for curve in every[:MOST_ROWS]:
        rate = RateFit(measure)(curve)
        notes = [rate["reason"], "not a power law over this range of n" if rate["lack_of_fit"] else ""]
        marks = [remarks.setdefault(note, len(remarks) + 1) for note in notes if note]
        rows.append(
            [
                *_labels(curve, dims),
                number(rate["slope"], ".3f"),
                interval(rate["slope_low"], rate["slope_high"]),
                "≤ " * (rate["predicted_kind"] == UPPER) + number(rate["predicted_slope"], ".3f"),
                Comparison.of(rate).verdict,
                ",".join(map(str, marks)),
            ]
        )
    say(f"\nLog-log slope of the {measure.title}, n = {curves.n[0]:,.0f} to {curves.n[-1]:,.0f}:")
    header = [*dims, "slope", "95% interval", "theory", "", "note" if remarks else ""]
    show_table(header, rows, labels=len(dims))
    _more(len(every), "curve")
    for remark, mark in remarks.items():
        _paragraph(f"{mark}: {remark}.", "   ")


def show_status(status: Status, folder: RunFolder) -> None:
    layout, total = status.layout, status.total
    shard = f", shard {layout.shard[0]}/{layout.shard[1]}" if layout.shard[1] > 1 else ""
    running = folder.in_use()
    state = "running" if running else "incomplete" if total.missing or total.failed else "complete"
    say(
        f"\n{layout.name}{shard}: {state}. Draws over all cells: "
        f"{total.done:,} done, {total.failed:,} failed, {total.missing:,} missing."
    )
    rows = [[f"{count:,}" for count in (n, t.done, t.failed, t.missing)] for n, t in status.by_n.items()]
    show_table(["n", "done", "failed", "missing"], rows, labels=0)
    if status.damaged:
        say(f"\n{status.damaged} stored blocks fail their checksums; their draws count as missing.")
    for reason, count in status.reasons.most_common(5):
        arguments = ", ".join(f"{name}={value!r}" for name, value in status.examples[reason].items())
        say(f"\n{count:,} failed: {reason}\n  oneout.replay({str(folder.path)!r}, {arguments}).measurements")
    if len(status.reasons) > 5:
        say(f"… and {len(status.reasons) - 5:,} other reasons.")
    if total.missing and not running:
        option = f" --shard {layout.shard[0]}/{layout.shard[1]}" if shard else ""
        say(
            f"\nTo compute the rest: oneout run {shlex.quote(str(folder.study))} "
            f"--out {shlex.quote(str(folder.path))}{option}"
        )
    elif total.failed and not running:
        say("\nNothing is missing. Another run would try the failed draws again.")


def show_whereabouts(folder: RunFolder) -> None:
    say(f"\nResults are in {folder.path}")
    say(f"  in Python:  oneout.open_summary({str(folder.path)!r})")
    say(f"  as a page:  oneout report {shlex.quote(str(folder.path))}")


def show_plan(name: str, plan: "Plan") -> None:
    cells, fits = sum(row.cells for row in plan.rows), sum(row.cells * row.draws for row in plan.rows)
    say(f"{name}: {cells:,} cells, {fits:,} fits.")
    rows = [
        [
            f"{row.n:,}",
            f"{row.cells:,}",
            f"{row.draws:,}",
            duration(row.seconds) + "*" * (not row.measured),
            size(row.memory),
            size(row.disk),
        ]
        for row in plan.rows
    ]
    show_table(["n", "cells", "draws", "core time", "worker memory", "disk"], rows, labels=0)
    if not all(row.measured for row in plan.rows):
        say("* extrapolated from smaller n")
    say(f"\nEstimated time: {duration(plan.seconds)} on {plan.workers} worker{'s' * (plan.workers > 1)}")
    say(f"Peak memory per worker: {size(max(row.memory for row in plan.rows))}")
    say(f"Disk: {size(sum(row.disk for row in plan.rows))}")
    for reason in plan.failures:
        say(f"A pilot draw failed: {reason}")
