"""How one curve's constants grow with n: all that a predicted exponent may depend on."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from oneout.model.losses import Loss
from oneout.problems import Traits

UNTRACKED = "untracked"  # the problem changes with n in a way that no prediction allows for
_TRACKED = {"count", "noise"}  # parameters that may follow n, since `Regime` has their exponents


def traits_of(
    loss: Loss, problem: Traits, varying: Collection[str] = (), independent: bool = True
) -> list[str]:
    """The words of a cell's `traits`. `varying` are the problem's parameters that follow n."""
    if not (independent and _TRACKED.issuperset(varying)):
        return [UNTRACKED]
    curvatures, lipschitz = loss.half_curvatures(0), loss.lipschitz < math.inf
    holds = {
        "lipschitz": lipschitz and loss.s == 1,
        "power": loss.is_power,
        "margin": loss.has_hard_margin,
        "quadratic": curvatures == (1, 1),
        "curved": curvatures is not None,
        "curved_by_noise": lipschitz and loss.task == "regression" and not loss.epsilon,
        "well_specified": problem.well_specified,
        "bounded_kernel": problem.bounded_kernel,
        "bounded_outputs": problem.bounded_outputs,
        "varying_noise": "noise" in varying,
    }
    return [trait for trait, true in holds.items() if true]


@dataclass(frozen=True)
class Regime:
    """An exponent is NaN where its quantity is unknown, or no power of n."""

    axis: str  # of the estimator
    s: float
    gamma: float  # c_n ∝ n^γ; infinite with no penalty
    delta: float  # dim H ∝ n^δ
    noise: float  # the reference risk ∝ n^noise
    decay: float  # the eigenvalues μ_j ∝ j^(−decay)
    source: float  # the target lies in the range of Σ^(source − ½)
    moments: float  # the loss has them below this order
    noise_free: bool
    traits: frozenset[str]
    applicable: Mapping[str, bool]  # by their verdicts, for the bounds that the study has

    def has(self, *traits: str) -> bool:
        return self.traits.issuperset(traits)

    @property
    def learns(self) -> bool:
        """Whether the penalised optimum's excess falls like 1/c_n, against a steady noise."""
        return self.has("well_specified") and not self.has("varying_noise") and 0 <= self.gamma < math.inf

    @property
    def regular(self) -> bool:
        """Enough for every bound on a mean."""
        return self.has("bounded_kernel") and self.moments > max(1, self.s - 1)

    @property
    def dimension_growth(self) -> float:
        """The exponent of D_λ at λ = 1/c_n."""
        return self.gamma / self.decay if math.isnan(self.delta) else min(self.delta, self.gamma)
