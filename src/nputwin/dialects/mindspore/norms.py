"""Normalisations and softmax."""

from collections.abc import Sequence

from nputwin.dialects.mindspore.primitives import primitive, share
from nputwin.dialects.nnrt import norms as nnrt
from nputwin.dialects.nnrt.tensors import reads_of
from nputwin.graph.dims import may_equal
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, require
from nputwin.lang.tensor import Tensor
from nputwin.library import activations, spatial
from nputwin.library.norms import standardise

share(LogSoftmax="LOG_SOFTMAX", LRN="LRN")


@primitive("Softmax", "floats")
def softmax(x: Tensor, *, axis: Sequence[int] = ()) -> Tensor:
    require(len(axis) == 1, "there must be one axis", axis=axis)
    return nnrt.softmax(x, axis=axis[0])


@primitive("FusedBatchNorm", "floats")
def fused_batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-4, node: SourceNode
) -> list[Tensor]:
    """Further outputs are the statistics, which inference leaves as they are."""
    vectors = [vector.reshape(-1) for vector in (scale, offset, mean, variance)]
    return [nnrt.batch_norm(x, *vectors, epsilon=epsilon), *vectors][: len(node.outputs)]


@primitive("BatchNorm", "floats")
def batch_norm(x: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 0.0) -> Tensor:
    """Caffe's, which has no scale or offset."""
    scale, offset = (fn.full((mean.size,), number, x.dtype) for number in (1, 0))
    return nnrt.batch_norm(x, scale, offset, mean.reshape(-1), variance.reshape(-1), epsilon=epsilon)


@primitive("InstanceNorm", "floats")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 0.0, node: SourceNode) -> Tensor:
    """This is the one primitive that goes by its input's format."""
    is_nhwc = x.rank == 4 and reads_of(node)[0].format != "NCHW"
    planes = spatial.channels_first(x) if is_nhwc else x
    y = nnrt.instance_norm(planes, scale.reshape(-1), bias.reshape(-1), epsilon=epsilon)
    return spatial.channels_last(y) if is_nhwc else y


@primitive("GroupNormFusion", "floats")
def group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int = 0, epsilon: float = 1e-5) -> Tensor:
    fits = x.rank == 4 and num_groups >= 1 and may_equal(x.shape[1] % num_groups, 0)
    require(fits, "x must be NCHW, and num_groups must divide its channels", x=x, num_groups=num_groups)
    y = standardise(x.reshape(x.shape[0], num_groups, -1), 2, epsilon)[0].reshape(*x.shape)
    return y * scale.reshape(x.shape[1], 1, 1) + bias.reshape(x.shape[1], 1, 1)


@primitive("LayerNormFusion", "floats")
def layer_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    begin_norm_axis: int = 0,
    epsilon: float = 1e-5,
    begin_params_axis: int = 0,
    node: SourceNode,
) -> list[Tensor]:
    """A node from MindSpore itself also gives the mean and the variance."""
    first = checked_axis(begin_norm_axis, x.rank, "begin_norm_axis", x=x)
    shape = x.shape[checked_axis(begin_params_axis, x.rank, "begin_params_axis", x=x) :]
    y = nnrt.layer_norm(x, gamma.reshape(*shape), beta.reshape(*shape), begin_norm_axis=first, epsilon=epsilon)
    if len(node.outputs) == 1:
        return [y]
    mean = fn.mean(x, axes := range(first, x.rank), keepdims=True)
    return [y, fn.squeeze(mean, *axes), fn.mean((x - mean) * (x - mean), axes)]


@primitive("L2NormalizeFusion", "floats")
def l2_normalize(x: Tensor, *, axis: Sequence[int] = (), epsilon: float = 0.0) -> Tensor:
    """`epsilon` is the least sum of squares, and is 1e-6 at least. No axis means all of them."""
    return x / fn.sqrt(fn.maximum(fn.reduce_sum(x * x, axis or None, keepdims=True), max(epsilon, 1e-6)))


@primitive("GLU", "floats")
def glu(x: Tensor, *, axis: int = -1) -> Tensor:
    extent = x.shape[checked_axis(axis, x.rank, x=x)]
    require(may_equal(extent % 2, 0), "the axis must have an even extent", x=x, axis=axis)
    return fn.narrow(x, axis, 0, extent // 2) * activations.sigmoid(fn.narrow(x, axis, extent // 2, extent // 2))
