"""Numbers and labels as people read them, the same in the terminal, in figures and in the report."""

import math
from collections.abc import Iterable, Mapping
from typing import Any


def printable(text: object) -> str:
    """With control characters spelt out."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def label(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def describe_place(place: Mapping[str, Any]) -> str:
    """As in: hinge, s = 2, c_n = sqrt(n)"""
    return ", ".join(
        label(value) if name == "loss" else f"{name} = {label(value)}" for name, value in place.items()
    )


def describe_sizes(sizes: Iterable[Any]) -> str:
    return "n = " + ", ".join(str(int(n)) for n in sizes)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float, form: str = ".3g") -> str:
    return "-" if math.isnan(value) else format(value, "z" + form)


def estimate(mean: float, se: float) -> str:
    """To the second digit of the standard error."""
    if math.isnan(mean):
        return "-"
    if not 0 < se < math.inf or se < 1e-9 * abs(mean):
        return f"{mean:.4g}"
    digits = 1 - math.floor(math.log10(se))
    return f"{mean:.{digits}f} ± {se:.{digits}f}" if 0 <= digits <= 7 else f"{mean:.3g} ± {se:.1g}"


def interval(low: float, high: float) -> str:
    return "-" if math.isnan(low) else f"[{low:z.3f}, {high:z.3f}]"
