"""TOSA's convolutions and matrix product.

No partial sum of integers may overflow. That is proved from the weights where it can be, so that the product runs
unchecked in the fast kernels; otherwise the sums are taken in NumPy, in the specification's order.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nputwin.dialects.tosa.rules import (
    check_least,
    check_lengths,
    current_node,
    expect_in_level,
    expect_to_fit,
    long,
    operator,
    pairs,
    zero_point,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import is_literal, may_be_at_most, may_equal
from nputwin.graph.types import TensorType
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor, broadcast_shape, cast, widen
from nputwin.library import conv, spatial
from nputwin.library.quantise import centred

_INT32_MAX = 2**31 - 1


class _Product(NamedTuple):
    """One operator's sum of products, as functions of its input and its weights less their zero points."""

    compute: Callable[[Tensor, Tensor], Tensor]
    in_order: Callable[[Tensor, Tensor, int], Tensor]
    """The same in int64, with every partial sum checked against so many bits."""
    summed_axes: tuple[int, ...]
    """Of the weights."""


def _reach(x: Tensor, zero: int, axes: tuple[int, ...] = ()) -> int:
    """The most that the magnitudes of `x - zero` can add up to along these axes."""
    data = static.constant_of(x)
    if data is None:
        least, greatest = x.dtype.limits
        return max(zero - least, greatest - zero) * math.prod(int(x.shape[axis]) for axis in axes)
    return int(np.abs(data.astype(np.int16 if data.itemsize == 1 else np.int64) - zero).sum(axes, np.int64).max())


def _sum(product: _Product, x: Tensor, weights: Tensor, zeros: tuple[int, int], bias: Tensor | None = None) -> Tensor:
    if x.dtype.is_float:
        sums = product.compute(widen(x), widen(weights))
        return sums if bias is None else sums + widen(bias)

    bits, most_input = current_node().output_types[0].bits, _reach(x, zeros[0])
    most_bias = 0 if bias is None else _reach(bias, 0)
    # Reading the weights takes time at load, and their type alone is nearly always proof enough.
    most_weights = math.prod(int(weights.shape[axis]) for axis in product.summed_axes) << weights.dtype.bits
    if most_input * most_weights + most_bias > _INT32_MAX:
        most_weights = _reach(weights, zeros[1], product.summed_axes)
    is_centred = weights.dtype is dtypes.int8 and not zeros[1]  # widening them would double their memory for nothing
    x, weights = centred(x, zeros[0], dtypes.int16), weights if is_centred else centred(weights, zeros[1], dtypes.int16)
    if most_input * most_weights <= _INT32_MAX:
        sums = product.compute(x, weights)
    elif bits == 48 and 255 * most_weights <= _INT32_MAX:  # each byte of the input has a sum that fits int32
        sums = (long(product.compute(x >> 8, weights)) << 8) + long(product.compute(x & 255, weights))
    else:
        sums = product.in_order(x, weights, bits)
    if bias is None:
        return sums
    if most_input * most_weights + most_bias < 1 << (bits - 1):
        return cast(sums, bias.dtype) + bias
    return expect_to_fit(long(sums) + long(bias), bits, "the sum plus the bias")


def _matmul_in_order(a: Tensor, b: Tensor, bits: int) -> Tensor:
    """`[batch, m, k]` by `[batch, k, n]`."""

    def sums_or_overflows(a: Array, b: Array) -> Array:
        a, b, half = a.astype(np.int64), b.astype(np.int64), 1 << (bits - 1)
        sums = a @ b
        for batch, row, column in np.argwhere(abs(a).astype(float) @ abs(b).astype(float) >= half):
            partial = np.cumsum(a[batch, row] * b[batch, :, column])
            if (outside := partial[(partial < -half) | (partial >= half)]).size:
                sums[batch, row, column] = outside[0]
                break
        return sums

    (sums,) = fn.call(sums_or_overflows, [a, b], [TensorType(dtypes.int64, (*a.shape[:2], b.shape[2]))])
    return expect_to_fit(sums, bits, "every partial sum")


