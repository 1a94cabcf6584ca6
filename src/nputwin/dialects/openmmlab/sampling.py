"""Sampling feature maps at learnt offsets."""

from collections.abc import Sequence

from nputwin.dialects.onnx.convolution import deform_conv
from nputwin.dialects.onnx.sampling import grid_sample
from nputwin.dialects.openmmlab import dialect
from nputwin.formats import dtypes
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen

_FILTERS, _PADDINGS = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")


@dialect.operator("grid_sampler")
def grid_sampler(
    x: Tensor, grid: Tensor, *, interpolation_mode: int = 0, padding_mode: int = 0, align_corners: bool = False
) -> Tensor:
    """PyTorch's `grid_sample`, with its numbers for the modes."""
    require_dtype(dtypes.FLOATS, x=x, grid=grid)
    require_choice(range(3), interpolation_mode=interpolation_mode, padding_mode=padding_mode)
    mode, padding = _FILTERS[interpolation_mode], _PADDINGS[padding_mode]
    return grid_sample(x, grid, align_corners=align_corners, mode=mode, padding_mode=padding)


@dialect.operator("MMCVModulatedDeformConv2d")
def modulated_deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """ONNX's DeformConv. `padding` is for both ends of each axis, or is top, bottom, left and right."""
    require_dtype(dtypes.FLOATS, x=x, offset=offset, mask=mask, weight=weight, bias=bias)
    require(x.rank == 4, "x must be [N, C, H, W]", x=x)
    require(len(padding) in (2, 4), "padding must have two or four entries", padding=padding)
    pads = [*padding, *padding] if len(padding) == 2 else [*padding[::2], *padding[1::2]]
    return deform_conv(
        x, weight, offset, bias, mask,
        dilations=list(dilation), group=groups, offset_group=deform_groups, pads=pads, strides=list(stride),
    )  # fmt: skip


@dialect.operator("MMCVDeformConv2d")
def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    *,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    """The same with no mask. mmcv has no bias here, and `im2col_step` only sizes its scratch."""
    require_choice([False], bias=bias)
    return modulated_deform_conv2d(
        x, offset, None, weight,
        stride=stride, padding=padding, dilation=dilation, groups=groups, deform_groups=deform_groups,
    )  # fmt: skip


@dialect.operator("MMCVMultiScaleDeformableAttention")
def multi_scale_deformable_attention(
    value: Tensor,
    spatial_shapes: Tensor,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    *,
    im2col_step: int = 64,
) -> Tensor:
    """Deformable DETR's weighted sum of bilinear samples from every level, as `[B, queries, heads * D]`.

    `value` is `[B, pixels, heads, D]` with the levels end to end. A location is (x, y), from 0 to 1 across its level.
    """
    locations, weights, starts = sampling_locations, attention_weights, level_start_index
    require_dtype(dtypes.FLOATS, value=value, sampling_locations=locations, attention_weights=weights)
    require_dtype((dtypes.int32, dtypes.int64), spatial_shapes=spatial_shapes, level_start_index=starts)
    fits = value.rank == 4 and weights.rank == 5 and may_match(locations.shape, (*weights.shape, 2))
    require(
        fits and may_equal(weights.shape[0], value.shape[0]) and may_equal(weights.shape[2], value.shape[2]),
        "attention_weights must be [B, queries, heads, levels, points], and sampling_locations the same with a last 2",
        value=value, sampling_locations=locations, attention_weights=weights,
    )  # fmt: skip
    batch, queries, heads, levels, _ = weights.shape
    fits = may_match(spatial_shapes.shape, (levels, 2)) and may_match(starts.shape, (levels,))
    rule = "spatial_shapes must be [levels, 2], and level_start_index [levels]"
    require(fits, rule, spatial_shapes=spatial_shapes, level_start_index=starts, levels=levels)

    height, width = (cast(spatial_shapes[:, axis, None], dtypes.int64) for axis in (0, 1))
    rows, columns = _taps(widen(locations)[..., 1], height), _taps(widen(locations)[..., 0], width)
    image, head = (fn.coordinates(weights.shape, axis) for axis in (0, 2))
    terms = []
    for row, down in rows:
        for column, across in columns:
            pixel = cast(starts[:, None], dtypes.int64) + row * width + column
            found = widen(fn.gather(value, image, pixel, head, wrap=False))
            terms.append(found * (down * across * widen(weights))[..., None])
    total = fn.reduce_sum(terms[0] + terms[1] + terms[2] + terms[3], (3, 4))
    return round_to(total, value.dtype).reshape(batch, queries, heads * value.shape[3])


def _taps(location: Tensor, extent: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The two pixels around each location along an axis whose extent is data, with a weight of 0 outside it."""
    length = cast(extent, location.dtype)
    place = fn.clip(location * length - 0.5, -2, length + 1)
    low = fn.floor(place)
    taps = []
    for step, weight in ((0, 1 - (place - low)), (1, place - low)):
        pixel = cast(low, dtypes.int64) + step
        taps.append((fn.clip(pixel, 0, extent - 1), fn.where((pixel >= 0) & (pixel < extent), weight, 0)))
    return taps
