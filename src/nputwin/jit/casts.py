"""Conversion between element types as vector code, with the meaning of `formats.casts.cast`.

Narrow floats are converted with integer code: LLVM's own conversions call runtime routines that may not exist.
"""

import math

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.formats.floats import FloatFormat, HiFloat8, Minifloat, Rounding
from nputwin.jit.maths import float_layout, power_of_two, rint
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, at_least, at_most, call, convert, llvm_type, select, vector_type


def cast(x: Vector, dtype: DType, target: Target, rounding: Rounding | None = None, saturate: bool = False) -> Vector:
    if x.dtype is dtype and not saturate:
        return x
    x = _widen(x, target)
    if dtype.format is not None:
        if not x.dtype.is_float:
            x = x.to(dtypes.float32 if x.dtype.bits <= 16 else dtypes.float64)
        return _narrow_float(x, dtype, dtype.format, target, rounding or dtype.format.nearest, saturate)
    if not dtype.is_integer or x.dtype is dtypes.bool_:
        result = x.to(dtypes.uint8 if dtype.is_narrow else dtype)
    elif x.dtype is dtypes.float32 and rounding == "rint" and dtype.bits <= 16:
        result = _to_small_integer(x, dtype)
    elif x.dtype.is_float:
        result = _to_integer(_round(x, rounding or "trunc"), dtype)
    else:
        least, greatest = max(x.dtype.limits[0], dtype.limits[0]), min(x.dtype.limits[1], dtype.limits[1])
        result = at_most(at_least(x, least), greatest) if saturate else x
    if dtype.is_narrow:
        return (result.to(dtypes.uint8) & ((1 << dtype.bits) - 1)).bitcast(dtype)
    return result.to(dtype)


def _round(x: Vector, rounding: Rounding) -> Vector:
    if rounding == "round":
        whole = call("trunc", x)
        return select(abs(x - whole) >= 0.5, whole + call("copysign", 1, x), whole)
    return call(rounding, x)


def _to_integer(whole: Vector, dtype: DType) -> Vector:
    least, greatest = dtype.limits
    held = at_least(select(whole.equals(whole), whole, 0), least)
    if dtype.bits <= 16:
        return at_most(held, greatest).to(dtypes.int32)
    too_large = held >= float(greatest + 1)
    return select(too_large, greatest, select(too_large, 0, held).to(dtype))


def _to_small_integer(x: Vector, dtype: DType) -> Vector:
    """Adding the shifter rounds, and leaves the integer in the low bits, where the last clamp becomes a packing."""
    (least, greatest), shifter = dtype.limits, x.filled(1.5 * 2**23)
    held = at_least(select(x.equals(x), x, 0), least)
    return at_most(at_least((held + shifter).bitcast(dtypes.int32) - shifter.bitcast(dtypes.int32), least), greatest)


def _widen(x: Vector, target: Target) -> Vector:
    """A narrow float as float32, and a narrow integer as int8."""
    dtype, layout = x.dtype, x.dtype.format
    if not dtype.is_narrow:
        return x
    if layout is None:
        spare = 8 - dtype.bits
        return ((x.bitcast(dtypes.int8 if dtype.kind == "int" else dtypes.uint8) << spare) >> spare).to(dtypes.int8)
    if dtype is dtypes.float16 and target.converts_float16:
        half = convert(x.builder, "bitcast", x.ir, vector_type("half", x.lanes))
        return x.like(convert(x.builder, "fpext", half, llvm_type(dtypes.float32, x.lanes)), dtypes.float32)
    code = x.bitcast(dtypes.unsigned_like(dtype)).to(dtypes.int32)
    if dtype is dtypes.bfloat16:
        return (code << 16).bitcast(dtypes.float32)
    if not layout.sign_bit:
        powers = select(code.equals(0), 2.0**-127, (code << 23).bitcast(dtypes.float32))
        return select(code.equals(layout.nan_code), math.nan, powers)
    rest = code & (layout.sign_bit - 1)
    size = _decode_minifloat(rest, layout) if isinstance(layout, Minifloat) else _decode_hifloat8(rest)
    if layout.infinity_code is not None:
        size = select(rest.equals(layout.infinity_code), math.inf, size)
    if layout.nan_code == layout.sign_bit:
        size = select(code.equals(layout.nan_code), math.nan, size)
    elif layout.nan_code is not None:
        size = select(rest > (layout.infinity_code or layout.nan_code - 1), math.nan, size)
    return select((code & layout.sign_bit).equals(0), size, -size)


def _decode_minifloat(code: Vector, layout: Minifloat) -> Vector:
    normal = ((code << (23 - layout.mantissa_bits)) + ((127 - layout.bias) << 23)).bitcast(dtypes.float32)
    subnormal = code.to(dtypes.float32) * 2.0 ** (1 - layout.bias - layout.mantissa_bits)
    return select(code < (1 << layout.mantissa_bits), subnormal, normal)


def _decode_hifloat8(code: Vector) -> Vector:
    size = select(code.equals(0), 0, power_of_two(code - HiFloat8.SUBNORMAL_BIAS, dtypes.float32))
    for prefix, exponent_bits, mantissa_bits in HiFloat8.FIELDS:
        field, hidden = (code >> mantissa_bits) & ((1 << exponent_bits) - 1), (1 << exponent_bits) // 2
        exponent = select(field < hidden, field + hidden, -field)
        bits = ((exponent + 127) << 23) | ((code & ((1 << mantissa_bits) - 1)) << (23 - mantissa_bits))
        size = select(code >= prefix << (exponent_bits + mantissa_bits), bits.bitcast(dtypes.float32), size)
    return size


