"""Quantisation for every dialect: zero points, rounding, fixed-point rescaling, sub-byte packing and block scales.

Rewrite rules and integer kernels look for the forms that these functions write, so a dialect that spells a zero
point in its own way loses them.
"""

import functools
import operator

import numpy as np

from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.formats.floats import Rounding
from nputwin.graph.dims import ceil_div, may_equal
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_match, require
from nputwin.lang.composites import BODIES, composite
from nputwin.lang.tensor import Operand, Tensor, cast, constant, widen
from nputwin.ops.core import is_stored


def centred(q: Tensor, zero_point: Tensor | int | None, wide: DType | None = None) -> Tensor:
    """`q - zero_point`. By default it is exact, and integers of at most eight bits give int16, as kernels take them."""
    wide = wide or (dtypes.float32 if q.dtype.is_float else dtypes.int16 if q.dtype.bits <= 8 else dtypes.int32)
    if isinstance(zero_point, Tensor):
        return cast(q, wide) - cast(zero_point, wide)
    return cast(q, wide) - zero_point if zero_point else cast(q, wide)


def dequantised(q: Tensor, scale: Tensor, zero_point: Tensor | int | None) -> Tensor:
    factor = widen(scale)
    return cast(centred(q, zero_point), factor.dtype) * factor


