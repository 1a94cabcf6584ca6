"""A batch of products whose operands and result hold the batch on another axis."""

from collections.abc import Sequence

from nputwin.dialects.ascend.common import CANN_DTYPES, FLOATS, dialect, require_rank
from nputwin.dialects.ascend.quant.float_operands import as_stated, is_mx, is_narrow_float
from nputwin.dialects.ascend.quant.matmul import FLOAT_RESULTS, float_product, requantised, stored
from nputwin.dialects.ascend.quant.parameters import PACKED_SCALES, along
from nputwin.formats import dtypes
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, round_to, widen


def _split(y: Tensor, perm_y: Sequence[int], parts: int) -> Tensor:
    require_choice([(1, 0, 2)], perm_y=tuple(perm_y))
    batch, rows, columns = y.shape
    require(parts >= 1 and may_equal(batch % parts, 0), "batch_split_factor must divide the batch", factor=parts, y=y)
    y = y.transpose(1, 0, 2)
    return y if parts == 1 else y.reshape(rows, parts, batch // parts * columns).transpose(1, 0, 2)


@dialect.operator("TransposeBatchMatMul")
def transpose_batch_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor | None = None,
    *,
    perm_x1: Sequence[int] = (0, 1, 2),
    perm_x2: Sequence[int] = (0, 1, 2),
    perm_y: Sequence[int] = (1, 0, 2),
    batch_split_factor: int = 1,
) -> Tensor:
    """The product of the permuted operands, as `[M, B, N]`; or `[F, M, B * N / F]` for a `batch_split_factor` F.

    With `scale` `[B * N]` it is the int8 `[M, 1, B * N]` of the scaled product.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_transpose_batchmatmul.py
    Refused: the function's `bias`.
    """
    require_dtype(FLOATS, x1=x1, x2=x2)
    require_dtype((*FLOATS, *PACKED_SCALES), scale=scale)
    require_rank(3, "[B, M, K] and [B, K, N], once permuted", x1=x1, x2=x2)
    y = _split(fn.matmul(widen(x1.transpose(*perm_x1)), widen(x2.transpose(*perm_x2))), perm_y, batch_split_factor)
    if scale is None:
        return round_to(y, x1.dtype)
    require(batch_split_factor == 1, "with a scale, batch_split_factor must be 1", factor=batch_split_factor)
    y = y.reshape(y.shape[0], 1, y.shape[1] * y.shape[2])
    return stored(requantised(y, along("scale", scale, y), None, None, None), dtypes.int8)


@dialect.operator("TransposeQuantBatchMatMul")
def transpose_quant_batch_matmul(
    x1: Tensor,
    x2: Tensor,
    x1_scale: Tensor,
    x2_scale: Tensor,
    *,
    dtype: int,
    perm_x1: Sequence[int] = (1, 0, 2),
    perm_x2: Sequence[int] = (0, 1, 2),
    perm_y: Sequence[int] = (1, 0, 2),
    batch_split_factor: int = 1,
    x1_dtype: int | None = None,
    x2_dtype: int | None = None,
) -> Tensor:
    """`TransposeBatchMatMul` of FP8 operands, with the scales of `QuantBatchMatmul`. E8M0 scales are permuted too.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_transpose_quant_batchmatmul.py
    Refused: the function's `bias`, and a result that is not a float.
    """
    require_choice(FLOAT_RESULTS, dtype=dtype)
    require_rank(3, "[B, M, K] and [B, K, N], once permuted", x1=x1, x2=x2)
    x1, x2 = as_stated(x1, x1_dtype), as_stated(x2, x2_dtype)
    require(is_narrow_float(x1), "x1 must be FP8", x1=x1)
    if is_mx(x1_scale):
        x1_scale, x2_scale = x1_scale.transpose(*perm_x1, 3), x2_scale.transpose(*perm_x2, 3)
    y = float_product(x1.transpose(*perm_x1), x2.transpose(*perm_x2), x1_scale, x2_scale)
    return round_to(_split(y, perm_y, batch_split_factor), CANN_DTYPES[dtype])
