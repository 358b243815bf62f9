"""The inequalities of both papers, in corrected form."""

from oneout.theory import dimension, lipschitz, margin, power, stability
from oneout.theory.bound import Bound
from oneout.theory.setting import Setting

BOUNDS: dict[str, Bound] = {
    bound.name: bound
    for module in (stability, lipschitz, power, margin, dimension)
    for bound in module.BOUNDS
}

__all__ = ["BOUNDS", "Bound", "Setting"]
