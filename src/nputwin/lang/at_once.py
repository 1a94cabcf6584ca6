"""Letting an eager operator have the heavy part of its work done by the engine."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar

from nputwin.formats.dtypes import Array
from nputwin.ops.core import CORE

ENGINE: ContextVar[Callable[[str, Sequence[Array]], Array]] = ContextVar("engine")


def compute(op: str, *operands: Array) -> Array:
    """The result of a core operator that has no attributes."""
    engine = ENGINE.get(None)
    return CORE[op].reference(*operands) if engine is None else engine(op, operands)


def extents_of(operands: Sequence[Array]) -> dict[str, int]:
    """A symbol's name for each of their axes, in order, so that one plan can serve all shapes."""
    return {f"{position}.{axis}": extent for position, x in enumerate(operands) for axis, extent in enumerate(x.shape)}


def signature_of(op: str, operands: Sequence[Array]) -> str:
    """It names such a plan."""
    return f"{op}({', '.join(f'{x.dtype}/{x.ndim}' for x in operands)})"
