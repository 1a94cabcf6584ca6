"""The table of writers, one for each core operator, and how values are held while they are written."""

from collections.abc import Callable
from typing import Any

from nputwin.export.builder import Builder, Wire
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType

Writer = Callable[..., Wire]
"""Takes the builder, the core node and its operands, then the node's attributes by name."""

WRITERS: dict[str, Writer] = {}


def writes(*names: str) -> Callable[[Writer], Writer]:
    def register(writer: Writer) -> Writer:
        WRITERS.update(dict.fromkeys(names, writer))
        return writer

    return register


def carrier(dtype: DType) -> DType:
    """The type that holds these values inside a lowering. Runtimes can do little with a narrow type but cast it."""
    return dtype if not dtype.is_narrow else dtypes.float32 if dtype.is_float else dtypes.int8


def carried(op: Builder, x: Wire) -> Wire:
    return op.cast(x, carrier(x.dtype))._replace(narrow=x) if x.dtype.is_narrow else x


def widely(op: Builder, x: Wire) -> Wire:
    """x as a type that runtimes have kernels for. uint64 wraps, so its order is lost."""
    if x.dtype.is_integer or x.dtype is dtypes.bool_:
        return op.cast(x, dtypes.int32 if x.dtype.bits < 32 or x.dtype is dtypes.int32 else dtypes.int64)
    return x


def select(op: Builder, condition: Wire, x: Wire | Any, y: Wire | Any) -> Wire:
    """`Where` for any type. One of x and y may be a number."""
    dtype = (x if isinstance(x, Wire) else y).dtype
    choices = [widely(op, z if isinstance(z, Wire) else op.constant(z, dtype)) for z in (x, y)]
    return op.cast(op("Where", condition, *choices), dtype)
