"""Reducing the draws of a run to one Dataset."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from oneout.analysis.coordinates import coordinates, labels_array
from oneout.analysis.moments import moments, tail_note
from oneout.analysis.upgrade import upgraded
from oneout.analysis.verdicts import Judgement, judge
from oneout.arrays import Array
from oneout.experiment.quantities import described
from oneout.facts import Claim, Population
from oneout.layout import POPULATION, Layout
from oneout.store import FORMAT_VERSION, RunFolder, Shelf
from oneout.theory import BOUNDS, Bound

_COUNTS = {
    "draws_asked": "draws asked for",
    "draws_done": "draws done",
    "draws_failed": "draws failed",
}
_POPULATION = {each.name: each for each in fields(Population) if each.name != "note"}
_TEXT = {"note": "why estimates are missing", "failure": "commonest reason for failed draws"}
_OF_BOUNDS = {
    "lhs": "left side",
    "rhs": "right side",
    "rhs_se": "standard error of the right side",
    "gap": "gap, right less left",
    "gap_se": "standard error of the gap",
    "worst_gap": "smallest gap on any draw",
    "exceedance": "share of draws above the bound",
    "verdict": "verdict",
    "reason": "reason for the verdict",
}


def _blank(layout: Layout) -> dict[str, xr.Variable]:
    def variable(long_name: str, fill: Any, *extra: tuple[str, int]) -> xr.Variable:
        shape = (*layout.shape, *(size for _, size in extra))
        values = np.full(shape, fill, dtype=object if fill == "" else None)
        return xr.Variable((*layout.dims, *(name for name, _ in extra)), values, {"long_name": long_name})

    numbers = {"loo_error_var_se": "standard error of the variance of the leave-one-out error"}
    for name in layout.quantity_names:
        meaning = described(name).title
        numbers[f"{name}_mean"] = f"mean {meaning}"
        numbers[f"{name}_se"] = f"standard error of the mean {meaning}"
        numbers[f"{name}_var"] = f"variance of the {meaning}"
    per_bound = ("bound", len(layout.bounds))
    return (
        {name: variable(meaning, math.nan) for name, meaning in numbers.items()}
        | {name: variable(each.metadata["title"], each.default) for name, each in _POPULATION.items()}
        | {name: variable(meaning, 0) for name, meaning in _COUNTS.items()}
        | {name: variable(meaning, "") for name, meaning in _TEXT.items()}
        | {
            f"bound_{name}": variable(meaning, "" if name in ("verdict", "reason") else math.nan, per_bound)
            for name, meaning in _OF_BOUNDS.items()
        }
    )


def _cell_values(
    shelf: Shelf, cell: str, columns: dict[str, Array], s: float, bounds: Mapping[str, Bound]
) -> Iterator[tuple[str, Any]]:
    layout, facts, state = shelf.layout, shelf.facts[cell], shelf.state(cell)
    population = Population.of(facts.get(POPULATION, {}))
    finite = math.inf if math.isnan(population.loss_moments) else population.loss_moments
    yield from ((name, getattr(population, name)) for name in _POPULATION)
    yield "draws_asked", layout.draws[shelf.sample]
    # A part that turned out damaged while being read has left NaN behind.
    yield "draws_done", min(state.done, int(np.count_nonzero(~np.isnan(columns["train_error"]))))
    yield "draws_failed", len(state.failed)
    yield "note", "; ".join(filter(None, [tail_note(finite), population.note]))
    yield "failure", Counter(state.failed.values()).most_common(1)[0][0] if state.failed else ""
    for name, key in layout.quantity_names.items():
        estimates = moments(columns[key], math.inf if described(name).nature == "bounded" else finite)
        yield from zip((f"{name}_mean", f"{name}_se", f"{name}_var"), estimates[:3], strict=True)
        if name == "loo_error":
            yield "loo_error_var_se", estimates.var_se
    judgements = [
        judge(
            key,
            Claim.of(facts[key]),
            population,
            columns,
            failed=len(state.failed),
            s=s,
            linearise=getattr(bounds.get(key) or BOUNDS.get(name), "linearise", None),
        )
        if key in facts and POPULATION in facts
        else Judgement("inconclusive", "not computed yet")
        for name, key in layout.bounds
    ]
    yield from ((f"bound_{name}", [getattr(each, name) for each in judgements]) for name in _OF_BOUNDS)


def summarise(
    folder: RunFolder, layout: Layout, bounds: Mapping[str, Bound] | None = None
) -> tuple[xr.Dataset, xr.Dataset]:
    """The summary and the spectrum. `bounds` are the study's own, by key, where its plug-ins are loaded."""
    contents = folder.contents_digest(layout)
    variables, spectra = _blank(layout), {}
    nature: dict[str, dict[str, Any]] = {key: {} for _, key in layout.bounds}
    for shelf in folder.shelves(layout):
        for cell, columns in shelf.each_cell():
            positions = layout.cells[shelf.sample][cell]
            for name, value in _cell_values(
                shelf, cell, columns, layout.axes[1][1][positions[0][1]], bounds or {}
            ):
                for position in positions:
                    variables[name].data[position] = value
            nature |= {
                key: facts for key, facts in shelf.facts[cell].items() if key in nature and "kind" in facts
            }
        if shelf.spectrum:
            spectra[shelf.sample] = shelf.spectrum
    about_bounds = {
        "bound": ([name for name, _ in layout.bounds], "bound"),
        "bound_kind": (
            [facts.get("kind", "") for facts in nature.values()],
            "sense in which the bound holds",
        ),
        "bound_limits": (
            [facts.get("limits") or "" for facts in nature.values()],
            "what it bounds: risk or excess",
        ),
    }
    for field, meaning in (
        ("formula", "statement of the bound"),
        ("source", "where the bound is proved"),
        ("weakens", "the bound before it in its proof"),
    ):
        texts = [getattr(BOUNDS.get(name), field, nature[key].get(field, "")) for name, key in layout.bounds]
        about_bounds[f"bound_{field}"] = (texts, meaning)
    coords = coordinates(layout) | {
        name: ("bound", labels_array(labels), {"long_name": meaning})
        for name, (labels, meaning) in about_bounds.items()
    }
    attrs = {
        "format_version": FORMAT_VERSION,
        "name": layout.name,
        "study": layout.study,
        "contents": contents,
    }
    return upgraded(xr.Dataset(variables, coords, attrs)), _spectrum(layout, spectra).assign_attrs(attrs)


