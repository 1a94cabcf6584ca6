"""Normalisations and softmax."""

from collections.abc import Mapping, Sequence
from typing import Any

from nputwin.dialects.nnrt.operations import Parameter, fuse_type, integer, integers, operation, real
from nputwin.dialects.nnrt.tensors import Declared
from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, may_match, require
from nputwin.lang.tensor import Tensor
from nputwin.library import activations, norms, pooling


def _require_one_per_channel(x: Tensor, axis: int, **vectors: Tensor) -> None:
    channels = x.shape[checked_axis(axis, x.rank, "the channel axis", x=x)]
    for name, vector in vectors.items():
        rule = f"{name} must have one element for each channel"
        require(may_match(vector.shape, (channels,)), rule, x=x, **{name: vector})


@operation("SOFTMAX", 30, "floats", axis=integer(46))
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return activations.softmax(x, axis)


@operation("LOG_SOFTMAX", 95, "floats", axis=integer(144))
def log_softmax(x: Tensor, *, axis: int = 0) -> Tensor:
    return activations.log_softmax(x, axis)


@operation("BATCH_NORM", 3, "floats", epsilon=real(7))
def batch_norm(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-4
) -> Tensor:
    _require_one_per_channel(x, -1, scale=scale, offset=offset, mean=mean, variance=variance)
    return (x - mean) * (scale / fn.sqrt(variance + epsilon)) + offset


@operation("INSTANCE_NORM", 67, "floats", epsilon=real(88))
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 0.0) -> Tensor:
    require(x.rank >= 3, "x must be [batch, channels, ...], with at least three axes", x=x)
    _require_one_per_channel(x, 1, scale=scale, bias=bias)
    scale, bias = (fn.unsqueeze(vector, *range(1, x.rank - 1)) for vector in (scale, bias))
    return norms.standardise(x, range(2, x.rank), epsilon)[0] * scale + bias


def _covers_the_normalised_axes(inputs: Sequence[Declared], parameters: Mapping[str, Any]) -> None:
    (x, gamma, beta), axis = (tensor.shape or () for tensor in inputs), parameters.get("begin_norm_axis", 1)
    require(1 <= axis < len(x), f"begin_norm_axis must be in [1, {len(x) - 1}]", begin_norm_axis=axis)
    rule = "gamma and beta must have x's shape from begin_norm_axis on"
    require(gamma == beta == x[axis:], rule, x=x, gamma=gamma, beta=beta)


@operation(
    "LAYER_NORM",
    49,
    "floats",
    check=_covers_the_normalised_axes,
    begin_norm_axis=integer(66, rank=0),
    epsilon=real(67, rank=0),
    begin_param_axis=integer(68, rank=0),
)
def layer_norm(
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-7,
    begin_param_axis: int = 1,
) -> Tensor:
    """The builder ties gamma's and beta's shapes to `begin_norm_axis`, which leaves `begin_param_axis` no part."""
    y = norms.standardise(x, range(checked_axis(begin_norm_axis, x.rank, x=x), x.rank), epsilon)[0]
    return y * gamma.broadcast_to(x.shape) + beta.broadcast_to(x.shape)


@operation("L2_NORMALIZE", 94, "floats", axis=integers(141), epsilon=real(142), activation=fuse_type(143))
def l2_normalize(x: Tensor, *, axis: Sequence[int] = (), epsilon: float = 1e-6) -> Tensor:
    return x / fn.sqrt(fn.reduce_sum(x * x, axis or None, keepdims=True) + epsilon)


@operation(
    "LRN",
    96,
    "floats",
    depth_radius=integer(145),
    bias=real(146),
    alpha=real(147),
    beta=real(148),
    norm_region=Parameter(149, dtypes.int32, choices=range(1)),
)
def lrn(
    x: Tensor, *, depth_radius: int = 0, bias: float = 0.0, alpha: float = 0.0, beta: float = 0.0, norm_region: int = 0
) -> Tensor:
    require(
        x.rank and depth_radius >= 0, "x needs an axis, and depth_radius cannot be negative", x=x, radius=depth_radius
    )
    radius = min(depth_radius, int(x.shape[-1]) - 1)
    sums = pooling.pool("add", (x * x).reshape(-1, x.shape[-1], 1), [2 * radius + 1], [1], [1], [(radius, radius)])
    return x / fn.power(bias + alpha * sums.reshape(*x.shape), beta)
