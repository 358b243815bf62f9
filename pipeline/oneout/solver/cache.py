"""Numba's disk cache, keyed on every source that a function can depend on."""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from oneout\.((?:solver|model)[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@cache
def stamp(path: Path) -> str:
    """A digest of this file, and of all in the solver and the model that it imports, however indirectly."""
    sources, waiting = {}, [path]
    while waiting:
        if (source := waiting.pop()) not in sources and source.is_file():
            sources[source] = source.read_text(encoding="utf-8")
            for module, names in _IMPORT.findall(sources[source]):
                folder = _PACKAGE.joinpath(*module.split("."))
                waiting += [
                    folder.with_suffix(".py"),
                    *(folder / f"{n}.py" for n in re.findall(r"\w+", names)),
                ]
    return _digest("".join(sources.values()).encode())


class SourceCache(FunctionCache):
    """The stamp is in each file's name, so an interrupted write cannot leave old code under a new index.

    Each signature and processor has its own files, so workers that compile at once write equal content.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._stamp = stamp(Path(inspect.getfile(function)))

    def _select(self, signature: Any, context: Any) -> None:
        variant = _digest(repr((signature, context.codegen().magic_tuple())).encode())
        name = f"{self._impl.filename_base}.{self._stamp}.{variant}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, self._stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            self._select(sig, target_context)
            return super().load_overload(sig, target_context)
        except Exception:  # a damaged file: forget it and compile again
            with suppress(Exception):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # a full or read-only disk costs time only
            super().save_overload(sig, data)
