"""S = (G⁻¹ + W)⁻¹ with bounds on its errors: how the predictions of a fit respond to a change at one site.

‖v‖² stands for Σ W_i·v_i², and S̃ for the matrix that is computed in place of S.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from scipy.linalg import eigh

from oneout.arrays import Array, Indices
from oneout.solver.linalg import CACHED_PANEL, panels
from oneout.solver.precision import EPS

if TYPE_CHECKING:
    from oneout.solver.grams.factored import Factored

FEWEST_SITES = 200  # below this, the set-up costs more than iterating every fold on the whole matrix
MEMBERS = 64  # of a window at most: enough to fill the processor's vectors and to hide Python's overhead
WINDOW_ENTRIES = 1 << 22  # neighbours × members: 32 MB for each array of a window
TENSOR_BUDGET = 500  # rank³ for each fold at which a tensor of cubes costs as much as iterating the folds
SERVED = 0.98  # the share of the sums of cubes that should be as accurate as was asked


class Sums(NamedTuple):
    values: Array
    errors: Array  # a bound for each, against the same sum over S̃


class Window(Protocol):
    """A few sites that lie close together, and the neighbours that they act on."""

    members: Indices  # which of the sites that were asked for
    sites: Indices  # of the neighbours, in any order
    own: Indices  # where each member stands in `sites`

    def times(self, x: Array, out: Array) -> Array:
        """out = S̃·x at `sites`, of shape (sites, members). Returns a bound on each column's ‖·‖ elsewhere."""


class Sensitivity:
    """For curvatures W > 0. The arrays have one entry for each site k."""

    diagonal: Array
    errors: Array  # |S̃_kk − S_kk| at most
    row_errors: Array  # ‖S̃_k − S_k‖ at most
    entry_errors: Array  # max_i |S̃_ki − S_ki| at most
    distortion: float  # ‖(S̃ − S)·x‖ / ‖x/W‖ at most

    def squares(self, weights: Array, sites: Indices) -> Sums:
        """Σ_i weights_i·S̃_ki² for these k, with weights ≥ 0."""
        raise NotImplementedError

    def cubes(self, weights: Array, sites: Indices, allowed: Array) -> Sums:
        """Σ_i weights_i·S̃_ki³ for these k, with |weights| ≤ W. It need not be better than `allowed`."""
        raise NotImplementedError

    def windows(self, sites: Indices, limits: Array) -> Iterator[Window]:
        """Windows outside which ‖S̃_k‖ is about `limits` or less. Each site is a member of one."""
        raise NotImplementedError


