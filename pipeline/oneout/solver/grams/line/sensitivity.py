"""The sensitivity of a fit on the line, where a site acts mostly on its neighbours."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from oneout.arrays import Array, Indices
from oneout.solver.grams.line.cascade import Cascade, add_cubes, add_squares
from oneout.solver.grams.line.enclosure import Enclosure
from oneout.solver.grams.line.sorting import Sorting
from oneout.solver.grams.line.states import Recurrence, slip
from oneout.solver.grams.line.windows import reach, window_product
from oneout.solver.grams.sensitivity import MEMBERS, WINDOW_ENTRIES, Sensitivity, Sums, Window


class LineSensitivity(Sensitivity):
    """The diagonal is enclosed at once. The rest needs the cascade, built on first use (Lemma 8.4)."""

    def __init__(self, line: Recurrence, order: Sorting, curvature: Array) -> None:
        self.order, self.curvature = order, curvature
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

    @property
    def distortion(self) -> float:  # type: ignore[override]
        return self._cascade[1]

    @cached_property
    def row_errors(self) -> Array:  # type: ignore[override]
        return self.distortion / np.sqrt(self.curvature)

    @cached_property
    def entry_errors(self) -> Array:  # type: ignore[override]
        return self.row_errors / math.sqrt(self.curvature.min())

    def _rounding(self, power: int, weights: Array, size: float, rising: bool, places: Indices) -> Array:
        """Of a sweep of sums. No step enlarges the error that an earlier one left in the state."""
        g, inputs, _, outputs = self._cascade[0]
        sources, readers = (inputs, outputs) if rising else (outputs, inputs)
        size += float(np.abs(weights) @ _lengths(sources, power))
        return len(g) ** power * slip(g) * size * _lengths(readers[places], power)

    def _sums(self, power: int, weights: Array, sites: Indices) -> Sums:
        cascade, places, weights = self._cascade[0], self._places[sites], self.order.to_line(weights)
        sums = weights * self._on_line**power
        errors = slip(cascade.g) * np.abs(sums[places])
        for rising in (True, False):
            if power == 2:
                size = add_squares(cascade, weights, rising, sums, cascade.steps[:0])
            else:
                size = add_cubes(cascade, weights, rising, sums)
            errors += self._rounding(power, weights, size, rising, places)
        return Sums(sums[places], errors)

    def squares(self, weights: Array, sites: Indices) -> Sums:
        return self._sums(2, weights, sites)

    def cubes(self, weights: Array, sites: Indices, allowed: Array) -> Sums:
        return self._sums(3, weights, sites)

    def _gramians(self) -> Array:
        """The P of `windows` at each point, raised by its rounding."""
        cascade, curvature = self._cascade[0], self.enclosure.factor.curvature
        gramians, m = np.empty_like(cascade.steps), len(cascade.g)
        size = add_squares(cascade, curvature, True, np.zeros(len(curvature)), gramians)
        gramians[1:] += m**2 * slip(cascade.g) * (size + curvature @ _lengths(cascade.inputs, 2)) * np.eye(m)
        return gramians

    def windows(self, sites: Indices, limits: Array) -> Iterator[Window]:
        cascade, places, gramians = self._cascade[0], self._places[sites], self._gramians()
        waiting, site_at = places.argsort(), self.order.to_line(np.arange(len(self.diagonal)))
        while len(waiting):
            members = waiting[:MEMBERS]
            first, limit = places[members[:1]], float(limits[members].min())
            # Members that lie farther apart than one of them reaches have little to share.
            farthest = reach(cascade.steps, cascade.inputs, gramians, first, limit, True)
            members = members[places[members] <= 2 * farthest - first]
            ends = places[members[[0, -1]]]
            start = reach(cascade.steps, cascade.outputs, gramians, ends, limit, False)
            stop = reach(cascade.steps, cascade.inputs, gramians, ends, limit, True) + 1
            members = members[: max(WINDOW_ENTRIES // (stop - start), 1)]
            product = partial(window_product, cascade, self._on_line, gramians, start)
            yield _Window(members, site_at[start:stop], places[members] - start, product)
            waiting = waiting[len(members) :]


def _lengths(vectors: Array, power: int) -> Array:
    squares = np.einsum("ij,ij->i", vectors, vectors)
    return squares if power == 2 else squares * np.sqrt(squares)


@dataclass
class _Window:
    members: Indices
    sites: Indices
    own: Indices
    product: Callable[[Array, Array, Array], None]

    def times(self, x: Array, out: Array) -> Array:
        leaks = np.zeros(x.shape[1])
        self.product(x, out, leaks)
        return np.sqrt(leaks)
