"""Numbers and labels as people read them, the same in the terminal, in figures and in the report.

Wherever it stands, ± is half the width of a 95% interval.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any


def printable(text: object) -> str:
    """With control characters spelt out."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def one_line(text: object) -> str:
    """Users' text, which must not start a line of its own."""
    return printable(text).replace("\n", r"\n")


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


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def number(value: float, form: str = ".3g") -> str:
    return "-" if math.isnan(value) else format(value, "z" + form)


def estimate(mean: float, margin: float) -> str:
    """To the second digit of the margin."""
    if math.isnan(mean):
        return "-"
    if not 0 < margin < math.inf or margin < 1e-9 * abs(mean):
        return f"{mean:.4g}"
    digits = 1 - math.floor(math.log10(margin))
    if 0 <= digits <= 7:
        return f"{mean:.{digits}f} ± {margin:.{digits}f}"
    significant = math.floor(math.log10(max(abs(mean), margin))) + digits + 1
    return f"{mean:#.{significant}g} ± {margin:.2g}"


def interval(low: float, high: float) -> str:
    return "-" if math.isnan(low) else f"[{low:z.3f}, {high:z.3f}]"


def signed(value: float, digits: int = 3) -> str:
    """With a true minus sign, for running text."""
    return f"{value:z.{digits}f}".replace("-", "−")


def describe_slope(slope: float, margin: float) -> str:
    """With a fourth decimal only if the margin would vanish without it."""
    digits = 4 if 0 < margin < 0.001 else 3
    return signed(slope, digits) + (f" ± {max(margin, 1e-4):.{digits}f}" if margin > 0 else "")


def times(ratio: float) -> str:
    """A looseness, to two digits."""
    return f"{float(f'{ratio:.2g}'):,.0f}×" if 9.95 <= ratio < 1e6 else f"{ratio:#.2g}×"
