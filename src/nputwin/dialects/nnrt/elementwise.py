"""Operations that work on each element alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nputwin.dialects.nnrt.operations import Parameter, Takes, flag, fuse_type, integer, operation, real
from nputwin.dialects.nnrt.tensors import DATA_TYPES, FLOATS, Declared, dequantise, quantise, reads_of, writes_of
from nputwin.formats import dtypes
from nputwin.graph.dims import may_equal
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import RuleBroken, checked_axis, may_match, require, require_choice, require_dtype
from nputwin.lang.static import scalar_of
from nputwin.lang.tensor import Tensor, apply, as_tensor, cast, constant, round_to, widen
from nputwin.library import activations


def _truth(x: Tensor) -> Tensor:
    return cast(x, dtypes.bool_)


def _square(x: Tensor) -> Tensor:
    return x * x


def _hard_sigmoid(x: Tensor) -> Tensor:
    return fn.clip(x + 3, 0, 6) / 6


def _unary(name: str, number: int, takes: Takes, formula: Callable[[Tensor], Tensor]) -> None:
    operation(name, number, takes)(lambda x: formula(x))


def _binary(name: str, number: int, formula: Callable[[Tensor, Tensor], Tensor], **activation: Any) -> None:
    operation(name, number, "numbers", **activation)(lambda a, b: formula(a, b))


_unary("HSWISH", 17, "floats", lambda x: x * _hard_sigmoid(x))
_unary("SIGMOID", 28, "floats", activations.sigmoid)
_unary("SQRT", 33, "floats", fn.sqrt)
_unary("TANH", 39, "floats", fn.tanh)
_unary("RSQRT", 44, "floats", lambda x: 1 / fn.sqrt(x))
_unary("RELU", 47, "numbers", lambda x: fn.maximum(x, 0))
_unary("RELU6", 48, "numbers", lambda x: fn.clip(x, 0, 6))
_unary("ABS", 58, "numbers", abs)
_unary("ERF", 59, "floats", fn.erf)
_unary("SQUARE", 63, "numbers", _square)
_unary("COS", 79, "floats", fn.cos)
_unary("LOG", 80, "floats", fn.log)
_unary("LOGICAL_NOT", 82, "values", lambda x: ~_truth(x))
_unary("NEG", 84, "numbers", lambda x: -x)
_unary("RECIPROCAL", 85, "floats", lambda x: 1 / x)
_unary("SIN", 86, "floats", fn.sin)
_unary("CEIL", 90, "floats", fn.ceil)
_unary("FLOOR", 93, "floats", fn.floor)
_unary("ROUND", 102, "floats", fn.rint)
_unary("SWISH", 105, "floats", activations.silu)
_unary("HARD_SIGMOID", 107, "floats", _hard_sigmoid)

_binary("ADD", 1, lambda a, b: a + b, activation=fuse_type(1, "ACTIVATIONTYPE", size=None))
_binary("DIV", 11, lambda a, b: a / b, activation=fuse_type(29, "ACTIVATIONTYPE"))
_binary("MUL", 22, lambda a, b: a * b, activation=fuse_type(41))
_binary("SUB", 38, lambda a, b: a - b, activation=fuse_type(59, "ACTIVATIONTYPE"))
_binary("MAXIMUM", 20, fn.maximum)
_binary("MINIMUM", 97, fn.minimum)
_binary("SQUARED_DIFFERENCE", 34, lambda a, b: _square(a - b))
_binary("MOD", 83, lambda a, b: apply("remainder", a, b))
_binary("LESS_EQUAL", 18, lambda a, b: a <= b)
_binary("LESS", 61, lambda a, b: a < b)
_binary("EQUAL", 70, fn.equal)
_binary("GREATER", 71, lambda a, b: a > b)
_binary("NOT_EQUAL", 72, lambda a, b: ~fn.equal(a, b))
_binary("GREATER_EQUAL", 73, lambda a, b: a >= b)
_binary("LOGICAL_AND", 81, lambda a, b: _truth(a) & _truth(b))
_binary("LOGICAL_OR", 89, lambda a, b: _truth(a) | _truth(b))


@operation("ELTWISE", 12, "numbers", mode=Parameter(30, dtypes.int8, choices=range(4)))
def eltwise(a: Tensor, b: Tensor, *, mode: int = 0) -> Tensor:
    """The builder also lets 3 pass, which means "unknown"."""
    require_choice(range(3), mode=mode)
    return apply(("multiply", "add", "maximum")[mode], a, b)


def _scaled(x: Tensor, scale: float, shift: float) -> Tensor:
    x = x if scale == 1 else x * scale
    return x if shift == 0 else x + shift


@operation("POW", 25, "numbers", scale=real(107), shift=real(108))
def power(x: Tensor, y: Tensor, *, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    return fn.power(_scaled(x, scale, shift), cast(y, x.dtype) if x.dtype.is_float else y)


@operation("EXP", 60, "floats", base=real(89), scale=real(90), shift=real(91))
def exp(x: Tensor, *, base: float = -1.0, scale: float = 1.0, shift: float = 0.0) -> Tensor:
    require(base == -1 or base > 0, "base must be positive, or -1 for e", base=base)
    exponent = _scaled(x, scale, shift)
    return fn.exp(exponent) if base == -1 else fn.power(base, exponent)


@operation("GELU", 56, "stored", approximate=flag(113))
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    require_dtype(FLOATS, x=x)  # the header rules out a quantised input
    return round_to(activations.gelu(widen(x), by_tanh=approximate), x.dtype)


@operation("LEAKY_RELU", 74, "floats", negative_slope=real(92))
def leaky_relu(x: Tensor, *, negative_slope: float = 0.0) -> Tensor:
    return fn.where(x < 0, x * negative_slope, x)


@operation("PRELU", 46, "floats")
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    channels = x.shape[-1] if x.rank >= 2 else 1
    fits = weight.rank == 1 and (may_equal(weight.size, 1) or may_equal(weight.size, channels))
    require(fits, "weight must be a vector of one element, or of one for each channel", x=x, weight=weight)
    return fn.where(x < 0, x * (weight if x.rank else weight.reshape()), x)


@operation("CLIP", 76, "numbers", max=real(103), min=real(104))
def clip(x: Tensor, *, max: float = 0.0, min: float = 0.0) -> Tensor:
    require(min <= max, "min must not be above max", min=min, max=max)
    return fn.clip(x, *(cast(as_tensor(bound, dtypes.float32), x.dtype) for bound in (min, max)))


@operation("BIAS_ADD", 5, "numbers")
def bias_add(x: Tensor, bias: Tensor) -> Tensor:
    require(2 <= x.rank <= 5, "x must have 2 to 5 axes", x=x)
    return x + bias.broadcast_to(x.shape)


@operation("SCALE", 26, "numbers", activation=fuse_type(44, "ACTIVATIONTYPE"), axis=integer(45))
def scale_(x: Tensor, scale: Tensor, bias: Tensor, *, axis: int) -> Tensor:
    """The axes of `scale` and `bias` are x's from `axis` on."""
    spare = x.rank - checked_axis(axis, x.rank, x=x)
    require(
        max(scale.rank, bias.rank) <= spare, "scale and bias must fit in x from axis on", x=x, scale=scale, bias=bias
    )
    scale, bias = (v.reshape(*v.shape, *[1] * (spare - v.rank)).broadcast_to(x.shape) for v in (scale, bias))
    return x * scale + bias


