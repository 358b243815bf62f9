"""What one cell can be: missing, a number under one decimal mark or both, or text."""

import math
import re
from typing import Literal

Mark = Literal[".", ","]
OTHER: dict[Mark, Mark] = {".": ",", ",": "."}

# All in lower case. A dash or "none" is no number, but it can be the name of a class.
FAILED_FORMULAS = frozenset({"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"})
MISSING = FAILED_FORMULAS | {"", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "null", "\\n", "?", "."}
DASHES = frozenset({"-", "--", "–", "—"})
MISSING_NUMBER = MISSING | DASHES | {"none", "missing"}

SPACERS = " \u00a0\u2009\u202f'’"


def _number_pattern(mark: str, other: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{other}]\d{{3}})+|(?:[{SPACERS}]\d{{3}})+)(?:[{mark}]\d*)?"
    plain = rf"(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+−]?\d+)?"
    return rf"[-+−]?(?:{plain}|{grouped})"


POINT, COMMA = _number_pattern(".", ","), _number_pattern(",", ".")
NUMBER = {".": re.compile(POINT), ",": re.compile(COMMA)}
TO_PYTHON = {
    ".": str.maketrans("−", "-", SPACERS + ","),
    ",": str.maketrans("−,", "-.", SPACERS + "."),
}
INFINITY = re.compile(r"[-+−]?(?:inf|infinity|∞)", re.IGNORECASE)

# Wider than NUMBER: "45%", "$3", "<0.1", "(12)" and "3 mm" were meant as numbers, so they are not text.
NUMBER_LIKE = re.compile(
    rf"{POINT}|{COMMA}|(?i:{INFINITY.pattern})"
    rf"|[^\w#]{{0,4}}(?:{POINT}|{COMMA}|\d{{1,2}}(?:,\d\d)+,\d{{3}}(?:\.\d*)?)(?:\W{{1,3}}|\s[^\s\d]{{1,5}})?"
)


def number(cell: str, mark: Mark) -> float:
    """The value of a cell under a decimal mark, or NaN if it is not a number."""
    return float(cell.translate(TO_PYTHON[mark])) if NUMBER[mark].fullmatch(cell) else math.nan


def count_numbers(cells: list[str]) -> int:
    return sum(1 for cell in cells if NUMBER_LIKE.fullmatch(cell))
