"""Products in which each group of rows has weights of its own, as the experts of a layer do."""

from collections.abc import Callable
from functools import partial

from nputwin.dialects.ascend.common import (
    CANN_DTYPES,
    FLOATS,
    dialect,
    plus,
    require_absent,
    require_rank,
    require_shape,
)
from nputwin.dialects.ascend.llm.activations import FAST_GELU_SLOPE, gate_halves
from nputwin.dialects.ascend.quant.float_operands import as_stated, is_mx, is_narrow_float, mx_values
from nputwin.dialects.ascend.quant.matmul import FLOAT_RESULTS, INTEGER_OPERANDS, real_weights, requantised, stored
from nputwin.dialects.ascend.quant.parameters import (
    CUMULATIVE,
    PACKED_SCALES,
    RowGroups,
    along,
    quantise_rows,
    row_groups,
    run_at,
    running_total,
    unpack_nibbles,
    unpack_scale,
    unpack_weights,
)
from nputwin.dialects.ascend.quant.quantisers import dynamic_mx_quant, dynamic_quant
from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.library import activations

_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    0: lambda x: x,
    1: lambda x: fn.maximum(x, 0),
    2: partial(activations.gelu, by_tanh=True),
    4: partial(activations.silu, alpha=FAST_GELU_SLOPE),
    5: activations.silu,
}
_UNGROUPED, _BY_ROWS, _BY_DEPTH = -1, 0, 2
_E8M0, _MX = 37, 2
"""The code of a type, and that of a `quant_mode`."""


def _multiply(x: Tensor, weights: Tensor) -> Tensor:
    return fn.matmul(widen(x), weights) if x.dtype.is_float else fn.integer_matmul(x, weights)


def _multiply_groups(x: Tensor, groups: RowGroups, weights_of: Callable[[Tensor], Tensor]) -> Tensor:
    """Each row of x `[M, K]` times the weights of its group. Rows past the last group hold no meaning.

    The sizes of the groups are data, and a plan must not depend on them. So each group is cut into tiles of
    `ceil(M / G)` rows, of which there are never more than 2G, and the tiles are one batch of products.
    """
    rows, number = x.shape[0], groups.number
    height, count = dims.maximum(dims.ceil_div(rows, number), 1), dims.minimum(rows, 2 * number)
    tile_counts = (groups.counts + (height - 1)) / height
    tile_ends = running_total(tile_counts)
    # Row r of a run is at the place r + shift when all tiles are laid end to end.
    shifts = (tile_ends - tile_counts) * height - (groups.ends - groups.counts)
    runs = fn.minimum(run_at(tile_ends, fn.arange(count)), number - 1)
    sources = fn.arange(count * height).reshape(count, height) - fn.gather(shifts, runs)[:, None]
    tiles = _multiply(fn.gather(x, fn.clip(sources, 0, rows - 1)), weights_of(fn.gather(groups.owners, runs)))
    places = fn.where(groups.covered[:, 0], fn.arange(rows) + fn.gather(shifts, groups.runs[:, 0]), 0)
    return fn.gather(tiles.reshape(count * height, tiles.shape[-1]), places)


def _groups_of(x: Tensor, weight: Tensor, group_list: Tensor, form: int) -> RowGroups:
    require_rank(2, "[M, K]", x=x)
    require_rank(3, "[G, K, N]", weight=weight)
    groups = row_groups(group_list, x.shape[:1], form, "group_list")
    fits = may_equal(groups.number, weight.shape[0])
    require(fits, "group_list must have an entry for each matrix of weight", group_list=group_list, weight=weight)
    return groups


