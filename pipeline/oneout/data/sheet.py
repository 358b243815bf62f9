"""From records to a rectangle of named columns, without the titles and notes around it."""

import re
from dataclasses import dataclass

from oneout.data.cells import MISSING, count_numbers
from oneout.data.columns import Column
from oneout.data.header import find_header
from oneout.data.records import Record, split
from oneout.data.words import counted, on_lines, quoted
from oneout.errors import Refused

SUMMARY = re.compile(r"((grand |sub-?)?totals?|sum|summe|gesamt|mean|average|median):?", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    delimiter: str
    columns: list[Column]
    notices: list[str]


def read_sheet(text: str, name: str, target: str) -> Sheet:
    """The table whose header names `target`."""
    delimiter, records = split(text, name, target)
    header = find_header(records, name, target, delimiter)
    width = max(i for i, cell in enumerate(header.cells, start=1) if cell)
    titles = [record for record in records if record.line < header.line and any(record.cells)]
    rows, others = _sort_out([record for record in records if record.line > header.line], header, width)
    if not rows:
        raise Refused(f"{name} has no rows below the column names on line {header.line}. Add the data.")
    _check_widths(rows, name, header, width, delimiter)
    _check_all_are_data(rows, name)

    lines = tuple(row.line for row in rows)
    transposed = zip(header.cells[:width], zip(*(row.cells for row in rows), strict=False), strict=False)
    columns = [Column(name, heading, cells, lines) for heading, cells in transposed]
    notices = [
        _skipped(name, kind, found) for kind, found in {"title line": titles, **others}.items() if found
    ]
    if 2 * count_numbers(header.cells) >= len(header.filled):
        notices.append(f"{name}: line {header.line} is taken as the column names, although it holds numbers.")
    return Sheet(delimiter, columns, notices)


def _sort_out(body: list[Record], header: Record, width: int) -> tuple[list[Record], dict[str, list[Record]]]:
    """The rows of data, and by kind the other records that deserve a notice."""
    rows: list[Record] = []
    others: dict[str, list[Record]] = {"empty row": [], "comment": [], "repeated header": [], "footnote": []}
    footer = _footer_start(body)
    for position, record in enumerate(body):
        if not any(record.cells):
            if len(record.cells) > 1:
                others["empty row"].append(record)
        elif position >= footer:
            others["footnote"].append(record)
        elif _starts_with_hash(record) and len(record.cells) < width:
            others["comment"].append(record)
        elif record.cells[:width] == header.cells[:width]:
            others["repeated header"].append(record)
        else:
            rows.append(record)
    return rows, others


def _footer_start(body: list[Record]) -> int:
    """The position of the blank line below which there are only lone cells of text, or else the end."""
    start = len(body)
    for position in reversed(range(len(body))):
        filled = body[position].filled
        if len(filled) > 1 or count_numbers(filled):
            break
        if not filled:
            start = position
    # With a blank line after every row, a blank line sets nothing apart.
    double_spaced = start > 2 and not any(any(record.cells) for record in body[:start:2])
    return len(body) if double_spaced else start


def _starts_with_hash(record: Record) -> bool:
    return record.cells[0].startswith("#") and record.cells[0].lower() not in MISSING


def _check_widths(rows: list[Record], name: str, header: Record, width: int, delimiter: str) -> None:
    """Refuse a row whose cells may have slid into the wrong columns."""
    # Empty cells past the last column are harmless, unless they can be that column's own, pushed out.
    can_slide = any(len(row.cells) >= width and not row.cells[width - 1] for row in rows)
    usual = max(width, min(len(row.cells) for row in rows))
    for row in rows:
        if len(row.cells) < width:
            remedy = "Give it a cell, if only an empty one, for every column, or delete it if it is not data."
        elif any(row.cells[width:]) or (can_slide and len(row.cells) > usual):
            remedy = f"Name every column, row names too, and put cells that contain {delimiter!r} in quotes."
        else:
            continue
        raise Refused(
            f"{name}, line {row.line}: the row {quoted(delimiter.join(row.cells))} has "
            f"{counted(len(row.cells), 'cell')}, but line {header.line} names {width} columns. {remedy}"
        )


def _check_all_are_data(rows: list[Record], name: str) -> None:
    """Refuse rows that have the shape of data but seem commented out, or to sum up the others."""
    hashed = [row for row in rows if _starts_with_hash(row)]
    if 0 < 2 * len(hashed) <= len(rows):
        raise Refused(
            f"{name}, line {hashed[0].line}: the row starts with {quoted(hashed[0].cells[0])}, so it may be "
            "a comment or data. Delete the line, or its '#'."
        )
    for row in (rows[0], *rows[-3:]):
        label = row.filled[0]
        if SUMMARY.fullmatch(label) and sum(label in other.cells for other in rows) == 1:
            raise Refused(
                f"{name}, line {row.line}: the row {label!r} looks like a summary of the others. "
                "Delete it or, if it is data, rename it."
            )


def _skipped(name: str, kind: str, records: list[Record]) -> str:
    lines = on_lines([record.line for record in records])
    start = f", starting {quoted(records[0].filled[0])}" if records[0].filled else ""
    return f"{name}: skipped {counted(len(records), kind)} ({lines}{start})."