def _taps_in_order(taps: Tensor, weights: Tensor, groups: int, bits: int) -> Tensor:
    """`spatial.windows` by weights as `conv.convolve` takes them."""
    *kernel, depth, outputs = weights.shape
    positions, length = taps.shape[: -1 - len(kernel)], math.prod(map(int, kernel)) * depth
    a = fn.move_axis(taps.reshape(*taps.shape[:-1], groups, depth), -2, 0).reshape(groups, -1, length)
    b = fn.move_axis(weights.reshape(length, groups, -1), 1, 0)
    return fn.move_axis(_matmul_in_order(a, b, bits), 0, 1).reshape(*positions, outputs)


@operator("MATMUL")
def matmul(A: Tensor, B: Tensor, A_zp: Tensor, B_zp: Tensor) -> Tensor:
    """In 1.1, the leading axes broadcast as NumPy's do."""
    require(min(A.rank, B.rank) >= 2, "A and B must have rank 2 or more", A=A, B=B)
    require(current_node().is_draft or may_equal(A.shape[0], B.shape[0]), "A and B must have one batch size", A=A, B=B)
    require(may_equal(A.shape[-1], B.shape[-2]), "A's columns must number the same as B's rows", A=A, B=B)
    batch = broadcast_shape(A.shape[:-2], B.shape[:-2], A=A, B=B)

    def in_order(a: Tensor, b: Tensor, bits: int) -> Tensor:
        a, b = (x.broadcast_to(batch + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (a, b))
        return _matmul_in_order(a, b, bits).reshape(*batch, a.shape[1], b.shape[2])

    product = _Product(fn.matmul if A.dtype.is_float else fn.integer_matmul, in_order, (B.rank - 2,))
    return _sum(product, A, B, (zero_point(A_zp, "A_zp", 2), zero_point(B_zp, "B_zp", 3)))


@operator("MATMUL_T")
def matmul_t(A: Tensor, B: Tensor, A_zp: Tensor, B_zp: Tensor) -> Tensor:
    require(B.rank >= 2, "A and B must have rank 2 or more", A=A, B=B)
    return matmul(A, transposed(B, A.rank), A_zp, B_zp)


def transposed(B: Tensor, rank: int) -> Tensor:
    """With its last two axes swapped. Weights that serve a whole batch become one matrix, which kernels keep packed."""
    is_shared = B.rank <= rank and all(is_literal(extent, 1) for extent in B.shape[:-2])
    return fn.move_axis(B.reshape(*B.shape[-2:]) if is_shared else B, -1, -2)


def check_windows(
    x: Tensor, kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int], pad: Sequence[int]
) -> None:
    check_lengths(x.rank - 2, stride=stride, dilation=dilation)
    check_lengths(2 * (x.rank - 2), pad=pad)
    check_least(1, stride=stride, dilation=dilation)
    check_least(0, pad=pad)
    dilated = [size * step for size, step in zip(kernel, dilation, strict=True)]
    expect_in_level("kernel", kernel=dilated, stride=stride, pad=pad)
    values = {"input": x, "kernel": list(kernel), "stride": stride, "dilation": list(dilation), "pad": pad}
    for axis, padding in enumerate(pairs(pad)):
        travel = x.shape[axis + 1] + sum(padding) - 1 - (kernel[axis] - 1) * dilation[axis]
        require(may_be_at_most(0, travel), "the kernel must fit in the padded input", **values)
        require(may_equal(travel % stride[axis], 0), "the last stride must end where the padded input does", **values)


