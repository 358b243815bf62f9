"""What the driver and a worker tell each other about a task."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Terms:
    """What a task is allowed. It is computed in steps: a draw, or a batch of quick ones."""

    memory: int = 0  # bytes
    block_seconds: float = math.inf  # after which it begins no further step
    step_seconds: float = math.inf  # after which a step is abandoned
    pulse_seconds: float = math.inf  # between its signs of life


@dataclass(frozen=True)
class Pulse:
    """A task's sign of life."""

    done: int = 0  # its leading items that are finished: draws, or cells' facts
    age: float = 0.0  # seconds that the step after them has taken so far


@dataclass(frozen=True)
class Receipt:
    """The first `done` items are stored, the next `stuck` were abandoned, and the rest were not begun."""

    done: int
    seconds: float = 0.0  # of computing those, without loading, compiling and writing
    longest_step: float = 0.0
    stuck: int = 0
    waited: float = 0.0  # seconds, for the stuck ones
    lingers: bool = False  # whether their thread is in compiled code, and could not be stopped
    host: str = ""
    value: Any = None  # of an errand
