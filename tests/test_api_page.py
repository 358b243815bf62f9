import runpy
from pathlib import Path

import oneout

GENERATOR = Path(__file__).parents[1] / "docs" / "api.py"


def test_the_page_is_current_and_has_every_public_name():
    text = GENERATOR.with_suffix(".md").read_text("utf-8")
    assert text == runpy.run_path(str(GENERATOR))["page"](), "run: python docs/api.py"
    assert [name for name in oneout.__all__ if f"`oneout.{name}`" not in text] == []
