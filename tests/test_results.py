"""The published results are those of the shipped studies, and their pages are generated from them."""

import tomllib

import pytest
from claims import CLAIMS
from findings import HERE, summary_of
from make import pages

from oneout.study import load_study
from oneout.theory import BOUNDS

STUDIES = sorted({study for claim in CLAIMS for study in claim.studies})


@pytest.mark.parametrize("study", STUDIES)
def test_each_summary_is_of_the_whole_shipped_study(study):
    summary = summary_of(study)
    assert tomllib.loads(summary.attrs["study"]) == tomllib.loads(load_study(study).toml)
    assert (summary.draws_done == summary.draws_asked).all()
    assert not (summary.bound_verdict == "violated").any()


def test_every_bound_holds_or_is_vacuous_somewhere():
    reached = set()
    for summary in map(summary_of, STUDIES):
        decided = summary.bound_verdict.isin(["holds", "vacuous"]).any(summary.draws_done.dims)
        reached |= set(summary.bound.values[decided.values])
    assert reached == set(BOUNDS)


def test_the_pages_are_up_to_date():
    for name, text in pages().items():
        assert (HERE / name).read_text("utf-8") == text, f"{name}: run results/make.py --pages"
