"""Sampling an image in regions, or at offsets."""

import math
from collections.abc import Sequence

import numpy as np

from nputwin.dialects.ascend.common import FLOATS, dialect
from nputwin.dialects.ascend.vision.boxes import fields, require_layout
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import may_be_at_most, may_equal
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import conv, spatial
from nputwin.library import roi_align as regions
from nputwin.library.resample import LINEAR, warp


def require_image(x: Tensor) -> None:
    require_layout(("N", "C", "H", "W"), x=x)
    require(all(may_be_at_most(1, extent) for extent in x.shape[2:]), "x must have at least one pixel", x=x)


def images_of(x: Tensor, rois: Tensor, scaled: Tensor) -> Tensor:
    """The image that leads each region. Its use also checks the region's other numbers, which are given `scaled`."""
    images = cast(rois[:, 0], dtypes.int64, saturate=True)
    images = fn.checked(images, (rois[:, 0] >= 0) & (images < x.shape[0]), "a region must name an image of x")
    return regions.with_corners_checked(images, scaled)


@dialect.operator("NPURoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    *,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sample_num: int,
    roi_end_mode: int,
) -> Tensor:
    """The mean of `sample_num` squared bilinear samples in each bin of each region (image, x1, y1, x2, y2); 0 or less
    takes one for each pixel of the bin. `roi_end_mode` 0 and 2 are torchvision's `roi_align`, unaligned and aligned.
    Modes 1 and 3 add 1 to the far corner before scaling, and a region's size is then at least 1 or 0.

    Source: hicann/ops-cv: objdetect/roi_align/op_graph/roi_align_proto.h
    Inferred: modes 1 and 3, from the gradient's kernel.
    """
    require_image(x)
    require_layout(("R", 5), rois=rois)
    require_choice(range(4), roi_end_mode=roi_end_mode)
    bins = (pooled_height, pooled_width)
    require(min(bins) >= 1, "pooled_height and pooled_width must be positive", pooled=list(bins))
    _, left, top, right, bottom = fields(rois, 1, 5)
    starts, steps = [], []
    for near, far, count in zip((top, left), (bottom, right), bins, strict=True):
        size = (far + roi_end_mode % 2) * spatial_scale - near * spatial_scale
        starts.append(near * spatial_scale - 0.5 * (roi_end_mode == 2))
        steps.append((size if roi_end_mode == 2 else fn.maximum(size, int(roi_end_mode < 2))) / count)
    pooled = regions.means(
        widen(x), images_of(x, rois, widen(rois[:, 1:]) * spatial_scale), starts, steps, bins, max(sample_num, 0)
    )
    return round_to(pooled, x.dtype)


@dialect.operator("RoiExtractor")
def roi_extractor(
    *features_and_rois: Tensor,
    spatial_scale: Sequence[float] = (0.25, 0.125, 0.0625, 0.03125),
    pooled_height: int = 7,
    pooled_width: int = 7,
    sample_num: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
    finest_scale: int = 56,
    roi_scale_factor: float = 0.0,
) -> Tensor:
    """RoiAlign over a feature pyramid, as mmdeploy exports it for Ascend. The last input holds the regions `[R, 5]`.

    A region of side `s` reads level `floor(log2(s / finest_scale))`, and a `roi_scale_factor` above 0 enlarges it.

    Source: hicann/ops-cv: common/src/framework/roi_extractor_onnx_plugin.cpp
    Inferred: the values and the defaults are those of MMDetection's `SingleRoIExtractor`, which it replaces.
    """
    require(features_and_rois, "there must be feature maps and regions")
    *features, rois = features_and_rois
    return pyramid_roi_align(
        features, rois, spatial_scale, (pooled_height, pooled_width), sample_num, pool_mode, aligned,
        finest_scale=finest_scale, factor=roi_scale_factor,
    )  # fmt: skip


