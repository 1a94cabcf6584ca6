"""The steps that Ascend's quantising operators share."""

from typing import NamedTuple

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.formats.floats import Rounding
from nputwin.graph.dims import Dim, Shape, may_be_at_most, may_equal, product
from nputwin.ops import functions as fn
from nputwin.ops.checks import require, require_dtype
from nputwin.ops.tensor import Tensor, cast


class RowGroups(NamedTuple):
    """Runs of consecutive rows that share parameters. The tensors have the rows' shape and a last axis of 1."""

    number: Dim
    ids: Tensor
    covered: Tensor
    """False for the rows past the last group."""


def row_groups(group_index: Tensor, rows: Shape) -> RowGroups:
    """From `[G]` row counts, or `[G, 2]` pairs of group id and row count."""
    require_dtype([dtypes.int64, dtypes.int32], group_index=group_index)
    paired = group_index.rank == 2 and may_equal(group_index.shape[1], 2)
    fits = (paired or group_index.rank == 1) and may_be_at_most(1, group_index.shape[0])
    require(fits, "group_index must have the shape [G] or [G, 2], with G at least 1", group_index=group_index)
    entries, total = cast(group_index, dtypes.int64), product(rows)
    count, counts = entries.shape[0], entries[:, 1] if paired else entries
    counts = fn.checked(counts, (counts >= 0) & (counts <= total), "a count in group_index must be from 0 to x's rows")
    order = fn.arange(count)
    ends = fn.reduce_sum(fn.where(order <= order[:, None], counts, 0), -1)
    ends = fn.checked(ends, ends <= total, "the counts in group_index must add up to at most x's rows")
    row = fn.arange(total).reshape(*rows, 1)
    passed = fn.reduce_sum(cast(ends <= row, dtypes.int64), -1, keepdims=True)
    ids = fn.minimum(passed, count - 1)
    return RowGroups(count, fn.gather(entries[:, 0], ids) if paired else ids, passed < count)


def largest_finite(dtype: DType) -> float:
    return dtype.limits[1] if dtype.format is None else dtype.format.largest


def dynamic_scale(x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """x divided so that each row fills the range of `dtype`, and the divisors. A row of zeros has the scale 0."""
    scale = fn.maximum(fn.reduce_max(abs(x), -1, keepdims=True), 0) / float(largest_finite(dtype))
    return x / fn.where(fn.equal(scale, 0), 1, scale), scale


def quantise(x: Tensor, dtype: DType, rounding: Rounding) -> Tensor:
    """Round and saturate. The device reaches FP4 by way of bfloat16."""
    if dtype.is_float and dtype.bits == 4:
        x = cast(x, dtypes.bfloat16, quantises=True)
    return cast(x, dtype, rounding=rounding, saturate=True, quantises=True)
