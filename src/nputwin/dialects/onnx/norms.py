"""Normalisation and rotary position embedding."""

from collections.abc import Sequence
from functools import partial

from nputwin.dialects.onnx.pooling import p_norm
from nputwin.dialects.onnx.schema import dialect, dtype_of, unofficial
from nputwin.formats.dtypes import FLOATS
from nputwin.graph.dims import may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import checked_axis, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import norms, rotary


@unofficial.operator("LayerNormalization", outputs=("y", "mean", "inv_std_dev"))
@dialect.operator("LayerNormalization", since=17, outputs=("y", "mean", "inv_std_dev"))
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    require_dtype(FLOATS, x=x, scale=scale, bias=bias)
    y, mean, rstd = norms.standardise(widen(x), range(checked_axis(axis, x.rank, x=x), x.rank), epsilon)
    y = y * widen(scale).broadcast_to(x.shape)
    y = y if bias is None else y + widen(bias).broadcast_to(x.shape)
    return round_to(y, x.dtype), round_to(mean, dtype_of(stash_type)), round_to(rstd, dtype_of(stash_type))


@dialect.operator("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide, gain = widen(x), widen(scale).broadcast_to(x.shape)
    rstd = norms.reciprocal_rms(wide, range(checked_axis(axis, x.rank, x=x), x.rank), epsilon)
    return round_to(round_to(wide * rstd, gain.dtype) * gain, scale.dtype)


@unofficial.operator("SimplifiedLayerNormalization", outputs=("y", "inv_std_var"))
def simplified_layer_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    require_dtype(FLOATS, x=x, scale=scale)
    wide = widen(x)
    rstd = norms.reciprocal_rms(wide, range(checked_axis(axis, x.rank, x=x), x.rank), epsilon)
    y = wide * rstd * cast(scale, wide.dtype).broadcast_to(x.shape)
    return round_to(y, scale.dtype), round_to(rstd, dtype_of(stash_type))


@dialect.operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    require_choice((1, 2), p=p)
    norm = p_norm(widen(x), p, partial(fn.reduce_sum, axes=checked_axis(axis, x.rank, x=x), keepdims=True))
    return round_to(fn.where(fn.equal(norm, 0), 0, widen(x) / norm), x.dtype)


@dialect.operator("MeanVarianceNormalization", since=9)
def mean_variance_normalization(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    centred = widen(x) - fn.mean(x, axes or None, keepdims=True)
    return round_to(centred / (fn.sqrt(fn.mean(centred * centred, axes or None, keepdims=True)) + epsilon), x.dtype)


@dialect.operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    require(x.rank == 4 or (x.rank == 3 and num_heads > 0), "x must have rank 4, or rank 3 with num_heads", x=x)
    heads = x.transpose(0, 2, 1, 3) if x.rank == 4 else x.reshape(*x.shape[:2], num_heads, x.shape[2] // num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    fits = may_be_at_most(width, heads.shape[3]) and may_equal(width % 2, 0)
    require(fits, "the rotated width must be even and within a head", x=x, rotary_embedding_dim=rotary_embedding_dim)

    def per_element(cache: Tensor) -> Tensor:
        angles = cache if position_ids is None else fn.gather(cache, position_ids, wrap=False)
        fits = angles.rank == 3 and may_equal(angles.shape[2], width // 2)
        require(fits, "a cache must hold half the rotated width for each position", cache=cache, width=width)
        pairs = fn.unsqueeze(widen(angles), 2, 4 if interleaved else 3)
        split = (width // 2, 2) if interleaved else (2, width // 2)
        return pairs.broadcast_to((*pairs.shape[:3], *split)).reshape(*pairs.shape[:3], width)

    turned = rotary.rotate_pairs(widen(heads[..., :width]), per_element(cos_cache), per_element(sin_cache), interleaved)
    y = fn.concat([round_to(turned, x.dtype), heads[..., width:]], 3)
    return y.transpose(0, 2, 1, 3) if x.rank == 4 else y.reshape(*x.shape)