def _convolution(
    product: _Product, x: Tensor, weight: Tensor, bias: Tensor, input_zp: Tensor, weight_zp: Tensor
) -> Tensor:
    is_depthwise = current_node().op_type == "DEPTHWISE_CONV2D"
    channels = weight.shape[2 if is_depthwise else -1]
    outputs = channels * weight.shape[3] if is_depthwise else weight.shape[0]
    require(may_equal(x.shape[-1], channels), "input and weight must have the same channels", input=x, weight=weight)
    fits = may_equal(bias.size, outputs) or may_equal(bias.size, 1)
    require(fits, "bias must have one element, or one for each output channel", bias=bias, weight=weight)
    return _sum(product, x, weight, (zero_point(input_zp, "input_zp", 3), zero_point(weight_zp, "weight_zp", 4)), bias)


@operator("CONV2D", "CONV3D", "DEPTHWISE_CONV2D")
def convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    input_zp: Tensor,
    weight_zp: Tensor,
    *,
    pad: list[int],
    stride: list[int],
    dilation: list[int],
    local_bound: bool,
    acc_type: str,
) -> Tensor:
    is_depthwise = current_node().op_type == "DEPTHWISE_CONV2D"
    kernel = list(map(int, weight.shape[:2] if is_depthwise else weight.shape[1:-1]))
    groups = int(weight.shape[2]) if is_depthwise else 1
    check_windows(input, kernel, stride, dilation, pad)

    def arranged(weights: Tensor) -> Tensor:
        return weights.reshape(*kernel, 1, -1) if is_depthwise else fn.move_axis(weights, 0, -1)

    def compute(x: Tensor, weights: Tensor) -> Tensor:
        return conv.convolve(x, arranged(weights), stride, dilation, pairs(pad), groups)

    def in_order(x: Tensor, weights: Tensor, bits: int) -> Tensor:
        taps = spatial.windows(spatial.pad(x, [(0, 0), *pairs(pad), (0, 0)]), kernel, stride, dilation)
        return _taps_in_order(taps, arranged(weights), groups, bits)

    product = _Product(compute, in_order, (0, 1) if is_depthwise else tuple(range(1, weight.rank)))
    return _convolution(product, input, weight, bias, input_zp, weight_zp)


@operator("TRANSPOSE_CONV2D")
def convolve_transposed(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    input_zp: Tensor,
    weight_zp: Tensor,
    *,
    out_pad: list[int],
    stride: list[int],
    local_bound: bool,
    acc_type: str,
) -> Tensor:
    check_lengths(2, stride=stride)
    check_lengths(4, out_pad=out_pad)
    check_least(1, stride=stride)
    kernel = list(map(int, weight.shape[1:3]))
    expect_in_level("kernel", kernel=kernel, stride=stride, out_pad=out_pad)
    sides = list(zip(pairs(out_pad), kernel, stride, strict=True))
    is_small = all(min(pair) > -size for pair, size, _ in sides)
    require(is_small, "out_pad must cut less than the kernel", out_pad=out_pad, kernel=kernel)

    def compute(x: Tensor, weights: Tensor) -> Tensor:
        cropping = [(-before, -after) for before, after in pairs(out_pad)]
        return conv.convolve_transposed(x, fn.move_axis(weights, 0, -1), stride, (1, 1), cropping)

    def in_order(x: Tensor, weights: Tensor, bits: int) -> Tensor:
        batch, height, width, channels = x.shape
        gaps = [(0, 0), (0, 0), (0, stride[0] - 1), (0, 0), (0, stride[1] - 1), (0, 0)]
        spread = spatial.pad(x[:, :, None, :, None], gaps).reshape(
            batch, height * stride[0], width * stride[1], channels
        )
        border = [(size - 1 + before, size - step + after) for (before, after), size, step in sides]
        taps = spatial.windows(spatial.pad(spread, [(0, 0), *border, (0, 0)]), kernel, (1, 1), (1, 1))
        return _taps_in_order(taps[..., ::-1, ::-1, :], fn.move_axis(weights, 0, -1), 1, bits)

    return _convolution(_Product(compute, in_order, (1, 2, 3)), input, weight, bias, input_zp, weight_zp)
