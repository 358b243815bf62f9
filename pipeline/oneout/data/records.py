"""From text to records: the delimiter, the quotes and the line numbers."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from oneout.data.cells import count_numbers
from oneout.data.limits import MAX_CELLS, MAX_COLUMNS, MAX_TITLE_LINES
from oneout.data.words import matches
from oneout.errors import Refused

DELIMITERS = "\t;|, "  # the earlier wins a tie, since commas and spaces also occur inside cells
DECLARATION = re.compile(r'\A\s*"?sep=([^"\n])"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)


class Record(NamedTuple):
    """The stripped cells of one row, and the line of the file on which it starts."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def split(text: str, name: str, target: str) -> tuple[str, list[Record]]:
    """The delimiter and the records. The target's name helps to tell the delimiter."""
    if declared := DECLARATION.match(text):
        delimiter = declared[1]
        text = "\n" * declared[0].count("\n") + text[declared.end() :]
    else:
        delimiter = max(DELIMITERS, key=lambda candidate: _plausibility(text, candidate, target))
    return delimiter, list(_records(text, name, delimiter))


def _plausibility(text: str, delimiter: str, target: str) -> tuple[bool, int]:
    """Whether the first records name the target under this delimiter, and how many numbers they hold."""
    head: list[Record] = []
    with suppress(Refused):  # reported later, if this delimiter wins
        head.extend(islice(_records(text[:1_000_000], "", delimiter, strict=False), MAX_TITLE_LINES + 20))
    rows = [record.cells for record in head if len(record.cells) > 1]
    if delimiter == " " and len({len(row) for row in rows[-len(head) // 2 :]}) != 1:
        return False, -1  # any prose splits at spaces, but not evenly
    if delimiter == " " and any(matches(target, re.split("[\t;|,]", "".join(row))) for row in rows):
        return False, -1
    return any(matches(target, row) for row in rows), sum(map(count_numbers, rows))


def _records(text: str, name: str, delimiter: str, strict: bool = True) -> Iterator[Record]:
    # A strict reader notices unclosed quotes, but would also reject padding after a closing one.
    padding = r"(?<! ) +$" if delimiter == " " else rf'(?<=") +(?=$|{re.escape(delimiter)})'
    if delimiter == " " or '" ' in text:
        text = re.sub(padding, "", text, flags=re.MULTILINE)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line, total = 1, 0
    try:
        for cells in reader:
            total += len(cells) or 1
            if total > MAX_CELLS or len(cells) > MAX_COLUMNS:
                raise Refused(
                    f"{name}, line {line}: the table is past the limit of {MAX_CELLS:,} cells or "
                    f"{MAX_COLUMNS:,} columns. Save a copy with only the rows and columns that you need."
                )
            if strict and reader.line_num > line and _swallows_rows(cells, delimiter):
                raise csv.Error(f"a quoted cell takes in the rows down to line {reader.line_num}")
            yield Record(line, list(map(str.strip, cells)))
            line = reader.line_num + 1
    except csv.Error as error:
        raise Refused(
            f"{name}, line {line}: the quotation marks do not pair up ({error}). Remove the stray one, "
            'or put the whole cell in quotes and write each inner one as "".'
        ) from None


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines has as many delimiters as a row, as between two stray quotes."""
    return any("\n" in cell and cell.count(delimiter) >= len(cells) - 1 > 0 for cell in cells)
