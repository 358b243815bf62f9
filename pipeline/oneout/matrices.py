"""Two quantities of a Gram matrix that the papers' bounds are stated in."""

import math

import numpy as np
from numpy.typing import ArrayLike

from oneout.arrays import Array
from oneout.errors import Refused


def eigenpairs(gram: ArrayLike) -> tuple[Array, Array]:
    """Eigenvalues, with those of rounding size set to zero, and eigenvectors."""
    if np.iscomplexobj(gram):
        raise Refused("gram must be real.")
    matrix = np.asarray(gram, dtype=float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise Refused(f"gram must be a square matrix, not of shape {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise Refused("gram holds NaN or infinite entries.")
    if np.abs(matrix - matrix.T).max() > 1e-6 * np.abs(matrix).max():
        raise Refused("gram is not symmetric.")
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -1e-6 * np.abs(values).max():
        raise Refused(f"gram is not positive semi-definite: it has the eigenvalue {values[0]:.3g}.")
    rounding = max(len(values) * np.finfo(float).eps * values[-1], -values[0])
    return np.where(values > rounding, values, 0.0), vectors


def effective_dimension(gram: ArrayLike, lam: ArrayLike) -> float | Array:
    """D_λ = Σ μ/(μ + λ) over the eigenvalues μ of gram/n. `lam` is a positive number or an array of them."""
    scales = np.asarray(lam, dtype=float)
    if not np.all(scales > 0):
        raise Refused("lam must be positive.")
    values, _ = eigenpairs(gram)
    dimension = np.sum(values / (values + len(values) * scales[..., None]), axis=-1)
    return dimension if scales.ndim else float(dimension)


def interpolation_norm(gram: ArrayLike, values: ArrayLike) -> float:
    """‖p(X_n)‖ = √(vᵀG⁺v): the least norm of a function with these values, or infinity if H has none."""
    eigenvalues, vectors = eigenpairs(gram)
    v = np.asarray(values, dtype=float)
    if v.shape != eigenvalues.shape or not np.isfinite(v).all():
        raise Refused(f"values must be {len(eigenvalues)} finite numbers, one for each row of gram.")
    coordinates, spanned = vectors.T @ v, eigenvalues > 0
    norm = math.sqrt(np.sum(coordinates[spanned] ** 2 / eigenvalues[spanned]))
    # A function of this norm has a part of at most √eigenvalue · norm along each eigenvalue lost to rounding.
    allowed = math.sqrt(len(v) * np.finfo(float).eps * eigenvalues[-1]) * norm
    return norm if np.linalg.norm(coordinates[~spanned]) <= 4 * allowed else math.inf
