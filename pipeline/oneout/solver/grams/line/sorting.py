"""Between the order of the sites and that of the line."""

from typing import Literal, TypeVar

import numpy as np

from oneout.arrays import Array, Indices

Values = TypeVar("Values", Array, Indices)


class Sorting:
    """Sorted inputs are common, and cost nothing here: then the results share memory with the arguments."""

    def __init__(self, x: Array, kind: Literal["stable"] | None = None) -> None:
        self.sites = None if np.all(x[1:] >= x[:-1]) else x.argsort(kind=kind)

    def to_line(self, values: Values) -> Values:
        return np.require(values, requirements=["C", "W"]) if self.sites is None else values.take(self.sites)

    def to_sites(self, values: Values) -> Values:
        if self.sites is None:
            return values
        out = np.empty_like(values)
        out[self.sites] = values
        return out
