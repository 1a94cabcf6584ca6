"""Functions of one tensor, and softmax."""

import functools
import math
import operator as python
from collections.abc import Callable

import numpy as np

from nputwin.dialects.tflite import tables
from nputwin.dialects.tflite.operators import (
    RANGES,
    Input,
    code_range,
    is_micro,
    operator,
    output,
    output_scale,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.lang import functions as fn
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor, as_tensor, cast, widen
from nputwin.library import activations, elementary, fixed_point, pooling
from nputwin.library.fixed_point import (
    Multiplier,
    long,
    look_up,
    multiply,
    saturate,
    shift_left,
    shift_right,
    tabulate,
)


def _real(name: str, of_floats: Callable[[Tensor], Tensor], of_reals: tables.RealFunction | None = None) -> None:
    @operator(name)
    def function(x: Input) -> Tensor:
        if of_reals is not None and x.declared.is_quantised:
            return tables.sampled(x, of_reals)
        require(not x.declared.is_quantised, "the input must not be quantised", input=x)
        return of_floats(widen(x))


_real("EXP", fn.exp, np.exp)
_real("LOG", fn.log, np.log)
_real("SIN", fn.sin)
_real("COS", fn.cos)
_real("FLOOR", fn.floor)
_real("CEIL", fn.ceil)
_real("ROUND", fn.rint)
_real("SQUARE", lambda x: x * x)
_real("NEG", python.neg)
_real("LOGICAL_NOT", python.invert)
_real("SIGN", lambda x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype))
_real("ELU", lambda x: fn.where(x < 0, elementary.expm1(x), x), lambda x: np.where(x < 0, np.expm1(x), x))


@operator("SQRT")
def sqrt(x: Input) -> Tensor:
    if not x.declared.is_quantised:
        return fn.sqrt(x)
    return cast(fn.sqrt(x.real()) / float(output_scale()), dtypes.int32, rounding="trunc") + output().zero_point


@operator("GELU")
def gelu(x: Input, *, approximate: bool = False) -> Tensor:
    if not x.declared.is_quantised:
        return activations.gelu(widen(x), approximate)
    return tables.sampled(x, lambda reals: tabulate(lambda y: activations.gelu(y, approximate), reals))


@operator("ABS")
def absolute(x: Input) -> Tensor:
    return (
        Multiplier.of(x.scale / output_scale()).times(abs(x.centred())) + output().zero_point
        if x.declared.is_quantised
        else abs(x)
    )


@operator("RSQRT")
def rsqrt(x: Input) -> Tensor:
    if not x.declared.is_quantised:
        return 1 / fn.sqrt(x)
    if x.dtype.bits == 16 and not is_micro():
        largest = float(output_scale()) * 32767
        return tables.sampled(x, lambda reals: np.where(reals <= 0, largest, reals**-0.5))
    factor, out = Multiplier.of(1 / np.float64(np.sqrt(x.scale) * output_scale())), output()

    def codes(value: Tensor) -> Tensor:
        mantissa, exponent = fixed_point.inverse_sqrt(value)
        inverse = fixed_point.scaled(as_tensor(1, dtypes.int64), mantissa, exponent + 20)
        y = fixed_point.scaled(inverse, int(factor.mantissa), as_tensor(int(factor.exponent) - 20, dtypes.int64))
        return fn.where(fn.equal(value, 0), out.dtype.limits[1], y + out.zero_point)

    return tables.mapped(x, codes)


def _relu(name: str, least: float, greatest: float) -> None:
    @operator(name)
    def function(x: Input) -> Tensor:
        if not x.declared.is_quantised:
            return fn.maximum(x, int(least)) if greatest == math.inf else fn.clip(x, int(least), int(greatest))
        if name == "RELU6" and is_micro():  # which does not rescale
            return fn.clip(x, *code_range(x.declared, least, greatest))
        codes = Multiplier.of(x.scale / output_scale()).times(x.centred()) + output().zero_point
        return fn.clip(codes, *code_range(output(), least, greatest))


for _name, _range in (RANGES | {"RELU_0_TO_1": (0, 1)}).items():
    if _name != "NONE":
        _relu(_name, *_range)


