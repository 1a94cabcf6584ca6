"""Arithmetic, comparisons, logic and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from nputwin.dialects.onnx import strings
from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.formats.floats import Rounding
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice
from nputwin.lang.static import constant_of
from nputwin.lang.tensor import Tensor, apply, cast, round_to, widen
from nputwin.library import activations, elementary


def unary(op_type: str, formula: Callable[[Tensor], Tensor], since: int = 1) -> None:
    """Define an operator of one input and no attributes, by its formula on the wide type."""

    def lowering(x: Tensor) -> Tensor:
        y = formula(widen(x))
        return y if y.dtype is dtypes.bool_ else round_to(y, x.dtype)

    dialect.operator(op_type, since=since)(lowering)


def _binary(op_type: str, formula: Callable[[Tensor, Tensor], Tensor]) -> None:
    def lowering(a: Tensor, b: Tensor) -> Tensor:
        y = formula(a, b)
        return round_to(y, y.dtype)

    dialect.operator(op_type)(lowering)


def _variadic(op_type: str, core: str) -> None:
    def lowering(*inputs: Tensor) -> Tensor:
        return round_to(functools.reduce(functools.partial(apply, core), map(widen, inputs)), inputs[0].dtype)

    dialect.operator(op_type)(lowering)


def _divisor(b: Tensor) -> Tensor:
    return fn.checked(b, ~fn.equal(b, 0), "an integer divisor must not be zero") if b.dtype.is_integer else b


for _op_type, _core in {
    "Abs": "absolute", "Neg": "negative", "Floor": "floor", "Ceil": "ceil", "Round": "rint", "Sqrt": "sqrt",
    "Exp": "exp", "Log": "log", "Tanh": "tanh", "Sin": "sin", "Cos": "cos", "Not": "not", "BitwiseNot": "not",
}.items():  # fmt: skip
    unary(_op_type, functools.partial(apply, _core))
unary("Erf", lambda x: fn.erf(x if x.dtype.is_float else cast(x, dtypes.float32)))
unary("Reciprocal", lambda x: 1 / x)
unary("IsNaN", fn.is_nan)
unary("Log1p", activations.log1p)
for _op_type in ("Expm1", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"):
    unary(_op_type, getattr(elementary, _op_type.lower()))
unary("Sign", lambda x: fn.where(x > 0, 1, x if x.dtype.kind == "uint" else fn.where(x < 0, -1, x)))

for _op_type, _core in {
    "Add": "add", "Sub": "subtract", "Mul": "multiply", "Equal": "equal", "Less": "less", "LessOrEqual": "less_equal",
    "And": "and", "Or": "or", "Xor": "xor", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
}.items():  # fmt: skip
    _binary(_op_type, functools.partial(apply, _core))
_binary("Div", lambda a, b: a / _divisor(b))
_binary("Greater", lambda a, b: a > b)
_binary("GreaterOrEqual", lambda a, b: a >= b)

_variadic("Sum", "add")
_variadic("Max", "maximum")
_variadic("Min", "minimum")


@dialect.operator("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return round_to(
        functools.reduce(functools.partial(apply, "add"), map(widen, inputs)) / len(inputs), inputs[0].dtype
    )


@dialect.operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: bool = True, detect_positive: bool = True) -> Tensor:
    wide = widen(x)
    return (fn.equal(wide, -math.inf) & detect_negative) | (fn.equal(wide, math.inf) & detect_positive)


@dialect.operator("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    require_choice(("LEFT", "RIGHT"), direction=direction)
    return x << y if direction == "LEFT" else x >> y


@dialect.operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: bool = False) -> Tensor:
    if fmod:
        return apply("remainder", a, _divisor(b))
    rest = fn.floor_remainder(a, _divisor(b))
    return fn.where(b < 0, -abs(rest), abs(rest)) if a.dtype.is_float else rest  # a zero too has the divisor's sign


@dialect.operator("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    exponent = constant_of(y)
    if exponent is not None and exponent.size == 1 and y.rank <= x.rank and exponent.item() in (2, 3):
        wide = widen(x)
        return round_to(wide * wide if exponent.item() == 2 else wide * wide * wide, x.dtype)
    if x.dtype.is_integer and y.dtype.is_integer:
        return _integer_power(x, cast(y, dtypes.int64, saturate=True))
    carrier = widen(x).dtype if x.dtype.is_float else dtypes.float64
    return round_to(fn.power(cast(x, carrier), cast(y, carrier)), x.dtype)


def _integer_power(x: Tensor, y: Tensor) -> Tensor:
    """Exact where float64 is not. An exponent past 63 overflows unless x is 0, 1 or -1, which only its parity moves."""
    count = fn.where((y > 63) | (y < 0), 62 + (y & 1), y)
    result, square = fn.full((), 1, x.dtype), x
    for bit in range(6):
        result, square = fn.where(fn.equal(count & (1 << bit), 0), result, result * square), square * square
    return fn.where((y < 0) & (abs(x) > 1), 0, result)


@dialect.operator("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return fn.where(condition, x, y)


@dialect.operator("Clip", since=11)
def clip(x: Tensor, least: Tensor | None = None, greatest: Tensor | None = None) -> Tensor:
    x = x if least is None else fn.maximum(x, least)
    return x if greatest is None else fn.minimum(x, greatest)


_LARGEST = float(np.finfo(np.float32).max)


@dialect.operator("Clip", since=6)
def clip_by_attributes(x: Tensor, *, min: float = -_LARGEST, max: float = _LARGEST) -> Tensor:
    return fn.clip(x, min, max)


@dialect.operator("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@dialect.operator("Cast", since=6)
def cast_to(x: Tensor, *, to: int, saturate: bool = True, round_mode: str = "up", node: SourceNode) -> Tensor:
    return _cast_at(node.version, x, dtype_of(to), saturate, round_mode)


@dialect.operator("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: bool = True, round_mode: str = "up", node: SourceNode) -> Tensor:
    return _cast_at(node.version, x, like.dtype, saturate, round_mode)


@dialect.operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    require(
        dtype.bits == x.dtype.bits and dtype is not dtypes.string, "to must be a type as wide as x's", x=x, to=dtype
    )
    y = fn.bitcast(x, dtypes.uint8 if dtype is dtypes.bool_ else dtype)
    return cast(y, dtype)  # any byte but 0 is true


def _cast_at(version: int, x: Tensor, dtype: DType, saturate: bool, round_mode: str) -> Tensor:
    if x.dtype is dtype:
        return x
    require("complex" not in (x.dtype.kind, dtype.kind), "complex numbers cannot be cast", x=x, to=dtype)
    if dtype is dtypes.string:
        return strings.from_numbers(x)
    if x.dtype is dtypes.string:
        x = strings.to_numbers(x, dtype if dtype.is_integer else dtypes.float64)
    if version < 24 and dtype in (dtypes.float8_e4m3fnuz, dtypes.float8_e5m2fnuz) and x.dtype.is_float:
        x = fn.where(is_inf(x), math.nan, widen(x))  # infinities did not saturate yet
    return convert(x, dtype, saturate, round_mode)


def convert(x: Tensor, dtype: DType, saturate: bool, round_mode: str) -> Tensor:
    """`saturate` concerns floats of at most eight bits, and `round_mode` E8M0 alone."""
    if dtype in dtypes.FLOATS:
        return round_to(x, dtype)
    modes: dict[str, Rounding] = {"up": "ceil", "down": "trunc", "nearest": "round"}
    require_choice(modes, round_mode=round_mode)
    if dtype.is_integer and dtype.is_narrow and x.dtype.is_float:
        x, (least, greatest) = cast(x, dtypes.int32), dtype.limits
        x = fn.where((x >= least) & (x <= greatest), x, 0)  # undefined in the standard's text, and 0 in its tests
    rounding = modes[round_mode] if dtype is dtypes.float8_e8m0fnu else None
    return cast(x, dtype, rounding=rounding, saturate=saturate and dtype.is_float)