def _narrow_float(
    x: Vector, dtype: DType, layout: FloatFormat, target: Target, rounding: Rounding, saturate: bool
) -> Vector:
    if x.dtype is dtypes.float32 and rounding == "rint" and dtype.bits == 16:
        held = at_most(at_least(x, -layout.largest), layout.largest) if saturate else x
        if dtype is dtypes.bfloat16:
            bits = held.bitcast(dtypes.uint32)
            code = select(x.equals(x), (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, layout.nan_code or 0)
            return code.to(dtypes.uint16).bitcast(dtype)
        if target.converts_float16:
            return x.like(convert(x.builder, "fptrunc", held.ir, vector_type("half", x.lanes))).bitcast(dtype)
    is_usual = x.dtype is dtypes.float32 and rounding == "rint" and dtype.bits <= 8 and layout.has_negative_zero
    if is_usual and isinstance(layout, Minifloat):
        return _nearest_minifloat(x, layout, saturate).to(dtypes.uint8).bitcast(dtype)
    if dtype is dtypes.bfloat16 or not layout.sign_bit:  # their range is float32's, which leaves no room to scale
        x = x.to(dtypes.float64)
    integer, _, _ = float_layout(x.dtype)
    negative = x.bitcast(integer) < 0
    size = at_most(select(x.equals(x), abs(x), 0), layout.beyond)

    def rounded(scaled: Vector) -> Vector:
        """Round a magnitude as its sign asks."""
        if rounding in ("floor", "ceil"):
            return abs(call(rounding, select(negative, -scaled, scaled)))
        return rint(scaled) if rounding == "rint" else _round(scaled, rounding)

    if isinstance(layout, HiFloat8):
        exponent = _exponent(size, 1 - layout.SUBNORMAL_BIAS)
        reach, precision = abs(exponent), exponent.filled(0)
        for _, exponent_bits, mantissa_bits in reversed(layout.FIELDS):
            precision = select(reach < (1 << exponent_bits), mantissa_bits, precision)
        step = power_of_two(exponent - precision, x.dtype)
        size = rounded(size / step) * step
        code, overflows = _encode_hifloat8(size.to(dtypes.float32)), size > layout.largest
    else:
        mantissa, least = (layout.mantissa_bits, 1 - layout.bias) if isinstance(layout, Minifloat) else (0, -127)
        exponent = _exponent(size, least)
        # The significand holds the hidden bit, so a subnormal or a carry gives the right code by plain addition.
        significand = rounded(size * power_of_two(mantissa - exponent, x.dtype)).to(dtypes.int32)
        code = ((exponent - least).to(dtypes.int32) << mantissa) + significand
        code = code if layout.sign_bit else at_least(code - 1, 0)
        overflows = code > int(layout.ladder[-1])
    code = select(overflows, layout.overflow_code(saturate), code)
    signed = negative if layout.has_negative_zero else negative & code.differs(0)
    code = select(x.equals(x), select(signed, code | layout.sign_bit, code), layout.nan_code or 0)
    return code.to(dtypes.unsigned_like(dtype)).bitcast(dtype)


def _nearest_minifloat(x: Vector, layout: Minifloat, saturate: bool) -> Vector:
    """Adding a power of two whose last bit is the format's step leaves the significand in the low bits."""
    dropped, size = 23 - layout.mantissa_bits, abs(x)
    size = at_most(size, layout.largest if layout.overflow_code(saturate) == layout.ladder[-1] else layout.beyond)
    least = (128 - layout.bias) << 23
    power = at_least(size.bitcast(dtypes.int32) & 0x7F800000, least)
    shifter = power + (dropped << 23)
    code = ((power - least) >> dropped) + ((size + shifter.bitcast(x.dtype)).bitcast(dtypes.int32) - shifter)
    if layout.overflow_code(saturate) != layout.ladder[-1]:
        code = select(code > int(layout.ladder[-1]), layout.overflow_code(saturate), code)
    return select(x.equals(x), code | ((x.bitcast(dtypes.int32) >> 31) & layout.sign_bit), layout.nan_code or 0)


def _exponent(size: Vector, least: int) -> Vector:
    integer, mantissa_bits, bias = float_layout(size.dtype)
    return at_least((size.bitcast(integer) >> mantissa_bits) - bias, least)


def _encode_hifloat8(size: Vector) -> Vector:
    """The code of a magnitude that the format holds exactly."""
    exponent = _exponent(size, -HiFloat8.SUBNORMAL_BIAS)
    code, reach = exponent + HiFloat8.SUBNORMAL_BIAS, abs(exponent)
    for prefix, exponent_bits, mantissa_bits in reversed(HiFloat8.FIELDS):
        field = select(exponent > 0, exponent - (1 << exponent_bits) // 2, reach)
        mantissa = (size.bitcast(dtypes.int32) >> (23 - mantissa_bits)) & ((1 << mantissa_bits) - 1)
        whole = ((field + (prefix << exponent_bits)) << mantissa_bits) | mantissa
        code = select(reach < (1 << exponent_bits), whole, code)
    return code
