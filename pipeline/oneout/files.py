"""A file that a study refers to, held in memory and known by its content."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Attachment:
    name: str = field(compare=False)
    content: bytes = field(repr=False)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:16]

    @property
    def stored_as(self) -> str:
        """Where its copy lies in a run folder."""
        return f"files/{self.digest}/{self.name}"
