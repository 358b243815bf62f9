"""The spectrum of Σ = E φφᵀ, with the effective dimension D_λ and the largest leverage M_λ² it gives."""

import math
from dataclasses import dataclass, replace

import numpy as np

from oneout.arrays import Array


@dataclass(frozen=True)
class Spectrum:
    eigenvalues: Array  # descending
    tail: float = 0.0  # the sum of the eigenvalues that are not listed
    vectors: Array | None = None  # eigenvectors in the basis, as columns
    squares: Array | None = None  # (nodes, eigenvalues): squared coordinates of φ_x; None if h is constant
    bounded: bool = True

    @classmethod
    def of(cls, covariance: Array, support: Array | None) -> "Spectrum":
        """From Σ and the features of the support's points, or None if the support is unbounded."""
        values, vectors = np.linalg.eigh(covariance)
        values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
        squares = None if support is None else (support @ vectors) ** 2
        return cls(values, 0.0, vectors, squares, support is not None)

    def with_trace(self, trace: float) -> "Spectrum":
        return replace(self, tail=max(trace - float(self.eigenvalues.sum()), 0.0))

    def dimension(self, lam: float) -> float:
        """D_λ = Σ μ/(μ + λ). Eigenvalues that are not listed count as μ/λ; NaN if that may be 1% off."""
        listed = float(np.sum(self.eigenvalues / (self.eigenvalues + lam)))
        cap = self.eigenvalues[len(self.eigenvalues) // 2]  # generous, for an eigenvalue that is not listed
        return listed + self.tail / lam if self.tail / lam * cap / (cap + lam) <= 0.01 * listed else math.nan

    def leverage(self, lam: float) -> float:
        """M_λ² = sup_x φ_xᵀ(Σ + λ)⁻¹φ_x"""
        if not self.bounded:
            return math.inf
        dimension = self.dimension(lam)
        if self.squares is None or math.isnan(dimension):
            return dimension
        listed = float((self.squares @ (1 / (self.eigenvalues + lam))).max())
        return max(listed + self.tail / lam, dimension)