def pyramid_roi_align(
    features: Sequence[Tensor], rois: Tensor, scales: Sequence[float], bins: Sequence[int], samples: int, mode: str,
    aligned: bool, *, finest_scale: int = 56, factor: float = 0.0, end_pixel: int = 0,
) -> Tensor:  # fmt: skip
    """Pool each region from the level that suits its size. `end_pixel` counts in a size that `factor` enlarges."""
    require_layout(("R", 5), rois=rois)
    require_choice(("avg", "max"), mode=mode)
    require(1 <= len(features) <= len(scales), "each feature map must have a scale", maps=len(features), scales=scales)
    require(min(*bins, finest_scale) >= 1, "the pooled extents and finest_scale must be positive", pooled=list(bins))
    for x in features:
        require_image(x)
        fits = x.dtype is features[0].dtype and may_match(x.shape[:2], features[0].shape[:2])
        require(fits, "the feature maps must agree in type, batch and channels", first=features[0], other=x)
    near, far = widen(rois[:, 1:3]), widen(rois[:, 3:])
    centres, sizes = (near + far) * 0.5, far - near
    octaves = fn.sqrt(sizes[:, :1] * sizes[:, 1:]) / finest_scale + 1e-6
    level, scale = fn.full(octaves.shape, 0, dtypes.int64), fn.full(octaves.shape, scales[0], sizes.dtype)
    for number in range(1, len(features)):
        is_larger = octaves >= 2.0**number
        level, scale = fn.where(is_larger, number, level), fn.where(is_larger, scales[number], scale)
    sizes = ((sizes + end_pixel) * factor - end_pixel if factor > 0 else sizes) * scale
    starts, sizes = centres * scale - 0.5 * aligned - sizes * 0.5, fn.maximum(sizes, 0 if aligned else 1)
    boxes = fn.concat([starts + sizes * 0.5, sizes, fn.full(level.shape, 0, sizes.dtype)], 1)
    images, maps = images_of(features[0], rois, boxes), list(map(widen, features))
    return round_to(regions.rotated(maps, level[:, 0], images, boxes, bins, max(samples, 0), mode), features[0].dtype)


@dialect.operator("NPUPsRoiPooling")
def ps_roi_pooling(x: Tensor, rois: Tensor, *, spatial_scale: float, group_size: int, output_dim: int) -> Tensor:
    """Position-sensitive averages `[B * R, output_dim, g, g]` of the regions `[B, 5, R]`, for `g = group_size`: each
    bin of each output has a channel of its own. Corners are rounded after 1 is added to the far one, a region's size
    is at least 0.1, and an empty bin gives 0.

    Source: Ascend/pytorch: test/custom_ops/test_npu_ps_roi_pooling.py
    """
    require_image(x)
    require_layout(("B", 5, "R"), rois=rois)
    fits = min(group_size, output_dim) >= 1 and may_equal(x.shape[1], output_dim * group_size**2)
    rule = "x must have output_dim * group_size**2 channels, and both must be positive"
    require(fits, rule, x=x, output_dim=output_dim, group_size=group_size)
    rois = rois.transpose(0, 2, 1).reshape(rois.shape[0] * rois.shape[2], 5)
    _, left, top, right, bottom = fields(rois[:, None], -1, 5)
    bounds = []
    for near, far, extent in zip((top, left), (bottom, right), x.shape[2:], strict=True):
        start = fn.rint(near) * spatial_scale
        step = fn.maximum(fn.rint(far + 1) * spatial_scale - start, 0.1) / group_size
        edges = fn.clip(cast(fn.arange(group_size + 1), step.dtype) * step + start, 0, extent)
        bounds += [cast(each, dtypes.int64, saturate=True) for each in (fn.floor(edges[:, :-1]), fn.ceil(edges[:, 1:]))]
    maps = widen(x).reshape(x.shape[0], output_dim, group_size, group_size, *x.shape[2:])
    result = TensorType(maps.dtype, (rois.shape[0], *maps.shape[1:4]))
    return round_to(
        fn.call(_bin_means, [maps, images_of(x, rois, widen(rois[:, 1:]) * spatial_scale), *bounds], [result])[0],
        x.dtype,
    )


def _bin_means(maps: Array, images: Array, tops: Array, bottoms: Array, lefts: Array, rights: Array) -> Array:
    y = np.zeros((len(images), *maps.shape[1:4]), maps.dtype)
    for r, i, j in np.argwhere((tops < bottoms)[:, :, None] & (lefts < rights)[:, None]):
        y[r, :, i, j] = maps[images[r], :, i, j, tops[r, i] : bottoms[r, i], lefts[r, j] : rights[r, j]].mean((1, 2))
    return y


