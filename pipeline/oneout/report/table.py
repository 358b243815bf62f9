"""A table of text and numbers, and its forms in CSV and LaTeX. In each of them, text stays text."""

import csv
import io
import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from oneout.analysis.wording import number, printable

_SYMBOLS = {
    "λ": r"\lambda",
    "ε": r"\varepsilon",
    "ρ": r"\rho",
    "Ω": r"\Omega",
    "≤": r"\le",
    "≥": r"\ge",
    "±": r"\pm",
    "−": r"-",
    "×": r"\times",
    "·": r"\cdot",
    "√": r"\surd",
    "∞": r"\infty",
    "‖": r"\|",
    "²": r"{}^2",
}
_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[]*-'`"}  # no option of a line break, and no ligature
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "\n": " ",
    }
    | {symbol: f"${macro}$" for symbol, macro in _SYMBOLS.items()}
)
_LONGEST_UNBROKEN = 32  # characters; a column with more is set as a paragraph
_MOST_ON_A_PAGE = 40


class Column(NamedTuple):
    title: str
    form: str = ""  # how its numbers are shown; empty for text
    aside: bool = False  # its sentences repeat, so each is printed once, under the table


@dataclass(frozen=True)
class Table:
    name: str  # of its files
    title: str
    note: str
    columns: list[Column]
    rows: list[list[Any]]

    @cached_property
    def footnotes(self) -> dict[str, str]:
        """text → its mark"""
        texts = (row[i] for i, column in enumerate(self.columns) if column.aside for row in self.rows)
        return {text: f"({mark})" for mark, text in enumerate(dict.fromkeys(filter(None, texts)), start=1)}

    def shown(self, row: list[Any]) -> list[str]:
        return [self._shown(column, value) for column, value in zip(self.columns, row, strict=True)]

    def _shown(self, column: Column, value: Any) -> str:
        if column.aside:
            return self.footnotes.get(value, "")
        return number(value, column.form) if column.form else printable(value)

    def csv(self) -> str:
        """Numbers at full precision. Text that a spreadsheet would run as a formula gets an apostrophe."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(_inert(column.title) for column in self.columns)
        for row in self.rows:
            cells = zip(self.columns, row, strict=True)
            writer.writerow(_exact(value) if column.form else _inert(value) for column, value in cells)
        return text.getvalue()

    def latex(self) -> str:
        """To be `\\input` into a document that uses booktabs, and longtable if it takes more than a page."""
        rows = [self.shown(row) for row in self.rows]
        alignment = "".join(
            "r" if column.form else "p{5cm}" if any(len(row[i]) > _LONGEST_UNBROKEN for row in rows) else "l"
            for i, column in enumerate(self.columns)
        )
        body = [
            [
                _latex_number(cell) if column.form else latex_text(cell)
                for column, cell in zip(self.columns, row, strict=True)
            ]
            for row in rows
        ]
        header, *lines = (
            " & ".join(row) + r" \\" for row in [[latex_text(c.title) for c in self.columns], *body]
        )
        across = rf"\multicolumn{{{len(self.columns)}}}{{p{{11cm}}}}"
        long = len(rows) > _MOST_ON_A_PAGE
        environment = "longtable" if long else "tabular"
        return "\n".join(
            [
                rf"% {self.title}. Needs \usepackage{{booktabs{',longtable' * long}}}.",
                rf"\begin{{{environment}}}{{{alignment}}}",
                r"\toprule",
                header,
                r"\midrule" + r" \endhead" * long,
                *lines,
                r"\bottomrule",
                *(
                    rf"{across}{{\footnotesize {mark} {latex_text(text)}}} \\"
                    for text, mark in self.footnotes.items()
                ),
                rf"\end{{{environment}}}" + "\n",
            ]
        )


def _inert(value: Any) -> str:
    text = printable(value)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _exact(value: float) -> str:
    return "" if math.isnan(value) else str(value)


def latex_text(text: str) -> str:
    return printable(text).translate(_LATEX)


def _latex_number(shown: str) -> str:
    if shown == "-":
        return "--"
    return "$" + re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", shown).replace("inf", r"\infty") + "$"
