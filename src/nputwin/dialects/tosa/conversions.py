"""CAST and RESCALE."""

import numpy as np

from nputwin.dialects.tosa.rules import (
    current_node,
    expect,
    expect_each,
    expect_to_fit,
    operator,
    output_dtype,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import require, require_choice
from nputwin.lang.tensor import Tensor, cast
from nputwin.library import quantise


@operator("CAST")
def convert(input: Tensor, *, input_unsigned: bool) -> Tensor:
    if input_unsigned:
        require(current_node().is_draft, "input_unsigned belongs to the draft of TOSA 1.1, but the file is marked 1.0")
        require(input.dtype.is_integer, "input_unsigned needs an integer input", input=input)
        input = cast(input, dtypes.unsigned_like(input.dtype))
    target = output_dtype()
    if target is dtypes.bool_:
        return ~fn.equal(input, 0)
    return cast(input, target, rounding="rint" if input.dtype.is_float and target.is_integer else None)


def _zero_point(x: Tensor, name: str, dtype: DType) -> int:
    number = int(static.array_of(x).astype(dtype.numpy).item())
    if dtype.bits > 8:
        require_choice((0, 32768) if dtype is dtypes.uint16 else (0,), **{name: number})
    return number


@operator("RESCALE")
def rescale(
    input: Tensor,
    multiplier: Tensor,
    shift: Tensor,
    input_zp: Tensor,
    output_zp: Tensor,
    *,
    scale32: bool,
    rounding_mode: str,
    per_channel: bool,
    input_unsigned: bool,
    output_unsigned: bool,
) -> Tensor:
    """INEXACT_ROUND allows a range of results, and SINGLE_ROUND's is always among them."""
    source, target = input.dtype, output_dtype()
    require_choice(("SINGLE_ROUND", "INEXACT_ROUND", "DOUBLE_ROUND"), rounding_mode=rounding_mode)
    require(scale32 or rounding_mode != "DOUBLE_ROUND", "DOUBLE_ROUND needs scale32", scale32=scale32)
    require(not scale32 or source is not dtypes.int64, "INT48 cannot be rescaled with scale32", input=input)
    bits = 32 if scale32 else 16
    require(multiplier.dtype.bits == bits, f"multiplier must be INT{bits}", multiplier=multiplier, scale32=scale32)
    require(not (input_unsigned and output_unsigned), "only one of the input and the output may be unsigned")
    if input_unsigned or output_unsigned:
        rule = "an unsigned input or output needs both to have 8 or 16 bits"
        require(max(source.bits, target.bits) <= 16, rule, input=input, output=current_node().output_types[0].element)
    require(input.rank or not per_channel, "per_channel needs an input of rank 1 or more", input=input)
    channels = int(input.shape[-1]) if per_channel else 1
    rule = f"multiplier and shift must have the shape [{channels}]"
    require(int(multiplier.size) == int(shift.size) == channels, rule, multiplier=multiplier, shift=shift)

    source = dtypes.unsigned_like(source) if input_unsigned else source
    target = dtypes.unsigned_like(target) if output_unsigned else target
    subtracted, added = _zero_point(input_zp, "input_zp", source), _zero_point(output_zp, "output_zp", target)
    multipliers, shifts = (static.array_of(x).reshape([channels] * per_channel) for x in (multiplier, shift))
    expect(multipliers.min() >= 0, "a multiplier must not be negative", multiplier=int(multipliers.min()))
    for extreme in (int(shifts.min()), int(shifts.max())):
        expect(2 <= extreme <= 62, "a shift must be from 2 to 62", shift=extreme)

    x = cast(cast(input, source), dtypes.int64 if source is dtypes.int64 else dtypes.int32)
    x = x - subtracted if subtracted else x
    least, greatest = (limit - subtracted for limit in source.limits)
    if scale32 and max(-least, greatest + 1) > 1 << (int(shifts.min()) - 1):
        last = np.asarray((1 << (np.minimum(shifts, 32).astype(np.int64) - 1)) - 1, np.int32)
        holds = (x >= quantise.channel_operand(np.asarray(~last))) & (x <= quantise.channel_operand(last))
        x = expect_each(x, holds, "a value less input_zp must be at least -2^(shift - 1) and below 2^(shift - 1)")
    scaled = quantise.rescale(x, multipliers, shifts, rounding_mode == "DOUBLE_ROUND")
    if not scale32:
        scaled = expect_to_fit(scaled, 32, "the scaled value")
        return fn.clip(expect_to_fit(scaled + added, 32, "the scaled value plus output_zp"), *target.limits)
    narrow = cast(scaled, dtypes.int32)  # the limit on values keeps this within 2^30
    return narrow if target is dtypes.int32 else fn.clip(narrow + added, *target.limits)
