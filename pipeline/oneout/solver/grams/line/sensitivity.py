"""The sensitivity of a fit on the line, where a site acts mostly on its neighbours."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.grams.line.cascade import LANES, Cascade, add_cubes, add_squares, reach, window_product
from oneout.solver.grams.line.enclosure import Enclosure
from oneout.solver.grams.line.order import Order
from oneout.solver.grams.line.states import Line, slip
from oneout.solver.grams.sensitivity import Sensitivity, Sums, Window
from oneout.solver.linalg import panels

WINDOW_ENTRIES = 1 << 22  # neighbours × members: 32 MB for each array of a window


class LineSensitivity(Sensitivity):
    """The diagonal is enclosed at once. The rest needs the cascade, built on first use (Lemma 8.4)."""

    def __init__(self, line: Line, order: Order, curvature: Array) -> None:
        self.order, self.curvature, self.size = order, curvature, len(line.g)
        on_line = order.to_line(curvature)
        self.enclosure = Enclosure(line, on_line)
        leverages, radii = 1 - self.enclosure.complements, self.enclosure.radii + slip(line.g)
        low, high = (np.clip((leverages + sign * radii) / on_line, 0, line.g[0]) for sign in (-1, 1))
        self._on_line = (high + low) / 2
        self.diagonal, self.errors = order.to_sites(self._on_line), order.to_sites((high - low) / 2)

    @cached_property
    def _cascade(self) -> tuple[Cascade, float]:
        return self.enclosure.cascade()

    @cached_property
    def _places(self) -> Indices:
        return self.order.to_sites(np.arange(len(self.diagonal)))

    @cached_property
    def row_errors(self) -> Array:  # type: ignore[override]
        return self._cascade[1] / np.sqrt(self.curvature)

    @cached_property
    def entry_errors(self) -> Array:  # type: ignore[override]
        return self.row_errors / math.sqrt(self.curvature.min())

    @cached_property
    def _lengths(self) -> tuple[Array, Array]:
        _, inputs, _, outputs = self._cascade[0]
        return np.sqrt(np.einsum("ij,ij->i", inputs, inputs)), np.sqrt(
            np.einsum("ij,ij->i", outputs, outputs)
        )

    def _sums(self, power: int, weights: Array, sites: Indices) -> Sums:
        cascade, places, weights = self._cascade[0], self._places[sites], self.order.to_line(weights)
        sums = weights * self._on_line * self._on_line * (self._on_line if power == 3 else 1)
        for rising in (True, False):
            (add_cubes if power == 3 else add_squares)(cascade, weights, rising, sums)
        # No step enlarges a state, nor the error that an earlier step left in it.
        inputs, outputs = (lengths * lengths * (lengths if power == 3 else 1) for lengths in self._lengths)
        sizes = (np.abs(weights) @ inputs) * outputs[places] + (np.abs(weights) @ outputs) * inputs[places]
        values = sums[places]
        return Sums(values, slip(cascade.g) * (len(sums) * self.size**power * sizes + np.abs(values)))

    def squares(self, weights: Array, sites: Indices) -> Sums:
        return self._sums(2, weights, sites)

    def cubes(self, weights: Array, sites: Indices, allowed: Array) -> Sums:
        return self._sums(3, weights, sites)

    def windows(self, sites: Indices, limits: Array) -> Iterator[Window]:
        cascade, places = self._cascade[0], self._places[sites]
        ranked, site_at = places.argsort(), self.order.to_line(np.arange(len(self.diagonal)))
        for part in panels(len(sites), 1, LANES):
            members = ranked[part]
            ends, limit = places[members[[0, -1]]], float(limits[members].min())
            start, stop = reach(cascade, ends, limit, False), reach(cascade, ends, limit, True) + 1
            for few in panels(len(members), stop - start, WINDOW_ENTRIES):
                own = places[members[few]] - start
                yield _Window(members[few], site_at[start:stop], own, cascade, self._on_line, start)


@dataclass
class _Window:
    members: Indices
    sites: Indices
    own: Indices
    cascade: Cascade
    diagonal: Array
    start: int

    def times(self, x: Array) -> tuple[Array, Array]:
        out, leaks = np.empty_like(x), np.zeros(x.shape[1])
        window_product(self.cascade, self.diagonal, self.start, x, out, leaks)
        return out, np.sqrt(leaks)