def _spectrum(layout: Layout, spectra: dict[str, dict[str, list[float]]]) -> xr.Dataset:
    """Over n and the problem's swept parameters; empty if the problem does not know its population."""
    if not spectra:
        return xr.Dataset()
    axes = [axis for axis, name in enumerate(layout.dims) if axis >= 3 and name != "epsilon"]
    dims, shape = [layout.dims[axis] for axis in axes], [layout.shape[axis] for axis in axes]
    listed = max(len(spectrum["eigenvalue"]) for spectrum in spectra.values())
    coords: dict[str, Any] = {name: coord for name, coord in coordinates(layout).items() if name in dims} | {
        "index": ("index", np.arange(1, listed + 1), {"long_name": "rank of the eigenvalue"}),
        "lam": ("lam", next(iter(spectra.values()))["lam"], {"long_name": "scale λ"}),
    }
    variables = {}
    for name, last, meaning in (
        ("eigenvalue", "index", "eigenvalue of the population's covariance"),
        ("effective_dimension", "lam", "effective dimension D_λ"),
        ("m_lambda", "lam", "largest whitened feature norm M_λ"),
    ):
        values = np.full((*shape, len(coords[last][1])), math.nan)
        for sample, spectrum in spectra.items():
            position = next(iter(layout.cells[sample].values()))[0]
            values[tuple(position[axis] for axis in axes)][: len(spectrum[name])] = spectrum[name]
        variables[name] = ((*dims, last), values, {"long_name": meaning})
    return xr.Dataset(variables, coords)
