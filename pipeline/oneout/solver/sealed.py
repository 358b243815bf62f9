"""Makes each compiled function call its own copies of the functions it uses.

Numba optimises a copy of the callee with each caller, and the copies may round differently. They share one
weak symbol, so whichever a process met first would serve all: the last bits would depend on the order of
the work, and on whether the code came from the cache.
"""

from contextlib import suppress
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _SealedLibrary(JITCodeLibrary):
    def _finalize_specific(self) -> None:
        """Makes the machine code. Afterwards the copies are weak again, for later callers to merge them."""
        copies = []
        with suppress(AttributeError):  # numba has renamed its module
            copies = [each for each in self._final_module.functions if each.linkage.name == "linkonce_odr"]
        for copy in copies:
            copy.linkage = "internal"
        super()._finalize_specific()
        for copy in copies:
            copy.linkage = "linkonce_odr"


class SealingCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        with suppress(AttributeError, TypeError):  # numba has changed how a library is made
            library = _SealedLibrary(self.state.targetctx.codegen(), func.__qualname__)
            library.enable_object_caching()
            self.state.library = library
        return super().compile_extra(func)
