"""Tables and messages for the terminal. Users' text is never read as markup."""

import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oneout.analysis.curves import Curves, varying
from oneout.analysis.estimates import Measure, main_quantity
from oneout.analysis.exponents import UPPER
from oneout.analysis.rates import RateFit
from oneout.analysis.status import Status
from oneout.analysis.wording import counted, estimate, interval, label, number, printable
from oneout.store import RunFolder

if TYPE_CHECKING:
    from oneout.sweep.plan import Plan

MOST_ROWS = 20


def say(message: str) -> None:
    print(printable(message), flush=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, labels: int | None = None) -> None:
    """The first `labels` columns are text, and the rest are numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        table.add_column(
            Text(printable(title)),
            justify="left" if labels is None or index < labels else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(printable(value)) for value in row))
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


def show_summary(summary: xr.Dataset) -> None:
    """The cells at the largest n, and a count of the verdicts."""
    fixed = [dim for dim in summary["draws_asked"].dims[1:] if summary.sizes[dim] == 1 and dim != "n"]
    last = summary.isel(n=-1).squeeze(fixed)
    shared = "".join(f", {dim} = {label(last[dim].item())}" for dim in fixed)
    dims = last["draws_asked"].dims
    names = [("loo_error", "LOO error"), ("risk", "true risk"), ("excess_risk", "excess risk")]
    shown = [(name, title) for name, title in names if last[f"{name}_mean"].notnull().any()]
    places = [tuple(place) for place in np.argwhere(last["draws_asked"].values > 0)]
    rows = [
        [label(last[dim].values[i]) for dim, i in zip(dims, place, strict=True)]
        + [
            estimate(last[f"{name}_mean"].values[place], last[f"{name}_se"].values[place])
            for name, _ in shown
        ]
        for place in places[:MOST_ROWS]
    ]
    say(
        f"\n{summary.attrs['name']} at n = {int(last['n']):,}{shared}, "
        f"from {int(last['draws_done'].max()):,} draws (mean ± standard error):"
    )
    show_table([*map(str, dims), *(title for _, title in shown)], rows, labels=len(dims))
    if len(places) > MOST_ROWS:
        say(f"… and {len(places) - MOST_ROWS:,} more cells.")
    for note in sorted(set(summary["note"].values.ravel()) - {""}):
        say(f"Note: {note}.")
    verdicts = Counter(summary["bound_verdict"].values.ravel())
    if any(counts := [verdicts[verdict] for verdict in ("holds", "vacuous", "inconclusive", "violated")]):
        say(
            "\nBounds over all cells: {:,} hold, {:,} vacuous, {:,} inconclusive, {:,} violated.".format(
                *counts
            )
        )
    if verdicts["violated"]:
        broken = (summary["bound_verdict"] == "violated").any(summary["draws_done"].dims)
        say(f"VIOLATED: {', '.join(summary['bound'].values[broken.values])}")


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
                *(label(curve.place[dim]) for dim in dims),
                number(rate["slope"], ".3f"),
                interval(rate["slope_low"], rate["slope_high"]),
                "≤ " * (rate["predicted_kind"] == UPPER) + number(rate["predicted_slope"], ".3f"),
                ",".join(map(str, marks)),
            ]
        )
    say(f"\nLog-log slope of the {measure.title}, n = {curves.n[0]:,.0f} to {curves.n[-1]:,.0f}:")
    show_table([*dims, "slope", "95% interval", "theory", "note" if remarks else ""], rows, labels=len(dims))
    if len(every) > MOST_ROWS:
        say(f"… and {counted(len(every) - MOST_ROWS, 'more curve')}.")
    for remark, mark in remarks.items():
        say(textwrap.fill(f"{mark}: {remark}.", 80, subsequent_indent="   "))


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
    if state == "incomplete":
        option = f" --shard {layout.shard[0]}/{layout.shard[1]}" if shard else ""
        say(
            f"\nTo compute the rest: oneout run {shlex.quote(str(folder.study))} "
            f"--out {shlex.quote(str(folder.path))}{option}"
        )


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
