"""Quantisers with a scale for each block or each rotated token, and the packing of int4 weights."""

from nputwin.dialects.ascend.common import CANN_DTYPES, FLOATS, dialect, require_rank, require_shape
from nputwin.dialects.ascend.quant.parameters import dynamic_scale, largest_finite, pack_nibbles, quantise
from nputwin.dialects.ascend.quant.quantisers import FP8_CODES, dynamic_mx_quant
from nputwin.formats import dtypes
from nputwin.graph.dims import ceil_div
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import spatial
from nputwin.library.quantise import pack_fields


@dialect.operator("ConvertWeightToINT4Pack")
def pack_int4(weight: Tensor) -> Tensor:
    """Pack each eight int32 of the last axis, which are from -8 to 7, into one, with the first in the lowest bits.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_convert_weight_to_int4pack.py
    Refused: FP4 held in float32.
    """
    require_dtype([dtypes.int32], weight=weight)
    require(weight.rank >= 2, "weight must have at least two axes", weight=weight)
    return pack_fields(
        fn.checked(weight, (weight >= -8) & (weight <= 7), "a weight must be from -8 to 7"), 4, dtypes.int32
    )


@dialect.operator("DynamicBlockQuant", outputs=("y", "scale"))
def dynamic_block_quant(
    x: Tensor, *, min_scale: float = 0.0, dst_type: int = 2, row_block_size: int = 1, col_block_size: int = 128
) -> tuple[Tensor, Tensor]:
    """`NPUDynamicQuant` for each block of rows and columns. A scale is at least `min_scale`.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_dynamic_block_quant.py
    """
    require_dtype(FLOATS, x=x)
    require_choice((2, *FP8_CODES), dst_type=dst_type)
    require(x.rank >= 2 and min(row_block_size, col_block_size) >= 1, "x needs two axes, and a block an element", x=x)
    *batch, height, width = x.shape
    rows, columns, dtype = ceil_div(height, row_block_size), ceil_div(width, col_block_size), CANN_DTYPES[dst_type]
    padding = [*[(0, 0)] * len(batch), (0, rows * row_block_size - height), (0, columns * col_block_size - width)]
    blocks = spatial.pad(abs(widen(x)), padding).reshape(*batch, rows, row_block_size, columns, col_block_size)
    scale = fn.maximum(fn.reduce_max(blocks, (-3, -1)) / float(largest_finite(dtype)), min_scale)
    each = fn.take(fn.take(scale, fn.arange(height) / row_block_size, -2), fn.arange(width) / col_block_size, -1)
    return quantise(widen(x) / fn.where(fn.equal(each, 0), 1, each), dtype, "rint"), cast(scale, dtypes.float32)


@dialect.operator("FlatQuant", outputs=("y", "scale"))
def flat_quant(
    x: Tensor, kronecker_p1: Tensor, kronecker_p2: Tensor, *, clip_ratio: float = 1.0, dst_dtype: int = 3
) -> tuple[Tensor, Tensor]:
    """`p1 @ x[k] @ p2` for each token k, as packed int4 with `scale = max|y| * clip_ratio / 7`, or as MXFP4.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_kronecker_quant.py
    Inferred: `clip_ratio` shrinks the range, and each product is rounded to x's type.
    """
    require_dtype(FLOATS, x=x, kronecker_p1=kronecker_p1, kronecker_p2=kronecker_p2)
    require_choice((3, 29, 40), dst_dtype=dst_dtype)
    require_rank(3, "[K, M, N]", x=x)
    require(0 < clip_ratio <= 1, "clip_ratio must be above 0 and at most 1", clip_ratio=clip_ratio)
    tokens, rows, columns = x.shape
    require_shape((rows, rows), "the shape [M, M]", kronecker_p1=kronecker_p1)
    require_shape((columns, columns), "the shape [N, N]", kronecker_p2=kronecker_p2)
    right = widen(round_to(fn.matmul(widen(x), widen(kronecker_p2)), x.dtype))
    y = round_to(fn.matmul(widen(kronecker_p1), right), x.dtype).reshape(tokens, rows * columns)
    if dst_dtype == 40:
        return dynamic_mx_quant(y)
    steps, scale = dynamic_scale(widen(y), dtypes.int4)
    codes = quantise(steps / clip_ratio, dtypes.int4, "rint").reshape(*x.shape)
    return pack_nibbles(codes), cast(scale[:, 0] * clip_ratio, dtypes.float32)
