"""`leave_one_out`, and the checks on what a user passes to it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh, lapack

from oneout.arrays import Array
from oneout.errors import NotCertified, Refused
from oneout.model.losses import Loss, checked, make_loss
from oneout.solver.design import Design
from oneout.solver.fit import Fit
from oneout.solver.linalg import distinct_rows
from oneout.solver.path import solve
from oneout.solver.precision import EPS

SINGLE = float(np.finfo(np.float32).eps)


def leave_one_out(
    gram: ArrayLike,
    y: ArrayLike,
    *,
    loss: str | Loss | type[Loss],
    c_n: float,
    s: float | None = None,
    epsilon: float = 0.0,
    check_gram: bool = True,
) -> Fit:
    """Minimise (c_n/s)·(1/n) Σ L(p(x_i), y_i) + ½‖p‖², and again without each point in turn.

    `gram` is the n × n matrix K(x_i, x_j), and `y` holds targets or labels ±1. `loss` is a name or a
    `Loss`; `s` is its exponent and `epsilon` the half-width of its tube. A fold keeps the weight c_n/n
    on the other points. `c_n=math.inf` with the hinge loss is the hard-margin machine.
    `check_gram=False` skips the tests of symmetry and definiteness.

    Raises `Refused` for bad input, and `NotCertified` if some prediction cannot be shown to lie
    within 1e-6·max(1, largest prediction) of the exact one.
    """
    chosen = _loss(loss, s, epsilon)
    matrix, targets = _real("gram", gram), _real("y", y)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise Refused(f"gram must be a square matrix with at least one row, not of shape {matrix.shape}.")
    if targets.shape != (len(matrix),):
        raise Refused(f"y must have shape ({len(matrix)},) to match gram, not {targets.shape}.")
    _require_finite("y", targets)
    if chosen.task == "classification" and np.any(np.abs(targets) != 1):
        odd = targets[np.abs(targets) != 1][0]
        raise Refused(f"The loss {chosen.name} needs labels −1 and +1, but y holds {odd:g}.")
    weight = _real("c_n", c_n)
    if weight.ndim or not weight > 0:
        raise Refused(f"c_n must be a positive number, not {c_n}.")
    if check_gram:
        _require_finite("gram", matrix)
        matrix = _semidefinite(_symmetric(matrix))
    (result,) = solve(Design.from_gram(matrix), targets, chosen, [float(weight) / len(targets)])
    if isinstance(result, NotCertified):
        raise result
    return result


def _loss(loss: str | Loss | type[Loss], s: float | None, epsilon: float) -> Loss:
    if isinstance(loss, Loss):
        if s not in (None, loss.s) or epsilon not in (0, loss.epsilon):
            raise Refused("s and epsilon differ from those of the loss object; give them in one place.")
        return checked(loss)
    if isinstance(loss, str) or (isinstance(loss, type) and issubclass(loss, Loss)):
        return make_loss(loss, s, epsilon)
    raise Refused(f"loss must be a name or a Loss, not {loss!r}.")


def _real(name: str, values: ArrayLike) -> Array:
    try:
        if np.iscomplexobj(values) or np.ma.is_masked(values):
            raise TypeError("it has complex or masked entries")
        return np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise Refused(f"{name} must hold real numbers: {error}.") from None


def _require_finite(name: str, values: Array) -> None:
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise Refused(f"{name} must be finite, but holds NaN or infinity at index {place}.")


def _symmetric(matrix: Array) -> Array:
    if np.array_equal(matrix, matrix.T):
        return matrix
    skew = np.abs(matrix - matrix.T)
    if skew.max() > 16 * SINGLE * np.abs(matrix).max():
        i, j = np.unravel_index(skew.argmax(), skew.shape)
        raise Refused(f"gram is not symmetric: entries ({i}, {j}) and ({j}, {i}) differ by {skew.max():g}.")
    return (matrix + matrix.T) / 2


def _semidefinite(matrix: Array) -> Array:
    """The matrix itself if it is semidefinite to float64's rounding; clipped if to float32's."""
    size = float(np.linalg.norm(matrix))
    shifted = matrix.copy()
    shifted.flat[:: len(matrix) + 1] += 16 * EPS * size
    if size == 0 or not lapack.dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)[1]:
        return matrix
    eigenvalues, vectors = eigh(matrix, check_finite=False)
    if eigenvalues[0] < -8 * SINGLE * size:
        raise Refused(
            f"gram is not positive semidefinite: its eigenvalues run from {eigenvalues[0]:.3g} to "
            f"{eigenvalues[-1]:.3g}. If it comes from distances, subtract inputs before squaring."
        )
    negative = vectors[:, eigenvalues < 0] * np.sqrt(-eigenvalues[eigenvalues < 0])
    first, kind = distinct_rows(matrix)  # equal rows stay equal
    return (matrix + negative @ negative.T)[np.ix_(first[kind], first[kind])]
