"""Layer norms with the additions in front of them."""

from collections.abc import Callable, Sequence
from functools import partial

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import given, plus, require_floats, vector
from nputwin.dialects.microsoft.qlinear import dequantise
from nputwin.formats import dtypes
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_broadcast_to, may_match, require
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import norms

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
    y, mean, rstd = norms.standardise(total, -1, epsilon)
    y = plus(y * vector(gamma, x.shape[-1], "gamma"), beta, "beta")
    return round_to(y, x.dtype), cast(mean, dtypes.float32), cast(rstd, dtypes.float32), round_to(total, x.dtype)


@dialect.operator("SkipSimplifiedLayerNormalization", outputs=_SKIP_OUTPUTS)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_floats(x=x, skip=skip, gamma=gamma, bias=bias)
    total = _skipped(x, skip, bias)
    rstd = norms.reciprocal_rms(total, -1, epsilon)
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
    tables = [partial(_rows, table) for table in (words, positions, segment_embedding) if table is not None]
    y, lengths, total = _embed(input_ids, segment_ids, position_ids, mask, tables, gamma, beta, epsilon)
    return round_to(y, words.dtype), lengths, round_to(total, words.dtype)


@dialect.operator("QEmbedLayerNormalization", outputs=("layernorm_out", "mask_index_out"))
def quantised_embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None = None,
    word_embedding: Tensor | None = None,
    position_embedding: Tensor | None = None,
    segment_embedding: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    word_scale: Tensor | None = None,
    position_scale: Tensor | None = None,
    segment_scale: Tensor | None = None,
    gamma_scale: Tensor | None = None,
    beta_scale: Tensor | None = None,
    word_zero_point: Tensor | None = None,
    position_zero_point: Tensor | None = None,
    segment_zero_point: Tensor | None = None,
    gamma_zero_point: Tensor | None = None,
    beta_zero_point: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, Tensor]:
    def table(codes: Tensor, scale: Tensor | None, zero_point: Tensor | None) -> Callable[[Tensor], Tensor]:
        return lambda ids: dequantise(_rows(codes, ids), scale, zero_point)

    words, positions = given(word_embedding=word_embedding, position_embedding=position_embedding)
    tables = [table(words, word_scale, word_zero_point), table(positions, position_scale, position_zero_point)]
    if segment_embedding is not None:
        tables.append(table(segment_embedding, segment_scale, segment_zero_point))
    gamma, beta = dequantise(gamma, gamma_scale, gamma_zero_point), dequantise(beta, beta_scale, beta_zero_point)
    y, lengths, _ = _embed(input_ids, segment_ids, None, mask, tables, gamma, beta, epsilon)
    return round_to(y, dtypes.float32), lengths


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    require(table.rank == 2, "an embedding must be a matrix", embedding=table)
    return fn.gather(table, ids, wrap=False)


def _embed(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    position_ids: Tensor | None,
    mask: Tensor | None,
    tables: Sequence[Callable[[Tensor], Tensor]],
    gamma: Tensor,
    beta: Tensor,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """The normalised sum of the words', positions' and segments' rows, each sequence's length, and the sum itself."""
    require(input_ids.rank == 2, "input_ids must be [batch, length]", input_ids=input_ids)
    ids = [input_ids, fn.arange(input_ids.shape[1]) if position_ids is None else position_ids]
    ids += [] if segment_ids is None else [segment_ids]
    require(len(ids) == len(tables), "segment_ids and segment_embedding go together")
    parts = [widen(table(x.broadcast_to(input_ids.shape))) for table, x in zip(tables, ids, strict=True)]
    for part in parts:
        fits = may_match(part.shape[2:], gamma.shape)
        require(fits, "an embedding must have rows as long as gamma", rows=part, gamma=gamma)
    total = sum(parts[1:], parts[0])
    y = plus(norms.standardise(total, -1, epsilon)[0] * widen(gamma), beta, "beta")
    is_word = fn.full(input_ids.shape, False, dtypes.bool_) if mask is None else fn.equal(mask, 1)
    require(may_match(is_word.shape, input_ids.shape), "mask must have the shape of input_ids", mask=mask)
    return y, fn.reduce_sum(cast(is_word, dtypes.int32), 1), total
