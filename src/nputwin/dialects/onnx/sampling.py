"""Sampling images at places that are data: grids and regions of interest."""

from nputwin.dialects.onnx.padding import zero_of
from nputwin.dialects.onnx.schema import dialect
from nputwin.graph.dims import maximum, may_be_at_most
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.static import dims_of
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import resample, spatial
from nputwin.library.roi_align import maxima, means, with_corners_checked


@dialect.operator("GridSample", since=20)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: bool = False, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    filters = {"linear": resample.LINEAR, "nearest": None, "cubic": resample.cubic()}
    mirror: resample.Extension = "reflect" if align_corners else "symmetric"
    extensions: dict[str, resample.Extension | None] = {"zeros": None, "border": "edge", "reflection": mirror}
    require_choice(filters, mode=mode)
    require_choice(extensions, padding_mode=padding_mode)
    fits = grid.rank == x.rank >= 3 and may_match((grid.shape[0], grid.shape[-1]), (x.shape[0], x.rank - 2))
    require(fits, "grid must have x's rank and batch, and end in a coordinate for each spatial axis", x=x, grid=grid)
    positions = []
    for axis, extent in enumerate(x.shape[2:]):
        shifted = widen(grid)[..., -1 - axis] + 1  # the grid lists the innermost axis first
        positions.append(shifted / 2 * (extent - 1) if align_corners else (shifted * extent - 1) / 2)
    image = spatial.channels_last(x if mode == "nearest" else resample.as_float(x))
    sampled = resample.warp(image, positions, filters[mode], extensions[padding_mode], zero_of(image.dtype))
    return spatial.channels_first(round_to(sampled, x.dtype))


@dialect.operator("GridSample", since=16)
def grid_sample_in_two_dimensions(
    x: Tensor, grid: Tensor, *, align_corners: bool = False, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Tensor:
    require_choice(("bilinear", "nearest", "bicubic"), mode=mode)
    require(x.rank == 4, "before opset 20, x must be [batch, channels, height, width]", x=x)
    return grid_sample(x, grid, align_corners=align_corners, mode=mode.removeprefix("bi"), padding_mode=padding_mode)


@dialect.operator("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: bool = False) -> Tensor:
    shape = dims_of(size)
    extents, count = shape[2:], len(shape) - 2
    fits = count in (2, 3) and may_match(theta.shape, (shape[0], count, count + 1))
    fits = fits and all(may_be_at_most(0, extent) for extent in extents)
    require(fits, "theta must be [batch, r, r + 1] for a size with 2 or 3 spatial extents", theta=theta, size=shape)
    matrices = fn.unsqueeze(widen(theta), *range(1, count + 1))
    grid = matrices[..., -1]
    for axis, extent in enumerate(extents):
        doubled = cast(2 * fn.coordinates(extents, axis), matrices.dtype)
        place = doubled / maximum(extent - 1, 1) - 1 if align_corners else (doubled + 1) / extent - 1
        grid = grid + matrices[..., count - 1 - axis] * place[..., None]
    return round_to(grid, theta.dtype)


@dialect.operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: SourceNode,
) -> Tensor:
    require_choice(("half_pixel", "output_half_pixel"), coordinate_transformation_mode=coordinate_transformation_mode)
    require_choice(("avg", "max"), mode=mode)
    bins = (output_height, output_width)
    require(min(bins) >= 1, "output_height and output_width must be positive", output=list(bins))
    require(sampling_ratio >= 0, "sampling_ratio cannot be negative", sampling_ratio=sampling_ratio)
    has_pixels = x.rank == 4 and all(may_be_at_most(1, extent) for extent in x.shape[2:])
    require(has_pixels, "x must be [batch, channels, height, width], with at least one pixel", x=x)
    fits = batch_indices.rank == 1 and may_match(rois.shape, (batch_indices.shape[0], 4))
    require(fits, "rois and batch_indices must be [regions, 4] and [regions]", rois=rois, batch_indices=batch_indices)
    is_shifted = node.version >= 16 and coordinate_transformation_mode == "half_pixel"
    corners = widen(rois) * spatial_scale - 0.5 * is_shifted  # x1, y1, x2, y2
    starts, steps = [corners[:, 1], corners[:, 0]], []
    for start, end, count in zip(starts, (corners[:, 3], corners[:, 2]), bins, strict=True):
        steps.append((end - start if is_shifted else fn.maximum(end - start, 1)) / count)
    are_inside = (batch_indices >= 0) & (batch_indices < x.shape[0])
    images = fn.checked(batch_indices, are_inside, "a batch index must name an image of x")
    pool = maxima if mode == "max" else means
    pooled = pool(widen(x), with_corners_checked(images, corners), starts, steps, bins, sampling_ratio)
    return round_to(pooled, x.dtype)
