"""Normalisations of images. Each is written channels-last, and the transposes between neighbours cancel."""

from nputwin.dialects.onnx.schema import dialect
from nputwin.errors import Unsupported
from nputwin.graph.core import exact_key
from nputwin.graph.dims import Shape, may_equal
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import norms
from nputwin.library.pooling import pool
from nputwin.library.spatial import channels_first, channels_last


def _image(x: Tensor) -> Tensor:
    require(x.rank >= 2, "x must have a batch axis and a channel axis", x=x)
    return widen(channels_last(x))


def _parameters(x: Tensor, shape: Shape, **tensors: Tensor) -> list[Tensor]:
    for name, tensor in tensors.items():
        require(may_match(tensor.shape, shape), f"{name} must have the shape {list(shape)}", x=x, **{name: tensor})
    return [cast(tensor, widen(x).dtype) for tensor in tensors.values()]


@dialect.operator("BatchNormalization", since=7, outputs=("y", "mean", "var", "saved_mean", "saved_var"))
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: bool = True,
    training_mode: bool = False,
    node: SourceNode,
) -> list[Tensor]:
    if node.version < 14 and any(node.outputs[1:]):
        raise Unsupported("before opset 14, outputs other than y ask for training, which is out of scope")
    require(training_mode or not any(node.outputs[1:]), "outputs other than y need training_mode")
    features = x[:, None] if x.rank == 1 else x if spatial or not x.rank else x.reshape(x.shape[0], -1)
    image = _image(features)
    given = _parameters(x, image.shape[-1:] if spatial else x.shape[1:], scale=scale, bias=bias, mean=mean, var=var)
    gain, offset, centre, variance = (parameter.reshape(image.shape[-1]) for parameter in given)
    running = [mean] * (len(node.outputs) - 1)  # all unnamed, unless training_mode replaces them
    if training_mode:
        centre = fn.mean(image, range(image.rank - 1))
        variance = fn.mean((image - centre) * (image - centre), range(image.rank - 1))
        pairs = zip(given[2:], (centre, variance), strict=True)
        running = [round_to(old * momentum + new * (1 - momentum), mean.dtype) for old, new in pairs]
    y = (image - centre) * (gain / fn.sqrt(variance + epsilon)) + offset
    return [channels_first(round_to(y, x.dtype)).reshape(*x.shape), *running]


def _before_grouping(x: Tensor) -> Tensor | None:
    """PyTorch writes a group norm as an instance norm of an image that was reshaped to [batch, groups, rest]."""
    maker = x.value.producer
    if maker is None or maker.op != "reshape" or x.rank != 3 or (whole := Tensor(maker.inputs[0])).rank < 3:
        return None
    channels, groups = whole.shape[1], x.shape[1]
    is_whole = isinstance(channels, int) and isinstance(groups, int) and groups > 0 and channels % groups == 0
    return whole if is_whole and exact_key(whole.shape[0]) == exact_key(x.shape[0]) else None


@dialect.operator("InstanceNormalization", since=6)
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    if (whole := _before_grouping(x)) is not None:
        y, groups = (
            norms.standardise_groups(_image(whole), x.shape[1], epsilon),
            (x.shape[1], whole.shape[1] // x.shape[1]),
        )
        gain, offset = (
            p[:, None].broadcast_to(groups).reshape(-1) for p in _parameters(x, groups[:1], scale=scale, bias=bias)
        )
        return channels_first(round_to(y * gain + offset, x.dtype)).reshape(*x.shape)
    y, _, _ = norms.standardise(_image(x), range(1, x.rank - 1), epsilon)
    gain, offset = _parameters(x, x.shape[1:2], scale=scale, bias=bias)
    return channels_first(round_to(y * gain + offset, x.dtype))


@dialect.operator("GroupNormalization")
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: SourceNode,
) -> Tensor:
    image = _image(x)
    fits = num_groups >= 1 and may_equal(x.shape[1] % num_groups, 0)
    require(fits, "num_groups must divide the channels", x=x, num_groups=num_groups)
    grouped = image.reshape(*image.shape[:-1], num_groups, x.shape[1] // num_groups)
    y, _, _ = norms.standardise(grouped, [*range(1, x.rank - 1), x.rank], epsilon)
    each = grouped.shape[-1] if node.version >= 21 else 1  # earlier, a group has one scale and one bias
    gain, offset = (p.reshape(num_groups, each) for p in _parameters(x, (num_groups * each,), scale=scale, bias=bias))
    return channels_first(round_to(y * gain + offset, x.dtype).reshape(*image.shape))


@dialect.operator("LRN")
def lrn(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    require(size >= 1, "size must be positive", size=size)
    image, channels = _image(x), int(x.shape[1])
    before, after = (min(reach, channels) for reach in ((size - 1) // 2, size // 2))
    # The channels are pooled as a last spatial axis, with the others in windows of one.
    ones, padding = [1] * (x.rank - 1), [*[(0, 0)] * (x.rank - 2), (before, after)]
    sums = pool("add", (image * image)[..., None], [*ones[1:], before + after + 1], ones, ones, padding)
    base = bias + alpha / size * sums[..., 0]
    divisor = fn.sqrt(base) * fn.sqrt(fn.sqrt(base)) if beta == 0.75 else fn.power(base, beta)
    return channels_first(round_to(image / divisor, x.dtype))
