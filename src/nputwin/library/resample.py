"""Reading a tensor between its elements or past its ends, by gathers: resizing, warping and mirrored padding.

A position is a float that counts elements along an axis, so that element i lies at position i.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph import dims
from nputwin.graph.dims import Dim
from nputwin.lang import functions as fn
from nputwin.lang.checks import require
from nputwin.lang.tensor import Operand, Tensor, as_tensor, cast, round_to, widen

Extension = Literal["edge", "wrap", "reflect", "symmetric"]
"""What lies past the ends of an axis, as `numpy.pad` names it."""

_MOST_UNROLLED_TAPS = 4
_FAR = 2.0**40
"""Past the end of any axis, yet safe in integer arithmetic."""


class Filter(NamedTuple):
    """An element's weight as a function of its distance from the position. It is zero from `radius` on."""

    radius: int
    weight: Callable[[Tensor], Tensor]


LINEAR = Filter(1, lambda distance: fn.maximum(1 - distance, 0))


def cubic(a: float = -0.75) -> Filter:
    """Keys's cubic convolution."""

    def weight(d: Tensor) -> Tensor:
        return fn.where(
            d >= 2, 0, fn.where(d > 1, a * (d - 1) * (d - 2) * (d - 2), ((a + 2) * d - (a + 3)) * d * d + 1)
        )

    return Filter(2, weight)


def as_float(x: Tensor) -> Tensor:
    """x in a wide float type that holds its values."""
    return widen(x) if x.dtype.is_float else cast(x, dtypes.float32 if x.dtype.bits <= 16 else dtypes.float64)


def from_float(x: Tensor, dtype: DType) -> Tensor:
    """An interpolated value as `dtype`. An integer is the nearest one that the type holds."""
    return round_to(fn.rint(x) if dtype.is_integer else x, dtype)


def extended(index: Tensor, extent: Dim, extension: Extension) -> Tensor:
    """The element that stands at any int64 index, if an axis that is not empty is continued for ever."""
    if extension == "edge":
        return fn.clip(index, 0, extent - 1)
    period = {"wrap": extent, "reflect": dims.maximum(2 * extent - 2, 1), "symmetric": 2 * extent}[extension]
    phase = fn.floor_remainder(index, as_tensor(period, dtypes.int64))
    return phase if extension == "wrap" else fn.minimum(phase, period - (extension == "symmetric") - phase)


def resized_positions(
    alignment: Literal["asymmetric", "half_pixel", "align_corners"], extent: Dim, length: Dim
) -> Tensor:
    """Where each of `length` new elements lies among `extent` old ones, in float64.

    The division comes last, so a position that is whole, or halfway between two elements, is exactly that.
    """
    steps = cast(fn.arange(length), dtypes.float64)
    if alignment == "align_corners":
        return steps * (extent - 1) / dims.maximum(length - 1, 1)
    return steps * extent / length if alignment == "asymmetric" else (steps + 0.5) * extent / length - 0.5


def _require_elements(x: Tensor, axis: int, positions: Tensor) -> None:
    has_some = dims.may_differ(x.shape[axis], 0) or dims.may_equal(positions.size, 0)
    require(has_some, "an empty axis cannot be resampled", x=x, axis=axis)


def pick(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    """The elements at a vector of whole positions along one axis. Those outside repeat the edge."""
    _require_elements(x, axis, positions)
    axis %= x.rank
    indices = extended(cast(positions, dtypes.int64), x.shape[axis], "edge")
    # Unlike `take`, this keeps the axes in order in memory, for the next axis's look-up to read along rows.
    return fn.gather(x, *fn.indices_along(indices.broadcast_to((*x.shape[:axis], indices.size)), axis), wrap=False)


def interpolate(
    x: Tensor, axis: int, positions: Tensor, filter: Filter, stretch: float = 1.0, exclude_outside: bool = False
) -> Tensor:
    """Resample one axis of the wide floats x at a vector of positions.

    A `stretch` above 1 widens the filter against aliasing. Taps outside the axis repeat the edge, or get no weight.
    """
    _require_elements(x, axis, positions)
    axis %= x.rank
    extent, reach = x.shape[axis], math.ceil(filter.radius * stretch)
    taps = fn.floor(positions) + cast(fn.arange(2 * reach) + (1 - reach), positions.dtype)[:, None]
    weights = filter.weight(abs(taps - positions) / stretch)
    if exclude_outside:
        weights = fn.where((taps >= 0) & (taps < extent), weights, 0)
    if exclude_outside or stretch != 1:
        weights = weights / fn.reduce_sum(weights, 0, keepdims=True)
    weights = cast(weights, x.dtype).reshape(*taps.shape, *[1] * (x.rank - axis - 1))
    indices = extended(cast(taps, dtypes.int64), extent, "edge")
    if 2 * reach > _MOST_UNROLLED_TAPS:
        return fn.reduce_sum(fn.take(x, indices, axis, wrap=False) * weights, axis)
    terms = (fn.take(x, indices[tap], axis, wrap=False) * weights[tap] for tap in range(2 * reach))
    return functools.reduce(operator.add, terms)


def warp(
    x: Tensor,
    positions: Sequence[Tensor],
    filter: Filter | None,
    extension: Extension | None,
    outside: Operand = 0,
    images: Tensor | None = None,
) -> Tensor:
    """Sample `[batch, *spatial, channels]` at positions `[batch, *places]`, given for each spatial axis.

    With a filter x holds wide floats. Without one the nearest element is taken, the even one of two. Without an
    extension, elements past the ends are `outside`. With `images`, that names each position's image, in
    place of its first axis.
    """
    images = fn.coordinates(positions[0].shape, 0) if images is None else images
    axes: list[list[tuple[Tensor, Tensor, Tensor | None]]] = []
    for axis, (position, extent) in enumerate(zip(positions, x.shape[1:-1], strict=True), 1):
        _require_elements(x, axis, position)
        position = fn.clip(position, -_FAR, _FAR)
        start = fn.floor(position) if filter else fn.rint(position)
        axes.append([])
        for offset in range(1 - filter.radius, 1 + filter.radius) if filter else [0]:
            index = cast(start, dtypes.int64) + offset
            held = extended(index, extent, extension or "edge")
            weight = cast(filter.weight(abs(position - start - offset)), x.dtype) if filter else None
            axes[-1].append((held, fn.equal(held, index), weight))
    terms = []
    for taps in itertools.product(*axes):
        indices, are_inside, weights = zip(*taps, strict=True)
        term = fn.gather(x, images, *indices, wrap=False)
        if extension is None:
            term = fn.where(functools.reduce(operator.and_, are_inside)[..., None], term, outside)
        terms.append(term * functools.reduce(operator.mul, weights)[..., None] if filter else term)
    return functools.reduce(operator.add, terms)
