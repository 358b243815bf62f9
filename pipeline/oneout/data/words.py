"""Matching names as people type them, and putting lists into messages."""

import re
import unicodedata
from collections.abc import Sequence


def fold(name: str) -> str:
    """A name without what is forgiven: letter case, spaces, hyphens, underscores and a leading "#"."""
    return re.sub(r"^# |[\s_\-\u200b]", "", unicodedata.normalize("NFKC", name).casefold())


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """The positions of the names that equal `wanted` or, if none does, that fold to the same."""
    exact = [i for i, name in enumerate(names) if name == wanted]
    return exact or [i for i, name in enumerate(names) if fold(name) == fold(wanted) != ""]


def listing(items: Sequence[object], most: int = 10) -> str:
    """The first items, and how many more there are."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def on_lines(lines: Sequence[int]) -> str:
    return f"line{'' if len(lines) == 1 else 's'} {listing(lines)}"


def quoted(cell: str) -> str:
    """A cell in quotes, cut short if it is long."""
    return repr(cell if len(cell) <= 60 else cell[:59] + "…")
