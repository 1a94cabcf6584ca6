"""Linear quantisation, and the products of quantised tensors."""

from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.formats import dtypes
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_broadcast_to, may_match, require
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import spatial
from nputwin.library.conv import biased, convolved
from nputwin.library.geometry import Ints
from nputwin.library.quantise import centred, dequantised, is_single, lined_up, quantised, requantised, single


@dialect.operator("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: bool = True,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else dtypes.uint8 if zero_point is None else zero_point.dtype
    fits = zero_point is None or zero_point.dtype is dtype
    require(fits, "output_dtype must be the zero point's type", zero_point=zero_point, output_dtype=dtype)
    fits = (dtype.is_integer and dtype.bits <= 16) or (dtype.is_float and dtype.bits <= 8)
    require(fits, "the output must be an integer of at most 16 bits, or a float of at most 8", output_dtype=dtype)
    exact = dtype_of(precision) if precision else scale.dtype if scale.dtype in dtypes.FLOATS else dtypes.float32
    require(exact in dtypes.FLOATS, "precision must be a float type of at least 16 bits", precision=exact)
    values, scale, zero_point = lined_up(x, scale, zero_point, axis, block_size)
    return quantised(widen(cast(values, exact) / cast(scale, exact)), zero_point, dtype, saturate).reshape(*x.shape)


@dialect.operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    require(dtype in dtypes.FLOATS, "output_dtype, or else the scale, must be a float of at least 16 bits", type=dtype)
    return round_to(dequantised(*lined_up(x, scale, zero_point, axis, block_size)), dtype).reshape(*x.shape)


@dialect.operator("DynamicQuantizeLinear", outputs=("y", "y_scale", "y_zero_point"))
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    least, greatest = fn.minimum(fn.reduce_min(x), 0), fn.maximum(fn.reduce_max(x), 0)
    scale = fn.where(fn.equal(least, greatest), 1, (greatest - least) / 255)
    zero_point = quantised(-least / scale, None, dtypes.uint8)
    return quantised(x / scale, zero_point, dtypes.uint8), scale, zero_point


def per_line(matrix: Tensor, parameter: Tensor, summed: int) -> Tensor:
    """A scale or a zero point of a product's operand. It cannot vary along the `summed` axis, -1 or -2."""
    if is_single(parameter):
        return parameter.reshape()
    placed = fn.unsqueeze(parameter, summed) if parameter.rank == 1 else parameter
    fits = may_broadcast_to(placed.shape, matrix.shape) and may_equal(placed.shape[summed], 1)
    rule = f"a scale or a zero point must have one element, or one for each {'row' if summed == -1 else 'column'}"
    require(fits, rule, matrix=matrix, parameter=parameter)
    return placed


@dialect.operator("MatMulInteger")
def matmul_integer(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    left = centred(a, None if a_zero_point is None else per_line(a, a_zero_point, -1))
    right = centred(b, None if b_zero_point is None else per_line(b, b_zero_point, -2))
    if left.dtype.is_integer and right.dtype.is_integer:
        return fn.integer_matmul(left, right)
    return fn.matmul(cast(left, dtypes.float32), cast(right, dtypes.float32))  # QLinearMatMul takes 8-bit floats too


@dialect.operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    left, right = a[None] if a.rank == 1 else a, b[:, None] if b.rank == 1 else b
    scale = widen(per_line(left, a_scale, -1)) * widen(per_line(right, b_scale, -2))
    y = requantised(matmul_integer(left, right, a_zero_point, b_zero_point), scale, y_scale, y_zero_point)
    return fn.squeeze(y, *[-2] * (a.rank == 1), *[-1] * (b.rank == 1))


def _per_filter(w: Tensor, parameter: Tensor) -> Tensor:
    fits = is_single(parameter) or may_match(parameter.shape, w.shape[:1])
    require(fits, "w's scale and zero point must have one element, or one for each filter", w=w, parameter=parameter)
    return parameter.reshape(-1)


def _filters(w: Tensor, zero_point: Tensor | None) -> Tensor:
    return centred(w, None if zero_point is None else fn.unsqueeze(_per_filter(w, zero_point), *range(1, w.rank)))


@dialect.operator("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    image = centred(x, None if x_zero_point is None else single(x_zero_point, "x_zero_point"))
    y = convolved(image, _filters(w, w_zero_point), auto_pad, dilations, group, kernel_shape, pads, strides)
    return spatial.channels_first(y)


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
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    image = centred(x, single(x_zero_point, "x_zero_point"))
    sums = convolved(image, _filters(w, w_zero_point), auto_pad, dilations, group, kernel_shape, pads, strides)
    scale = single(x_scale, "x_scale") * _per_filter(w, w_scale)
    return spatial.channels_first(requantised(biased(sums, bias), scale, y_scale, y_zero_point))