@operator("LEAKY_RELU")
def leaky_relu(x: Input, *, alpha: float = 0.0) -> Tensor:
    if not x.declared.is_quantised:
        return fn.where(x > 0, x, x * alpha)
    value, scale = x.centred(), np.float64(output_scale())
    leaked = Multiplier.of(abs(np.float64(x.scale) * alpha / scale)).times(value)
    return (
        fn.where(value >= 0, Multiplier.of(x.scale / scale).times(value), -leaked if alpha < 0 else leaked)
        + output().zero_point
    )


@operator("PRELU")
def prelu(x: Input, alpha: Input) -> Tensor:
    if not x.declared.is_quantised:
        return fn.where(x >= 0, x, x * alpha)
    value, scale = x.centred(), np.float64(x.scale) if is_micro() else x.scale
    leaked = Multiplier.of(scale * alpha.scale / output_scale()).times(value * alpha.centred())
    return fn.where(value >= 0, Multiplier.of(scale / output_scale()).times(value), leaked) + output().zero_point


@operator("HARD_SWISH")
def hard_swish(x: Input) -> Tensor:
    if not x.declared.is_quantised:
        return x * fn.clip(x + 3, 0, 6) / 6
    require(x.dtype.bits == 8, "quantised values must have 8 bits", input=x)
    fine, zero_point = x.scale / 128, output().zero_point
    (to_output, lowered), (to_gate, raised) = (
        (min((int(factor.mantissa) + (1 << 15)) >> 16, 0x7FFF), int(factor.exponent))
        for factor in (Multiplier.of(fine / output_scale()), Multiplier.of(fine / np.float32(3 / 32768)))
    )
    require(lowered <= 0, "the input's scale must be below 128 times the output's")

    def codes(value: Tensor) -> Tensor:
        gate = multiply(shift_left(value * 128, max(raised - 1, 0), 16), to_gate, 16)
        gate = shift_left(gate, 1, 16) if raised > 0 else shift_right(gate, -raised)
        return (
            shift_right(((gate + (1 << 15)) >> 1) * multiply(value * 128, to_output, 16) / (1 << 15), -lowered)
            + zero_point
        )

    return tables.mapped(x, codes)


def _sigmoid(x: Input, is_tanh: bool) -> Tensor:
    if x.dtype is dtypes.int16:
        power = math.log2(x.scale)
        if abs(power - round(power)) < 1e-3 and 0 <= round(power) + 12 <= is_tanh:
            return look_up(tables.sigmoid16(3 << round(power) + 12, 0, is_tanh), x)
        step, shift = min(float(x.scale) * 4096 * 3, 2.0**31 - 1), 0
        while step <= 32767 / 2 and shift <= 30:
            step, shift = 2 * step, shift + 1
        return look_up(tables.sigmoid16(int(step), shift, is_tanh), x)
    if not is_micro():
        return tables.sampled(x, np.tanh if is_tanh else lambda reals: 1 / (1 + np.exp(-reals)))
    factor = Multiplier.of(np.float64(x.scale) * 2**27)
    radius = math.floor(15 * 2.0 ** (27 - int(factor.exponent)))

    def codes(value: Tensor) -> Tensor:
        real = long(factor.times(value))
        y = (
            shift_right(fixed_point.tanh(real, 4), 24)
            if is_tanh
            else shift_right(fixed_point.logistic(real, 4), 23) - 128
        )
        return fn.where(value <= -radius, -128, fn.where(value >= radius, 127, y))

    return tables.mapped(x, codes)


@operator("LOGISTIC")
def logistic(x: Input) -> Tensor:
    return _sigmoid(x, is_tanh=False) if x.declared.is_quantised else activations.sigmoid(widen(x))


@operator("TANH")
def tanh(x: Input) -> Tensor:
    return _sigmoid(x, is_tanh=True) if x.declared.is_quantised else fn.tanh(x)