@operation("WHERE", 87)
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return fn.where(condition, a, b)


@operation("SELECT", 62)
def select(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Unlike WHERE, a condition of one axis runs along the first."""
    leading = a.shape[: condition.rank] if condition.rank <= 1 else a.shape
    rule = "a and b must have one shape, and the condition must have it too, or its first axis, or no axis"
    require(may_match(a.shape, b.shape) and may_match(condition.shape, leading), rule, condition=condition, a=a, b=b)
    return fn.where(fn.unsqueeze(condition, *range(condition.rank, a.rank)), a, b)


@operation("ASSERT", 78, summarize=integer(106))
def assert_(condition: Tensor, data: Tensor, *, summarize: int = 0) -> Tensor:
    """Written as a look-up that a false condition puts out of range, so that it also fails once exported."""
    holds = _truth(condition)
    index = fn.checked(cast(~holds, dtypes.int64), holds, "the asserted condition is false")
    return fn.gather(constant(np.array([True])), index)


def _names_a_type(inputs: Sequence[Declared], parameters: Mapping[str, Any]) -> None:
    data = inputs[1].data
    is_known = data is not None and data.dtype.kind in "iu" and 0 <= data.flat[0] < len(DATA_TYPES)
    require(is_known, "the second input must already hold a DataType", data=data)


@operation("CAST", 6, "stored", check=_names_a_type)
def cast_(x: Tensor, data_type: Tensor) -> Tensor:
    number = int(scalar_of(data_type))
    if number not in range(len(DATA_TYPES)) or (dtype := DATA_TYPES[number]) is None:
        raise RuleBroken("data_type must name an element type", data_type=number)
    return round_to(x, dtype)


@operation(
    "QUANT_DTYPE_CAST",
    52,
    "stored",
    src_t=integer(72, size=None),
    dst_t=integer(73, size=None),
    axis=integer(126, size=None),
)
def quant_dtype_cast(x: Tensor, *, src_t: int, dst_t: int, axis: int = 0, node: SourceNode) -> Tensor:
    """The types' numbers go to the driver untranslated, so the tensors' declared types decide."""
    (read,), (written,) = reads_of(node), writes_of(node)
    require(x.dtype.is_float or read.quantisation, "an input of integers must have quantisation parameters", x=x)
    y, dtype = dequantise(x, read.quantisation, axis), written.dtype or dtypes.float32
    if dtype.is_float:
        return round_to(y, dtype)
    quantisation = written.quantisation or read.quantisation  # the header puts them on the input in both directions
    if quantisation is None or not dtype.is_integer:
        raise RuleBroken("the output must be of floats, or of integers with quantisation parameters", output=dtype)
    return quantise(y, quantisation, dtype, axis)
