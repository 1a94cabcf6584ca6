"""Convolutions and matmuls: of floats, of integers, and of floats by integer weights."""

import functools
import operator as python
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nputwin.dialects.tflite.operators import (
    Input,
    current_node,
    is_micro,
    operator,
    output,
    output_scale,
)
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array
from nputwin.graph.dims import Dim, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, constant, widen
from nputwin.library import conv, geometry, quantise, spatial
from nputwin.library.fixed_point import (
    Multiplier,
    long,
    saturate,
)

Multiply = Callable[[Tensor, Tensor], Tensor]


def window_padding(
    x: Tensor, kernel: Sequence[Dim], strides: list[int], dilations: list[int], padding: str
) -> spatial.Padding:
    require_choice(("SAME", "VALID"), padding=padding)
    require(x.rank == len(strides) + 2, f"the input must have rank {len(strides) + 2}", input=x)
    automatic = "SAME_UPPER" if padding == "SAME" else "VALID"
    return geometry.sliding(
        spatial.channels_first(x), list(map(int, kernel)), automatic, None, strides, dilations
    ).padding


def weight_scales(weights: Input, axis: int) -> Array:
    declared = weights.declared
    fits = declared.is_quantised and (declared.scales.size == 1 or declared.axis == axis % weights.rank)
    require(fits, "the weights must have one scale, or one for each output channel", weights=weights)
    return declared.scales if declared.scales.size > 1 else declared.scales.reshape(())


def integer_sums(product: Multiply, x: Input, weights: Input, is_long: bool = False) -> Tensor:
    """Of the codes less their zero points. They wrap in int32 unless `is_long`."""
    require(
        x.scale and x.dtype.bits <= 16 and weights.dtype.bits <= 16,
        "codes must have at most 16 bits",
        input=x,
        weights=weights,
    )
    require(x.dtype.bits == 8 or not x.declared.zero_point, "the zero point of int16 must be 0", input=x)
    filters = weights.centred(dtypes.int16) if weights.declared.zero_point or weights.dtype is dtypes.uint8 else weights
    if not is_long or x.dtype.bits == 8:
        return product(x.centred(dtypes.int16), filters)
    if weights.dtype.bits == 16:
        parts = [
            (long(product(a, b)) << 8 * (i + j))
            for i, a in enumerate((x & 255, x >> 8))
            for j, b in enumerate((filters & 255, filters >> 8))
        ]
        return functools.reduce(python.add, parts)
    return (long(product(x >> 8, filters)) << 8) + long(product(x & 255, filters))  # each byte's sum fits int32


def dynamically_quantised(x: Tensor, axes: Sequence[int], is_asymmetric: bool) -> tuple[Tensor, Tensor]:
    """As "hybrid" kernels read floats: int8 codes less their zero point, and the scale of each batch."""
    if not is_asymmetric:
        top = fn.reduce_max(abs(x), axes, keepdims=True)
        codes = quantise.saturated(x * (127 / fn.where(top > 0, top, 1)), dtypes.int8, "round")
        return cast(codes, dtypes.int16), top / 127
    low, high = (
        fn.minimum(fn.reduce_min(x, axes, keepdims=True), 0),
        fn.maximum(fn.reduce_max(x, axes, keepdims=True), 0),
    )
    exact = fn.where(high > low, (cast(high, dtypes.float64) - cast(low, dtypes.float64)) / 255, 1)
    zero_point = quantise.saturated(-128 - cast(low, dtypes.float64) / exact, dtypes.int8, "round")
    scale = cast(exact, x.dtype)
    codes = quantise.saturated(x * (1 / scale) + cast(zero_point, x.dtype), dtypes.int8, "round")
    return quantise.centred(codes, zero_point), scale


def real_sums(
    product: Multiply, x: Tensor, weights: Input, axis: int, axes: Sequence[int], is_asymmetric: bool
) -> Tensor:
    """For float x. With integer weights, x is quantised over `axes` first. `axis` has the weights' output channels."""
    require(x.dtype.is_float, "the input must be a float, or be quantised", input=x)
    if weights.dtype.is_float:
        return product(widen(x), weights)
    codes, scale = dynamically_quantised(widen(x), axes, is_asymmetric)
    filters = fn.bitcast(weights, dtypes.int8)  # old files label them uint8
    return cast(product(codes, filters), scale.dtype) * (scale * constant(weight_scales(weights, axis)))