def _exponentials(x: Input, beta: float) -> tuple[Tensor, Tensor, Array, Multiplier]:
    """How far each code is below its row's top; each row's sum, with 12 integer bits; and a table by those gaps."""
    require(x.dtype.bits == 8, "quantised values must have 8 bits", input=x)
    factor = Multiplier.of(min(beta * float(x.scale) * 2**26, 2**31 - 1))
    reach = min(math.floor(31 * 2.0 ** (26 - int(factor.exponent))), 255)
    table = tabulate(lambda gap: fixed_point.exp_of_negative(long(factor.times(-gap)), 5), np.arange(reach + 1))
    table, wide = np.pad(table, (0, 255 - reach)), cast(x, dtypes.int32)
    gaps = cast(fn.reduce_max(wide, -1, keepdims=True) - wide, dtypes.uint8)
    total = fn.reduce_sum(look_up(((table + 2048) >> 12).astype(np.int32), gaps), -1, keepdims=True)
    return gaps, long(total), table.astype(np.int32), factor


@functools.cache
def _softmax16_tables() -> tuple[Array, Array]:
    step = np.float32(1) / 65535
    exponentials = tables.interpolated(np.exp, np.float32(10) / 65535, 32767, 2 * step, 0)
    return exponentials, tables.interpolated(lambda x: 1 / (1 + x).astype(np.float32), step, -32768, 2 * step, 0)


def _softmax16(x: Input, beta: float) -> Tensor:
    (exponentials, reciprocals), wide = _softmax16_tables(), cast(x, dtypes.int32)
    gaps = Multiplier.of(float(x.scale) * beta / (10 / 65535)).times(wide - fn.reduce_max(wide, -1, keepdims=True))
    terms = long(look_up(exponentials, cast(saturate(gaps + 32767, 16), dtypes.int16)))
    zeros = fixed_point.leading_zeros(total := fn.reduce_sum(terms, -1, keepdims=True))
    fraction = saturate((((total << (zeros - 1)) + (1 << 13)) >> 14) - (3 << 15), 16)
    return shift_right(terms * long(look_up(reciprocals, cast(fraction, dtypes.int16))), 31 - zeros)


@operator("SOFTMAX")
def softmax(x: Input, *, beta: float = 0.0) -> Tensor:
    if not x.declared.is_quantised:
        return activations.softmax(widen(x) if beta == 1 else widen(x) * beta, -1)
    if x.dtype is dtypes.int16:
        return _softmax16(x, beta)
    require(output_scale() and output().dtype.bits <= 16, "the output must have 8 or 16 bits")
    (gaps, total, table, _), dtype = _exponentials(x, beta), output().dtype
    inverse, shift = fixed_point.reciprocal(total, 12)
    return shift_right(multiply(long(look_up(table, gaps)), inverse), shift + 31 - dtype.bits) + dtype.limits[0]


@operator("LOG_SOFTMAX")
def log_softmax(x: Input) -> Tensor:
    if not x.declared.is_quantised:
        return activations.log_softmax(widen(x), -1)
    (gaps, total, _, factor), (least, greatest) = _exponentials(x, 1), x.dtype.limits
    logarithm, differences = fixed_point.log_from_one(total, 12, 5), -long(gaps)
    back = Multiplier.of(2.0 ** (31 - int(factor.exponent)) / max(int(factor.mantissa), 1))
    cutoff = fn.maximum(long(back.times(logarithm - 2**31)), -math.floor(31 * 2.0 ** (26 - int(factor.exponent))) - 1)
    return fn.where(
        differences > cutoff, shift_right(long(factor.times(differences)) - logarithm, 22) + greatest, least
    )


@operator("L2_NORMALIZATION", fuses=True)
def l2_normalization(x: Input) -> Tensor:
    if not x.declared.is_quantised:
        return x / fn.maximum(fn.sqrt(fn.reduce_sum(x * x, -1, keepdims=True)), 1e-6)
    value = x.centred(dtypes.int64)
    mantissa, exponent = fixed_point.inverse_sqrt(fn.reduce_sum(value * value, -1, keepdims=True))
    if x.dtype is dtypes.uint8:
        return fixed_point.scaled(128 * value, mantissa, exponent) + 128
    return fixed_point.scaled(value, mantissa, exponent + 7)


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(x: Input, *, radius: int, bias: float, alpha: float, beta: float) -> Tensor:
    require(
        x.rank == 4 and radius >= 0,
        "the input must have rank 4, and radius must not be negative",
        input=x,
        radius=radius,
    )
    sums = pooling.pool("add", (x * x).reshape(-1, x.shape[3], 1), [2 * radius + 1], [1], [1], [(radius, radius)])
    return x * fn.power(bias + alpha * sums.reshape(*x.shape), -beta)
