"""Sampling images at places that are data: grids and regions of interest."""

import math
from functools import partial

import numpy as np

from nputwin.dialects.onnx.padding import zero_of
from nputwin.dialects.onnx.schema import dialect
from nputwin.errors import InvalidInput, LimitExceeded
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import maximum, may_be_at_most
from nputwin.graph.source import SourceNode
from nputwin.graph.types import TensorType
from nputwin.ops import functions as fn
from nputwin.ops import resampling, spatial
from nputwin.ops.checks import may_match, require, require_choice
from nputwin.ops.static import dims_of
from nputwin.ops.tensor import Tensor, cast, round_to, widen

_MOST_SAMPLES = 1 << 24
"""In one region and channel. Only a region far larger than any image has more."""


@dialect.operator("GridSample", since=20)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: bool = False, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    filters = {"linear": resampling.LINEAR, "nearest": None, "cubic": resampling.cubic()}
    mirror: resampling.Extension = "reflect" if align_corners else "symmetric"
    extensions: dict[str, resampling.Extension | None] = {"zeros": None, "border": "edge", "reflection": mirror}
    require_choice(filters, mode=mode)
    require_choice(extensions, padding_mode=padding_mode)
    fits = grid.rank == x.rank >= 3 and may_match((grid.shape[0], grid.shape[-1]), (x.shape[0], x.rank - 2))
    require(fits, "grid must have x's rank and batch, and end in a coordinate for each spatial axis", x=x, grid=grid)
    positions = []
    for axis, extent in enumerate(x.shape[2:]):
        shifted = widen(grid)[..., -1 - axis] + 1  # the grid lists the innermost axis first
        positions.append(shifted / 2 * (extent - 1) if align_corners else (shifted * extent - 1) / 2)
    image = spatial.channels_last(x if mode == "nearest" else resampling.as_float(x))
    sampled = resampling.warp(image, positions, filters[mode], extensions[padding_mode], zero_of(image.dtype))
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


def _bilinear_taps(start: float, step: float, bins: int, samples: int, extent: int) -> tuple[Array, Array]:
    """Indices and weights `[bins, samples, 2]` along one axis. A sample more than an element outside weighs nothing."""
    positions = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * step
    held = np.clip(positions, 0, extent - 1)
    low = held.astype(np.int64)
    weights = np.stack([1 - (held - low), held - low], -1) * ((positions >= -1) & (positions <= extent))[..., None]
    return np.stack([low, np.minimum(low + 1, extent - 1)], -1), weights


def _pool_regions(
    x: Array, starts: Array, steps: Array, batches: Array, *, bins: tuple[int, int], ratio: int, mode: str
) -> Array:
    """x is channels-last, as is the result. Each region has a start and a bin's size along both axes."""
    if not np.isfinite(starts + steps).all():
        raise InvalidInput("the corners of a region must be finite")
    pooled = np.zeros((len(batches), *bins, x.shape[-1]), x.dtype)
    for region, (batch, start, step) in enumerate(zip(batches, starts, steps, strict=True)):
        samples = [ratio or max(math.ceil(size), 0) for size in step]
        if math.prod(samples) * math.prod(bins) > _MOST_SAMPLES:
            raise LimitExceeded(f"region {region} needs more than {_MOST_SAMPLES} samples")
        if 0 in samples:
            continue
        (rows, down), (columns, across) = map(_bilinear_taps, start, step, bins, samples, x.shape[1:3])
        # The maximum is over each sample's weighted corners, as in the standard's tests, and not over their sum.
        weights = np.multiply.outer(down, across).astype(x.dtype)
        for row in range(bins[0]):
            terms = x[batch, rows[row][..., None, None, None], columns] * weights[row][..., None]
            pooled[region, row] = (np.max if mode == "max" else np.sum)(terms, (0, 1, 3, 4))
        pooled[region] /= 1 if mode == "max" else math.prod(samples)
    return pooled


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
    corners = fn.flip(widen(rois) * spatial_scale - 0.5 * is_shifted, 1)  # y2, x2, y1, x1
    starts, sizes = corners[:, 2:], corners[:, :2] - corners[:, 2:]
    steps = (sizes if is_shifted else fn.maximum(sizes, 1)) / cast(fn.from_dims(bins), sizes.dtype)
    are_inside = (batch_indices >= 0) & (batch_indices < x.shape[0])
    batches = fn.checked(batch_indices, are_inside, "a batch index must name an image of x")
    image = spatial.channels_last(widen(x))
    pool = partial(_pool_regions, bins=bins, ratio=sampling_ratio, mode=mode)
    result = TensorType(image.dtype, (rois.shape[0], *bins, x.shape[1]))
    return round_to(spatial.channels_first(fn.call(pool, [image, starts, steps, batches], [result])[0]), x.dtype)
