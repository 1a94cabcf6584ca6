"""What ONNX Runtime's quantiser writes in operator form: each is a float operator between two quantisers."""

import operator
from collections.abc import Callable
from functools import partial

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import BYTES, given
from nputwin.dialects.onnx import pooling, quantise
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, require, require_dtype
from nputwin.lang.tensor import Tensor
from nputwin.library import activations, geometry, spatial
from nputwin.library.geometry import Ints
from nputwin.library.quantise import dequantised, quantised, single

_CODES = (dtypes.int4, dtypes.uint4, *BYTES, dtypes.int16, dtypes.uint16)


@dialect.operator("QuantizeLinear")
def quantize_linear(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    require_dtype(dtypes.FLOATS, x=x, scale=scale)
    require_dtype(_CODES, zero_point=zero_point)
    return quantise.quantize_linear(x, scale, zero_point, axis=axis)


@dialect.operator("DequantizeLinear")
def dequantize_linear(x: Tensor, scale: Tensor, zero_point: Tensor | None = None, *, axis: int = 1) -> Tensor:
    require_dtype((*_CODES, dtypes.int32), x=x)
    require_dtype([x.dtype], zero_point=zero_point)
    return quantise.dequantize_linear(x, scale, zero_point, axis=axis)


def _parameters(dtype: DType, scale: Tensor | None, zero_point: Tensor | None) -> tuple[Tensor, Tensor | None]:
    require_dtype([dtypes.float32], scale=scale)
    require_dtype([dtype], zero_point=zero_point)
    offset = None if zero_point is None else single(zero_point, "zero_point")
    return single(given(scale=scale)[0], "scale"), offset


def dequantise(x: Tensor | None, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
    require_dtype(BYTES, x=x)
    (codes,) = given(x=x)
    return dequantised(codes, *_parameters(codes.dtype, scale, zero_point))


def _codes(y: Tensor, scale: Tensor | None, zero_point: Tensor | None, dtype: DType) -> Tensor:
    step, offset = _parameters(dtype, scale, zero_point)
    return quantised(y / step, offset, dtype)


def _binary(op_type: str, formula: Callable[[Tensor, Tensor], Tensor]) -> None:
    @dialect.operator(op_type)
    def binary(
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None = None,
        b: Tensor | None = None,
        b_scale: Tensor | None = None,
        b_zero_point: Tensor | None = None,
        c_scale: Tensor | None = None,
        c_zero_point: Tensor | None = None,
    ) -> Tensor:
        c = formula(dequantise(a, a_scale, a_zero_point), dequantise(b, b_scale, b_zero_point))
        return _codes(c, c_scale, c_zero_point, a.dtype)


_binary("QLinearAdd", operator.add)
_binary("QLinearMul", operator.mul)


def _unary(formula: Callable[[Tensor], Tensor], x: Tensor, x_scale: Tensor, *rest: Tensor | None) -> Tensor:
    x_zero_point, y_scale, y_zero_point = rest
    return _codes(formula(dequantise(x, x_scale, x_zero_point)), y_scale, y_zero_point, x.dtype)


@dialect.operator("QLinearSigmoid")
def qlinear_sigmoid(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    return _unary(activations.sigmoid, x, x_scale, x_zero_point, y_scale, y_zero_point)


@dialect.operator("QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _unary(lambda v: fn.where(v < 0, v * alpha, v), x, x_scale, x_zero_point, y_scale, y_zero_point)


@dialect.operator("QLinearSoftmax")
def qlinear_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Tensor:
    first = checked_axis(axis, x.rank, x=x)
    softmax = partial(activations.softmax, axes=first if opset >= 13 else range(first, x.rank))
    return _unary(softmax, x, x_scale, x_zero_point, y_scale, y_zero_point)


def _in_layout(function: Callable[[Tensor], Tensor], channels_last: bool, x: Tensor) -> Tensor:
    """Apply a function of channels-first images to an image in either layout."""
    geometry.require_image(x)
    return spatial.channels_last(function(spatial.channels_first(x))) if channels_last else function(x)


@dialect.operator("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    *,
    channels_last: bool = False,
) -> Tensor:
    pool = partial(_in_layout, pooling.global_average_pool, channels_last)
    return _unary(pool, x, x_scale, x_zero_point, y_scale, y_zero_point)


@dialect.operator("QLinearAveragePool")
def qlinear_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = False,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    pool = partial(pooling.average_pool, kernel_shape=kernel_shape, auto_pad=auto_pad, pads=pads, strides=strides)
    pool = partial(pool, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    return _unary(partial(_in_layout, pool, channels_last), x, x_scale, x_zero_point, y_scale, y_zero_point)


@dialect.operator("NhwcMaxPool")
def nhwc_max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
    node: SourceNode,
) -> Tensor:
    require_dtype(BYTES, x=x)
    pool = partial(pooling.max_pool, kernel_shape=kernel_shape, auto_pad=auto_pad, pads=pads, strides=strides)
    return _in_layout(lambda image: pool(image, ceil_mode=ceil_mode, dilations=dilations, node=node)[0], True, x)


@dialect.operator("QLinearConv")
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    channels_last: bool = False,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    require_dtype(BYTES, x=x, w=w, y_zero_point=y_zero_point)
    require_dtype([x.dtype], x_zero_point=x_zero_point)
    require_dtype([w.dtype], w_zero_point=w_zero_point)
    require_dtype([dtypes.float32], x_scale=x_scale, w_scale=w_scale, y_scale=y_scale)
    require_dtype([dtypes.int32], bias=bias)
    rest = (x_scale, x_zero_point, w, w_scale, w_zero_point, y_scale, y_zero_point, bias)
    conv = partial(quantise.qlinear_conv, auto_pad=auto_pad, dilations=dilations, group=group)
    conv = partial(conv, kernel_shape=kernel_shape, pads=pads, strides=strides)
    return _in_layout(lambda image: conv(image, *rest), channels_last, x)


@dialect.operator("QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    require(inputs and len(inputs) % 3 == 0, "each part must come with its scale and its zero point")
    require_dtype(BYTES, y_zero_point=y_zero_point)
    parts = (dequantise(*inputs[start : start + 3]) for start in range(0, len(inputs), 3))
    return fn.concat([_codes(part, y_scale, y_zero_point, y_zero_point.dtype) for part in parts], axis)


@dialect.operator("QLinearWhere")
def qlinear_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    z_scale: Tensor,
    z_zero_point: Tensor,
) -> Tensor:
    z = fn.where(condition, dequantise(x, x_scale, x_zero_point), dequantise(y, y_scale, y_zero_point))
    return _codes(z, z_scale, z_zero_point, x.dtype)
