"""Study files: reading, checking, and what makes one differ from another."""

from oneout.study.reading import Source, blaming, load_study, read_toml, shipped_studies, stored_study
from oneout.study.study import Study

__all__ = ["Source", "Study", "blaming", "load_study", "read_toml", "shipped_studies", "stored_study"]
