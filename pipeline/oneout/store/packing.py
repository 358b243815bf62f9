"""Packing: neighbouring parts are replaced by one that holds what counts of them.

A pack is on the disk and in place before a source is removed, and a draw that two parts hold counts once.
So packing may be killed at any moment, and may run twice at once.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from oneout.store import format_2
from oneout.store.folder import SHEET_DRAWS, RunFolder
from oneout.store.holdings import ABSENT, Holdings, counting_facts, union
from oneout.store.listing import Opener, by_cell, is_format_1, stored_bytes
from oneout.store.parts import Entry, Failure, Gap, Moved, Part, Sheet, Strides, in_memory

FULL_BYTES = 64 * 2**20  # a part of this size is left alone; a packer holds less than twice as much
LOOSE_PARTS = 32  # new parts of a sample that make packing worth a task

Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]  # like `map`, perhaps on workers


def groups(sizes: Sequence[int], *, final: bool) -> list[range]:
    """Which parts go together, by their bytes in order of age. Only neighbours do, which keeps that order.

    While the run goes on, a part is packed again only with at least its own size of newer ones. So no byte
    is copied more often than its pack can double.
    """
    found, start, total = [], 0, 0
    for index, size in enumerate(sizes):
        if size >= FULL_BYTES:
            found += [range(start, index), range(index, index + 1)]
        elif (total := total + size) >= FULL_BYTES:
            found.append(range(start, index + 1))
        else:
            continue
        start, total = index + 1, 0
    if not final:
        for size, so_far in zip(sizes[start:], accumulate(sizes[start:]), strict=True):
            if size <= total - so_far:
                break
            start += 1
    return [group for group in (*found, range(start, len(sizes))) if group]


def _counting(cell: str, entries: Sequence[Entry]) -> Iterator[Entry]:
    """What counts of a cell's entries, with each value once."""
    each = [entry.strides.draws() for entry in entries]
    spans = [(entry, own.min(), own.max()) for entry, own in zip(entries, each, strict=True) if len(own)]
    every = union(each)
    for start in range(0, len(every), SHEET_DRAWS):
        draws = every[start : start + SHEET_DRAWS]
        first, last = draws[0], draws[-1]
        holdings = Holdings([entry for entry, low, high in spans if low <= last and first <= high], draws)
        gaps = holdings.gaps()
        for columns, held in holdings.revisions().items():
            values = holdings.values(columns)
            for revision in np.unique(held[held != ABSENT]).tolist():
                here = held == revision
                own = [
                    Gap(column, reason, Strides.of(draws[at[here[at]]]))
                    for (column, reason), at in gaps.items()
                    if column in columns and here[at].any()
                ]
                read = in_memory(values if here.all() else values[:, here])
                yield Sheet(cell, columns, Strides.of(draws[here]), revision, read, own)
        for reason, at in holdings.failures().items():
            yield Failure(cell, reason, Strides.of(draws[at]))


def shelve_pack(folder: RunFolder, sample: str, parts: Sequence[Part]) -> None:
    """Of parts in order of age, from this folder or others. It takes the age of the first."""
    if not any(part.entries or part.facts for part in parts):
        return
    entries = (entry for cell, own in by_cell(parts).items() for entry in _counting(cell, own))
    origins = {json.dumps(origin): origin for part in parts for origin in part.origins}
    names = [part.path.name for part in parts]
    name, pieces = format_2.encode(
        names[0].partition("-")[0],
        entries,
        counting_facts(parts),
        list(origins.values()),
        sources=hashlib.sha256(" ".join(names).encode()).hexdigest()[:16],
    )
    folder.write_file(folder.draws / sample / name, *pieces)


def _replace(folder: RunFolder, sample: str, parts: Sequence[Part]) -> None:
    shelve_pack(folder, sample, parts)
    folder.remove_parts(sample, [part.path for part in parts])


def _due(folder: RunFolder, sample: str, *, final: bool) -> list[list[Path]]:
    paths = folder.part_paths(sample)
    planned = (paths[each.start : each.stop] for each in groups(list(map(stored_bytes, paths)), final=final))
    return [group for group in planned if len(group) > 1 or is_format_1(group[0])]


def pack(folder: RunFolder, sample: str, *, final: bool = False) -> str:
    """Pack what is due of a sample, and give its key back. Damaged parts are left for `mend`."""
    with suppress(Moved):  # another packer is at work here
        for group in _due(folder, sample, final=final):
            opener = Opener(verify=True)
            sound = [part for part in map(opener.part, group) if not part.damage]
            if len(sound) > 1 or (sound and is_format_1(sound[0].path)):
                _replace(folder, sample, sound)
    return sample


def pack_all(folder: RunFolder, map: Map = map) -> None:
    """For the end of a run or a merge. This is also what turns the parts of format 1 into format 2."""
    due = [sample for sample in folder.samples() if _due(folder, sample, final=True)]
    list(map(partial(pack, folder, final=True), due))


def mend(folder: RunFolder, damaged: Iterable[Path]) -> None:
    """Replace each part by what is sound of it."""
    for path in damaged:
        with suppress(Moved):
            _replace(folder, path.parent.name, [Opener(verify=True).part(path)])


@dataclass
class Packer:
    """Decides when to pack during a run, from the count of new parts alone."""

    folder: RunFolder
    _loose: Counter[str] = field(default_factory=Counter)
    _busy: set[str] = field(default_factory=set)

    def added(self, sample: str) -> Callable[[], str] | None:
        """Note a new part. Now and then this gives an errand, to be run anywhere and reported to `done`."""
        self._loose[sample] += 1
        if self._loose[sample] < LOOSE_PARTS or sample in self._busy:
            return None
        del self._loose[sample]
        self._busy.add(sample)
        return partial(pack, self.folder, sample)

    def done(self, sample: str) -> None:
        """With what an errand returned; also call it for one that was given up."""
        self._busy.discard(sample)


def packed_files(size: float) -> int:
    """Files and folders, at most, that hold a sample's draws of this many bytes once its run has ended."""
    return 3 + int(size // FULL_BYTES)
