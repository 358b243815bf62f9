"""The errors that callers can tell apart, and the wording they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class NotCertified(ArithmeticError):
    """A fit could not be shown to lie within tolerance of the exact one."""


class Refused(ValueError):
    """Bad input, or a run folder that cannot be used. The message names the cause and the remedy."""


class Stopped(RuntimeError):
    """A run could not go on, through no fault of its study. Finished blocks are kept."""


class NotApplicable(Exception):
    """A bound's condition fails, or a problem cannot supply a constant. The message is the reason."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from an unknown word to the known ones."""
    known = list(choices)
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(known)}."


def describe(error: BaseException) -> str:
    """An error as one line, fit for storing as the reason of a failure."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:500]
