"""Functions of two tensors, and conversions."""

import functools
import math
import operator as python
from collections.abc import Callable
from typing import Any

import numpy as np

from nputwin.dialects.tflite.operators import (
    Input,
    is_micro,
    operator,
    output,
    output_scale,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import may_match, require, require_dtype
from nputwin.lang.tensor import Tensor, as_tensor, cast, widen
from nputwin.library import elementary, fixed_point
from nputwin.library.fixed_point import (
    Multiplier,
    long,
    multiply,
    saturate,
    shift_right,
)


def _same_type(a: Input, b: Input) -> None:
    require(a.dtype is b.dtype, "the operands must have one element type", a=a, b=b)


def _on_one_scale(a: Input, b: Input, headroom: int) -> tuple[Tensor, Tensor, Any]:
    """Both as int32 in steps of the third result, which is twice the larger scale over `2**headroom`."""
    _same_type(a, b)
    common = 2 * np.float64(max(a.scale, b.scale))

    def rescaled(x: Input) -> Tensor:
        factor = np.float64(x.scale) / common
        is_exact = factor == 0.5 and headroom
        return x.centred() << headroom - 1 if is_exact else Multiplier.of(factor).times(x.centred() << headroom)

    first, second = rescaled(a), rescaled(b)
    return first, second, common / np.float64(1 << headroom)


def _add(combine: Callable[[Tensor, Tensor], Tensor], a: Input, b: Input, by_shifts: bool) -> Tensor:
    if not a.declared.is_quantised:
        return combine(a, b)
    powers = [math.log2(scale / output_scale()) for scale in (a.scale, b.scale, np.float32(1))]
    if by_shifts and a.dtype is dtypes.int16 and not is_micro() and all(abs(x - round(x)) < 1e-3 for x in powers):
        require(max(powers[:2]) < 0.5, "with scales that are powers of two, the output's must be the largest")
        return combine(
            *(shift_right(x.centred(), min(-round(power), 30)) for x, power in zip((a, b), powers, strict=False))
        )
    first, second, step = _on_one_scale(a, b, 15 if a.dtype is dtypes.int16 else 20)
    return Multiplier.of(step / np.float64(output_scale())).times(combine(first, second)) + output().zero_point


@operator("ADD", fuses=True)
def add(a: Input, b: Input, *, pot_scale_int16: bool = False) -> Tensor:
    return _add(python.add, a, b, pot_scale_int16)


@operator("SUB", fuses=True)
def subtract(a: Input, b: Input, *, pot_scale_int16: bool = False) -> Tensor:
    return _add(python.sub, a, b, pot_scale_int16)


@operator("ADD_N")
def add_n(*terms: Input) -> Tensor:
    """Only TFLite Micro has it for int8. Its sum starts from the code 0, which counts as one more term."""
    require(terms, "there must be an input")
    if not terms[0].declared.is_quantised:
        return functools.reduce(python.add, terms)
    total = functools.reduce(python.add, (x.centred() << 19 for x in terms)) - (terms[0].declared.zero_point << 19)
    return Multiplier.of(2 * np.float64(terms[0].scale) / 2**20 / output_scale()).times(total) + output().zero_point


@operator("MUL", fuses=True)
def mul(a: Input, b: Input) -> Tensor:
    if not a.declared.is_quantised:
        return a * b
    _same_type(a, b)
    scale = np.float64(a.scale) if is_micro() else a.scale
    return Multiplier.of(scale * b.scale / output_scale()).times(a.centred() * b.centred()) + output().zero_point


@operator("DIV", fuses=True)
def divide(a: Input, b: Input) -> Tensor:
    if not a.declared.is_quantised:
        return a / (b if b.dtype.is_float else fn.checked(b, ~fn.equal(b, 0), "a divisor must not be zero"))
    _same_type(a, b)
    factor, top, bottom = (
        Multiplier.of(a.scale / (b.scale * output_scale())),
        a.centred(dtypes.int64),
        b.centred(dtypes.int64),
    )
    top, bottom = (
        fn.where(bottom < 0, -top, top),
        abs(fn.checked(bottom, ~fn.equal(bottom, 0), "a divisor must not be zero")),
    )
    inverse, shift = fixed_point.reciprocal(bottom, 31)
    headroom = fn.where(fn.equal(top, 0), 31, fixed_point.leading_zeros(fn.where(top < 0, 2 * -top - 1, 2 * top)))
    quotient = multiply(multiply(top << headroom, inverse), int(factor.mantissa))
    count = fn.maximum(shift + headroom - int(factor.exponent), 0)
    # C leaves a shift of an int32 by 32 or more undefined. This is what both interpreters give on x86: 0 / x is 1.
    wrapped = (quotient >> (count & 31)) + cast(quotient >= 0, quotient.dtype)
    return fn.where(count < 32, shift_right(quotient, count & 31), wrapped) + output().zero_point


@operator("SQUARED_DIFFERENCE")
def squared_difference(a: Input, b: Input) -> Tensor:
    if not a.declared.is_quantised:
        return (a - b) * (a - b)
    first, second, step = _on_one_scale(a, b, 0 if a.dtype is dtypes.int16 else 7)
    return Multiplier.of(step * step / output_scale()).times((first - second) * (first - second)) + output().zero_point


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float:
        return fn.floor(a / b)
    b = fn.checked(b, ~fn.equal(b, 0), "a divisor must not be zero")
    return (a - fn.floor_remainder(a, b)) / b


def _power(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float:
        return fn.power(a, b)
    return cast(fn.power(cast(a, dtypes.float64), cast(b, dtypes.float64)), a.dtype, rounding="rint")


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    half_turn = fn.where(y < 0, as_tensor(-math.pi, y.dtype), math.pi)
    angle = fn.where(fn.equal(y, 0), 0, elementary.atan(y / x))
    return fn.where(x < 0, angle + half_turn, angle)


def _binary(name: str, function: Callable[[Tensor, Tensor], Tensor], compares: bool = False) -> None:
    @operator(name)
    def lowering(a: Input, b: Input) -> Tensor:
        if compares and a.declared.is_quantised and a.dtype.bits == 8:
            return function(*(Multiplier.of(x.scale).times(x.centred() << 8) for x in (a, b)))
        return function(a, b)


_function: Any
for _name, _function in {
    "MAXIMUM": fn.maximum, "MINIMUM": fn.minimum, "POW": _power, "FLOOR_DIV": _floor_divide, "ATAN2": _atan2,
    "FLOOR_MOD": fn.floor_remainder, "LOGICAL_AND": python.and_, "LOGICAL_OR": python.or_, "BITWISE_XOR": python.xor,
    "RIGHT_SHIFT": lambda a, b: a >> fn.clip(b, 0, a.dtype.bits - 1),
}.items():  # fmt: skip
    _binary(_name, _function)
for _name, _function in {
    "EQUAL": fn.equal, "NOT_EQUAL": lambda a, b: ~fn.equal(a, b), "LESS": python.lt, "LESS_EQUAL": python.le,
    "GREATER": python.gt, "GREATER_EQUAL": python.ge,
}.items():  # fmt: skip
    _binary(_name, _function, compares=True)


@operator("SELECT_V2")
def select_v2(condition: Input, a: Input, b: Input) -> Tensor:
    return fn.where(condition, a, b)


@operator("SELECT")
def select(condition: Input, a: Input, b: Input) -> Tensor:
    """A vector of conditions chooses along the first axis."""
    return fn.where(fn.unsqueeze(condition, *range(1, a.rank)) if condition.rank == 1 else condition, a, b)


@operator("QUANTIZE")
def quantize(x: Input) -> Tensor:
    out = output()
    if not x.dtype.is_float:
        return Multiplier.of(np.float64(x.scale) / output_scale()).times(x.centred()) + out.zero_point
    require(
        output_scale() and (out.scales.size == 1 or may_match(x.shape, out.shape)),
        "the output must have its shape",
        input=x,
    )
    like = Input(x, out)
    steps = cast(widen(x) / like.along_axis(out.scales), dtypes.int32, rounding="round", quantises=True)
    return (
        long(steps) + like.along_axis(out.zero_points)
        if out.dtype.bits > 16
        else saturate(steps, 24) + like.along_axis(out.zero_points.astype(np.int32))
    )


@operator("DEQUANTIZE")
def dequantize(x: Input) -> Tensor:
    return widen(x.real())


@operator("DENSIFY")
def densify(x: Input) -> Tensor:
    """The reader has done it."""
    return x


@operator("CAST")
def cast_(x: Input) -> Tensor:
    if x.dtype.kind == "complex":
        return real(x)
    return (
        ~fn.equal(x, 0) if output().dtype is dtypes.bool_ and x.dtype is not dtypes.bool_ else cast(x, output().dtype)
    )


def _of_complex(x: Tensor, function: Callable[[Array], Array]) -> Tensor:
    require_dtype([dtypes.complex64], input=x)
    return fn.call(function, [x], [TensorType(dtypes.float32, x.shape)])[0]


@operator("REAL")
def real(x: Input) -> Tensor:
    return _of_complex(x, np.real)


@operator("IMAG")
def imaginary(x: Input) -> Tensor:
    return _of_complex(x, np.imag)


@operator("COMPLEX_ABS")
def complex_abs(x: Input) -> Tensor:
    return _of_complex(x, np.abs)


@operator("RFFT2D")
def rfft2d(x: Input, fft_length: Input) -> Tensor:
    lengths = static.ints_of(fft_length)
    require(
        x.rank >= 2 and len(lengths) == 2 and min(lengths) >= 1,
        "there must be two positive lengths",
        input=x,
        lengths=lengths,
    )
    require_dtype([dtypes.float32], input=x)
    result = TensorType(dtypes.complex64, (*x.shape[:-2], lengths[0], lengths[1] // 2 + 1))
    return fn.call(lambda signal: np.fft.rfft2(signal.astype(np.float64), lengths).astype(np.complex64), [x], [result])[
        0
    ]
