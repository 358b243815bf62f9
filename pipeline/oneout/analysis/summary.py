"""Reducing the draws of a run to one Dataset."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from oneout.analysis.coordinates import coordinates, labels_array
from oneout.analysis.moments import moments, tail_note
from oneout.analysis.verdicts import Judgement, judge
from oneout.arrays import Array
from oneout.layout import POPULATION, QUANTITIES, Layout
from oneout.store import FORMAT_VERSION, RunFolder, Shelf

BOUNDED = ("loo_misclassification", "misclassification_risk", "support_fraction", "certificate")
_COUNTS = {
    "draws_asked": "draws asked for",
    "draws_done": "draws done",
    "draws_failed": "draws failed",
}
_POPULATION = {
    "reference_risk": "risk of the reference predictor",
    "zero_risk": "risk of p = 0",
    "regularised_excess": "excess of the regularised population optimum",
    "predicted_excess_risk": "finite-n prediction of the excess risk",
    "target_norm": "norm of the target in H",
    "space_dimension": "dimension of H",
    "spectral_decay": "power at which the eigenvalues fall",
    "loss_moments": "order below which the loss has moments",
}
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

    numbers = {"loo_error_var_se": "standard error of the variance of the leave-one-out error", **_POPULATION}
    for name in layout.quantities:
        meaning = QUANTITIES[name]
        numbers[f"{name}_mean"] = f"mean {meaning}"
        numbers[f"{name}_se"] = f"standard error of the mean {meaning}"
        numbers[f"{name}_var"] = f"variance of the {meaning}"
    per_bound = ("bound", len(layout.bounds))
    return (
        {name: variable(meaning, math.nan) for name, meaning in numbers.items()}
        | {name: variable(meaning, 0) for name, meaning in _COUNTS.items()}
        | {name: variable(meaning, "") for name, meaning in _TEXT.items()}
        | {
            f"bound_{name}": variable(meaning, "" if name in ("verdict", "reason") else math.nan, per_bound)
            for name, meaning in _OF_BOUNDS.items()
        }
    )


def _cell_values(shelf: Shelf, cell: str, columns: dict[str, Array], s: float) -> Iterator[tuple[str, Any]]:
    layout, facts, state = shelf.layout, shelf.facts[cell], shelf.state(cell)
    population = facts.get(POPULATION, {})
    finite = population.get("loss_moments", math.inf)
    yield from ((name, population.get(name, math.nan)) for name in _POPULATION)
    yield "draws_asked", layout.draws[shelf.sample]
    # A part that turned out damaged while being read has left NaN behind.
    yield "draws_done", min(state.done, int(np.count_nonzero(~np.isnan(columns["train_error"]))))
    yield "draws_failed", len(state.failed)
    yield "note", tail_note(finite)
    yield "failure", Counter(state.failed.values()).most_common(1)[0][0] if state.failed else ""
    for name in layout.quantities:
        estimates = moments(columns[name], math.inf if name in BOUNDED else finite)
        yield from zip((f"{name}_mean", f"{name}_se", f"{name}_var"), estimates[:3], strict=True)
        if name == "loo_error":
            yield "loo_error_var_se", estimates.var_se
    judgements = [
        judge(name, key, facts[key], population, columns, failed=len(state.failed), s=s)
        if key in facts and population
        else Judgement("inconclusive", "not computed yet")
        for name, key in layout.bounds
    ]
    yield from ((f"bound_{name}", [getattr(each, name) for each in judgements]) for name in _OF_BOUNDS)


def summarise(folder: RunFolder, layout: Layout) -> tuple[xr.Dataset, xr.Dataset]:
    """The summary and the spectrum."""
    contents = folder.contents_digest(layout)
    variables, spectra = _blank(layout), {}
    nature: dict[str, dict[str, Any]] = {key: {} for _, key in layout.bounds}
    for shelf in folder.shelves(layout):
        for cell, columns in shelf.each_cell():
            positions = layout.cells[shelf.sample][cell]
            for name, value in _cell_values(shelf, cell, columns, s=layout.axes[1][1][positions[0][1]]):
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
    return xr.Dataset(variables, coords, attrs), _spectrum(layout, spectra).assign_attrs(attrs)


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
