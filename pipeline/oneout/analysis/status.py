"""How far a run has come."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from oneout.layout import Layout
from oneout.store import RunFolder


@dataclass
class Tally:
    """Draws, counted once for each cell."""

    done: int = 0
    failed: int = 0
    missing: int = 0


@dataclass
class Status:
    layout: Layout
    by_n: dict[int, Tally] = field(default_factory=dict)
    damaged: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    examples: dict[str, dict[str, Any]] = field(default_factory=dict)  # reason → arguments of `replay`

    @property
    def total(self) -> Tally:
        tallies = self.by_n.values()
        return Tally(
            sum(t.done for t in tallies), sum(t.failed for t in tallies), sum(t.missing for t in tallies)
        )


def status(folder: RunFolder, *, verify: bool = True) -> Status:
    layout = folder.layout()
    found = Status(layout)
    for shelf in folder.shelves(layout, verify=verify):
        tally = found.by_n.setdefault(layout.sizes[shelf.sample], Tally())
        found.damaged += len(shelf.damaged)
        for cell, positions in layout.cells[shelf.sample].items():
            state = shelf.state(cell)
            tally.done += state.done
            tally.failed += len(state.failed)
            tally.missing += len(state.todo) - len(state.failed)
            found.reasons.update(state.failed.values())
            place = {name: labels[i] for (name, labels), i in zip(layout.axes, positions[0], strict=True)}
            for draw, reason in state.failed.items():
                found.examples.setdefault(reason, {"draw": draw, **place})
    return found
