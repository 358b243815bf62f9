"""Finding the record that names the columns."""

from oneout.data.cells import count_numbers
from oneout.data.limits import MAX_TITLE_LINES
from oneout.data.records import Record
from oneout.data.words import matches, quoted
from oneout.errors import Refused, suggest


def find_header(records: list[Record], name: str, target: str, delimiter: str) -> Record:
    """The wordiest of the first records that name the target, with its names tidied."""
    head = [_tidy(record, delimiter) for record in records[: MAX_TITLE_LINES + 1] if len(record.filled) > 1]
    if not head:
        raise Refused(
            f"{name} holds no table. It needs a line of column names, then rows with a target and at least "
            "one feature, separated by commas, semicolons or tabs."
        )
    candidates = [record for record in head if matches(target, record.cells)]
    if not candidates:
        raise _no_target(head, name, target)
    header = max(candidates, key=lambda record: len(record.filled) - count_numbers(record.cells))
    for record in head[: head.index(header)]:
        if len(record.filled) >= len(header.filled) and 2 * count_numbers(record.cells) >= len(record.filled):
            raise Refused(
                f"{name}, line {record.line}: this looks like data, but the column names are below it, on "
                f"line {header.line}. Move the names to the top, or delete the line."
            )
    return header


def _tidy(record: Record, delimiter: str) -> Record:
    """Names on one line each, without the "# " that NumPy puts in front of a header."""
    cells = [" ".join(cell.split()) for cell in record.cells]
    if delimiter == " " and cells[0] == "#":
        return Record(record.line, cells[1:])
    return Record(record.line, [cells[0].removeprefix("# "), *cells[1:]])


def _no_target(head: list[Record], name: str, target: str) -> Refused:
    width = len(head[-1].filled)
    likely = next(record for record in head if len(record.filled) >= max(2, width - 1))
    problem = f"{name} has no column {target!r} (problem.target)."
    if 2 * count_numbers(likely.cells) >= len(likely.filled):
        return Refused(
            f"{problem} Line {likely.line}, which starts with {quoted(likely.filled[0])}, looks like data. "
            "If so, add a line of column names above it."
        )
    return Refused(f"{problem} {suggest(target, likely.filled)}")
