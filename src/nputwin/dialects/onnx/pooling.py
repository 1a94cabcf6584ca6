"""Pooling. Each operator is written channels-last, and the transposes between neighbours cancel."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.formats import dtypes
from nputwin.formats.casts import round_to_integer
from nputwin.formats.dtypes import Array
from nputwin.graph import dims
from nputwin.graph.source import SourceNode
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice
from nputwin.lang.static import dims_of
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import geometry, pooling, spatial
from nputwin.library.geometry import Geometry, Ints
from nputwin.library.pooling import pool


def _geometries(
    x: Tensor, kernel_shape: list[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints, ceil_mode: bool
) -> tuple[Geometry, Geometry]:
    """As stated, and with its last window completed. The standard's formulas for auto_pad ignore `ceil_mode`."""
    is_explicit = auto_pad in ("NOTSET", "")  # otherwise ONNX Runtime ignores pads
    found = geometry.sliding(x, kernel_shape, auto_pad, pads if is_explicit else None, strides, dilations)
    if ceil_mode and is_explicit:
        return found, geometry.with_partial_windows(x, found)
    return found, found if auto_pad.startswith("SAME") else geometry.with_one_window(x, found)


@dialect.operator("MaxPool", outputs=("y", "indices"))
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    node: SourceNode,
) -> list[Tensor]:
    require_choice((0, 1), storage_order=storage_order)
    _, found = _geometries(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    image = spatial.channels_last(x)
    y = pooling.pool("maximum", image, *found)
    results = [cast(y, x.dtype)]
    if len(node.outputs) > 1:
        results.append(_places_of(y, image, found, column_major=storage_order == 1))
    return list(map(spatial.channels_first, results))


def _places_of(maxima: Tensor, image: Tensor, found: Geometry, column_major: bool) -> Tensor:
    """Where each window's first maximum is in the flattened channels-first input."""

    def taps(x: Tensor, filler: int) -> Tensor:
        return spatial.windows(spatial.pad(x, [(0, 0), *found.padding, (0, 0)], filler), *found[:3])

    batch, *extents, channels = image.shape
    found = geometry.without_idle_taps(extents, found)
    area, count = dims.product(extents), len(extents)
    kernel_axes, nowhere = range(count + 1, 2 * count + 1), dtypes.int64.limits[1]
    values = taps(widen(image), 0)
    is_maximum = fn.equal(values, fn.unsqueeze(maxima, *kernel_axes)) | fn.is_nan(values)
    places = fn.where(is_maximum, taps(fn.arange(area).reshape(1, *extents, 1), nowhere), nowhere)
    place = fn.reduce_min(places, kernel_axes)
    place = fn.checked(place, place < area, "a window lies wholly in the padding, so its maximum has no index")
    if column_major:
        place = fn.gather(fn.arange(area).reshape(*extents[::-1]).transpose(*range(count)[::-1]).reshape(area), place)
    return place + fn.arange(batch * channels).reshape(batch, *[1] * count, channels) * area


@dialect.operator("AveragePool", since=19)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    stated, found = _geometries(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    sums = pooling.pool("add", spatial.channels_last(x), *found)
    counted, uncounted = list(x.shape[2:]), found
    if count_include_pad:  # but never what ceil_mode adds to it
        counted = [before + extent + after for extent, (before, after) in zip(counted, stated.padding, strict=True)]
        pairs = zip(found.padding, stated.padding, strict=True)
        uncounted = found._replace(padding=[(0, whole[1] - given[1]) for whole, given in pairs])
    ones = fn.full((1, *counted, 1), 1, sums.dtype)
    counts = pooling.pool("add", ones, *uncounted) if uncounted.is_padded else math.prod(found.kernel)
    return spatial.channels_first(round_to(sums / counts, x.dtype))


@dialect.operator("AveragePool")
def average_pool_before_19(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Here ONNX Runtime's `count_include_pad` also counts the part of a lone window that overhangs the padding."""
    if count_include_pad and not ceil_mode:
        _, found = _geometries(x, kernel_shape, auto_pad, pads, strides, None, ceil_mode)
        sums = pool("add", spatial.channels_last(x), *found)
        return spatial.channels_first(round_to(sums / math.prod(found.kernel), x.dtype))
    return average_pool(
        x,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )


def p_norm(x: Tensor, p: float, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    require(p > 0, "p must be positive", p=p)
    if p == 2:
        return fn.sqrt(add_up(x * x))
    return add_up(abs(x)) if p == 1 else fn.power(add_up(fn.power(abs(x), p)), 1 / p)


@dialect.operator("LpPool", since=2)
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    _, found = _geometries(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    y = p_norm(widen(spatial.channels_last(x)), p, lambda terms: pooling.pool("add", terms, *found))
    return spatial.channels_first(round_to(y, x.dtype))


def _globally(x: Tensor, reduction: Callable[..., Tensor]) -> Tensor:
    require(x.rank >= 2, "x must have a batch axis and a channel axis", x=x)
    y = reduction(widen(spatial.channels_last(x)), axes=range(1, x.rank - 1), keepdims=True)
    return spatial.channels_first(round_to(y, x.dtype))


@dialect.operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return _globally(x, fn.mean)


@dialect.operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return _globally(x, fn.reduce_max)


@dialect.operator("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _globally(x, lambda image, **along: p_norm(image, p, partial(fn.reduce_sum, **along)))


@dialect.operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: list[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    found = geometry.stated(x, kernel_shape, "NOTSET", pads, strides, None)
    require(may_match(x.shape, indices.shape), "x and indices must have one shape", x=x, indices=indices)
    axes = zip(x.shape[2:], found.strides, found.kernel, found.padding, strict=True)
    shape = [*x.shape[:2], *((extent - 1) * stride + size - sum(pair) for extent, stride, size, pair in axes)]
    shape = shape if output_shape is None else dims_of(output_shape)
    fits = len(shape) == x.rank and all(dims.may_be_at_most(0, extent) for extent in shape)
    require(fits, "the output's shape must have an extent, not negative, for each axis of x", x=x, shape=shape)
    return fn.scatter(fn.full([dims.product(shape)], 0, x.dtype), x, indices, wrap=False).reshape(*shape)


@dialect.operator("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Tensor:
    fits = x.rank == 4 and rois.rank == 2 and dims.may_equal(rois.shape[1], 5)
    require(fits, "x must have rank 4, and rois five columns", x=x, rois=rois)
    bins, wide = geometry.per_axis(x, "pooled_shape", pooled_shape, 1), widen(x)
    batches = cast(rois[:, 0], dtypes.int64)
    batches = fn.checked(batches, (batches >= 0) & (batches < x.shape[0]), "a region's batch index is out of range")
    result = TensorType(wide.dtype, (rois.shape[0], x.shape[1], *bins))
    (y,) = fn.call(
        partial(_pool_regions, bins[0], bins[1]), [wide, batches, widen(rois[:, 1:]) * spatial_scale], [result]
    )
    return cast(y, x.dtype)


def _pool_regions(height: int, width: int, x: Array, batches: Array, corners: Array) -> list[Array]:
    """As in Fast R-CNN: corners are rounded and inclusive, and an empty bin gives 0."""

    def cuts(first: float, last: float, count: int) -> list[slice]:
        edges = np.arange(count + 1, dtype=np.float32) * (np.float32(max(last - first + 1, 1)) / np.float32(count))
        starts, stops = np.floor(edges[:-1]) + first, np.ceil(edges[1:]) + first
        return [slice(max(int(start), 0), max(int(stop), 0)) for start, stop in zip(starts, stops, strict=True)]

    y = np.zeros((len(batches), x.shape[1], height, width), x.dtype)
    whole = round_to_integer(np.clip(np.nan_to_num(corners), -(2**31), 2**31), "round")
    for region, (left, top, right, bottom) in enumerate(whole.tolist()):
        for i, rows in enumerate(cuts(top, bottom, height)):
            for j, columns in enumerate(cuts(left, right, width)):
                if (part := x[batches[region], :, rows, columns]).size:
                    y[region, :, i, j] = part.max((1, 2))
    return [y]
