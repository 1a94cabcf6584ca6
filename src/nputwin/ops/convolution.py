"""A channels-first convolution with ONNX's attributes, which Ascend's quantised models keep."""

from nputwin.graph.dims import may_equal
from nputwin.ops import geometry, spatial
from nputwin.ops.checks import may_match, require
from nputwin.ops.geometry import Ints
from nputwin.ops.tensor import Tensor, widen


def kernel_of(x: Tensor, w: Tensor, kernel_shape: Ints) -> list[int]:
    geometry.require_image(x)
    require(w.rank == x.rank, "x and w must have one rank", x=x, w=w)
    kernel = [int(size) for size in w.shape[2:]]
    require(kernel_shape in (None, kernel), "kernel_shape must be that of w", w=w, kernel_shape=kernel_shape)
    return kernel


def require_groups(x: Tensor, w: Tensor, group: int) -> None:
    fits = group >= 1 and may_equal(x.shape[1], w.shape[1] * group) and may_equal(w.shape[0] % group, 0)
    rule = "x must have w.shape[1] channels for each group, and the groups must divide w.shape[0]"
    require(fits, rule, x=x, w=w, group=group)


def convolved(
    x: Tensor, w: Tensor, auto_pad: str, dilations: Ints, group: int, kernel_shape: Ints, pads: Ints, strides: Ints
) -> Tensor:
    """The sums of Conv, channels-last and in the wide type."""
    found = geometry.sliding(x, kernel_of(x, w, kernel_shape), auto_pad, pads, strides, dilations)
    require_groups(x, w, group)
    weights = w.transpose(*range(2, w.rank), 1, 0)
    return spatial.convolve(spatial.channels_last(x), weights, found.strides, found.dilations, found.padding, group)


def biased(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    fits = may_match(bias.shape, y.shape[-1:])
    require(fits, "the bias must have one element for each output channel", bias=bias, channels=y.shape[-1])
    return y + widen(bias)
