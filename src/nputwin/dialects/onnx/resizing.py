"""Resize, and Upsample before it."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nputwin.dialects.onnx.schema import dialect
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_be_at_most, may_differ
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axes, may_match, require, require_choice
from nputwin.lang.static import array_of, dims_of
from nputwin.lang.tensor import Tensor, cast, constant
from nputwin.library import resample

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda position: fn.ceil(position - 0.5),
    "round_prefer_ceil": lambda position: fn.floor(position + 0.5),
    "floor": fn.floor,
    "ceil": fn.ceil,
}
_CROP = "tf_crop_and_resize"
# ONNX Runtime takes each at every opset, and tf2onnx writes tf_half_pixel_for_nn after the standard dropped it.
_TRANSFORMS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
    "align_corners", "asymmetric", _CROP,
)  # fmt: skip
_GREATEST_EXACT_TERM = 64
"""A scale whose numerator and denominator are at most this multiplies any real extent exactly in float32."""


class _Change(NamedTuple):
    """One axis goes from `extent` to `length` elements. With no `scale`, that is their ratio."""

    axis: int
    extent: Dim
    length: Dim
    scale: float | None = None

    @property
    def is_identity(self) -> bool:
        return self.scale in (None, 1) and not may_differ(self.extent, self.length)

    @property
    def stretch(self) -> float:
        return max(1, 1 / self.scale if self.scale else int(self.extent) / max(int(self.length), 1))


def _by_scales(x: Tensor, axes: Sequence[int], scales: Sequence[float]) -> list[_Change]:
    fits = len(scales) == len(axes) and all(0 < scale < math.inf for scale in scales)
    require(fits, "scales must have a positive, finite entry for each resized axis", x=x, scales=list(scales))
    changes = []
    for axis, scale in zip(axes, scales, strict=True):
        extent, (above, below) = x.shape[axis], scale.as_integer_ratio()
        is_exact = max(above, below) <= _GREATEST_EXACT_TERM
        # The product is rounded to float32, or 0.7 would take 10 elements to 6.
        length = extent * above // below if is_exact else int(np.float32(int(extent) * scale))
        changes.append(_Change(axis, extent, length, scale))
    return changes


def _by_sizes(x: Tensor, axes: Sequence[int], sizes: Sequence[Dim], policy: str) -> list[_Change]:
    fits = len(sizes) == len(axes) and all(may_be_at_most(0, size) for size in sizes)
    require(fits, "sizes must have an entry for each resized axis, none negative", x=x, sizes=list(sizes))
    changes = [_Change(axis, x.shape[axis], size) for axis, size in zip(axes, sizes, strict=True)]
    if policy == "stretch":
        return changes
    require(all(may_differ(change.extent, 0) for change in changes), "an empty axis has no aspect ratio", x=x)
    scale = (min if policy == "not_larger" else max)(Fraction(int(c.length), int(c.extent)) for c in changes)
    return [c._replace(length=int(scale * int(c.extent) + Fraction(1, 2)), scale=float(scale)) for c in changes]


def _positions(change: _Change, transform: str) -> Tensor:
    _, extent, length, scale = change
    if transform == "align_corners":
        return resample.resized_positions("align_corners", extent, length)
    steps = cast(fn.arange(length), dtypes.float64) + (0 if transform == "asymmetric" else 0.5)
    # A given scale is rounded to float32. So is the quotient, or 3 / 0.6 would fall short of element 5.
    scaled = steps * extent / length if scale is None else cast(steps / scale, dtypes.float32, quantises=True)
    positions = cast(scaled, dtypes.float64) - (0 if transform in ("asymmetric", "tf_half_pixel_for_nn") else 0.5)
    if transform == "pytorch_half_pixel":
        return fn.where(fn.from_dims([length]) > 1, positions, 0)
    if transform == "half_pixel_symmetric" and scale is not None:
        return positions + (extent - cast(fn.from_dims([length]), dtypes.float64) / scale) / 2
    return positions


def _cropped_positions(change: _Change, start: Tensor, end: Tensor) -> Tensor:
    last, spread = change.extent - 1, _positions(change, "align_corners")
    return fn.where(fn.from_dims([change.length]) > 1, start * last + spread * (end - start), (start + end) * last / 2)


@dialect.operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: bool = False,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transform = coordinate_transformation_mode
    require_choice(_TRANSFORMS, coordinate_transformation_mode=transform)
    require_choice(("nearest", "linear", "cubic"), mode=mode)
    if mode == "nearest":
        require_choice(_ROUNDINGS, nearest_mode=nearest_mode)
    require_choice(("stretch", "not_larger", "not_smaller"), keep_aspect_ratio_policy=keep_aspect_ratio_policy)
    along = checked_axes(axes or range(x.rank), x.rank, x=x)
    factors = [] if scales is None else array_of(scales).ravel().tolist()  # an empty input stands for none
    lengths = [] if sizes is None else dims_of(sizes)
    require(bool(factors) != bool(lengths), "exactly one of scales and sizes must be given", scales=scales, sizes=sizes)
    changes = _by_scales(x, along, factors) if factors else _by_sizes(x, along, lengths, keep_aspect_ratio_policy)

    if transform == _CROP:
        rule = "roi must have a start and an end for each resized axis"
        require(roi is not None and may_match(roi.shape, (2 * len(along),)), rule, x=x, roi=roi)
        assert roi is not None
        bounds = cast(roi, dtypes.float64).reshape(2, -1)
        plan = [(c, _cropped_positions(c, bounds[0, i], bounds[1, i])) for i, c in enumerate(changes)]
    else:
        plan = [(c, _positions(c, transform)) for c in changes if not c.is_identity]

    y = x if mode == "nearest" else _as_numbers(x)
    filter = resample.LINEAR if mode == "linear" else resample.cubic(cubic_coeff_a)
    for change, positions in sorted(plan, key=lambda step: -step[0].axis):
        if mode == "nearest":
            y = resample.pick(y, change.axis, _ROUNDINGS[nearest_mode](positions))
        else:
            stretch = change.stretch if antialias else 1
            y = resample.interpolate(y, change.axis, positions, filter, stretch, exclude_outside)
    y = y if mode == "nearest" else resample.from_float(y, x.dtype)
    for change, positions in plan if transform == _CROP else ():
        outside = ((positions < 0) | (positions > change.extent - 1)).reshape(-1, *[1] * (x.rank - change.axis - 1))
        y = fn.where(outside, resample.from_float(constant(np.array(extrapolation_value)), x.dtype), y)
    return y


def _as_numbers(x: Tensor) -> Tensor:
    require(x.dtype.is_float or x.dtype.is_integer, "only real numbers can be interpolated", x=x)
    return resample.as_float(x)


def _resize_from_the_corner(x: Tensor, scales: Sequence[float], mode: str) -> Tensor:
    """Before opset 11 the standard names no coordinates. These are ONNX Runtime's."""
    require_choice(("nearest", "linear", "cubic"), mode=mode)
    filter = resample.LINEAR if mode == "linear" else resample.cubic()
    y = x if mode == "nearest" else _as_numbers(x)
    for change in reversed([change for change in _by_scales(x, range(x.rank), scales) if not change.is_identity]):
        positions = _positions(change, "asymmetric")
        if mode == "nearest":
            y = resample.pick(y, change.axis, (fn.ceil if change.stretch > 1 else fn.floor)(positions))
        else:
            y = resample.interpolate(y, change.axis, positions, filter)
    return y if mode == "nearest" else resample.from_float(y, x.dtype)


@dialect.operator("Resize", since=10)
def resize_by_scales(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    return _resize_from_the_corner(x, array_of(scales).ravel().tolist(), mode)


@dialect.operator("Upsample", since=7)
def upsample_by_attribute(x: Tensor, *, scales: list[float], mode: str = "nearest") -> Tensor:
    require(all(scale >= 1 for scale in scales), "a scale must be at least 1", scales=scales)
    return _resize_from_the_corner(x, scales, mode)


@dialect.operator("Upsample", since=9)
def upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    return upsample_by_attribute(x, scales=array_of(scales).ravel().tolist(), mode=mode)
