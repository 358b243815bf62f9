"""The inequalities of both papers, in corrected form."""

from oneout.bounds import dimension, lipschitz, margin, power, stability
from oneout.bounds.bound import Bound
from oneout.bounds.setting import Setting

BOUNDS: dict[str, Bound] = {
    bound.name: bound
    for module in (stability, lipschitz, power, margin, dimension)
    for bound in module.BOUNDS
}

__all__ = ["BOUNDS", "Bound", "Setting"]
