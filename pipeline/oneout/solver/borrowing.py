"""Arrays without reference counts, for compiled loops that make many short calls."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

T = TypeVar("T")


def _keeping_its_type(definition: Any) -> Callable[[T], T]:
    return cast(Any, intrinsic(definition))


@_keeping_its_type
def borrowed(_context: Any, kind: Any) -> Any:
    """An array, or a record of arrays, without its reference counts: only for arguments that a caller holds.

    Counting takes an atomic step for each array at each call, which is half of the time of a small fold.
    """

    def uncounted(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            fields = zip(cast(Any, kind), cgutils.unpack_tuple(builder, value), strict=True)
            return context.make_tuple(
                builder, kind, [uncounted(context, builder, *field) for field in fields]
            )
        if not isinstance(kind, types.Array):
            return value
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = cgutils.get_null_value(array.meminfo.type)
        return array._getvalue()

    return kind(kind), lambda context, builder, _, arguments: uncounted(context, builder, kind, arguments[0])
