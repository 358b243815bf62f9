"""What a loss's values show of it. A user's loss is only code, so its claims are tried on a grid."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from oneout.arrays import Array, Mask
from oneout.errors import Refused

if TYPE_CHECKING:
    from oneout.model.losses import Loss

_GRID = 0.01 * np.sinh(np.linspace(-14, 14, 8001))  # to ±6,000, in steps of 0.35%
_ROUNDING = 1e-9


def _profile(loss: "Loss", t: Array, *, moved: bool = False) -> tuple[Array, Array]:
    """L and dL/dt, where t is p − y or p·y. `moved` reaches the same t from another y."""
    if loss.task == "regression":
        y, sign = np.full_like(t, 1.5 * moved), 1.0
        p = t + y
    else:
        sign = -1.0 if moved else 1.0
        p, y = sign * t, np.full_like(t, sign)
    return loss.value(p, y) + 0 * t, sign * loss.derivative(p, y) + 0 * t


@np.errstate(all="ignore")
def measured_growth(loss: "Loss") -> float:
    """The power with which L grows far out; ∞ if its slope overflows there."""
    near, far = (np.abs(_profile(loss, np.array([-t, t]))[1]).max() for t in (2.0**30, 2.0**31))
    if not math.isfinite(far):
        return math.inf
    return round(1 + math.log2(far / near), 6) if far > near > 0 else 1.0


@lru_cache(maxsize=128)
@np.errstate(all="ignore")
def check_loss(loss: "Loss") -> None:
    """Refuse a loss that breaks what the certificates and bounds assume. Overflows are passed over."""
    argument = "p − y" if loss.task == "regression" else "p·y"

    def require(broken: Mask, claim: str) -> None:
        if len(places := _GRID[: len(broken)][broken]):
            t = places[np.abs(np.abs(places) - 1).argmin()]  # the easiest to try by hand
            raise Refused(f"The loss {loss.name} {claim}; see {argument} = {t:.3g}.")

    try:
        (value, slope), (moved_value, moved_slope) = (_profile(loss, _GRID, moved=m) for m in (False, True))
    except Exception as error:
        raise Refused(f"The loss {loss.name} raised {type(error).__name__} on arrays: {error}") from error
    value = np.where(np.isfinite(value), value, math.nan)
    slack, step = _ROUNDING * (1 + np.abs(value)), np.diff(_GRID)
    chord, doubt = np.diff(value) / step, (slack[1:] + slack[:-1]) / step
    require(value < -slack, "must not be negative")
    require(np.abs(moved_value - value) > slack, f"must depend on {argument} alone")
    require(np.diff(chord) < -(doubt[1:] + doubt[:-1]), "must be convex")
    for each in (slope, moved_slope):  # a convex function's chord lies between the slopes at its ends
        outside = (chord < each[:-1] - doubt) | (chord > each[1:] + doubt)
        require(outside, "has a `derivative` that is not ∂/∂p of its `value`")
    require(np.abs(slope) > loss.lipschitz * (1 + _ROUNDING), "is steeper than its `lipschitz`")
