"""The choice of a form. The first that accepts a sample holds it, and failing all, the whole matrix does."""

from oneout.arrays import Array
from oneout.model.kernels import Kernel
from oneout.solver.grams.base import Gram, kernel_matrix
from oneout.solver.grams.dense import Dense
from oneout.solver.grams.factored import Factored
from oneout.solver.grams.line.gram import Semiseparable
from oneout.solver.grams.truncated import Truncated
from oneout.solver.linalg import distinct_rows

FORMS: list[type[Gram]] = [Semiseparable, Factored, Truncated]


def gram_of_kernel(kernel: Kernel, inputs: Array) -> Gram:
    """For distinct inputs of shape (m, d)."""
    for form in FORMS:
        if (gram := form.from_kernel(kernel, inputs)) is not None:
            return gram
    return Dense(kernel_matrix(kernel, inputs, inputs))


def peak_bytes(kernel: Kernel, inputs: Array, n: int) -> float:
    """About the most memory that a fit to n distinct inputs like these takes, in the form that it will use.

    A few thousand inputs, or all n if they are fewer, show a numerical rank of up to a third of their number.
    """
    inputs = inputs[distinct_rows(inputs)[0]]
    grams = (form.from_kernel(kernel, inputs) for form in FORMS)
    return next((gram for gram in grams if gram is not None), Gram()).peak_bytes(n)


def gram_of_matrix(matrix: Array) -> Gram:
    """For a matrix with distinct rows."""
    for form in FORMS:
        if (gram := form.from_matrix(matrix)) is not None:
            return gram
    return Dense(matrix)
