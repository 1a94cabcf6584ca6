"""Matrix products with quantised weights or activations."""

from collections.abc import Sequence

from nputwin.dialects.ascend.common import (
    CANN_DTYPES,
    FLOATS,
    as_float,
    dialect,
    plus,
    require_absent,
    require_rank,
    require_shape,
)
from nputwin.dialects.ascend.quant.float_operands import as_stated, block_values, is_mx, is_narrow_float, mx_values
from nputwin.dialects.ascend.quant.parameters import (
    PACKED_OFFSET_SHIFT,
    PACKED_SCALES,
    along,
    quantise,
    unpack_nibbles,
    unpack_scale,
    unpack_weights,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.dims import ceil_div, may_equal, product
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_broadcast_to, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen

INTEGER_OPERANDS = (dtypes.int8, dtypes.int4, dtypes.int32)
"""An int32 operand holds eight int4 along its last axis, or along K if it is a transposed weight."""
FLOAT_RESULTS = (0, 1, 27)


def real_weights(weight: Tensor, scale: Tensor, offset: Tensor | None, group_size: int) -> Tensor:
    """`(weight + offset) * scale` for weights `[..., K, N]`. The parameters are `[..., groups of rows, N]`."""
    *batch, depth, width = weight.shape
    if group_size and isinstance(depth, int) and depth % group_size == 0:
        scale, offset = scale[..., None, :], None if offset is None else offset[..., None, :]
        blocks = real_weights(weight.reshape(*batch, depth // group_size, group_size, width), scale, offset, 0)
        return blocks.reshape(*weight.shape)
    if group_size:
        group = fn.arange(weight.shape[-2]) / group_size
        scale, offset = fn.take(scale, group, -2), None if offset is None else fn.take(offset, group, -2)
    return plus(as_float(weight), offset) * widen(scale)


def _antiquantised(x: Tensor, weight: Tensor, scale: Tensor, offset: Tensor | None, group_size: int) -> Tensor:
    require_dtype(INTEGER_OPERANDS, weight=weight)
    require_dtype(FLOATS, antiquant_scale=scale, antiquant_offset=offset)
    require_rank(2, "[K, N]", weight=weight)
    require(group_size >= 0, "antiquant_group_size must not be negative", antiquant_group_size=group_size)
    require_shape(scale.shape, "antiquant_scale's shape", antiquant_offset=offset)
    require(x.rank >= 1, "x must have at least one axis", x=x)
    weight = unpack_weights(weight, x.shape[-1])
    if group_size:
        shape = (ceil_div(weight.shape[0], group_size), weight.shape[1])
        require_shape(shape, "the shape [ceil(K / antiquant_group_size), N]", antiquant_scale=scale)
    else:
        scale = along("antiquant_scale", scale, weight)
        offset = None if offset is None else offset.reshape(*scale.shape)
    return real_weights(weight, scale, offset, group_size)


def _float_bias(bias: Tensor | None, y: Tensor) -> Tensor | None:
    require_dtype(FLOATS, bias=bias)
    return None if bias is None else along("bias", bias, y)


def requantised(
    sums: Tensor, scale: Tensor, offset: Tensor | None, token_scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    """The wide floats for int32 sums. An int32 bias is added first and a float bias last. All broadcast to the sums."""
    if bias is not None and bias.dtype is dtypes.int32:
        sums, bias = sums + bias, None
    y = as_float(sums) * unpack_scale(scale)
    y = y if token_scale is None else y * widen(token_scale)
    if scale.dtype in PACKED_SCALES:
        packed = (cast(scale, dtypes.int64) << 64 - 9 - PACKED_OFFSET_SHIFT) >> 64 - 9
        if offset is not None:
            packed = fn.checked(packed, fn.equal(packed, 0), "an offset may be packed in the scale or given, not both")
        y = plus(y, packed)
    return plus(y, offset, bias)


def float_product(
    x1: Tensor, x2: Tensor, token_scale: Tensor | None, scale: Tensor, group_sizes: Sequence[int] = ()
) -> Tensor:
    """The wide floats for FP8 or FP4 operands."""
    require(is_narrow_float(x2), "with an FP8 or FP4 x1, x2 must be one too", x1=x1, x2=x2)
    require(is_mx(scale) == is_mx(token_scale), "both scales must be E8M0, or neither", scale=scale, other=token_scale)
    if token_scale is not None and is_mx(scale):
        return fn.matmul(mx_values("x1's scale", x1, token_scale, -1), mx_values("scale", x2, scale, -2))
    require_dtype(FLOATS, pertoken_scale=token_scale)
    require_dtype((*FLOATS, *PACKED_SCALES), scale=scale)
    if token_scale is not None and any(group_sizes):
        require(len(group_sizes) == 3, "group_sizes must be [M, N, K]", group_sizes=group_sizes)
        rows, columns, depth = group_sizes
        a = block_values("pertoken_scale", x1, token_scale, (rows, depth))
        return fn.matmul(a, block_values("scale", x2, scale, (depth, columns)))
    y = fn.matmul(widen(x1), widen(x2))
    y = y * unpack_scale(along("scale", scale, y))
    return y if token_scale is None else y * widen(along("pertoken_scale", token_scale, y, -2))


def stored(y: Tensor, dtype: DType) -> Tensor:
    return round_to(y, dtype) if dtype.is_float else quantise(y, dtype, "rint")


@dialect.operator("NPUWeightQuantBatchMatmulV2", "WeightQuantBatchMatmulV2")
def weight_quant_batch_matmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    antiquant_group_size: int = 0,
    dtype: int = -1,
    inner_precise: int = 0,
) -> Tensor:
    """`x @ ((weight + antiquant_offset) * antiquant_scale) + bias`, for weights of int8 or of int4 packed in int32.

    With `quant_scale` the result is the int8 of `y * quant_scale + quant_offset`; else it has x's type, whatever
    `dtype` says.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_weight_quant_batchmatmul.md
    """
    require_dtype(FLOATS, x=x, quant_offset=quant_offset)
    require_dtype((*FLOATS, *PACKED_SCALES), quant_scale=quant_scale)
    y = fn.matmul(widen(x), _antiquantised(x, weight, antiquant_scale, antiquant_offset, antiquant_group_size))
    y = plus(y, _float_bias(bias, y))
    if quant_scale is None:
        require_absent("needs quant_scale", quant_offset=quant_offset)
        return round_to(y, x.dtype)
    offset = None if quant_offset is None else along("quant_offset", quant_offset, y)
    return stored(requantised(y, along("quant_scale", quant_scale, y), offset, None, None), dtypes.int8)


@dialect.operator("QuantBatchMatmul", "NPUQuantBatchMatmul")
def quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    bias: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    *,
    dtype: int = 2,
    x1_dtype: int | None = None,
    x2_dtype: int | None = None,
    scale_dtype: int | None = None,
    pertoken_scale_dtype: int | None = None,
    group_sizes: Sequence[int] = (),
) -> Tensor:
    """`(x1 @ x2 + bias) * scale * pertoken_scale + offset`, exact up to the scaling; a float bias is added last.

    The operands are int8, or int4 packed in int32. `dtype` is int8 (2), float16 (1), bfloat16 (27) or int32 (3).
    They may also be FP8 or FP4 with a float result. Then both scales may be E8M0, for each 32 terms, or floats for the
    blocks of `group_sizes` `[M, N, K]`. The other `_dtype` attributes say what a tensor of bytes holds.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_quant_matmul.md
    Inferred: an int32 result is not scaled. A float32 scale keeps all its bits, where the device may keep 19.
    Refused: scales for groups of integers.
    """
    require(x1.rank >= 2 and x2.rank >= 2, "x1 and x2 must have at least two axes", x1=x1, x2=x2)
    if is_narrow_float(x1 := as_stated(x1, x1_dtype)):
        require_absent("is only for integers", offset=offset)
        require_choice(FLOAT_RESULTS, dtype=dtype)
        token_scale = None if pertoken_scale is None else as_stated(pertoken_scale, pertoken_scale_dtype)
        y = float_product(
            x1, as_stated(x2, x2_dtype, x1.shape[-1]), token_scale, as_stated(scale, scale_dtype), group_sizes
        )
        return round_to(plus(y, _float_bias(bias, y)), CANN_DTYPES[dtype])
    require(not any(group_sizes), "group_sizes is only for FP8 and FP4", group_sizes=group_sizes)
    require_dtype(INTEGER_OPERANDS, x1=x1, x2=x2)
    require_dtype((*FLOATS, *PACKED_SCALES), scale=scale)
    require_dtype(FLOATS, offset=offset, pertoken_scale=pertoken_scale)
    require_dtype((dtypes.int32, *FLOATS), bias=bias)
    require_choice((1, 2, 3, 27), dtype=dtype)
    x1 = unpack_nibbles(x1)
    sums = fn.integer_matmul(x1, unpack_weights(x2, x1.shape[-1]))
    require(bias is None or may_broadcast_to(bias.shape, sums.shape), "bias must broadcast to y", bias=bias, y=sums)
    require_shape(sums.shape[-2:-1], "an entry for each row of x1", pertoken_scale=pertoken_scale)
    scale = along("scale", scale, sums)
    if dtype == 3:
        require_absent("is not for an int32 result", offset=offset, pertoken_scale=pertoken_scale)
        require_dtype([dtypes.int32], bias=bias)
        return sums if bias is None else sums + bias
    offset = None if offset is None else along("offset", offset, sums)
    token_scale = None if pertoken_scale is None else pertoken_scale[:, None]
    return stored(requantised(sums, scale, offset, token_scale, bias), CANN_DTYPES[dtype])


@dialect.operator("NPUMmAllReduceBase")
def mm_all_reduce(
    x1: Tensor,
    x2: Tensor,
    bias: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    x3: Tensor | None = None,
    dequant_scale: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    comm_quant_scale_1: Tensor | None = None,
    comm_quant_scale_2: Tensor | None = None,
    *,
    hcom: str = "",
    reduce_op: str = "sum",
    antiquant_group_size: int = 0,
    comm_turn: int = 0,
) -> Tensor:
    """`x1 @ x2 + bias + x3` in a world of one device, with x2 dequantised as in `NPUWeightQuantBatchMatmulV2`.

    For an int8 x1 it is `(x1 @ x2 + bias) * dequant_scale * pertoken_scale + x3`, in bfloat16 if the scale is, else in
    float16.

    Source: hicann/ops-transformer: mc2/matmul_all_reduce/README.md
    Inferred: the order of the inputs, since the exporter fails on this operator.
    Refused: `comm_quant_scale_1` and `comm_quant_scale_2`.
    """
    reason = "is refused: quantised communication is not defined for one device"
    require_absent(reason, comm_quant_scale_1=comm_quant_scale_1, comm_quant_scale_2=comm_quant_scale_2)
    require_choice(("sum",), reduce_op=reduce_op)
    require_dtype((dtypes.int8, *FLOATS), x1=x1)
    require_dtype(FLOATS, x3=x3, pertoken_scale=pertoken_scale)
    require(x1.rank >= 2 and x2.rank == 2, "x1 must be [..., M, K] and x2 [K, N]", x1=x1, x2=x2)
    if x1.dtype.is_float:
        require_absent("is only for an int8 x1", dequant_scale=dequant_scale, pertoken_scale=pertoken_scale)
        if antiquant_scale is None:
            require(x2.dtype is x1.dtype, "without antiquant_scale, x2 must have x1's type", x1=x1, x2=x2)
            require_absent("needs antiquant_scale", antiquant_offset=antiquant_offset)
        else:
            x2 = _antiquantised(x1, x2, antiquant_scale, antiquant_offset, antiquant_group_size)
        y, dtype = fn.matmul(widen(x1), x2), x1.dtype
        y = plus(y, _float_bias(bias, y))
    else:
        require_absent("is only for a float x1", antiquant_scale=antiquant_scale, antiquant_offset=antiquant_offset)
        require(dequant_scale is not None, "an int8 x1 needs dequant_scale", x1=x1)
        assert dequant_scale is not None
        require_dtype([dtypes.int8], x2=x2)
        require_dtype([dtypes.int32], bias=bias)
        require_dtype((*FLOATS, *PACKED_SCALES), dequant_scale=dequant_scale)
        sums, rows = fn.integer_matmul(x1, x2), x1.shape[:-1]
        fits = pertoken_scale is None or may_equal(pertoken_scale.size, product(rows))
        require(fits, "pertoken_scale must have an entry for each row of x1", x1=x1, pertoken_scale=pertoken_scale)
        token_scale = None if pertoken_scale is None else pertoken_scale.reshape(*rows, 1)
        bias = None if bias is None else along("bias", bias, sums)
        y = requantised(sums, along("dequant_scale", dequant_scale, sums), None, token_scale, bias)
        dtype = dtypes.bfloat16 if dequant_scale.dtype is dtypes.bfloat16 else dtypes.float16
    require_shape(y.shape, "the result's shape", x3=x3)
    return round_to(plus(y, x3), dtype)