def requantised(sums: Tensor, bias: Input | None, multiplier: Any, by_floats: bool = False) -> Tensor:
    """`by_floats` rounds once, in float64, as LiteRT's fully connected layer does."""
    require(bias is None or bias.dtype.is_integer, "the bias must be an integer, as the input is", bias=bias)
    if bias is not None:
        sums = conv.biased(
            long(sums) if bias.dtype.bits == 64 else sums,
            cast(bias, dtypes.int64 if 64 in (bias.dtype.bits, sums.dtype.bits) else dtypes.int32).reshape(-1),
        )
    rule, factor = current_node().arithmetic, Multiplier.of(multiplier)
    if rule == "once":
        steps = quantise.rescale(sums, np.asarray(factor.mantissa), np.asarray(np.maximum(31 - factor.exponent, 1)))
        return steps + output().zero_point
    if by_floats or rule == "float32":
        real = dtypes.float32 if rule == "float32" else dtypes.float64
        steps = cast(sums, real) * constant(np.asarray(multiplier, real.numpy))
        steps = cast(steps, dtypes.int32, rounding="rint" if rule == "float32" else "round", quantises=True)
        return saturate(steps, 24) + output().zero_point
    return (factor.times_long(sums) if sums.dtype.bits == 64 else factor.times(sums)) + output().zero_point


def _is_long(x: Input, bias: Input | None, quantized_bias_type: str) -> bool:
    return x.dtype.bits == 16 and (quantized_bias_type != "INT32" if bias is None else bias.dtype.bits == 64)


def _convolution(
    product: Multiply, x: Input, weights: Input, bias: Input | None, axis: int, bias_type: str, is_asymmetric: bool
) -> Tensor:
    if not x.declared.is_quantised:
        return conv.biased(real_sums(product, x, weights, axis, range(1, x.rank), is_asymmetric), bias)
    scales = weight_scales(weights, axis)
    step = np.float64(x.scale * scales) if x.dtype is dtypes.uint8 else np.float64(x.scale) * scales.astype(np.float64)
    return requantised(
        integer_sums(product, x, weights, _is_long(x, bias, bias_type)), bias, step / np.float64(output_scale())
    )


