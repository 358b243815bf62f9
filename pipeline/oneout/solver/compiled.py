"""Compilation with a disk cache that never breaks a run and never serves stale code."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.rglob("*.py")), _HERE.parent / "model" / "losses.py"]
_STAMP = _digest(b"".join(path.read_bytes() for path in _SOURCES))


class _Cache(FunctionCache):
    """Keyed on all the solver's sources, since compiled functions call each other across files.

    Each signature and processor has its own files, so workers that compile at once write equal content.
    """

    def _select(self, signature: Any, context: Any) -> None:
        variant = _digest(repr((signature, context.codegen().magic_tuple())).encode())
        name = f"{self._impl.filename_base}.{_STAMP}.{variant}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, _STAMP)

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


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(**options)(function)
    with suppress(Exception):  # no folder to write to
        dispatcher._cache = _Cache(function)
    return dispatcher


# Sums may be reordered so that they vectorise. The order is fixed at compile time, so bits repeat.
compiled = partial(_compile, fastmath={"contract", "reassoc", "nsz"})

# The same, for functions that only compiled code calls.
inner = partial(compiled, no_cpython_wrapper=True)

# For scalar steps, whose order of operations matters. They are inlined into the loops that call them.
scalar = partial(_compile, fastmath={"contract"}, forceinline=True, no_cpython_wrapper=True)