@dialect.operator("GroupedMatmul", "NPUGroupedMatmul")
def grouped_matmul(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    group_list: Tensor | None = None,
    per_token_scale: Tensor | None = None,
    *,
    group_type: int = 0,
    group_list_type: int = 0,
    act_type: int = 0,
    dtype: int | None = None,
    x_dtype: int | None = None,
    weight_dtype: int | None = None,
    scale_dtype: int | None = None,
    per_token_scale_dtype: int | None = None,
) -> Tensor:
    """`x @ weight[g] + bias[g]` for each group g of rows, in floats or quantised; then an activation.

    `group_type` -1 is one plain product, and 2 groups along K into `[G, M, N]`. `group_list_type` is 0 for ends, 1 for
    counts and 2 for pairs of id and count. FP8 and FP4 operands and their scales are as in `QuantBatchMatmul`.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_grouped_matmul.md
    Inferred: rows past the last group give zeros, and an int32 result is not scaled.
    Refused: `offset`, `act_type` 3, and a bias or quantisation with `group_type` 2.
    """
    require_choice((_UNGROUPED, _BY_ROWS, _BY_DEPTH), group_type=group_type)
    require_choice(range(3), group_list_type=group_list_type)
    require_choice(_ACTIVATIONS, act_type=act_type)
    require_absent("is refused: upstream supports none", offset=offset)
    require(x.rank >= 2, "x must have at least two axes", x=x)
    x = as_stated(x, x_dtype)
    weight = as_stated(weight, weight_dtype, x.shape[-1])
    if is_narrow_float(weight):
        require(group_list is not None and group_type == _BY_ROWS, "FP8 and FP4 weights need groups of rows")
        require_absent("is only for integer weights", antiquant_offset=antiquant_offset)
        assert group_list is not None
        rows = _groups_of(x, weight, group_list, group_list_type)
        scale = _stated(antiquant_scale if scale is None else scale, scale_dtype)
        y = _float_groups(x, weight, _stated(per_token_scale, per_token_scale_dtype), scale, rows)
        require_dtype(FLOATS, bias=bias)
        require_choice((*FLOAT_RESULTS, *[None] * (x.dtype in FLOATS)), dtype=dtype)
        y = _ACTIVATIONS[act_type](plus(y, _per_column("bias", bias, y, rows)))
        return round_to(fn.where(rows.covered, y, 0), x.dtype if dtype is None else CANN_DTYPES[dtype])
    require_dtype((*FLOATS, *INTEGER_OPERANDS), x=x)
    antiquant = {"antiquant_scale": antiquant_scale, "antiquant_offset": antiquant_offset}
    require_dtype(FLOATS, per_token_scale=per_token_scale, **antiquant)
    require_dtype((*FLOATS, *PACKED_SCALES), scale=scale)
    require_dtype(FLOATS if x.dtype.is_float else (dtypes.int32, *FLOATS), bias=bias)
    require_dtype([x.dtype] if x.dtype.is_float and antiquant_scale is None else INTEGER_OPERANDS, weight=weight)
    if x.dtype.is_float:
        require_absent("is only for an integer x", scale=scale, per_token_scale=per_token_scale)
        require(dtype is None or CANN_DTYPES.get(dtype) is x.dtype, "a float x gives its own type", x=x, dtype=dtype)
    else:
        require_absent("is only for a float x", **antiquant)
        require_choice((None, 2, 3, *FLOAT_RESULTS), dtype=dtype)
    fits = (group_list is None) == (group_type == _UNGROUPED)
    require(fits, "group_list must be given unless group_type is -1, and only then", group_type=group_type)
    x = unpack_nibbles(x)
    weight = unpack_weights(weight, x.shape[-1])
    if group_list is not None and group_type == _BY_DEPTH:
        require_dtype(FLOATS, x=x, weight=weight)
        require_absent("is refused with group_type 2", bias=bias, **antiquant)
        return round_to(_ACTIVATIONS[act_type](_multiply_by_depth(x, weight, group_list, group_list_type)), x.dtype)

    groups = None if group_list is None else _groups_of(x, weight, group_list, group_list_type)
    require(groups or (x.rank >= 2 and weight.rank == 2), "x must be [..., M, K] and weight [K, N]", x=x, weight=weight)
    weights_of = _weight_reader(weight, antiquant_scale, antiquant_offset)
    y = _multiply(x, weights_of(None)) if groups is None else _multiply_groups(x, groups, weights_of)
    bias, scale = (_per_column(name, table, y, groups) for name, table in (("bias", bias), ("scale", scale)))
    if not x.dtype.is_float and dtype == 3:
        require_dtype([dtypes.int32], bias=bias)
        require(per_token_scale is None and not act_type, "an int32 result takes no per_token_scale or activation")
        y = y if bias is None else y + bias
    else:
        require(x.dtype.is_float or scale is not None, "an integer x needs scale", x=x)
        require_shape(x.shape[:-1], "an entry for each row of x", per_token_scale=per_token_scale)
        token_scale = None if per_token_scale is None else per_token_scale[..., None]
        y = plus(y, bias) if scale is None else requantised(y, scale, None, token_scale, bias)
        y = stored(_ACTIVATIONS[act_type](y), x.dtype if dtype is None else CANN_DTYPES[dtype])
    return y if groups is None else fn.where(groups.covered, y, 0)