@operator("CONV_2D", fuses=True)
def conv_2d(
    x: Input,
    weights: Input,
    bias: Input | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int = 1,
    dilation_w_factor: int = 1,
    quantized_bias_type: str = "FLOAT32",
) -> Tensor:
    require(
        weights.rank == 4 and may_be_at_most(1, weights.shape[3]),
        "the weights must be [outputs, height, width, channels]",
        weights=weights,
    )
    strides, dilations = [stride_h, stride_w], [dilation_h_factor, dilation_w_factor]
    amounts, groups = (
        window_padding(x, weights.shape[1:3], strides, dilations, padding),
        int(x.shape[3] // weights.shape[3]),
    )

    def product(image: Tensor, filters: Tensor) -> Tensor:
        return conv.convolve(image, fn.move_axis(filters, 0, -1), strides, dilations, amounts, groups)

    return _convolution(product, x, weights, bias, 0, quantized_bias_type, len(set(weights.declared.scales)) > 1)


@operator("DEPTHWISE_CONV_2D", fuses=True)
def depthwise_conv_2d(
    x: Input,
    weights: Input,
    bias: Input | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int = 1,
    dilation_w_factor: int = 1,
) -> Tensor:
    require(
        weights.rank == 4 and may_equal(weights.shape[0], 1),
        "the weights must be [1, height, width, outputs]",
        weights=weights,
    )
    strides, dilations = [stride_h, stride_w], [dilation_h_factor, dilation_w_factor]
    amounts = window_padding(x, weights.shape[1:3], strides, dilations, padding)

    def product(image: Tensor, filters: Tensor) -> Tensor:
        return conv.convolve(image, filters.transpose(1, 2, 0, 3), strides, dilations, amounts, int(x.shape[3]))

    return _convolution(product, x, weights, bias, 3, "INT64", is_asymmetric=True)


@operator("CONV_3D", fuses=True)
def conv_3d(
    x: Input,
    weights: Input,
    bias: Input | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int = 1,
    dilation_h_factor: int = 1,
    dilation_w_factor: int = 1,
) -> Tensor:
    require_dtype(dtypes.FLOATS, input=x, weights=weights)
    require(weights.rank == 5, "the weights must be [depth, height, width, channels, outputs]", weights=weights)
    strides, dilations = [stride_d, stride_h, stride_w], [dilation_d_factor, dilation_h_factor, dilation_w_factor]
    amounts = window_padding(x, weights.shape[:3], strides, dilations, padding)
    return conv.biased(conv.convolve(x, weights, strides, dilations, amounts), bias)


@operator("TRANSPOSE_CONV", fuses=True)
def transpose_conv(
    output_shape: Input,
    weights: Input,
    x: Input,
    bias: Input | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    quantized_bias_type: str = "FLOAT32",
) -> Tensor:
    shape, strides, cropping = static.dims_of(output_shape), [stride_h, stride_w], []
    require(
        len(shape) == x.rank == weights.rank == 4,
        "the input, the weights and the output must have rank 4",
        input=x,
        weights=weights,
    )
    amounts = window_padding(fn.full(shape, 0, dtypes.int8), weights.shape[1:3], strides, [1, 1], padding)
    for axis, (before, _) in enumerate(amounts, 1):
        cropping.append((before, (x.shape[axis] - 1) * strides[axis - 1] + weights.shape[axis] - before - shape[axis]))

    def product(image: Tensor, filters: Tensor) -> Tensor:
        return conv.convolve_transposed(image, fn.move_axis(filters, 0, -1), strides, [1, 1], cropping)

    return _convolution(product, x, weights, bias, 0, quantized_bias_type, is_asymmetric=True)


def by_rows(x: Tensor, weights: Tensor) -> Tensor:
    """`x @ weights.T`."""
    require(weights.rank == 2, "the weights must be a matrix", weights=weights)
    return (fn.matmul if x.dtype.is_float else fn.integer_matmul)(x, weights.transpose(1, 0))


@operator("FULLY_CONNECTED", fuses=True)
def fully_connected(
    x: Input,
    weights: Input,
    bias: Input | None = None,
    *,
    keep_num_dims: bool = False,
    weights_format: int = 0,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: str = "FLOAT32",
) -> Tensor:
    require_choice([0], weights_format=weights_format)
    require(weights.rank == 2, "the weights must be a matrix", weights=weights)
    rows = Input(x if keep_num_dims else x.reshape(-1, weights.shape[1]), x.declared)
    if not x.declared.is_quantised:
        sums = real_sums(by_rows, rows, weights, 0, [-1], asymmetric_quantize_inputs)
        return conv.biased(sums, None if bias is None else bias.reshape(-1))
    scales = weight_scales(weights, 0)
    step = (
        np.float64(x.scale * scales)
        if is_micro() and not scales.ndim
        else np.float64(x.scale) * scales.astype(np.float64)
    )
    sums = integer_sums(by_rows, rows, weights, _is_long(x, bias, quantized_bias_type))
    return requantised(sums, bias, step / np.float64(output_scale()), by_floats=not is_micro())


@operator("BATCH_MATMUL")
def batch_matmul(
    a: Input, b: Input, *, adj_x: bool = False, adj_y: bool = False, asymmetric_quantize_inputs: bool = False
) -> Tensor:
    require(min(a.rank, b.rank) >= 2, "the operands must have at least two axes", a=a, b=b)
    left = Input(fn.move_axis(a, -1, -2) if adj_x else a, a.declared)

    def product(rows: Tensor, columns: Tensor) -> Tensor:
        return (fn.matmul if rows.dtype.is_float else fn.integer_matmul)(
            rows, fn.move_axis(columns, -1, -2) if adj_y else columns
        )

    if not a.declared.is_quantised:
        return real_sums(product, left, b, -2 if adj_y else -1, [-1], asymmetric_quantize_inputs)
    sums = integer_sums(product, left, b, is_long=a.dtype.bits == 16)
    return (
        sums
        if output().dtype is dtypes.int32
        else requantised(sums, None, np.float64(a.scale * b.scale) / np.float64(output_scale()))
    )
