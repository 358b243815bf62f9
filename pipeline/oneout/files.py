"""What a study refers to: files, held in memory and known by their content, and users' Python."""

import hashlib
import inspect
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol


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


@dataclass(frozen=True)
class Plugin:
    value: Any
    identity: str  # its name and the digest of its source
    stored_as: str  # the reference in a run folder's study.toml

    def made(self) -> Any:
        """The value, or what it returns if it is a function that needs no arguments."""
        if not inspect.isfunction(self.value):
            return self.value
        needed = [p for p in inspect.signature(self.value).parameters.values() if p.default is p.empty]
        return self.value if needed else self.call()

    def call(self, /, **arguments: Any) -> Any:
        try:
            return self.value(**arguments)
        except Exception as error:
            raise ValueError(f"the plug-in raised {type(error).__name__}: {error}") from error


class Finder(Protocol):
    """Finds what a problem's parameters refer to, and keeps it for the run folder."""

    def attach(self, path: str, limit: int) -> Attachment: ...

    def keep(self, file: Attachment) -> Attachment: ...

    def plugin(self, reference: str) -> Plugin: ...