@dialect.operator("NPUDeformableConv2d", outputs=("y", "sampled"))
def deformable_conv2d(
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_sizes: list[int],
    strides: list[int],
    paddings: list[int],
    dilations: Sequence[int] = (1, 1, 1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
    modulated: bool = True,
) -> tuple[Tensor, Tensor]:
    """A convolution whose taps are moved and sampled bilinearly, with zeros around the image. `offset`'s channels are
    all x offsets, all y offsets and, if `modulated`, all factors, each by group and then by tap. `strides` and
    `dilations` are in NCHW order, `paddings` is top, bottom, left, right, and `sampled` is `[N, C, H' * kH, W' * kW]`.

    Source: hicann/ops-nn: conv/deformable_conv2d/tests/assets/golden.py
    Inferred: the order of `offset` for several deformable groups is the kernel's; the golden function goes by group
    first.
    """
    require_image(x)
    require_dtype(FLOATS, weight=weight, offset=offset, bias=bias)
    for name, numbers in (("strides", strides), ("dilations", dilations)):
        fits = len(numbers) == 4 and numbers[0] == numbers[1] == 1 <= min(numbers)
        require(fits, f"{name} must be 1, 1 and two positive numbers", **{name: numbers})
    require(
        len(paddings) == 4 and min(paddings) >= 0, "paddings must be four numbers, none negative", paddings=paddings
    )
    fits = len(kernel_sizes) == 2 and min(kernel_sizes) >= 1 and may_match(weight.shape[2:], tuple(kernel_sizes))
    require(fits, "kernel_sizes must be the last two extents of weight", weight=weight, kernel_sizes=kernel_sizes)
    batch, channels, *extents = x.shape
    fits = deformable_groups >= 1 and may_equal(channels % deformable_groups, 0)
    require(fits, "deformable_groups must divide x's channels", x=x, deformable_groups=deformable_groups)
    require(
        bias is None or may_match(bias.shape, weight.shape[:1]), "bias must have an entry for each filter", bias=bias
    )
    height, width = (
        (extent + sum(paddings[2 * axis : 2 * axis + 2]) - (size - 1) * dilations[2 + axis] - 1) // strides[2 + axis]
        + 1
        for axis, (extent, size) in enumerate(zip(extents, kernel_sizes, strict=True))
    )
    blocks = 2 + modulated
    shape = (batch, blocks * deformable_groups * math.prod(kernel_sizes), height, width)
    require(
        may_match(offset.shape, shape),
        "offset's shape must suit x's",
        offset=offset,
        expected=fn.full(shape, 0, offset.dtype),
    )

    # Each deformable group is sampled as an image of its own.
    depth, grid = (
        channels // deformable_groups,
        (batch * deformable_groups, height, kernel_sizes[0], width, kernel_sizes[1]),
    )
    moves = widen(offset).reshape(batch, blocks, deformable_groups, *kernel_sizes, height, width)
    moves = moves.transpose(1, 0, 2, 5, 3, 6, 4).reshape(blocks, *grid)
    places = []
    for axis in (0, 1):
        position, tap = (fn.coordinates(grid, 2 * axis + each) for each in (1, 2))
        regular = position * strides[2 + axis] + tap * dilations[2 + axis] - paddings[2 * axis]
        places.append(cast(regular, moves.dtype) + moves[1 - axis])
    samples = warp(spatial.channels_last(widen(x).reshape(grid[0], depth, *extents)), places, LINEAR, None)
    samples = samples * moves[2][..., None] if modulated else samples
    sampled = spatial.channels_first(samples).reshape(batch, channels, height * grid[2], width * grid[4])
    filters = widen(weight).transpose(2, 3, 1, 0)
    y = conv.convolve(spatial.channels_last(sampled), filters, kernel_sizes, (1, 1), [(0, 0)] * 2, groups)
    return round_to(spatial.channels_first(y if bias is None else y + widen(bias)), x.dtype), round_to(sampled, x.dtype)
