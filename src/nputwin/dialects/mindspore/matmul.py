"""Convolutions and matrix products."""

from collections.abc import Sequence

from nputwin.dialects.mindspore.images import nnrt_padding
from nputwin.dialects.mindspore.primitives import primitive
from nputwin.dialects.nnrt import conv_matmul as nnrt
from nputwin.dialects.nnrt.images import padding_for
from nputwin.dialects.nnrt.tensors import affine
from nputwin.graph import dims
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor
from nputwin.library import spatial
from nputwin.library.conv import convolve_transposed


def _vector(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.reshape(-1)


@primitive("Conv2DFusion", "stored")
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sequence[int] = (),
    dilation: Sequence[int] = (),
    pad_mode: str = "PAD",
    pad_list: Sequence[int] = (),
    group: int = 0,
    node: SourceNode,
) -> Tensor:
    """The weight is `[outputs, height, width, channels / group]`. A `group` of 0 is one for each output."""
    mode, pad = nnrt_padding(pad_mode, pad_list)
    group = group or int(dims.product(weight.shape[:1]))
    bias = _vector(bias)
    return nnrt.conv2d(
        x, weight, bias, strides=stride, dilation=dilation, pad_mode=mode, pad=pad, group=group, node=node
    )


@primitive("Conv2dTransposeFusion", "stored")
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sequence[int] = (),
    dilation: Sequence[int] = (),
    pad_mode: str = "PAD",
    pad_list: Sequence[int] = (),
    group: int = 0,
    output_paddings: Sequence[int] = (),
    node: SourceNode,
) -> Tensor:
    """The weight is `[channels, height, width, outputs / group]`."""
    reaches, extras = nnrt.reaches_of(x, weight, stride, dilation), output_paddings or (0, 0)
    require(len(extras) == 2 and min(extras) >= 0, "output_paddings must be two numbers, none negative", found=extras)
    (channels, *kernel, width), group = weight.shape, group or int(weight.shape[0])
    require(group >= 1 and channels % group == 0, "group must divide the channels", weight=weight, group=group)
    if pad_mode == "SAME":  # the output is `stride` times the input, and C's division decides where it starts
        totals = [reach - step - extra for reach, step, extra in zip(reaches, stride, extras, strict=True)]
        cropping: spatial.Padding = [(int(total / 2), total - int(total / 2)) for total in totals]
    else:
        amounts = padding_for(x, reaches, stride, *nnrt_padding(pad_mode, pad_list if pad_mode == "PAD" else ()))
        cropping = [(before, after - extra) for (before, after), extra in zip(amounts, extras, strict=True)]

    def spread(image: Tensor, kernels: Tensor) -> Tensor:
        kernels = kernels.reshape(group, channels // group, *kernel, width).transpose(2, 3, 1, 0, 4)
        kernels = kernels.reshape(*kernel, channels // group, group * width)
        return convolve_transposed(image, kernels, stride, dilation, cropping, group)

    return affine(spread, x, weight, _vector(bias), node, channel_axis=-1 if group == 1 else 0)


@primitive("FullConnection", "stored")
def full_connection(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    has_bias: bool = False,
    use_axis: bool = False,
    axis: int = 0,
    node: SourceNode,
) -> Tensor:
    """`axis` counts only with `use_axis`."""
    return nnrt.full_connection(x, weight, bias, axis=axis if use_axis else None, has_bias=has_bias, node=node)


@primitive("MatMulFusion", "stored")
def matmul(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    node: SourceNode,
) -> Tensor:
    """A vector is taken as NumPy takes it."""
    require(a.rank and b.rank, "a matrix product takes no scalars", a=a, b=b)
    left = a[None] if a.rank == 1 else fn.move_axis(a, -1, -2) if transpose_a else a
    right = b[:, None] if b.rank == 1 else fn.move_axis(b, -1, -2) if transpose_b else b
    if bias is not None and dims.is_literal(bias.size, 1):
        bias = bias.reshape().broadcast_to(right.shape[-1:])
    y = affine(nnrt.product, left, right, _vector(bias), node, channel_axis=-1)
    return fn.squeeze(y, *[-2] * (a.rank == 1), *[-1] * (b.rank == 1))
