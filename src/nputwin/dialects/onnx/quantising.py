"""Linear quantisation, and the products of quantised tensors."""

from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.dims import ceil_div, may_equal
from nputwin.ops import functions as fn
from nputwin.ops import spatial
from nputwin.ops.checks import checked_axis, may_broadcast_to, may_match, require
from nputwin.ops.convolution import biased, convolved
from nputwin.ops.geometry import Ints
from nputwin.ops.tensor import Tensor, cast, round_to, widen


def centred(q: Tensor, zero_point: Tensor | None) -> Tensor:
    """`q - zero_point`, exactly. Integers of at most eight bits give int16, the form that integer kernels take."""
    wide = dtypes.float32 if q.dtype.is_float else dtypes.int16 if q.dtype.bits <= 8 else dtypes.int32
    return cast(q, wide) if zero_point is None else cast(q, wide) - cast(zero_point, wide)


def dequantised(q: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    factor = widen(scale)
    return cast(centred(q, zero_point), factor.dtype) * factor


def quantised(steps: Tensor, zero_point: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """The codes for a wide float that is already divided by its scale."""
    if dtype.is_integer:
        steps = fn.rint(steps)
    if zero_point is not None:
        offset = cast(zero_point, steps.dtype)
        # Adding a zero would lose the sign of a float's zero.
        steps = steps + offset if dtype.is_integer else fn.where(fn.equal(offset, 0), steps, steps + offset)
    return cast(steps, dtype, saturate=saturate and dtype.is_float, quantises=True)


def is_single(parameter: Tensor) -> bool:
    """Whether a scale or a zero point serves a whole tensor. Exporters write it as a scalar or as a vector of one."""
    return parameter.rank <= 1 and may_equal(parameter.size, 1)


def single(parameter: Tensor, name: str) -> Tensor:
    require(is_single(parameter), f"{name} must have one element", **{name: parameter})
    return parameter.reshape()


def lined_up(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int, block_size: int
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The three in shapes that broadcast. Whole blocks are an axis of their own, so x may come back reshaped."""
    if zero_point is not None:
        fits = may_match(scale.shape, zero_point.shape) or (is_single(scale) and is_single(zero_point))
        require(fits, "the scale and the zero point must have one shape", scale=scale, zero_point=zero_point)
    require(block_size >= 0, "block_size cannot be negative", block_size=block_size)
    parameters = [scale] if zero_point is None else [scale, zero_point]
    if not scale.rank or (not block_size and is_single(scale)):
        parameters = [parameter.reshape() for parameter in parameters]
    elif not block_size:
        axis = checked_axis(axis, x.rank, x=x)
        fits = may_match(scale.shape, (x.shape[axis],))
        require(fits, "the scale must have one element, or one for each place on the axis", x=x, scale=scale, axis=axis)
        parameters = [fn.unsqueeze(parameter, *range(1, x.rank - axis)) for parameter in parameters]
    else:
        axis = checked_axis(axis, x.rank, x=x)
        before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        blocks, rule = ceil_div(extent, block_size), "the scale must have the shape of x, with an element for a block"
        require(may_match(scale.shape, (*before, blocks, *after)), rule, x=x, scale=scale, block_size=block_size)
        if may_equal(blocks * block_size, extent):
            x = x.reshape(*before, blocks, block_size, *after)
            parameters = [fn.unsqueeze(parameter, axis + 1) for parameter in parameters]
        else:
            parameters = [fn.take(parameter, fn.arange(extent) / block_size, axis) for parameter in parameters]
    return x, parameters[0], None if zero_point is None else parameters[1]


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


def requantised(sums: Tensor, scale: Tensor, y_scale: Tensor, y_zero_point: Tensor) -> Tensor:
    """The codes for `sums * scale`."""
    steps = cast(sums, scale.dtype) * (scale / widen(single(y_scale, "y_scale")))
    return quantised(steps, single(y_zero_point, "y_zero_point"), y_zero_point.dtype)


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