def _stated(scale: Tensor | None, code: int | None) -> Tensor | None:
    """A scale of bytes can only be E8M0."""
    return None if scale is None else as_stated(scale, _E8M0 if scale.dtype is dtypes.uint8 else code)


def _float_groups(
    x: Tensor, weight: Tensor, token_scale: Tensor | None, scale: Tensor | None, groups: RowGroups
) -> Tensor:
    """The wide floats for FP8 or FP4 weights."""
    require(x.dtype.is_float and scale is not None, "FP8 and FP4 weights need a float x, and a scale", x=x)
    assert scale is not None
    if token_scale is not None:
        is_by_row = not is_mx(token_scale)
        x = (
            widen(x) * widen(along("per_token_scale", token_scale, x, 0))
            if is_by_row
            else mx_values("per_token_scale", x, token_scale, -1)
        )
    if is_mx(scale):
        return _multiply_groups(
            x, groups, lambda ids: mx_values("scale", fn.gather(weight, ids), fn.gather(scale, ids), -2)
        )
    y = _multiply_groups(x, groups, lambda ids: widen(fn.gather(weight, ids)))
    factors = _per_column("scale", scale, y, groups)
    assert factors is not None
    return y * unpack_scale(factors)


def _per_column(name: str, table: Tensor | None, y: Tensor, groups: RowGroups | None) -> Tensor | None:
    if table is None or groups is None:
        return None if table is None else along(name, table, y)
    rows = table[:, None] if table.rank == 1 else table
    fits = rows.rank == 2 and may_equal(rows.shape[0], groups.number)
    fits = fits and (may_equal(rows.shape[1], y.shape[1]) or may_equal(rows.shape[1], 1))
    require(fits, f"{name} must have the shape [G, N], [G, 1] or [G]", **{name: table}, G=groups.number, N=y.shape[1])
    return fn.gather(rows, groups.ids[:, 0], wrap=False)


def _weight_reader(weight: Tensor, scale: Tensor | None, offset: Tensor | None) -> Callable[[Tensor | None], Tensor]:
    """A function from group ids, or None for a plain matrix, to weights that are ready to multiply."""
    *leading, depth, width = weight.shape
    group_size = 0
    if scale is None:
        require_absent("needs antiquant_scale", antiquant_offset=offset)
    else:
        require_shape(scale.shape, "antiquant_scale's shape", antiquant_offset=offset)
        parts = [int(scale.shape[-2])] if scale.rank == weight.rank else []
        require_shape((*leading, *parts, width), "weight's shape, with K left out or divided", antiquant_scale=scale)
        if parts:
            fits = parts[0] >= 1 and may_equal(depth % parts[0], 0)
            require(fits, "the groups of antiquant_scale must divide K", antiquant_scale=scale, weight=weight)
            group_size = int(depth) // parts[0]
        else:
            scale, offset = scale[..., None, :], None if offset is None else offset[..., None, :]

    def read(ids: Tensor | None) -> Tensor:
        def picked(table: Tensor) -> Tensor:
            return table if ids is None else fn.gather(table, ids, wrap=False)

        if scale is None:
            return picked(weight)
        return real_weights(picked(weight), picked(scale), None if offset is None else picked(offset), group_size)

    return read


