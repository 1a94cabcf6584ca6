"""TOSA's reductions and pools."""

from collections.abc import Callable, Sequence

import numpy as np

from nputwin.dialects.tosa.conv_matmul import check_windows
from nputwin.dialects.tosa.rules import (
    check_axis,
    check_least,
    check_lengths,
    current_node,
    expect_none,
    expect_to_fit,
    ignores_nan,
    long,
    operator,
    pairs,
    zero_point,
)
from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor, cast, constant, widen
from nputwin.library import pooling, spatial
from nputwin.library.quantise import rescale
from nputwin.ops.reductions import identity

_COMBINE = {
    "REDUCE_ALL": "and",
    "REDUCE_ANY": "or",
    "REDUCE_PRODUCT": "multiply",
    "REDUCE_MAX": "maximum",
    "REDUCE_MIN": "minimum",
}


@operator("REDUCE_ALL", "REDUCE_ANY", "REDUCE_PRODUCT")
def reduce(input: Tensor, *, axis: int) -> Tensor:
    check_axis(axis, input)
    return fn.reduce(_COMBINE[current_node().op_type], input, axis, keepdims=True)


def _checked_sum(x: Tensor, axis: int) -> Tensor:
    """The sum of integers along an axis, of which no partial sum may overflow int32, or int64 if x is that."""
    partial = fn.cumulative_sum(long(x), axis)
    if x.dtype is dtypes.int64:
        wraps = (((partial - x) ^ partial) & (x ^ partial)) < 0
        return expect_none(fn.narrow(partial, axis, x.shape[axis] - 1, 1), wraps, "every partial sum must fit int64")
    least, greatest = (
        expect_to_fit(fn.reduce(combine, partial, axis, keepdims=True), 32, "every partial sum")
        for combine in ("minimum", "maximum")
    )
    return fn.clip(fn.narrow(partial, axis, x.shape[axis] - 1, 1), least, greatest)  # a check runs only if it is used


@operator("REDUCE_SUM")
def reduce_sum(input: Tensor, *, axis: int) -> Tensor:
    check_axis(axis, input)
    return fn.reduce_sum(input, axis, keepdims=True) if input.dtype.is_float else _checked_sum(input, axis)


def _extreme(combine: str, x: Tensor, nan_mode: str, fold: Callable[[Tensor], Tensor]) -> Tensor:
    """Where NaN is ignored, it still results if there is nothing else."""
    x = widen(x)
    if not ignores_nan(nan_mode, x):
        return fold(x)
    loser, is_nan = identity(combine, x.dtype), fn.is_nan(x)
    has_number = fn.equal(fold(fn.where(is_nan, loser, fn.full((), 0, x.dtype))), 0)
    return fn.where(has_number, fold(fn.where(is_nan, loser, x)), float("nan"))


@operator("REDUCE_MAX", "REDUCE_MIN")
def reduce_extreme(input: Tensor, *, axis: int, nan_mode: str) -> Tensor:
    check_axis(axis, input)
    combine = _COMBINE[current_node().op_type]
    return _extreme(combine, input, nan_mode, lambda x: fn.reduce(combine, x, axis, keepdims=True))


@operator("ARGMAX", "ARGMIN")
def arg_extreme(input: Tensor, *, axis: int, nan_mode: str) -> Tensor:
    check_axis(axis, input)
    x, combine = widen(input), "maximum" if current_node().op_type == "ARGMAX" else "minimum"
    if not ignores_nan(nan_mode, x):
        return fn.arg_extreme(combine, x, axis)
    best = fn.reduce(combine, fn.where(fn.is_nan(x), identity(combine, x.dtype), x), axis, keepdims=True)
    return fn.arg_extreme("maximum", cast(fn.equal(x, best), dtypes.int32), axis)


def _check_pool(x: Tensor, kernel: Sequence[int], stride: Sequence[int], pad: Sequence[int]) -> None:
    check_lengths(2, kernel=kernel)
    check_least(1, kernel=kernel)
    check_windows(x, kernel, stride, (1, 1), pad)
    is_small = all(max(pair) < size for pair, size in zip(pairs(pad), kernel, strict=True))
    require(is_small, "pad must be less than the kernel", pad=pad, kernel=kernel)


@operator("MAX_POOL2D")
def max_pool(input: Tensor, *, kernel: list[int], stride: list[int], pad: list[int], nan_mode: str) -> Tensor:
    _check_pool(input, kernel, stride, pad)
    return _extreme(
        "maximum", input, nan_mode, lambda x: pooling.pool("maximum", x, kernel, stride, (1, 1), pairs(pad))
    )


@operator("AVG_POOL2D")
def average_pool(
    input: Tensor,
    input_zp: Tensor,
    output_zp: Tensor,
    *,
    kernel: list[int],
    stride: list[int],
    pad: list[int],
    acc_type: str,
) -> Tensor:
    _check_pool(input, kernel, stride, pad)
    subtracted, added = zero_point(input_zp, "input_zp", 1), zero_point(output_zp, "output_zp", 2)
    lengths = []
    for extent, size, step, (before, after) in zip(map(int, input.shape[1:3]), kernel, stride, pairs(pad), strict=True):
        starts = np.arange(-before, extent + after - size + 1, step, dtype=np.int64)
        lengths.append(np.minimum(starts + size, extent) - np.maximum(starts, 0))
    counts = np.outer(*lengths)[:, :, None]
    if input.dtype.is_float:
        sums = pooling.pool("add", input, kernel, stride, (1, 1), pairs(pad))
        return sums / cast(constant(counts), sums.dtype)

    x = cast(input, dtypes.int32) - subtracted
    if int(counts.max()) << input.dtype.bits <= 1 << 31:
        sums = pooling.pool("add", x, kernel, stride, (1, 1), pairs(pad))
    else:
        taps = spatial.windows(spatial.pad(x, [(0, 0), *pairs(pad), (0, 0)]), kernel, stride, (1, 1))
        sums = fn.squeeze(_checked_sum(taps.reshape(*taps.shape[:3], -1, taps.shape[-1]), 3), 3)
    # The specification divides by multiplying with a reciprocal, whose rounding shows in the results.
    bits = np.frexp(counts - 1)[1].astype(np.int64)
    means = rescale(sums, (((1 << 30) + 1) << bits) // counts, 30 + bits)
    return fn.clip(cast(means, dtypes.int32) + added, *input.dtype.limits)


def _window(**shapes: Tensor) -> dict[str, list[int]]:
    return {name: static.ints_of(shape) for name, shape in shapes.items()}


@operator("MAX_POOL2D_ADAPTIVE")
def max_pool_adaptive(input: Tensor, kernel: Tensor, stride: Tensor, pad: Tensor, *, nan_mode: str) -> Tensor:
    return max_pool(input, nan_mode=nan_mode, **_window(kernel=kernel, stride=stride, pad=pad))


@operator("AVG_POOL2D_ADAPTIVE")
def average_pool_adaptive(
    input: Tensor, input_zp: Tensor, output_zp: Tensor, kernel: Tensor, stride: Tensor, pad: Tensor, *, acc_type: str
) -> Tensor:
    window = _window(kernel=kernel, stride=stride, pad=pad)
    return average_pool(input, input_zp, output_zp, acc_type=acc_type, **window)