def quantised(steps: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """The codes for a wide float that is already divided by its scale. It is rounded to even, and then offset."""
    if dtype.is_integer:
        steps = fn.rint(steps)
    if zero_point is not None:
        offset = cast(zero_point, steps.dtype)
        # Adding a zero would lose the sign of a float's zero.
        steps = steps + offset if dtype.is_integer else fn.where(fn.equal(offset, 0), steps, steps + offset)
    return cast(steps, dtype, saturate=saturate and dtype.is_float, quantises=True)


def is_single(parameter: Tensor) -> bool:
    """Whether a scale or a zero point serves a whole tensor. Exporters write it as a scalar or as a vector of one."""
    return parameter.rank <= 1 and may_equal(parameter.size, 1)


def single(parameter: Tensor, name: str) -> Tensor:
    require(is_single(parameter), f"{name} must have one element", **{name: parameter})
    return parameter.reshape()


def lined_up(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int, block_size: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The three in shapes that broadcast. Whole blocks are an axis of their own, so x may come back reshaped."""
    if zero_point is not None:
        fits = may_match(scale.shape, zero_point.shape) or (is_single(scale) and is_single(zero_point))
        require(fits, "the scale and the zero point must have one shape", scale=scale, zero_point=zero_point)
    require(block_size >= 0, "block_size cannot be negative", block_size=block_size)
    parameters = [scale] if zero_point is None else [scale, zero_point]
    if not scale.rank or (not block_size and is_single(scale)):
        parameters = [parameter.reshape() for parameter in parameters]
    elif not block_size:
        axis = checked_axis(axis, x.rank, x=x)
        fits = may_match(scale.shape, (x.shape[axis],))
        require(fits, "the scale must have one element, or one for each place on the axis", x=x, scale=scale, axis=axis)
        parameters = [fn.unsqueeze(parameter, *range(1, x.rank - axis)) for parameter in parameters]
    else:
        axis = checked_axis(axis, x.rank, x=x)
        before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        blocks, rule = ceil_div(extent, block_size), "the scale must have the shape of x, with an element for a block"
        require(may_match(scale.shape, (*before, blocks, *after)), rule, x=x, scale=scale, block_size=block_size)
        if may_equal(blocks * block_size, extent):
            x = x.reshape(*before, blocks, block_size, *after)
            parameters = [fn.unsqueeze(parameter, axis + 1) for parameter in parameters]
        else:
            parameters = [fn.take(parameter, fn.arange(extent) / block_size, axis) for parameter in parameters]
    return x, parameters[0], None if zero_point is None else parameters[1]


def saturated(steps: Tensor, dtype: DType, rounding: Rounding) -> Tensor:
    """The codes for a wide float that already has its zero point added, by any rule for rounding."""
    return cast(steps, dtype, rounding=rounding, saturate=True, quantises=True)


def requantised(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero_point: Tensor) -> Tensor:
    """The codes for `sums * scale`."""
    steps = cast(sums, scale.dtype) * (scale / widen(single(y_scale, "y_scale")))
    return quantised(steps, single(y_zero_point, "y_zero_point"), y_zero_point.dtype)


def channel_operand(numbers: Array) -> Operand:
    """Channels that all have one value need not load it."""
    return int(numbers.flat[0]) if numbers.min() == numbers.max() else constant(numbers)


def rescale(x: Tensor, multipliers: Array, shifts: Array, double_round: bool = False) -> Tensor:
    """`x * multiplier / 2**shift` in int64, with ties rounded up. The parameters broadcast to x.

    With `double_round` it is rounded after 31 bits of the shift too, as gemmlowp and TOSA's DOUBLE_ROUND do.
    """
    shifts = shifts.astype(np.int64)
    is_twice = double_round and shifts.min() > 31 and shifts.max() < 63
    if x.dtype is dtypes.int32 and (is_twice or (shifts == 31).all()):  # then all but the product fits 32 bits
        factors = cast(constant(multipliers.astype(np.int32)), dtypes.int64)
        high = cast((cast(x, dtypes.int64) * factors + (1 << 30)) >> 31, dtypes.int32)
        if not is_twice:
            return cast(high, dtypes.int64)
        halves = (high + (high >> 31)) >> channel_operand((shifts - 32).astype(np.int32))
        return cast((halves + 1) >> 1, dtypes.int64)
    half = 1 << (shifts - 1)
    product = cast(x, dtypes.int64) * cast(constant(multipliers), dtypes.int64)
    if double_round and shifts.max() > 31:
        nudge = np.where(shifts > 31, 1 << 30, 0)
        rounded = product + fn.where(x < 0, *(constant(np.asarray(half + sign * nudge)) for sign in (-1, 1)))
    else:
        rounded = product + channel_operand(half)
    return rounded >> channel_operand(shifts)


def unpack_fields(packed: Tensor, bits: int) -> Tensor:
    """The fields of each integer along the last axis, lowest first, in 8 bits. They are signed if the integers are."""
    is_weights = packed.rank > 1 and is_stored(packed.value)  # others may hold a shape, which is read while lowering
    return (bit_fields if is_weights else BODIES["bit_fields"])(packed, bits=bits)


def _unpacked(packed: TensorType, *, bits: int) -> TensorType:
    shape = (*packed.shape[:-1], packed.shape[-1] * (packed.dtype.bits // bits))
    return TensorType(dtypes.int8 if packed.dtype.kind == "int" else dtypes.uint8, shape)


@composite(_unpacked)
def bit_fields(packed: Tensor, *, bits: int) -> Tensor:
    count, is_signed = packed.dtype.bits // bits, packed.dtype.kind == "int"
    shifts = cast(fn.arange(count) * bits, packed.dtype)
    if is_signed:
        fields = (packed[..., None] << (packed.dtype.bits - bits - shifts)) >> (packed.dtype.bits - bits)
    else:
        fields = (packed[..., None] >> shifts) & ((1 << bits) - 1)
    return cast(fields, dtypes.int8 if is_signed else dtypes.uint8).reshape(
        *packed.shape[:-1], packed.shape[-1] * count
    )


def pack_fields(codes: Tensor, bits: int, carrier: DType) -> Tensor:
    """The reverse of `unpack_fields`, for integers of any type."""
    count, width = carrier.bits // bits, codes.shape[-1]
    require(may_equal(width % count, 0), f"for int{bits}, the last extent must be a multiple of {count}", y=codes)
    fields = cast(codes, carrier).reshape(*codes.shape[:-1], width // count, count) & ((1 << bits) - 1)
    return functools.reduce(operator.or_, (fields[..., place] << bits * place for place in range(count)))
