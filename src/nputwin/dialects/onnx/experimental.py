"""The experimental operators that ONNX 1.5 removed. Older files have them, and ONNX Runtime still runs them."""

import numpy as np

from nputwin.dialects.onnx.indexing import slice_
from nputwin.dialects.onnx.schema import unofficial
from nputwin.formats.dtypes import FLOATS
from nputwin.graph.dims import may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_dtype
from nputwin.lang.tensor import Tensor, cast, constant, round_to, widen
from nputwin.library import elementary
from nputwin.library.norms import standardise


def _widened(x: Tensor) -> Tensor:
    require_dtype(FLOATS, x=x)
    return widen(x)


def _require_nchw(x: Tensor) -> None:
    require(x.rank == 4, "x must be [batch, channels, height, width]", x=x)


@unofficial.operator("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return round_to(_widened(x) * alpha + beta, x.dtype)


@unofficial.operator("Scale")
def scale_(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return round_to(_widened(x) * scale, x.dtype)


@unofficial.operator("ImageScaler")
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: list[float] | None = None) -> Tensor:
    _require_nchw(x)
    y = _widened(x) * scale
    if bias:
        require(may_equal(x.shape[1], len(bias)), "bias must have an entry for each channel", x=x, bias=bias)
        y = y + cast(constant(np.array(bias, np.float32)), y.dtype).reshape(len(bias), 1, 1)
    return round_to(y, x.dtype)


@unofficial.operator("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return round_to(alpha * fn.tanh(_widened(x) * beta), x.dtype)


@unofficial.operator("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return round_to(alpha * elementary.softplus(_widened(x) * beta), x.dtype)


@unofficial.operator("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, *, across_channels: bool = False, normalize_variance: bool = True) -> Tensor:
    """The statistics span the batch, and there is no epsilon."""
    _require_nchw(x)
    wide, axes = _widened(x), (0, 1, 2, 3) if across_channels else (0, 2, 3)
    y = standardise(wide, axes, 0.0)[0] if normalize_variance else wide - fn.mean(wide, axes, keepdims=True)
    return round_to(y, x.dtype)


@unofficial.operator("Crop")
def crop(x: Tensor, *, border: list[int], scale: list[int] | None = None) -> Tensor:
    """`border` is the left, top, right and bottom margin. `scale`, a height and a width, overrides the last two."""
    _require_nchw(x)
    fits = len(border) == 4 and len(scale or ()) in (0, 2) and min([*border, *(scale or ())]) >= 0
    require(fits, "border must have four entries and scale two, none negative", border=border, scale=scale)
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    for axis, start, length in ((2, top, height), (3, left, width)):
        fits = may_be_at_most(0, length) and may_be_at_most(start + length, x.shape[axis])
        require(fits, "the crop must lie inside x", x=x, border=border, scale=scale)
    return fn.narrow(fn.narrow(x, 2, top, height), 3, left, width)


@unofficial.operator("DynamicSlice")
def dynamic_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return slice_(x, starts, ends, axes)


@unofficial.operator("MemcpyFromHost", "MemcpyToHost")
def memcpy(x: Tensor) -> Tensor:
    """Never part of ONNX: ONNX Runtime leaves these in a model that it has optimised for a GPU."""
    return x