class FeatureSensitivity(Sensitivity):
    """S̃ = U·Uᵀ with U = Φ·V·(I + Λ)^(−½), where V·Λ·Vᵀ = ΦᵀWΦ. U is formed a panel at a time (Lemma 9.4)."""

    def __init__(self, gram: "Factored", curvature: Array) -> None:
        self.features, root, rank = gram.features, gram.root, gram.features.shape[1]
        trace, self.slip = float(curvature @ gram.diagonal), gram.precision + (rank + 2) * EPS
        if not self.slip * (trace + 1) < 1 / 8:
            raise np.linalg.LinAlgError("The Hessian's identity is lost in rounding.")
        values, vectors = eigh(gram.moment(curvature), driver="evd", check_finite=False)
        self.eigenvalues = np.maximum(values[::-1], 0)
        self.basis = vectors[:, ::-1] / np.sqrt(1 + self.eigenvalues)
        self.diagonal = np.empty(len(root))
        for part, rows in self._rows(None, self.basis):
            self.diagonal[part] = np.einsum("ij,ij->i", rows, rows)
        self._scales = math.sqrt(2 * self.slip) * (root + np.sqrt(self.diagonal * (trace + 1)))
        self.errors = self._scales**2
        self.distortion = float(curvature @ self.errors)
        self.row_errors = self._scales * math.sqrt(self.distortion)

    @cached_property
    def entry_errors(self) -> Array:  # type: ignore[override]
        return self._scales * self._scales.max()

    def _rows(self, sites: Indices | None, basis: Array) -> Iterator[tuple[slice, Array]]:
        for part in panels(len(self.features if sites is None else sites), len(basis), 2 * CACHED_PANEL):
            yield part, self.features[part if sites is None else sites[part]] @ basis

    def squares(self, weights: Array, sites: Indices) -> Sums:
        moment, values = np.zeros((len(self.basis),) * 2), np.empty(len(sites))
        for part, rows in self._rows(None, self.basis):
            rows *= np.sqrt(weights[part, None])
            moment += rows.T @ rows
        for part, rows in self._rows(sites, self.basis):
            values[part] = np.einsum("ij,ij->i", rows @ moment, rows)
        return Sums(values, 2 * self.slip * moment.trace() * self.diagonal[sites])

    def cubes(self, weights: Array, sites: Indices, allowed: Array) -> Sums:
        """By the tensor Σ weights_i·u_i⊗u_i⊗u_i on the leading directions, as few as will do."""
        diagonal, shares = self.diagonal[sites], self.eigenvalues / (1 + self.eigenvalues)
        gains = 3 * diagonal * math.sqrt(self.diagonal.max())  # from ‖S̃_k‖ on the other directions
        every = slice(None, None, len(sites) // 256 + 1)  # a sample is enough to choose by
        parts = (self.features[sites[every]] @ self.basis) ** 2 * shares
        tails = np.sqrt(np.cumsum(parts[:, ::-1], axis=1))
        spared = (gains[every, None] * tails <= allowed[every, None]).mean(axis=0) >= SERVED
        rank = min(len(shares) - int(spared.sum()), int((TENSOR_BUDGET * len(sites)) ** (1 / 3)))
        slabs, values, rest = self._tensor(weights, rank), np.zeros(len(sites)), np.empty(len(sites))
        for part, rows in self._rows(sites, self.basis):
            rest[part] = rows[:, rank:] ** 2 @ shares[rank:]
            u = np.ascontiguousarray(rows[:, :rank].T)
            for a, slab in enumerate(slabs):
                values[part] += u[a] * np.einsum("ij,ij->j", slab @ u[a:], u[a:])
        rounding = 4 * self.slip * (np.abs(weights) @ self.diagonal**1.5) * diagonal**1.5
        return Sums(values, gains * (np.sqrt(rest) + 2 * self.row_errors[sites]) + rounding)

    def _tensor(self, weights: Array, rank: int) -> list[Array]:
        """Slab a holds the entries (a, b, c) with b, c ≥ a, each times the number that it stands for."""
        slabs = [np.zeros((rank - a, rank - a)) for a in range(rank)]
        for part, rows in self._rows(None, self.basis[:, :rank].copy()):
            u = np.ascontiguousarray(rows.T)
            for a, slab in enumerate(slabs):
                slab += (u[a:] * (weights[part] * u[a])) @ u[a:].T
        for slab in slabs:
            slab[1:, 1:] *= 3
            slab[0, 1:] *= 1.5
            slab[1:, 0] *= 1.5
        return slabs

    def windows(self, sites: Indices, limits: Array) -> Iterator[Window]:
        """Features know no neighbours, so each window is the whole sample. Its members have like limits."""
        everyone, ranked = np.arange(len(self.features)), limits.argsort()
        for part in panels(len(sites), 1, min(MEMBERS, WINDOW_ENTRIES // len(everyone))):
            yield _Whole(ranked[part], everyone, sites[ranked[part]], self.features, self.basis)


@dataclass
class _Whole:
    members: Indices
    sites: Indices
    own: Indices
    features: Array
    basis: Array

    def times(self, x: Array, out: Array) -> Array:
        np.matmul(self.features, self.basis @ (self.basis.T @ (self.features.T @ x)), out=out)
        return np.zeros(x.shape[1])
