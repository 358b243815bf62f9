"""An inequality, and the conditions under which it is claimed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from oneout.arrays import Array
from oneout.errors import NotApplicable
from oneout.theory.setting import Setting

Kind = Literal["draw", "mean", "variance", "probability"]
Side = str | Callable[[Setting, Any], Array]  # a quantity's name, or (setting, fits) → one value per draw
Condition = Callable[[Setting], object]

RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Bound:
    """left ≤ right + constant (provisional).

    `kind` says in what sense: on every draw; for the means; for the variance of `left` against the mean of
    `right`; or with the study's confidence. `constant` is computed once for each cell. It, and each of
    `needs`, raises `NotApplicable` where the bound makes no claim.
    """

    name: str
    kind: Kind
    left: Side = "loo_error"
    right: Side | None = None
    constant: Callable[[Setting], float] | None = None
    needs: tuple[Condition, ...] = ()
    limits: Literal["risk", "excess"] | None = None  # what it bounds, if p = 0 can make it vacuous
    in_ball: bool = False  # about the estimator of a `radius` study
    leave_two_out: bool = False
    option: Literal["clip", "confidence"] | None = None  # the study's key on which its values depend
    # (right's draws, constant, s) → draws whose mean is the right side and whose spread gives its error
    linearise: Callable[[Array, float, float], Array] | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("draw", "mean", "variance", "probability"):
            raise ValueError(f"a bound's kind is draw, mean, variance or probability, not {self.kind!r}")
        if self.right is None and self.constant is None:
            raise ValueError(f"the bound {self.name} needs `right`, `constant` or both")

    def settle(self, setting: Setting) -> float:
        """Check the conditions, and give the constant."""
        if self.in_ball != (setting.radius is not None):
            raise NotApplicable(
                f"it is about the estimator of a `{'radius' if self.in_ball else 'c_n'}` grid"
            )
        with np.errstate(over="ignore"):
            for condition in self.needs:
                condition(setting)
            constant = float(self.constant(setting)) if self.constant else 0.0
        if math.isnan(constant):
            raise NotApplicable("its constant is not a number")
        return constant

    @property
    def columns(self) -> tuple[str, ...]:
        """What is stored for each draw, beyond the quantities."""
        if self.kind == "draw":
            return ("left", "right", "worst", "broken")
        return tuple(side for side in ("left", "right") if callable(getattr(self, side)))

    def measure(
        self, setting: Setting, fits: Any, quantities: dict[str, Array], constant: float
    ) -> dict[str, Array]:
        """The values of `columns` for a batch. A per-draw bound may give one value for each point."""
        if self.kind != "draw":
            shape = (len(fits.draws),)
            return {
                side: self._checked(np.broadcast_to(getattr(self, side)(setting, fits), shape))
                for side in self.columns
            }

        def sides(fits: Any) -> list[Array]:
            left, right = (_evaluate(side, setting, fits, quantities) for side in (self.left, self.right))
            return [side.reshape(len(fits.draws), -1) for side in np.broadcast_arrays(left, right + constant)]

        left, right = map(self._checked, sides(fits))
        broken = _breaks(left, right)
        if broken.any() and hasattr(fits, "lenient"):
            broken &= _breaks(*sides(fits.lenient))
        worst = (right - left).min(axis=1)
        return {"left": left.mean(axis=1), "right": right.mean(axis=1), "worst": worst, "broken": broken}

    def _checked(self, side: Array) -> Array:
        if np.isnan(side).any():
            raise ValueError(f"a side of the bound {self.name} is NaN")
        return side


def _evaluate(side: Side | None, setting: Setting, fits: Any, quantities: dict[str, Array]) -> Any:
    if side is None:
        return 0.0
    if callable(side):
        return side(setting, fits)
    return getattr(fits, side) if hasattr(fits, side) else quantities[side]


def _breaks(left: Array, right: Array) -> Any:
    return (left - right > RELATIVE_TOLERANCE * np.abs(right)).any(axis=1)


def condition(holds: Callable[[Setting], bool], otherwise: str) -> Condition:
    def check(setting: Setting) -> None:
        if not holds(setting):
            raise NotApplicable(otherwise)

    return check


FINITE_C = condition(lambda at: at.c < math.inf, "it needs a finite c_n")
THREE_POINTS = condition(lambda at: at.n >= 3, "it needs n ≥ 3")
