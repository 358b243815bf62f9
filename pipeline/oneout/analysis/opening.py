"""Opening a run folder. None of this runs a study's plug-ins or writes to the folder."""

import os
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from oneout.analysis.coordinates import coordinates
from oneout.analysis.summary import summarise
from oneout.arrays import Array
from oneout.errors import Refused
from oneout.experiment.quantities import described
from oneout.layout import Layout
from oneout.store import FORMAT_VERSION, RunFolder, Shelf
from oneout.store.summary import read_summary, write_summary
from oneout.theory import Bound

Folder = str | os.PathLike[str]


def _current(folder: RunFolder, group: str | None) -> xr.Dataset | None:
    """The stored summary, unless the draws have moved on."""
    stored = read_summary(folder, group)
    if not folder.draws.exists() and folder.summary.exists():
        if stored is None:
            raise Refused(f"{folder.summary} is damaged, and there is no draws.zarr to rebuild it from.")
        return stored
    contents = folder.contents_digest(folder.layout())
    return stored if stored is not None and stored.attrs["contents"] == contents else None


def refresh_summary(
    folder: RunFolder, layout: Layout, bounds: Mapping[str, Bound] | None = None
) -> xr.Dataset:
    """For the folder's writer: bring summary.zarr up to date."""
    if (summary := _current(folder, None)) is None or read_summary(folder, "spectrum") is None:
        summary, spectrum = summarise(folder, layout, bounds)
        write_summary(folder, summary, spectrum)
    return summary


def open_summary(dir: Folder) -> xr.Dataset:
    """The summary, in memory. During a run, or after an interrupted one, it is that of the draws so far."""
    folder = RunFolder(dir)
    return (
        summary if (summary := _current(folder, None)) is not None else summarise(folder, folder.layout())[0]
    )


def open_spectrum(dir: Folder) -> xr.Dataset:
    """The population's `eigenvalue`s, and `effective_dimension` (D_λ) and `m_lambda` (M_λ) along `lam`."""
    folder = RunFolder(dir)
    return (
        found
        if (found := _current(folder, "spectrum")) is not None
        else summarise(folder, folder.layout())[1]
    )


class _Reader:
    """Reads one chunk of `open_draws`: every c_n, draw and quantity at one place on the other axes."""

    def __init__(self, folder: RunFolder, layout: Layout) -> None:
        self.folder, self.layout = folder, layout
        self.chunks = defaultdict(list)
        for slot in layout.slots:
            self.chunks[(*slot.position[:2], 0, *slot.position[3:])].append(slot)
        self.shelves: dict[str, Shelf] = {}

    def __call__(self, block_id: Any) -> Array:
        layout = self.layout
        values = np.full((layout.shape[2], len(layout.quantities), max(layout.draws.values())), np.nan)
        if slots := self.chunks.get(tuple(block_id[:-2])):
            sample = slots[0].sample
            if sample not in self.shelves:
                self.shelves[sample] = self.folder.shelf(layout, sample)
            found = self.shelves[sample].gather([slot.cell for slot in slots], layout.quantities)
            values[[slot.position[2] for slot in slots], :, : layout.draws[sample]] = found
        return values.reshape(1, 1, len(values), *[1] * (len(layout.shape) - 3), *values.shape[1:])


def open_draws(dir: Folder) -> xr.Dataset:
    """Every draw of the latest study's grid, lazily. Failed and missing draws are NaN."""
    import dask.array

    folder = RunFolder(os.path.abspath(os.path.expanduser(dir)))
    layout = folder.layout()
    count = max(layout.draws.values())
    chunks = [(size,) if axis == 2 else (1,) * size for axis, size in enumerate(layout.shape)]
    packed = dask.array.map_blocks(
        _Reader(folder, layout),
        chunks=(*chunks, (len(layout.quantities),), (count,)),
        meta=np.empty((0,) * (len(chunks) + 2)),
        name=f"draws-{folder.token}",
    )
    variables = {
        name: ((*layout.dims, "draw"), packed[..., index, :], {"long_name": described(name).title})
        for index, name in enumerate(layout.quantity_names)
    }
    coords = coordinates(layout) | {"draw": ("draw", np.arange(count), {"long_name": "draw"})}
    return xr.Dataset(variables, coords, {"format_version": FORMAT_VERSION, "name": layout.name})
