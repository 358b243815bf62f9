"""The second paper: bounds in probability through the effective dimension."""

import math
from functools import partial
from itertools import count

import numpy as np

from oneout.arrays import Array
from oneout.errors import NotApplicable
from oneout.model.kernels import CosineSpline, ExponentialKernel
from oneout.theory.bound import Bound, condition
from oneout.theory.fits import BallFits
from oneout.theory.setting import Setting


def _linear_deviation(at: Setting, fits: BallFits) -> Array:
    """‖W(Ê − E)aφ‖ with a = f'(p_Ω(x), y)"""
    gradients = (
        draw.features.T @ at.loss.derivative(draw.features @ at.ball.best, draw.outputs(at.loss)) / at.n
        for draw in fits.draws
    )
    return np.array([np.linalg.norm(at.ball.whitener @ (g - at.ball.mean_gradient)) for g in gradients])


def _quadratic_deviation(at: Setting, fits: BallFits) -> Array:
    """‖W(Σ̂ − Σ)Wᵀ‖ in the Frobenius norm, which is at least the operator norm"""
    whitener, mu = at.ball.whitener, at.problem.basis_spectrum.eigenvalues
    expected = np.diag(mu / (mu + at.ball.lam))
    return np.array(
        [np.linalg.norm(whitener @ draw.covariance @ whitener.T - expected) for draw in fits.draws]
    )


def _tail(at: Setting) -> float:
    return at.ball.epsilon(at.ball.lam, at.ball.t(events=2))


def _empirical_term(at: Setting, fits: BallFits) -> Array:
    return 4 * at.ball.rho * fits.empirical_excess


def _theorem_terms(at: Setting, fits: BallFits) -> Array:
    distances = ((fits.coefficients - at.ball.best) ** 2).sum(axis=1)
    return _empirical_term(at, fits) + 3 * at.ball.lam * at.ball.c_l * distances


# Each rate is Corollary 3.1, λ·Γ, at its own λ.


def _worst_case(at: Setting) -> float:
    ball = at.ball
    if at.n < 8 * ball.t():
        raise NotApplicable(f"it needs n ≥ 8t = {8 * ball.t():.1f}")
    return 4 * ball.rho * ball.m_h2 * math.sqrt(2 * ball.t() / at.n) * ball.gamma


def _per_dimension(at: Setting) -> float:
    """The λ that Corollary 3.1 asks for each unit of D̃."""
    return 32 * at.ball.rho**2 * at.ball.t() * at.ball.m_h2 / at.n


def _spline(at: Setting) -> float:
    kernel = at.problem.full_kernel
    if not isinstance(kernel, CosineSpline):
        raise NotApplicable("it is about the kernel of cosine_spline, with no intercept")
    r = kernel.smoothness
    k = math.floor(((2 * r - 1) / (4 * r * _per_dimension(at))) ** (1 / (2 * r + 1)))
    if k < 1:
        raise NotApplicable(f"it needs n ≥ {4 * r * _per_dimension(at) * at.n / (2 * r - 1):.0f}")
    return k ** (-2 * r) * at.ball.gamma


def _exponential_kernel(at: Setting) -> float:
    if not isinstance(at.problem.full_kernel, ExponentialKernel):
        raise NotApplicable("it is about the kernel exp(xx'), with no intercept")
    k = next(k for k in count(1) if _per_dimension(at) * (k + 2) * k * math.factorial(k) >= 1)
    return _per_dimension(at) * (k + 2) * at.ball.gamma


_likely = partial(Bound, kind="probability", in_ball=True, option="confidence")
_excess = partial(_likely, left="excess_risk", limits="excess")

BOUNDS = (
    _likely("ratio_linear_tail", left=_linear_deviation, constant=lambda at: _tail(at) * at.ball.c_omega),
    _likely(
        "ratio_quadratic_tail",
        left=_quadratic_deviation,
        constant=lambda at: _tail(at) * at.ball.m_lam(at.ball.lam),
    ),
    _excess(
        "effective_dimension_excess",
        right=_theorem_terms,
        constant=lambda at: at.ball.fluctuation(at.ball.lam),
    ),
    _excess(
        "effective_dimension_diameter",
        right=_empirical_term,
        constant=lambda at: at.ball.corollary_lam * at.ball.gamma,
    ),
    _excess("worst_case_rate", constant=_worst_case),
    _excess(
        "finite_dimension_rate",
        constant=lambda at: at.problem.space_dimension * _per_dimension(at) * at.ball.gamma,
        needs=(condition(lambda at: at.problem.space_dimension < math.inf, "H has no finite dimension"),),
    ),
    _excess("spline_rate", constant=_spline),
    _excess("exponential_kernel_rate", constant=_exponential_kernel),
)
