"""A run folder on disk; docs/format.md describes it. Nothing outside this package knows the layout."""

from oneout.store.folder import FORMAT_VERSION, RunFolder
from oneout.store.shelf import Shelf

__all__ = ["FORMAT_VERSION", "RunFolder", "Shelf"]
