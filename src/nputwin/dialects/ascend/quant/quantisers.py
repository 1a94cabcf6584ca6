"""Static, dynamic and block quantisation, and the way back."""

import math
from typing import cast as as_type
from typing import get_args

from nputwin.dialects.ascend.common import CANN_DTYPES, FLOATS, as_float, dialect, plus, require_rank, require_shape
from nputwin.dialects.ascend.quant.parameters import (
    CUMULATIVE,
    PACKED_FLAG,
    PACKED_OFFSET_SHIFT,
    along,
    integer_type,
    largest_finite,
    pack_nibbles,
    per_row,
    quantise,
    quantise_rows,
    row_groups,
    unpack_nibbles,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.formats.floats import Rounding
from nputwin.graph.dims import Dim, ceil_div, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, broadcast_shape, cast, round_to, widen
from nputwin.library import spatial

FP8_CODES = (35, 36)
_MANTISSA_BITS = 23
_NAN_EXPONENT = 255


def _smoothed(x: Tensor, smooth_scales: Tensor | None, group_index: Tensor | None) -> Tensor:
    require_dtype(FLOATS, x=x, smooth_scales=smooth_scales)
    require(x.rank >= 2, "x must have at least two axes", x=x)
    if smooth_scales is None:
        require(group_index is None, "group_index needs smooth_scales", group_index=group_index)
        return widen(x)
    groups = None if group_index is None else row_groups(group_index, x.shape[:-1], CUMULATIVE, whole=True)
    return widen(x) * per_row("smooth_scales", smooth_scales, x.shape[-1], groups)


@dialect.operator("NPUDynamicQuant", outputs=("y", "scale"))
def dynamic_quant(
    x: Tensor, smooth_scales: Tensor | None = None, group_index: Tensor | None = None, *, dst_type: int = 2
) -> tuple[Tensor, Tensor]:
    """Quantise each row of `x * smooth_scales` to int8, with `scale = max|row| / 127`.

    `group_index` holds cumulative row ends, and picks a row of `smooth_scales`. A `dst_type` of 3 or 29 is int4, eight
    to an int32. For FP8 (35, 36), the format's largest value takes the place of 127.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_dynamic_quant.md
    Inferred: a row of zeros gives zero codes and the scale 0.
    """
    dtype = CANN_DTYPES[dst_type] if dst_type in FP8_CODES else integer_type(dst_type)
    return quantise_rows(_smoothed(x, smooth_scales, group_index), dtype)


@dialect.operator("NPUDynamicQuantV2", outputs=("y", "scale", "offset"))
def dynamic_quant_asymmetric(
    x: Tensor, smooth_scales: Tensor | None = None, group_index: Tensor | None = None, *, dst_type: int = 2
) -> tuple[Tensor, ...]:
    """As `NPUDynamicQuant`, but `y = row / scale + offset`.

    For int8, `scale = (max - min) / 255` and `offset = 127 - max / scale`.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_dynamic_quant_asymmetric.py
    Inferred: a row of equal values gives zeros in all three outputs.
    """
    rows, dtype = _smoothed(x, smooth_scales, group_index), integer_type(dst_type)
    least, greatest = dtype.limits
    top = fn.reduce_max(rows, -1, keepdims=True)
    scale = (top - fn.reduce_min(rows, -1, keepdims=True)) / (greatest - least)
    offset = fn.where(fn.equal(scale, 0), 0, greatest - top / scale)
    y = quantise(fn.where(fn.equal(scale, 0), 0, rows / scale + offset), dtype, "rint")
    return pack_nibbles(y), *(fn.squeeze(cast(part, dtypes.float32), -1) for part in (scale, offset))


@dialect.operator("NPUQuantize")
def quantize(
    x: Tensor, scales: Tensor, zero_points: Tensor | None = None, *, dtype: int, axis: int = 1, div_mode: bool = True
) -> Tensor:
    """`x / scales + zero_points` along `axis`, rounded to int8 (2), int32 (3), uint8 (4) or int4 packed in int32 (29).

    Without `div_mode` it multiplies, and any axis above -2 means the last.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_quantize.md
    """
    require_dtype(FLOATS, x=x, scales=scales)
    require_dtype((dtypes.int8, dtypes.uint8, dtypes.int32, *FLOATS), zero_points=zero_points)
    require_choice((2, 3, 4, 29), dtype=dtype)
    require(div_mode or axis >= -2, "without div_mode, axis must be at least -2", axis=axis)
    axis = checked_axis(axis if div_mode or axis == -2 else -1, x.rank, x=x)
    steps = widen(along("scales", scales, x, axis))
    shift = None if zero_points is None else along("zero_points", zero_points, x, axis)
    return pack_nibbles(
        quantise(plus(widen(x) / steps if div_mode else widen(x) * steps, shift), CANN_DTYPES[dtype], "rint")
    )


@dialect.operator("NPUAntiQuant")
def anti_quant(
    x: Tensor, scale: Tensor, offset: Tensor | None = None, *, dst_dtype: int = 1, src_dtype: int | None = None
) -> Tensor:
    """`(x + offset) * scale` along the last axis, in float16 (1) or bfloat16 (27). An int32 x holds eight int4 each.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_anti_quant.md
    """
    require_dtype((dtypes.int8, dtypes.int4, dtypes.int32), x=x)
    require_dtype(FLOATS, scale=scale, offset=offset)
    require_choice((1, 27), dst_dtype=dst_dtype)
    fits = src_dtype in (None, 2 if x.dtype is dtypes.int8 else 29)
    require(fits, "src_dtype must be int8 (2) for an int8 x, and int4 (29) for a packed one", x=x, src_dtype=src_dtype)
    require(x.rank >= 1, "x must have at least one axis", x=x)
    values = as_float(unpack_nibbles(x))
    shifted = plus(values, None if offset is None else along("offset", offset, values))
    return round_to(shifted * widen(along("scale", scale, values)), CANN_DTYPES[dst_dtype])


@dialect.operator("NPUGroupQuant")
def group_quant(
    x: Tensor, scale: Tensor, group_index: Tensor, offset: Tensor | None = None, *, dst_type: int = 2
) -> Tensor:
    """`x * scale[group] + offset`, rounded to int8 (2) or int4 packed in int32 (29).

    `group_index` holds cumulative row ends.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_group_quant.md
    Refused: uint8 (4), which the exporter can write and upstream does not define.
    """
    require_choice((2, 29), dst_type=dst_type)
    require_dtype(FLOATS, x=x, scale=scale, offset=offset)
    require_rank(2, "[S, H]", x=x)
    require(offset is None or may_equal(offset.size, 1), "offset must have one element", offset=offset)
    groups = row_groups(group_index, x.shape[:1], CUMULATIVE, whole=True)
    require_shape((groups.number, x.shape[1]), "the shape [G, H]", scale=scale)
    y = plus(widen(x) * per_row("scale", scale, x.shape[1], groups), None if offset is None else offset.reshape())
    return pack_nibbles(quantise(y, integer_type(dst_type), "rint"))


@dialect.operator("TransQuantParam", "NPUTransQuantParam")
def trans_quant_param(scale: Tensor, offset: Tensor | None = None, *, round_mode: int = 0) -> Tensor:
    """Pack into int64 the top 19 bits of each scale, the offset as nine bits from bit 37, and a set bit 46.

    The scale is cut if `round_mode` is 0, and rounded half to even if it is 1.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_trans_quant_param.md
    """
    require_dtype([dtypes.float32], scale=scale, offset=offset)
    require_choice((0, 1), round_mode=round_mode)
    bits = cast(fn.bitcast(scale, dtypes.uint32), dtypes.int64)
    if round_mode:
        bits = bits + 0xFFF + ((bits >> 13) & 1)
    packed = (bits & 0xFFFFE000) | PACKED_FLAG
    if offset is None:
        return packed
    broadcast_shape(scale.shape, offset.shape, scale=scale, offset=offset)
    return packed | ((quantise(fn.clip(offset, -256, 255), dtypes.int64, "rint") & 0x1FF) << PACKED_OFFSET_SHIFT)


@dialect.operator("DynamicMxQuant", "NPUDynamicMxQuant", outputs=("y", "mxscale"))
def dynamic_mx_quant(
    x: Tensor, *, axis: int = -1, round_mode: str = "rint", dst_type: int = 40, block_size: int = 32, scale_alg: int = 0
) -> tuple[Tensor, Tensor]:
    """Quantise to FP8 (35, 36) or FP4 (40, 41), with a power of two as the scale of each block along `axis`.

    `mxscale` is E8M0, with pairs of blocks on a new last axis. A block with an infinity or NaN gives zeros and a NaN
    scale.

    Source: hicann/ops-nn: quant/dynamic_mx_quant/tests/assets/golden.py
    Refused: `scale_alg` 1 for FP4, and any `scale_alg` above 1.
    """
    require_dtype(FLOATS, x=x)
    require_choice((35, 36, 40, 41), dst_type=dst_type)
    require_choice(get_args(Rounding), round_mode=round_mode)
    dtype = CANN_DTYPES[dst_type]
    fits = scale_alg == 0 or (scale_alg == 1 and dtype.bits == 8)
    require(fits, "scale_alg must be 0, or 1 for FP8", scale_alg=scale_alg, dst_type=dtype)
    require(block_size >= 1, "block_size must be at least 1", block_size=block_size)
    axis = checked_axis(axis, x.rank, x=x)
    rows = fn.move_axis(x, axis, -1)
    *leading, length = rows.shape
    count = ceil_div(length, block_size)

    def padded(part: Tensor, extent: Dim) -> Tensor:
        return spatial.pad(part, [*[(0, 0)] * len(leading), (0, extent - part.shape[-1])])

    is_whole = may_equal(count * block_size, length)  # then nothing is copied to pad or to cut
    blocks = (rows if is_whole else padded(rows, count * block_size)).reshape(*leading, count, block_size)
    blocks = cast(blocks, dtypes.float32)
    exponents = _shared_exponents(fn.reduce_max(abs(blocks), -1, keepdims=True), dtype, scale_alg)
    scaled = blocks / cast(fn.bitcast(exponents, dtypes.float8_e8m0fnu), dtypes.float32)
    scaled = fn.where(fn.equal(exponents, _NAN_EXPONENT), 0, scaled)
    y = cast(scaled, dtype, rounding=as_type(Rounding, round_mode), saturate=True, quantises=True)
    y = y.reshape(*rows.shape) if is_whole else fn.narrow(y.reshape(*leading, count * block_size), -1, 0, length)
    pairs = ceil_div(count, 2)
    scales = padded(fn.squeeze(exponents, -1), 2 * pairs).reshape(*leading, pairs, 2)
    return fn.move_axis(y, -1, axis), fn.bitcast(fn.move_axis(scales, -2, axis), dtypes.float8_e8m0fnu)


def _shared_exponents(largest: Tensor, dtype: DType, scale_alg: int) -> Tensor:
    """The E8M0 code of each block, as uint8. It has float32's bias, so it is read from a float32's bits."""
    limit = largest_finite(dtype)
    bits = fn.bitcast(largest / limit if scale_alg else largest, dtypes.int32)
    if scale_alg:
        # Rounding up carries into the exponent. Code 0 stands for 2**-127, which is a subnormal float32.
        codes = fn.where(bits <= 1 << _MANTISSA_BITS - 1, 0, (bits + ((1 << _MANTISSA_BITS) - 1)) >> _MANTISSA_BITS)
    else:
        codes = fn.maximum((bits >> _MANTISSA_BITS) - math.floor(math.log2(limit)), 0)
    return cast(fn.where(largest < math.inf, codes, _NAN_EXPONENT), dtypes.uint8)
