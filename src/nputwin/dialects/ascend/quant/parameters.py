"""The steps that Ascend's quantising operators share."""

from typing import NamedTuple

from nputwin.dialects.ascend.common import INDICES
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.formats.floats import Rounding
from nputwin.graph.dims import Dim, Shape, may_be_at_most, may_equal, product
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, widen
from nputwin.library.quantise import pack_fields, saturated, unpack_fields

CUMULATIVE, COUNTS, PAIRS = range(3)
"""The forms of a list of groups, numbered as `group_list_type` numbers them."""

PACKED_SCALES = (dtypes.int64, dtypes.uint64)
PACKED_OFFSET_SHIFT, PACKED_FLAG = 37, 1 << 46
"""A packed scale has a float32 in its low word, a signed offset of nine bits from bit 37, and bit 46 set."""


class RowGroups(NamedTuple):
    """Runs of consecutive rows that share parameters."""

    owners: Tensor
    """For each run, the id of its group."""
    counts: Tensor
    ends: Tensor
    runs: Tensor
    """For each row, its run. This and the next two have the rows' shape and a last axis of 1."""
    ids: Tensor
    covered: Tensor
    """False for the rows past the last group."""

    @property
    def number(self) -> Dim:
        return self.ends.shape[0]


def running_total(counts: Tensor) -> Tensor:
    """The cumulative sum of a short vector, in a form that fuses with its readers."""
    order = fn.arange(counts.shape[0])
    return fn.reduce_sum(fn.where(order <= order[:, None], counts, 0), -1)


def run_at(ends: Tensor, places: Tensor) -> Tensor:
    """For each place, how many runs end at or before it."""
    return fn.reduce_sum(cast(ends <= places[..., None], dtypes.int64), -1)


def row_groups(
    index: Tensor, rows: Shape, form: int | None = None, name: str = "group_index", whole: bool = False
) -> RowGroups:
    """From `[G]` row counts or ends, or `[G, 2]` pairs of group id and row count. Without a form, the rank tells.

    `whole` requires the groups to cover every row.
    """
    require_dtype(INDICES, **{name: index})
    paired = form in (None, PAIRS) and index.rank == 2 and may_equal(index.shape[1], 2)
    fits = (paired or (index.rank == 1 and form != PAIRS)) and may_be_at_most(1, index.shape[0])
    shapes = "[G] or [G, 2]" if form is None else "[G, 2]" if form == PAIRS else "[G]"
    require(fits, f"{name} must have the shape {shapes}, with G at least 1", **{name: index})
    entries, total = cast(index, dtypes.int64), product(rows)
    number, counts = entries.shape[0], entries[:, 1] if paired else entries
    order = fn.arange(number)
    if form == CUMULATIVE:
        counts = entries - fn.where(order > 0, fn.gather(entries, fn.maximum(order - 1, 0)), 0)
        rule = f"the ends in {name} must never fall, and must be from 0 to x's rows"
    else:
        rule = f"a count in {name} must be from 0 to x's rows"
    counts = fn.checked(counts, (counts >= 0) & (counts <= total), rule)
    ends = running_total(counts)
    ends = fn.checked(ends, ends <= total, f"the counts in {name} must add up to at most x's rows")
    if whole:
        ends = fn.checked(ends, (order < number - 1) | fn.equal(ends, total), f"{name} must end at x's last row")
    passed = run_at(ends, fn.arange(total).reshape(*rows))[..., None]
    runs, owners = fn.minimum(passed, number - 1), entries[:, 0] if paired else order
    return RowGroups(owners, counts, ends, runs, fn.gather(owners, runs) if paired else runs, passed < number)


def per_row(name: str, table: Tensor, width: Dim, groups: RowGroups | None, or_scalar: bool = False) -> Tensor:
    """A parameter given as `[width]` or `[G, width]` (or `[1]`, `[G]` or `[G, 1]`), ready to broadcast to the rows."""
    rows = table
    if table.rank == 1:
        is_per_group = or_scalar and groups is not None and may_equal(table.shape[0], groups.number)
        rows = table[:, None] if is_per_group else table[None]
    fits = rows.rank == 2 and (may_equal(rows.shape[1], width) or (or_scalar and may_equal(rows.shape[1], 1)))
    fits = fits and (groups is not None or may_equal(rows.shape[0], 1))
    shapes = "[1], [G] or [G, H]" if or_scalar else "[H] or [G, H]"
    require(fits, f"{name} must have the shape {shapes}, for G groups", **{name: table}, H=width)
    if groups is None or (table.rank == 1 and not is_per_group):
        return widen(rows[0])
    return widen(fn.gather(rows, fn.squeeze(groups.ids, -1), wrap=False))


def along(name: str, parameter: Tensor, x: Tensor, axis: int = -1) -> Tensor:
    """A parameter with one entry, or one for each position along an axis of x, ready to broadcast to x."""
    extent, after = x.shape[axis], x.rank - 1 - axis % x.rank
    shaped = parameter.reshape(parameter.size, *[1] * after)
    is_vector = parameter.rank <= 1 or may_match(parameter.shape, ((1,) * x.rank + shaped.shape)[-parameter.rank :])
    fits = is_vector and (may_equal(parameter.size, extent) or may_equal(parameter.size, 1))
    rule = f"{name} must have one entry, or one for each position along the axis"
    require(fits, rule, **{name: parameter}, values=x, axis=axis)
    return shaped


def integer_type(code: int) -> DType:
    """The type for a `dst_type` of int8 or int4. The exporter writes int4 as 3, the code of the int32 that holds it."""
    require_choice((2, 3, 29), dst_type=code)
    return dtypes.int8 if code == 2 else dtypes.int4


def pack_nibbles(codes: Tensor, carrier: DType = dtypes.int32) -> Tensor:
    """int4 as torch_npu holds it, with the first of the last axis in the lowest bits. Other types stay as they are."""
    return pack_fields(codes, 4, carrier) if codes.dtype is dtypes.int4 else codes


def unpack_nibbles(x: Tensor) -> Tensor:
    """The int8 values of int4, or of an int32 that holds eight. Other types stay as they are."""
    if x.dtype is not dtypes.int32:
        return widen(x) if x.dtype is dtypes.int4 else x
    require(x.rank >= 1, "packed int4 must have at least one axis", packed=x)
    return unpack_fields(x, 4)


def unpack_weights(weight: Tensor, depth: Dim) -> Tensor:
    """`unpack_nibbles` for `[..., K, N]`, where K is `depth`. The transpose of a packed `[N, K]` is packed along K."""
    is_packed = weight.dtype is dtypes.int32 and weight.rank >= 2
    if is_packed and not may_equal(weight.shape[-2], depth) and may_equal(weight.shape[-2] * 8, depth):
        return fn.move_axis(unpack_nibbles(fn.move_axis(weight, -2, -1)), -1, -2)
    return unpack_nibbles(weight)


def unpack_scale(scale: Tensor) -> Tensor:
    """A float scale, or the float32 in the low word of a packed one."""
    return widen(scale) if scale.dtype.is_float else fn.bitcast(cast(scale, dtypes.uint32), dtypes.float32)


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
    return saturated(x, dtype, rounding)


def quantise_rows(x: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """Symmetric dynamic quantisation: the codes, with int4 packed, and each row's float32 scale."""
    y, scale = dynamic_scale(x, dtype)
    return pack_nibbles(quantise(y, dtype, "rint")), fn.squeeze(cast(scale, dtypes.float32), -1)
