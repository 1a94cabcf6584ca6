"""Elementwise core operators, and those that make a tensor from nothing.

Operands have one shape: broadcasting is a view of its own. Narrow types are only cast, selected and moved.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.formats import casts, dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.floats import Rounding
from nputwin.graph.dims import Shape
from nputwin.graph.types import TensorType
from nputwin.ops.core import define

OPERAND_KINDS: dict[str, tuple[str, ...]] = {}
"""The kinds of element type that each arithmetic operator takes."""

_FLOAT = ("float",)
_INTEGER = ("int", "uint")
_NUMBER = _FLOAT + _INTEGER
_BITS = ("bool", *_INTEGER)


def _like_first(x: TensorType, *others: TensorType, **attributes: object) -> TensorType:
    return x


def _boolean(x: TensorType, y: TensorType) -> TensorType:
    return TensorType(dtypes.bool_, x.shape)


def _retyped(x: TensorType, *, target: DType, **attributes: object) -> TensorType:
    return TensorType(target, x.shape)


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """NumPy's float32 routines differ between machines; rounding a float64 result hides that."""
    return lambda *operands: function(*(x.astype(np.float64) for x in operands)).astype(operands[0].dtype)


def _erf(x: Array) -> Array:
    from scipy.special import erf  # slow to import

    return erf(x)


def _divide(x: Array, y: Array) -> Array:
    """Integers round toward zero, and give 0 for a zero divisor."""
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _extreme(pick: Callable[[Array, Array], Array], zero_sign: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    """NaN wins, and -0 is less than +0."""

    def extreme(x: Array, y: Array) -> Array:
        if x.dtype.kind != "f":
            return pick(x, y)
        zero = np.where(zero_sign(np.signbit(x), np.signbit(y)), -0.0, 0.0).astype(x.dtype)
        return np.where((x == 0) & (y == 0), zero, pick(x, y))

    return extreme


_ARITHMETIC: dict[str, tuple[tuple[str, ...], Callable[..., Array]]] = {
    "add": (_NUMBER, np.add),
    "subtract": (_NUMBER, np.subtract),
    "multiply": (_NUMBER, np.multiply),
    "divide": (_NUMBER, _divide),
    "remainder": (_NUMBER, np.fmod),  # has the sign of the dividend
    "power": (_FLOAT, _in_float64(np.power)),
    "maximum": (_NUMBER, _extreme(np.maximum, np.logical_and)),
    "minimum": (_NUMBER, _extreme(np.minimum, np.logical_or)),
    "negative": (_NUMBER, np.negative),
    "absolute": (_NUMBER, np.absolute),
    "floor": (_FLOAT, np.floor),
    "ceil": (_FLOAT, np.ceil),
    "trunc": (_FLOAT, np.trunc),
    "rint": (_FLOAT, np.rint),
    "sqrt": (_FLOAT, np.sqrt),
    "exp": (_FLOAT, _in_float64(np.exp)),
    "log": (_FLOAT, _in_float64(np.log)),
    "tanh": (_FLOAT, _in_float64(np.tanh)),
    "erf": (_FLOAT, _in_float64(_erf)),
    "sin": (_FLOAT, _in_float64(np.sin)),
    "cos": (_FLOAT, _in_float64(np.cos)),
    "and": (_BITS, np.bitwise_and),
    "or": (_BITS, np.bitwise_or),
    "xor": (_BITS, np.bitwise_xor),
    "not": (_BITS, np.invert),
    "shift_left": (_INTEGER, np.left_shift),  # a count outside the width shifts every bit out
    "shift_right": (_INTEGER, np.right_shift),
}
_COMPARISONS: dict[str, tuple[tuple[str, ...], Callable[..., Array]]] = {
    "equal": ((*_NUMBER, "bool", "string"), np.equal),
    "less": (_NUMBER, np.less),
    "less_equal": (_NUMBER, np.less_equal),
}

for _table, _infer in ((_ARITHMETIC, _like_first), (_COMPARISONS, _boolean)):
    for _name, (_kinds, _reference) in _table.items():
        OPERAND_KINDS[_name] = _kinds
        define(_name, "elementwise", _infer)(_reference)

define("where", "elementwise", lambda condition, x, y: x)(np.where)
define("copy", "elementwise", _like_first)(np.copy)


@define("cast", "elementwise", _retyped)
def cast(
    x: Array, *, source: DType, target: DType, rounding: Rounding | None, saturate: bool, quantises: bool
) -> Array:
    """`quantises` marks a step of a quantiser, which the float64 engine keeps even when the target is a float."""
    return casts.cast(x, source, target, rounding, saturate)


@define("bitcast", "elementwise", _retyped)
def bitcast(x: Array, *, target: DType) -> Array:
    return x.view(target.numpy)


def broken_check(found: int, rule: str, error: type[InvalidInput]) -> InvalidInput:
    return error(f"{rule}; found {found}")


@define("check", "elementwise", _like_first)
def check(x: Array, holds: Array, *, rule: str, error: type[InvalidInput]) -> Array:
    """The integers `x` unchanged, or an error that shows one for which `holds` is false."""
    if not holds.all():
        raise broken_check(x[~holds][0], rule, error)
    return x


@define("literal", "source", lambda *, number, dtype: TensorType(dtype, ()))
def literal(*, number: Any, dtype: DType) -> Array:
    """A number written in a lowering. It is rounded only here, so the float64 engine sees all its digits."""
    exact = np.array(number, None if dtype.is_narrow else dtype.numpy)
    return casts.cast(exact, dtypes.as_dtype(exact.dtype), dtype)


@define("iota", "source", lambda *, length: TensorType(dtypes.int64, (length,)))
def iota(*, length: int) -> Array:
    return np.arange(length, dtype=np.int64)


@define("extents", "source", lambda *, dims: TensorType(dtypes.int64, (len(dims),)))
def extents(*, dims: Shape) -> Array:
    """Symbolic extents as data."""
    return np.array(dims, np.int64)


@define("multiply_high", "elementwise", _like_first)
def multiply_high(x: Array, y: Array) -> Array:
    """The int32 product over 2^31, with ties rounded up. Only the CPU's passes write it."""
    return ((x.astype(np.int64) * y + (1 << 30)) >> 31).astype(np.int32)


define("multiply_short", "elementwise", _like_first)(np.multiply)
"""Of int32 operands that both fit int16. Only the CPU's passes write it."""
