"""Compilation with a disk cache that never breaks a run and never serves stale code."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    with suppress(ImportError):  # numba has renamed the classes we extend
        from oneout.solver.sealed import SealingCompiler

        options["pipeline_class"] = SealingCompiler
    dispatcher: Any = numba.njit(**options)(function)
    with suppress(Exception):  # no folder to write to, or numba has changed the private classes we extend
        from oneout.solver.cache import SourceCache

        dispatcher._cache = SourceCache(function)
    return dispatcher


# Sums may be reordered so that they vectorise. The order is fixed at compile time, so bits repeat.
compiled = partial(_compile, fastmath={"contract", "reassoc", "nsz"})

# The same, for functions that only compiled code calls.
inner = partial(compiled, no_cpython_wrapper=True)

# For a step of a hot loop. A call would pass each array of its records as seven words.
fused = partial(inner, forceinline=True)

# Each operation rounds once, as written: what error-free transformations need.
strict = partial(_compile, fastmath=False)

# For scalar steps, whose order of operations matters. They are inlined into the loops that call them.
scalar = partial(_compile, fastmath={"contract"}, forceinline=True, no_cpython_wrapper=True)