def _multiply_by_depth(x: Tensor, weight: Tensor, group_list: Tensor, form: int) -> Tensor:
    fits = x.rank == weight.rank == 2 and may_equal(x.shape[1], weight.shape[0])
    require(fits, "with group_type 2, x must be [M, K] and weight [K, N]", x=x, weight=weight)
    groups = row_groups(group_list, x.shape[1:], form, "group_list")
    inside = fn.equal(groups.ids, fn.arange(groups.number)[:, None, None]) & groups.covered
    # Both sides are masked, so that an infinity in one group cannot make NaN in another.
    return fn.matmul(fn.where(inside.transpose(0, 2, 1), x, 0), fn.where(inside, weight, 0))


@dialect.operator("GroupedMatmulSwigluQuant", "NPUGroupedMatmulSwigluQuant", outputs=("y", "scale", "offset"))
def grouped_matmul_swiglu_quant(
    x: Tensor, weight: Tensor, weight_scale: Tensor, x_scale: Tensor, group_list: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For each group of rows, `(x @ weight[g]) * weight_scale[g] * x_scale`, then `SwiGlu`, then `NPUDynamicQuant`.

    `group_list` holds cumulative row ends.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_grouped_matmul_swiglu_quant.py
    Inferred: the third output, for which upstream gives no formula, is zeros.
    Refused: the function's `bias` and `offset`.
    """
    require_dtype([dtypes.int8], x=x, weight=weight)
    require_dtype(FLOATS, weight_scale=weight_scale, x_scale=x_scale)
    groups = _groups_of(x, weight, group_list, CUMULATIVE)
    require_shape((weight.shape[0], weight.shape[2]), "the shape [G, N]", weight_scale=weight_scale)
    require_shape(x.shape[:1], "the shape [M]", x_scale=x_scale)
    sums = _multiply_groups(x, groups, partial(fn.gather, weight))
    values = requantised(sums, fn.gather(weight_scale, groups.ids[:, 0]), None, x_scale[:, None], None)
    gate, other = gate_halves(values, -1, activate_left=True)
    y, scale = quantise_rows(fn.where(groups.covered, activations.silu(gate) * other, 0), dtypes.int8)
    return y, scale, fn.full(scale.shape, 0, dtypes.float32)


@dialect.operator("GroupedMatmulSwigluQuantV2", outputs=("y", "scale"))
def grouped_matmul_swiglu_quant_v2(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    x_scale: Tensor,
    group_list: Tensor,
    *,
    quant_mode: int = 0,
    quant_dtype: int = 2,
    group_list_type: int = 0,
    x_dtype: int | None = None,
    weight_dtype: int | None = None,
) -> tuple[Tensor, Tensor]:
    """`GroupedMatmul` in float32, then `SwiGlu`, then `NPUDynamicQuant`, or `DynamicMxQuant` if `quant_mode` is 2.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_grouped_matmul_swiglu_quant_v2.py
    Refused: the function's `smooth_scale`, `weight_assist_matrix` and `bias`, and scales for groups of integers.
    """
    require_choice((0, _MX), quant_mode=quant_mode)
    stated = {"x_dtype": x_dtype, "weight_dtype": weight_dtype, "group_list_type": group_list_type}
    values = grouped_matmul(x, weight, None, weight_scale, None, None, None, group_list, x_scale, dtype=0, **stated)  # type: ignore[arg-type]
    gate, other = gate_halves(values, -1, activate_left=True)
    y = activations.silu(gate) * other
    return dynamic_mx_quant(y, dst_type=quant_dtype) if quant_mode == _MX else dynamic_quant(y, dst_type=quant_dtype)
