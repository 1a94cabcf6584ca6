"""Convolutions and matrix products. Images are NHWC, and weights `[outputs, height, width, channels / groups]`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from nputwin.dialects.nnrt.images import SAME, padding_for, padding_parameters, require_image
from nputwin.dialects.nnrt.operations import LONGEST_LIST, flag, fuse_type, integer, integers, operation
from nputwin.dialects.nnrt.tensors import Declared, affine, reads_of
from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, require
from nputwin.lang.tensor import Tensor
from nputwin.library import conv, spatial


def _have_four_axes(positions: Sequence[int], inputs: Sequence[Declared], parameters: Mapping[str, Any]) -> None:
    for position in positions:
        require(len(inputs[position].shape or ()) == 4, f"input {position} must have rank 4", it=inputs[position].type)


def reaches_of(x: Tensor, weight: Tensor, strides: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """How many rows and columns the dilated kernel spans."""
    require_image(x, strides=strides, dilation=dilation)
    require(weight.rank == 4, "weight must have four axes", weight=weight)
    return [(int(size) - 1) * step + 1 for size, step in zip(weight.shape[1:3], dilation, strict=True)]


@operation(
    "CONV2D",
    8,
    "stored",
    check=partial(_have_four_axes, [1]),
    strides=integers(11),
    dilation=integers(13),
    activation=fuse_type(15),
    group=integer(16),
    **padding_parameters(mode=14, amounts=12),
)
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    strides: Sequence[int] = (1, 1),
    dilation: Sequence[int] = (1, 1),
    pad_mode: int | None = None,
    pad: Sequence[int] = (0, 0, 0, 0),
    group: int = 1,
    node: SourceNode,
) -> Tensor:
    padding = padding_for(x, reaches_of(x, weight, strides, dilation), strides, pad_mode, pad)

    def convolve(image: Tensor, kernels: Tensor) -> Tensor:
        return conv.convolve(image, fn.move_axis(kernels, 0, -1), strides, dilation, padding, group)

    return affine(convolve, x, weight, bias, node)


@operation(
    "DEPTHWISE_CONV2D_NATIVE",
    10,
    "stored",
    check=partial(_have_four_axes, [0, 1]),
    strides=integers(24),
    dilation=integers(26),
    activation=fuse_type(28),
    **padding_parameters(mode=27, amounts=25),
)
def depthwise_conv2d_native(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    strides: Sequence[int] = (1, 1),
    dilation: Sequence[int] = (1, 1),
    pad_mode: int | None = None,
    pad: Sequence[int] = (0, 0, 0, 0),
    node: SourceNode,
) -> Tensor:
    require_image(x)
    group = int(x.shape[3])
    return conv2d(
        x, weight, bias, strides=strides, dilation=dilation, pad_mode=pad_mode, pad=pad, group=group, node=node
    )


@operation(
    "CONV2D_TRANSPOSE",
    9,
    "stored",
    check=partial(_have_four_axes, [1]),
    strides=integers(17),
    dilation=integers(19),
    output_paddings=integers(20),
    activation=fuse_type(22),
    group=integer(23),
    **padding_parameters(mode=21, amounts=18),
)
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    strides: Sequence[int] = (1, 1),
    dilation: Sequence[int] = (1, 1),
    output_paddings: Sequence[int] = (0, 0),
    pad_mode: int | None = None,
    pad: Sequence[int] = (0, 0, 0, 0),
    group: int = 1,
    node: SourceNode,
) -> Tensor:
    reaches = reaches_of(x, weight, strides, dilation)
    extras = [*output_paddings] * (2 if len(output_paddings) == 1 else 1)
    fits = len(extras) == 2 and all(0 <= extra < stride for extra, stride in zip(extras, strides, strict=True))
    require(
        fits, "output_paddings must be one or two numbers below the strides", found=output_paddings, strides=strides
    )
    if pad_mode == SAME:  # the output is `stride` times the input
        totals = (reach - stride for reach, stride in zip(reaches, strides, strict=True))
        cuts: spatial.Padding = [(max(total, 0) // 2, total - max(total, 0) // 2) for total in totals]
    else:
        cuts = padding_for(x, reaches, strides, pad_mode, pad)
    cropping = [(before, after - extra) for (before, after), extra in zip(cuts, extras, strict=True)]

    def spread(image: Tensor, kernels: Tensor) -> Tensor:
        return conv.convolve_transposed(image, fn.move_axis(kernels, 0, -1), strides, dilation, cropping, group)

    return affine(spread, x, weight, bias, node)


def product(a: Tensor, b: Tensor) -> Tensor:
    return (fn.integer_matmul if a.dtype is dtypes.int16 else fn.matmul)(a, b)


def _axis_is_used(inputs: Sequence[Declared], parameters: Mapping[str, Any]) -> None:
    require("axis" not in parameters or parameters.get("use_axis", True), "axis is given, but use_axis is false")


@operation(
    "FULL_CONNECTION",
    15,
    "stored",
    inputs=range(1, LONGEST_LIST + 1),
    check=_axis_is_used,
    axis=integer(31),
    activation=fuse_type(32, "ACTIVATIONTYPE"),
    has_bias=flag(111),
    use_axis=flag(112),
)
def full_connection(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int | None = None,
    has_bias: bool = False,
    use_axis: bool = False,
    node: SourceNode,
) -> Tensor:
    """With no axis, x is read as rows of the weight's length."""
    require(weight.rank == 2, "weight must be [outputs, inputs]", weight=weight)
    require(bias is not None or not has_bias, "has_bias is set, but there is no third input")
    if axis is None and not use_axis:
        rows = x.reshape(-1, weight.shape[1])
    else:
        axis = checked_axis(axis or 0, x.rank, x=x)
        rows = x.reshape(*x.shape[:axis], dims.product(x.shape[axis:]))
    return affine(lambda a, b: product(a, b.transpose(1, 0)), rows, weight, bias if has_bias else None, node)


@operation("MATMUL", 19, "stored", transpose_a=flag(33), transpose_b=flag(34), activation=fuse_type(35))
def matmul(a: Tensor, b: Tensor, *, transpose_a: bool = False, transpose_b: bool = False, node: SourceNode) -> Tensor:
    require(min(a.rank, b.rank) >= 2, "a and b must each have at least two axes", a=a, b=b)
    a, b = (fn.move_axis(x, -1, -2) if is_turned else x for x, is_turned in ((a, transpose_a), (b, transpose_b)))
    if a.dtype.is_integer and not any(declared.quantisation for declared in reads_of(node)):
        return fn.matmul(a, b)
    return affine(product, a, b, None, node, channel_axis=-1)
