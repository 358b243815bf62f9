"""A training set, and the random streams that it is drawn from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oneout.arrays import Array, Indices
from oneout.model.losses import Task


class Streams(NamedTuple):
    """The random streams of one draw."""

    inputs: np.random.Generator
    noise: np.random.Generator
    labels: np.random.Generator

    @classmethod
    def of(cls, seed: int, n: int, draw: int, *, test: bool = False) -> "Streams":
        """Streams 0 to 2 make the training sample; 3 to 5 make a test sample, where one is needed."""
        keys = ((n, draw, stream + 3 * test) for stream in range(3))
        sequences = (np.random.SeedSequence(seed, spawn_key=key) for key in keys)
        return cls(*(np.random.Generator(np.random.PCG64(sequence)) for sequence in sequences))


@dataclass(frozen=True)
class Sample:
    """A training set: inputs (n, d) and the outputs for each task."""

    x: Array
    y: dict[Task, Array]
    truth: Array | None = None  # f*(x), on synthetic problems
    rows: Indices | None = None  # the rows drawn, on a table
