"""Trying a user's sampler before it is trusted: does it take all its randomness from `streams`?"""

from collections.abc import Callable
from typing import Any

import numpy as np

from oneout.arrays import Array
from oneout.problems.sample import Sample, Streams

Sampler = Callable[[int, Streams], Sample]

TRIAL_SIZE = 24
_FINGERPRINT_SIZE = 2000  # a change to a rejection sampler may show in only one variate of hundreds
_SAME = 1e-6  # relative: another CPU's rounding, even in float32, is not another sample


def _streams(draw: int) -> Streams:
    return Streams.of(0, TRIAL_SIZE, draw)


def _arrays(sample: Sample) -> list[Array]:
    return [sample.x, *sample.y.values()]


def _equal(a: Sample, b: Sample) -> bool:
    return all(map(np.array_equal, _arrays(a), _arrays(b)))


def _close(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool(np.abs(a - b).max() <= _SAME * np.abs(a).max())


def stream_fault(sample: Sampler) -> str:
    """What shows that the sampler has randomness of its own, or nothing."""
    used = _streams(0)
    first = sample(TRIAL_SIZE, used)
    if not _equal(first, sample(TRIAL_SIZE, _streams(0))):
        return "one draw gave two different samples"
    other = sample(TRIAL_SIZE, _streams(1))
    untouched = [each.bit_generator.state for each in used] == [
        each.bit_generator.state for each in _streams(0)
    ]
    if untouched and _equal(first, other):
        return "two draws gave the same sample"
    fixed_design = np.array_equal(first.x, other.x)
    if not fixed_design and _reseeds_numpy(sample):
        return "every draw takes the same numbers from np.random, under a fixed seed"
    if _has_fixed_noise(sample):
        return "every draw has the same noise, as from a generator with a fixed seed"
    return ""


def _reseeds_numpy(sample: Sampler) -> bool:
    """Whether NumPy's global generator ends in a state that depends on n, but not on the draw.

    A fixed seed that only makes a fixed target leaves a state that depends on neither.
    """

    def state_after(n: int, draw: int) -> tuple[bytes, int]:
        sample(n, _streams(draw))
        state: Any = np.random.get_state()
        return state[1].tobytes(), state[2]

    first, longer, other = (
        state_after(TRIAL_SIZE, 0),
        state_after(2 * TRIAL_SIZE, 0),
        state_after(TRIAL_SIZE, 1),
    )
    return first == other != longer


def _has_fixed_noise(sample: Sampler) -> bool:
    """Whether an output is decided by the point's input and its position in the sample, and needs both.

    Two samples in a row from the same streams usually have the inputs of one sample of twice the size. The
    second then holds the same points at other positions. For a sampler of another build, this shows nothing.
    """
    streams, others = _streams(0), _streams(1)
    first = sample(TRIAL_SIZE, streams)
    second = sample(TRIAL_SIZE, Streams(*streams))  # only `problem` starts again, for the same target
    whole = sample(2 * TRIAL_SIZE, _streams(0))
    redrawn = sample(TRIAL_SIZE, Streams(_streams(0).inputs, others.noise, others.labels))
    if not _close(whole.x, np.concatenate([first.x, second.x])):
        return False
    return any(
        _close(y[:TRIAL_SIZE], first.y[task])
        and _close(y[:TRIAL_SIZE], redrawn.y[task])
        and not _close(y[TRIAL_SIZE:], second.y[task])
        for task, y in whole.y.items()
    )


def has_random_target(sample: Sampler) -> bool:
    sample(TRIAL_SIZE, streams := _streams(0))
    return streams.problem_was_used


def fingerprint(sample: Sampler) -> list[list[float]]:
    """The norm of each array of one sample, and its product with fixed, irregular weights."""
    arrays = [array.ravel() for array in _arrays(sample(_FINGERPRINT_SIZE, _streams(0)))]
    return [[float(np.linalg.norm(a)), float(a @ np.cos(np.arange(a.size) ** 1.5))] for a in arrays]


def same_fingerprint(a: list[list[float]], b: list[list[float]]) -> bool:
    return len(a) == len(b) and all(_close(np.array(u), np.array(v)) for u, v in zip(a, b, strict=True))
