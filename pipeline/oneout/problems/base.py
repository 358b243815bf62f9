"""What a problem is: a kernel, a sampler, and as much as it knows of its population."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_triangular

from oneout.arrays import Array
from oneout.errors import NotApplicable
from oneout.model.kernels import Kernel, WithIntercept
from oneout.model.losses import Loss, Task
from oneout.problems.facts import RiskFacts, Traits
from oneout.problems.law import Law
from oneout.problems.parameters import Parameters
from oneout.problems.sample import Sample, Streams
from oneout.problems.spectrum import Spectrum
from oneout.solver import Design


class Problem(Parameters):
    """The fields are the keys of a study's [problem]. What is not known raises `NotApplicable`."""

    intercept: bool = False

    # A problem caches arrays and may hold a user's object, so it is compared by identity.
    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    @property
    def plain_kernel(self) -> Kernel:
        raise NotImplementedError

    @cached_property
    def full_kernel(self) -> Kernel:
        return WithIntercept(self.plain_kernel) if self.intercept else self.plain_kernel

    def sample(self, n: int, streams: Streams) -> Sample:
        raise NotImplementedError

    @property
    def independent(self) -> bool:
        """Whether the points of a sample are independent draws from one law, as most bounds assume."""
        return True

    def check_size(self, n: int) -> None:
        """Raise `ValueError` if the problem has no samples of this size."""

    def check(self, task: Task) -> None:
        """Raise `ValueError` if the problem cannot serve this task."""

    def check_risks(self, loss: Loss) -> None:
        """Raise `ValueError` if the true risks under a user's loss would not be accurate."""

    @property
    def notices(self) -> tuple[str, ...]:
        return ()

    def traits(self, loss: Loss) -> Traits:
        finite = self.support_size < math.inf
        return Traits(bounded_kernel=finite, bounded_outputs=finite or loss.task == "classification")

    # Risks

    def facts(self, loss: Loss) -> RiskFacts:
        def risk(predictions: Callable[[], Array]) -> float:
            try:
                return float(self.law.risk(loss, predictions()))
            except NotApplicable:
                return math.nan

        return RiskFacts(risk(lambda: self.reference(loss)), risk(lambda: np.zeros(len(self.law.nodes))))

    @property
    def law(self) -> Law:
        raise NotImplementedError

    @property
    def knows_population(self) -> bool:
        return True

    def test_law(self, streams: Callable[[], Streams]) -> Law:
        """The law on which one draw's risks are taken."""
        return self.law

    def at_nodes(self, sample: Sample, design: Design, law: Law) -> Callable[[Array], Array]:
        """α ↦ predictions at the law's nodes."""
        return design.at(law.nodes)

    def reference(self, loss: Loss, sample: Sample | None = None) -> Array:
        """The minimiser of E[L | x] at the sample's points, or else at the law's nodes."""
        raise NotApplicable("the problem does not know the law of y given x")

    # Constants of the bounds

    def moments(self, task: Task) -> float:
        """Residuals have finite moments of every order below this."""
        return math.inf

    @cached_property
    def _node_diagonal(self) -> Array:
        return self.full_kernel.diagonal(self.law.nodes)

    def kernel_moment(self, v: float) -> float:
        """‖K(x, x)‖ in L_v: EK at v = 1, and M² at v = ∞."""
        diagonal = self._node_diagonal
        top = float(diagonal.max())
        if v == math.inf or top == 0:
            return top
        return top * float(self.law.average((diagonal / top) ** v)) ** (1 / v)

    def sup_output(self, task: Task) -> float:
        return float(np.abs(self.law.response(task).mean).max())

    @property
    def noise_variance(self) -> float:
        """Var(y | x), where it is the same at every x."""
        return math.nan

    @property
    def target_norm(self) -> float:
        raise NotApplicable("the target is not known to lie in H")

    @property
    def separable(self) -> bool:
        """Whether some p in H has y·p(x) ≥ 1 on every sample."""
        return False

    def separator_norm_squared(self, sample: Sample) -> float:
        """‖p‖² of one such p."""
        raise NotImplementedError

    # Explicit features

    @property
    def landmarks(self) -> Array:
        """Points whose kernel sections span the part of H that is searched."""
        return np.unique(self.law.nodes[self.law.weights > 0][:2048], axis=0)

    @cached_property
    def _nystrom(self) -> tuple[Array, Array]:
        points = self.landmarks
        gram = self.plain_kernel(points, points)
        factor, pivots, rank, _ = lapack.dpstrf(gram, lower=1, tol=1e-12 * gram.diagonal().max())
        return points[pivots[:rank] - 1], np.tril(factor[:rank, :rank])

    def plain_basis(self, x: Array) -> Array:
        if (features := self.plain_kernel.features(x)) is not None:
            return features
        points, factor = self._nystrom
        return solve_triangular(factor, self.plain_kernel(points, x), lower=True).T

    def basis(self, x: Array) -> Array:
        """An orthonormal basis of H at x, (points, r); of a large subspace if H has no short one."""
        return self._with_constant(self.plain_basis(x))

    def _with_constant(self, features: Array) -> Array:
        return np.column_stack([features, np.ones(len(features))]) if self.intercept else features

    @cached_property
    def node_basis(self) -> Array:
        return self.basis(self.law.nodes)

    @property
    def comparators(self) -> Array:
        """Orthonormal functions at the nodes whose span holds the population optimum of every loss."""
        return self.node_basis

    def align(self, w: Array) -> Array:
        """Coefficients of equal risk on which the nodes integrate well; see `LinearProblem`."""
        return w

    @property
    def covariance(self) -> Array:
        """Σ = E φφᵀ of the basis."""
        return self.node_basis.T @ (self.law.weights[:, None] * self.node_basis)

    @cached_property
    def basis_spectrum(self) -> Spectrum:
        """Of the span of the basis, which is the space of a `radius` study."""
        bounded = self.kernel_moment(math.inf) < math.inf
        return Spectrum.of(self.covariance, self.node_basis if bounded else None)

    @cached_property
    def spectrum(self) -> Spectrum:
        """Of the whole kernel."""
        return self.basis_spectrum.with_trace(self.kernel_moment(1))

    @property
    def space_dimension(self) -> float:
        """dim H, where it is finite and known."""
        return math.inf

    @property
    def decay(self) -> float:
        """The b in μ_j ~ j^(−b), where it is known: ∞ if the eigenvalues fall faster than any power."""
        return math.inf if self.space_dimension < math.inf else math.nan

    @property
    def support_size(self) -> float:
        """The number of distinct (x, y) that a sample can hold."""
        return math.inf

    @property
    def rank(self) -> float:
        """About the largest numerical rank of a Gram matrix, which decides a fit's memory."""
        if self.space_dimension < math.inf:
            return self.space_dimension
        rank = self.node_basis.shape[1]
        return 2 * rank if 2 * rank < len(self.landmarks) else math.inf
