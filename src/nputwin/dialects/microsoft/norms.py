"""Layer norms with the additions in front of them."""

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import given, plus, require_floats, vector
from nputwin.formats import dtypes
from nputwin.ops import functions as fn
from nputwin.ops import neural
from nputwin.ops.checks import may_broadcast_to, may_match, require
from nputwin.ops.tensor import Tensor, cast, round_to, widen

_SKIP_OUTPUTS = ("output", "mean", "inv_std_var", "input_skip_bias_sum")


def _skipped(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    fits = x.rank >= 2 and may_broadcast_to(skip.shape, x.shape)
    require(fits, "x must have at least two axes, and skip must broadcast to it", x=x, skip=skip)
    return plus(widen(x) + widen(skip), bias)


@dialect.operator("SkipLayerNormalization", outputs=_SKIP_OUTPUTS)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_floats(x=x, skip=skip, gamma=gamma, beta=beta, bias=bias)
    total = _skipped(x, skip, bias)
    y, mean, rstd = neural.standardise(total, -1, epsilon)
    y = plus(y * vector(gamma, x.shape[-1], "gamma"), beta, "beta")
    return round_to(y, x.dtype), cast(mean, dtypes.float32), cast(rstd, dtypes.float32), round_to(total, x.dtype)


@dialect.operator("SkipSimplifiedLayerNormalization", outputs=_SKIP_OUTPUTS)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_floats(x=x, skip=skip, gamma=gamma, bias=bias)
    total = _skipped(x, skip, bias)
    rstd = neural.reciprocal_rms(total, -1, epsilon)
    y, mean = total * rstd * vector(gamma, x.shape[-1], "gamma"), fn.full(rstd.shape, 0, dtypes.float32)
    return round_to(y, x.dtype), mean, cast(rstd, dtypes.float32), round_to(total, x.dtype)


@dialect.operator("EmbedLayerNormalization", outputs=("output", "mask_index", "embedding_sum"))
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None = None,
    word_embedding: Tensor | None = None,
    position_embedding: Tensor | None = None,
    segment_embedding: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    words, positions = given(word_embedding=word_embedding, position_embedding=position_embedding)
    gamma, beta = given(gamma=gamma, beta=beta)
    require_floats(words=words, positions=positions, segments=segment_embedding, gamma=gamma, beta=beta)
    require(input_ids.rank == 2, "input_ids must be [batch, length]", input_ids=input_ids)
    require((segment_ids is None) == (segment_embedding is None), "segment_ids and segment_embedding go together")

    def looked_up(table: Tensor, ids: Tensor) -> Tensor:
        fits = table.rank == 2 and may_match(table.shape[1:], gamma.shape)
        require(fits, "an embedding must have rows as long as gamma", embedding=table, gamma=gamma)
        return widen(fn.gather(table, ids.broadcast_to(input_ids.shape), wrap=False))

    places = fn.arange(input_ids.shape[1]) if position_ids is None else position_ids
    total = looked_up(words, input_ids) + looked_up(positions, places)
    if segment_ids is not None and segment_embedding is not None:
        total = total + looked_up(segment_embedding, segment_ids)
    y = plus(neural.standardise(total, -1, epsilon)[0] * widen(gamma), beta, "beta")
    is_word = fn.full(input_ids.shape, False, dtypes.bool_) if mask is None else fn.equal(mask, 1)
    require(may_match(is_word.shape, input_ids.shape), "mask must have the shape of input_ids", mask=mask)
    return round_to(y, words.dtype), fn.reduce_sum(cast(is_word, dtypes.int32), 1), round_to(total, words.dtype)
