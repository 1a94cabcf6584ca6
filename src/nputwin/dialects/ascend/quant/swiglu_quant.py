"""SwiGLU fused with quantisation."""

import math

from nputwin.dialects.ascend.common import CANN_DTYPES, FLOATS, dialect
from nputwin.dialects.ascend.llm.activations import gate_halves
from nputwin.dialects.ascend.quant.parameters import (
    RowGroups,
    dynamic_scale,
    integer_type,
    largest_finite,
    pack_nibbles,
    per_row,
    quantise,
    row_groups,
)
from nputwin.formats import dtypes
from nputwin.formats.floats import Rounding
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_match, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, wide_dtype, widen
from nputwin.library import activations

_EVERY_MODE: tuple[Rounding, ...] = ("rint", "round", "floor", "ceil", "trunc")
_ROUND_MODES: dict[int, tuple[Rounding, ...]] = {
    2: ("rint",), 34: ("round",), 35: ("rint",), 36: ("rint",), 40: _EVERY_MODE, 41: _EVERY_MODE,
}  # fmt: skip
"""For each `dst_type`, the modes that it allows, its default first."""


@dialect.operator("DequantSwigluQuant", "NPUDequantSwigluQuant", outputs=("y", "scale"))
def dequant_swiglu_quant(
    x: Tensor,
    weight_scale: Tensor | None = None,
    activation_scale: Tensor | None = None,
    bias: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    group_index: Tensor | None = None,
    *,
    activate_left: bool = False,
    quant_mode: str = "static",
    dst_type: int = 2,
    round_mode: str | None = None,
    activate_dim: int = -1,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Dequantise x, apply SwiGLU to the halves of `activate_dim`, and quantise with static or per-row scales.

    By default the second half is activated. Dynamic mode multiplies by `quant_scale`, and static mode divides by it.
    y is int8 (2), HiFloat8 (34) or FP8 (35, 36), rounded to nearest, or FP4 (40, 41) by way of bfloat16 in any
    `round_mode`. `swiglu_mode` 1 pairs neighbours, and ignores `activate_left`.

    Source: hicann/ops-nn: quant/dequant_swiglu_quant/docs/aclnnDequantSwigluQuantV2.md
    Inferred: rows of zeros and rows past the last group give zeros, and so does `scale` in static mode. There an
    absent `quant_scale` is 1, and an absent `quant_offset` is 0.
    """
    require_choice(_ROUND_MODES, dst_type=dst_type)
    modes, dtype = _ROUND_MODES[dst_type], CANN_DTYPES[dst_type]
    require_choice(modes, round_mode=modes[0] if round_mode is None else round_mode)
    require_choice(("static", "dynamic"), quant_mode=quant_mode)
    require_choice(range(4), swiglu_mode=swiglu_mode)
    limit_fits = swiglu_mode == 0 or 0 < clamp_limit < math.inf
    require(limit_fits, "clamp_limit must be finite and above 0", clamp_limit=clamp_limit)
    require_dtype((dtypes.int32, dtypes.float16, dtypes.bfloat16), x=x)
    require_dtype(FLOATS, quant_scale=quant_scale, quant_offset=quant_offset)
    require(x.rank >= 1, "x must have at least one axis", x=x)
    axis = checked_axis(activate_dim, x.rank, "activate_dim", x=x)
    require(may_equal(x.shape[axis] % 2, 0), "the extent of activate_dim must be even", x=x, activate_dim=activate_dim)
    is_last = axis == x.rank - 1
    require(group_index is None or is_last, "with group_index, activate_dim must be last", activate_dim=activate_dim)
    groups = None if group_index is None else row_groups(group_index, x.shape[:-1])

    values = _dequantise(x, weight_scale, activation_scale, bias, groups)
    y = _swiglu(values, axis, activate_left, swiglu_mode, clamp_limit, glu_alpha, glu_bias)
    width = y.shape[-1]
    require(dtype.bits != 4 or may_equal(width % 2, 0), "for FP4, y's last extent must be even", y=y)

    if quant_mode == "dynamic":
        require(quant_offset is None, "quant_offset is only for static quantisation", quant_offset=quant_offset)
        y = y if quant_scale is None else y * per_row("quant_scale", quant_scale, width, groups)
    else:
        y = y if quant_scale is None else y / per_row("quant_scale", quant_scale, width, groups, or_scalar=True)
        y = y if quant_offset is None else y + per_row("quant_offset", quant_offset, width, groups, or_scalar=True)
    y = y if groups is None else fn.where(groups.covered, y, 0)
    y, scale = dynamic_scale(y, dtype) if quant_mode == "dynamic" else (y, fn.full((*y.shape[:-1], 1), 0, y.dtype))
    rounding = next((mode for mode in modes if mode == round_mode), modes[0])
    return quantise(y, dtype, rounding), fn.squeeze(cast(scale, dtypes.float32), -1)


@dialect.operator("SwiGluQuant", "NPUSwiGluQuant", outputs=("y", "scale"))
def swiglu_quant(
    x: Tensor,
    smooth_scales: Tensor | None = None,
    offsets: Tensor | None = None,
    group_index: Tensor | None = None,
    *,
    activate_left: bool = False,
    quant_mode: str = "static",
    group_list_type: int = 0,
    dst_type: int = 2,
) -> tuple[Tensor, Tensor]:
    """SwiGLU times `smooth_scales`, then plus `offsets` (static) or times `scale = 127 / max|row|` (dynamic).

    This `scale` is the reciprocal of every other operator's. int4 (`dst_type` 29) uses 7, and packs two into an int8.

    Source: hicann/ops-nn: quant/swi_glu_quant/README.md
    Inferred: rows of zeros and rows past the last group give zeros, and so does `scale` in static mode.
    """
    require_choice(("static", "dynamic"), quant_mode=quant_mode)
    require_choice((0, 1), group_list_type=group_list_type)
    require_choice((2, 29), dst_type=dst_type)
    require_dtype(FLOATS, x=x, smooth_scales=smooth_scales, offsets=offsets)
    require(x.rank >= 1, "x must have at least one axis", x=x)
    dtype, (a, b) = integer_type(dst_type), gate_halves(widen(x), -1, activate_left)
    groups = None if group_index is None else row_groups(group_index, x.shape[:-1], group_list_type)
    y = activations.silu(a) * b
    if smooth_scales is not None:
        y = y * per_row("smooth_scales", smooth_scales, y.shape[-1], groups, or_scalar=True)
    if offsets is not None and quant_mode == "static":
        y = y + per_row("offsets", offsets, y.shape[-1], groups, or_scalar=True)
    y = y if groups is None else fn.where(groups.covered, y, 0)
    scale = fn.full((*y.shape[:-1], 1), 0, y.dtype)
    if quant_mode == "dynamic":
        largest = fn.reduce_max(abs(y), -1, keepdims=True)
        scale = fn.where(largest <= 0, 0, float(largest_finite(dtype)) / largest)
        y = y * scale
    codes = quantise(y, dtype, "rint")
    return pack_nibbles(codes, dtypes.int8), fn.squeeze(cast(scale, dtypes.float32), -1)


def _dequantise(
    x: Tensor,
    weight_scale: Tensor | None,
    activation_scale: Tensor | None,
    bias: Tensor | None,
    groups: RowGroups | None,
) -> Tensor:
    if x.dtype.is_float:
        given = {"weight_scale": weight_scale, "activation_scale": activation_scale, "bias": bias}
        rule = "weight_scale, activation_scale and bias are only for an int32 x"
        require(all(operand is None for operand in given.values()), rule, x=x, **given)
        return widen(x)
    require(weight_scale is not None, "an int32 x needs weight_scale", x=x)
    assert weight_scale is not None
    require_dtype([dtypes.float32], weight_scale=weight_scale, activation_scale=activation_scale)
    require_dtype((dtypes.int32, *FLOATS), bias=bias)
    *rows, width = x.shape
    offsets = None if bias is None else per_row("bias", bias, width, groups)
    if offsets is not None and offsets.dtype.is_integer:
        x, offsets = x + offsets, None
    values = cast(x, wide_dtype(dtypes.float32)) * per_row("weight_scale", weight_scale, width, groups)
    if activation_scale is not None:
        expected = (*rows, 1)[: max(activation_scale.rank, len(rows))]
        rule = "activation_scale must have x's leading extents, with or without a last 1"
        require(may_match(activation_scale.shape, expected), rule, x=x, activation_scale=activation_scale)
        values = values * activation_scale.reshape(*rows, 1)
    return values if offsets is None else values + offsets


def _swiglu(x: Tensor, axis: int, activate_left: bool, mode: int, limit: float, alpha: float, bias: float) -> Tensor:
    if mode == 1:
        a, b = (fn.narrow(x, axis, start, x.shape[axis] // 2, 2) for start in (0, 1))
    else:
        a, b = gate_halves(x, axis, activate_left)
    if mode == 0:
        return activations.silu(a) * b
    if mode == 3:
        return fn.minimum(activations.silu(a), limit) * fn.clip(b, -limit, limit)
    return activations.silu(fn.minimum(a, limit), alpha) * (fn.clip(b, -limit, limit) + bias)
