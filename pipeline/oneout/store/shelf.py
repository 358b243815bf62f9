"""All that is stored for one sample key: what is there, what is missing, and the values."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oneout.arrays import Array, Indices
from oneout.layout import POPULATION, Layout
from oneout.store.parts import Damaged, Facts, Part

SAMPLE = ""  # in place of a cell, for facts about the problem itself
_SLAB_BYTES = 8_000_000


@dataclass(frozen=True)
class State:
    """Of one cell's draws."""

    done: int
    todo: Indices  # missing or failed
    failed: dict[int, str]


class Shelf:
    """Where two parts hold the same value the older one counts, so a stored draw never changes."""

    def __init__(self, layout: Layout, sample: str, paths: Iterable[Path], *, verify: bool = False) -> None:
        self.layout, self.sample = layout, sample
        self.parts: list[Part] = []
        self.damaged: list[Path] = []
        self.facts: Facts = defaultdict(dict)
        self._fact_failures: dict[str, dict[str, str]] = defaultdict(dict)
        self._by_cell: dict[str, list[Part]] = defaultdict(list)
        for path in sorted(paths, key=lambda path: path.name):
            try:
                part = Part.open(path)
                if verify:
                    part.read()
            except Damaged:
                self.damaged.append(path)
            else:
                self._add(part)

    def _add(self, part: Part) -> None:
        self.parts.append(part)
        for cell in part.cells:
            self._by_cell[cell].append(part)
        for cell, entries in part.facts.items():
            for key, facts in entries.items():
                if "failed" in facts:
                    self._fact_failures[cell][key] = facts["failed"]
                else:
                    self.facts[cell].setdefault(key, facts)

    @property
    def cells(self) -> list[str]:
        return list(self.layout.cells[self.sample])

    @property
    def spectrum_key(self) -> str:
        return f"spectrum for {self.layout.dims[2]}"

    @property
    def spectrum(self) -> dict[str, Any] | None:
        return self.facts[SAMPLE].get(self.spectrum_key)

    def unknown(self, cell: str) -> list[str]:
        """The keys of the facts that the study needs and the store lacks."""
        return [
            key
            for key in (POPULATION, *(key for _, key in self.layout.bounds))
            if key not in self.facts[cell]
        ]

    def columns(self, cell: str) -> list[str]:
        """What a finished draw of this cell holds."""
        facts = (self.facts[cell].get(key, {}) for _, key in self.layout.bounds)
        return [*self.layout.quantities, *(column for entry in facts for column in entry.get("columns", ()))]

    def state(self, cell: str) -> State:
        own = self.layout.own_draws(self.sample)
        if unknown := self.unknown(cell):
            reason = next(filter(None, map(self._fact_failures[cell].get, unknown)), None)
            return State(0, own, dict.fromkeys(own.tolist(), reason) if reason else {})
        count = self.layout.draws[self.sample]
        present: dict[tuple[str, ...], np.ndarray] = defaultdict(lambda: np.zeros(count, dtype=bool))
        reasons: dict[int, str] = {}
        for part in self._by_cell[cell]:
            draws = part.draws[part.succeeded(cell)]
            present[part.columns][draws[draws < count]] = True
            reasons |= {draw: reason for (failed, draw), reason in part.failures.items() if failed == cell}
        done = np.ones(count, dtype=bool)
        for holders in {tuple(name in columns for columns in present) for name in self.columns(cell)}:
            done &= np.any(
                [mask for mask, holds in zip(present.values(), holders, strict=True) if holds], axis=0
            )
        todo = own[~done[own]]
        failed = {draw: reasons[draw] for draw in np.intersect1d(todo, list(reasons)).astype(int).tolist()}
        return State(len(own) - len(todo), todo, failed)

    def gather(self, cells: Sequence[str], columns: Sequence[str]) -> Array:
        """values[cell, column, draw], NaN where nothing sound is stored, and at other shards' draws."""
        count = self.layout.draws[self.sample]
        values = np.full((len(cells), len(columns), count), np.nan)
        slots = {cell: slot for slot, cell in enumerate(cells)}
        holders = {part.path.name: part for cell in cells for part in self._by_cell[cell]}
        for _, part in sorted(holders.items(), reverse=True):  # the oldest is written last
            rows = [row for row, cell in enumerate(part.cells) if cell in slots]
            try:
                stored = part.read(slice(rows[0], rows[-1] + 1))
            except Damaged as damage:
                warnings.warn(f"Left out: {damage}. Run the study again to recompute it.", stacklevel=2)
                continue
            targets = np.flatnonzero([name in part.columns for name in columns])
            sources = np.array([part.columns.index(columns[i]) for i in targets.tolist()], dtype=np.intp)
            for row in rows:
                kept = part.succeeded(part.cells[row])
                kept = kept[part.draws[kept] < count]
                found = stored[row - rows[0]][np.ix_(sources, kept)]
                values[slots[part.cells[row]]][np.ix_(targets, part.draws[kept])] = found
        values[:, :, np.isin(np.arange(count), self.layout.own_draws(self.sample), invert=True)] = np.nan
        return values

    def each_cell(self) -> Iterator[tuple[str, dict[str, Array]]]:
        """Every cell with its columns, read a few cells at a time so that memory stays flat."""
        columns = list(dict.fromkeys(name for cell in self.cells for name in self.columns(cell)))
        step = max(1, _SLAB_BYTES // (8 * len(columns) * self.layout.draws[self.sample]))
        for start in range(0, len(self.cells), step):
            cells = self.cells[start : start + step]
            for cell, values in zip(cells, self.gather(cells, columns), strict=True):
                yield cell, dict(zip(columns, values, strict=True))
