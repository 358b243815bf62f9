import csv
import io
import math
import shutil
import subprocess

import pytest

from oneout.analysis.wording import estimate
from oneout.report.table import Column, Table, latex_text
from oneout.theory import BOUNDS

AWKWARD = ["=1+1", "+1", "-x", "@sum", " =1", r"$a^b_c$ 5% <&> #~{}\input{x}", '[1] "a, b"', "*", "λ ≤ √n"]


def table(labels):
    rows = [[label, -1 / 3e7, math.nan, math.inf] for label in labels]
    return Table("t", "Title", "", [Column("=c_n"), *(Column(title, ".3g") for title in "xyz")], rows)


def test_csv_keeps_numbers_exact_and_formulas_inert():
    header, *rows = csv.reader(io.StringIO(table(AWKWARD).csv()))
    assert header[0] == "'=c_n"
    assert [row[0] for row in rows] == ["'" + text for text in AWKWARD[:5]] + AWKWARD[5:]
    assert (float(rows[0][1]), *rows[0][2:]) == (-1 / 3e7, "", "inf")


def test_repeated_sentences_become_footnotes_except_in_csv():
    remarks = Table("t", "Title", "", [Column("remark", aside=True)], [["5% off"], [""], ["5% off"]])
    assert [remarks.shown(row) for row in remarks.rows] == [["(1)"], [""], ["(1)"]]
    assert remarks.latex().count(r"(1) 5\% off") == 1
    assert remarks.csv().count("5% off") == 2


def test_latex_escapes_text_and_sets_numbers_as_mathematics():
    assert latex_text(r"a_b^c $5% \x& c_n") == r"a\_b{\textasciicircum}c \$5\% {\textbackslash}x\& $c_n$"
    assert r"{[}1{]} & $-3.33\times10^{-8}$ & -- & $\infty$ \\" in table(["[1]"]).latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_breaks_a_long_table_across_pages(tmp_path):
    body = table(AWKWARD).latex() + "\n" + table(AWKWARD * 6).latex()
    statements = [[bound.formula, bound.source] for bound in BOUNDS.values()]
    body += Table("t", "", "", [Column("statement", formula=True), Column("source")], statements).latex()
    preamble = r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{preamble}\n{body}\\end{{document}}", "utf-8")
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout
    assert b"pages" in done.stdout


@pytest.mark.parametrize(
    ("mean", "margin", "shown"),
    [
        (0.2500078, 9e-7, "0.25000780 ± 9e-07"),
        (8.57e-15, 5.2e-16, "8.57e-15 ± 5.2e-16"),
        (0.5, 0.012, "0.500 ± 0.012"),
    ],
)
def test_a_mean_is_shown_to_the_digits_of_its_margin(mean, margin, shown):
    assert estimate(mean, margin) == shown
