"""The files a study refers to: its data, and users' Python as "file.py:name" or "package.module:name"."""

import importlib
import inspect
import sys
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from oneout.errors import suggest
from oneout.files import Attachment
from oneout.study.keys import MAX_FILE_BYTES


def is_reference(text: object) -> bool:
    return isinstance(text, str) and ":" in text


def read_limited(path: Path, limit: int) -> bytes:
    try:
        if (size := path.stat().st_size) > limit:
            raise ValueError(f"{path} has {size / 1e6:,.1f} MB, and the limit is {limit / 1e6:,.0f} MB")
        return path.read_bytes()
    except OSError as error:
        nearby = [other.name for other in path.parent.glob(f"*{path.suffix}")] if not path.exists() else []
        advice = suggest(path.name, nearby[:20]) if nearby else "Check the path."
        raise ValueError(f"cannot read {path}: {error.strerror}. {advice}") from None


@dataclass(frozen=True)
class Plugin:
    value: Any
    identity: str  # its name and the digest of its source
    stored_as: str  # the reference in a run folder's study.toml


@dataclass
class Files:
    """Finds files from the study's folder, and remembers them for the run folder."""

    base: Path
    attachments: dict[str, Attachment] = field(default_factory=dict)  # by path in a run folder
    digests: dict[str, list[str]] = field(default_factory=dict)  # by name

    def _note(self, file: Attachment) -> None:
        self.digests[file.name] = sorted({file.digest, *self.digests.get(file.name, [])})

    def attach(self, path: str, limit: int) -> Attachment:
        found = self.base / Path(path).expanduser()
        if not found.exists():  # a study written on Windows
            found = self.base / Path(path.replace("\\", "/")).expanduser()
        file = Attachment(found.name, read_limited(found, limit))
        self.attachments[file.stored_as] = file
        self._note(file)
        return file

    def plugin(self, reference: str) -> Plugin:
        where, _, name = reference.strip().rpartition(":")
        file = self.attach(where, MAX_FILE_BYTES) if where.endswith(".py") else None
        try:
            module = _execute(file) if file else importlib.import_module(where)
        except Exception as error:
            raise ValueError(f"cannot load {where}: {type(error).__name__}: {error}") from error
        if not hasattr(module, name):
            raise ValueError(
                f"{where} has no {name!r}. {suggest(name, (n for n in dir(module) if n[0] != '_'))}"
            )
        if file:
            where = file.stored_as
        else:
            source = getattr(module, "__file__", None)
            self._note(file := Attachment(where, Path(source).read_bytes() if source else b""))
        return Plugin(getattr(module, name), f"{name}@{file.digest}", f"{where}:{name}")


@cache
def _execute(file: Attachment) -> ModuleType:
    module = ModuleType(f"oneout_plugin_{file.digest}")
    sys.modules[module.__name__] = module  # dataclasses look their module up
    exec(compile(file.content, file.name, "exec"), module.__dict__)
    return module


def call(factory: Any, **arguments: Any) -> Any:
    try:
        return factory(**arguments)
    except Exception as error:
        raise ValueError(f"the plug-in raised {type(error).__name__}: {error}") from error


def made(value: Any) -> Any:
    """The thing itself, or what it returns if it is a function that needs no arguments."""
    if not inspect.isfunction(value):
        return value
    needed = [p for p in inspect.signature(value).parameters.values() if p.default is p.empty]
    return value if needed else call(value)
