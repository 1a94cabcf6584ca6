"""Attention as BERT, GPT-2 and Whisper exports carry it."""

import itertools

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import given, plus, refuse, require_floats, vector
from nputwin.dialects.microsoft.matmul import matmul_integer_to_float
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_dtype
from nputwin.lang.tensor import Tensor, round_to, widen
from nputwin.library import attention as steps


def _kept(mask: Tensor, scores: Tensor) -> Tensor:
    """Which keys a query may see. The mask has ones for them, or each sequence's end and then perhaps its start."""
    require_dtype([dtypes.int32], mask=mask)
    (batch, _, queries, keys), places = scores.shape, fn.arange(scores.shape[3])
    if may_match(mask.shape, (batch,)):
        return places < steps.per_sequence(mask, scores, "mask")
    if may_match(mask.shape, (2 * batch,)):
        end, start = (steps.per_sequence(mask.reshape(2, batch)[row], scores, "mask") for row in range(2))
        return (places < end) & (places >= start)
    if may_match(mask.shape, (batch, queries, keys)):
        return mask[:, None].broadcast_to(scores.shape) > 0
    rule = "the mask must be [batch], [2 * batch], [batch, keys] or [batch, queries, keys]"
    require(mask.rank == 2, rule, mask=mask, scores=scores)
    return mask[:, None, None] > 0


def _masked(scores: Tensor, mask: Tensor | None, filler: float, bias: Tensor | None, is_causal: bool) -> Tensor:
    scores = steps.add_mask(scores, bias)
    if mask is not None:
        scores = steps.add_mask(scores, fn.where(_kept(mask, scores), fn.full((), 0, scores.dtype), filler))
    return steps.within_window(scores, scores.shape[3] - scores.shape[2], -1, 0) if is_causal else scores


def _projected_heads(qkv: Tensor, sizes: list[int] | None, heads: int, past: Tensor | None) -> list[Tensor]:
    """The query, key and value that lie side by side in `qkv`, with the key and the value after those of `past`."""
    require(qkv.rank == 3, "the input must be [batch, length, hidden], and the weights a matrix", projected=qkv)
    widths: list[Dim] = [*sizes] if sizes else [qkv.shape[2] // 3] * 3
    fits = len(widths) == 3 and min(sizes or [1]) >= 1 and may_equal(sum(widths), qkv.shape[2])
    require(fits, "the weights' columns must be those of Q, K and V", projected=qkv, qkv_hidden_sizes=sizes)
    parts = zip(itertools.accumulate(widths, initial=0), widths, strict=False)
    query, key, value = (steps.split_heads(fn.narrow(qkv, 2, start, width), heads) for start, width in parts)
    if past is None:
        return [query, key, value]
    require(past.rank == 5 and may_equal(past.shape[0], 2), "past must be [2, batch, heads, length, width]", past=past)
    return [query, *steps.cached(key, value, widen(past[0]), widen(past[1]))]


def _attended(scores: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> Tensor:
    last = steps.last_in_window(scores, scores.shape[3] - scores.shape[2], 0) if is_causal else None
    return steps.merge_heads(steps.weighted_values(steps.masked_softmax(scores), key, value, last))


def _results(scores: Tensor, key: Tensor, value: Tensor, is_causal: bool, like: Tensor) -> list[Tensor]:
    results = [_attended(scores, key, value, is_causal)]
    if may_match(key.shape, value.shape):
        results.append(fn.concat([key[None], value[None]], 0))
    return [round_to(result, like.dtype) for result in results]


@dialect.operator("Attention", outputs=("output", "present"))
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: bool = False,
    qkv_hidden_sizes: list[int] | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> list[Tensor]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_floats(x=x, weights=weights, bias=bias, past=past, attention_bias=attention_bias)
    query, key, value = _projected_heads(plus(fn.matmul(x, weights), bias), qkv_hidden_sizes, num_heads, past)
    scores = steps.qk_scores(query, key, scale or None)
    scores = _masked(scores, mask_index, mask_filter_value, attention_bias, unidirectional)
    return _results(scores, key, value, unidirectional, x)


@dialect.operator("QAttention", outputs=("output", "present"))
def quantised_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: bool = False,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> list[Tensor]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    require_floats(bias=bias, past=past)
    qkv = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias)
    query, key, value = _projected_heads(widen(qkv), None, num_heads, past)
    scores = steps.qk_scores(query, key, scale or None)
    scores = _masked(scores, mask_index, mask_filter_value, None, unidirectional)
    return _results(scores, key, value, unidirectional, bias)


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, bias: Tensor | None, count: int) -> list[Tensor]:
    """Whichever way they are packed. A key and a value of rank 4 come from a cache, and have their biases already."""
    if key is None or key.rank == 5:
        packed, parts = (query, 3) if key is None else (key, 2)
        fits = value is None and packed.rank == 5 and may_match(packed.shape[2:4], (count, parts))
        require(fits, f"with no value, a packed input must be [batch, length, {count}, {parts}, width]", packed=packed)
        flat = [packed[:, :, :, part].reshape(*packed.shape[:2], count * packed.shape[4]) for part in range(parts)]
        inputs = [query] * (3 - parts) + flat
    else:
        inputs = [query, key, *given(value=value)]
    heads = [x if x.rank == 4 and x is not query else steps.split_heads(x, count) for x in inputs]
    if bias is None:
        return heads
    ends = list(itertools.accumulate((count * x.shape[3] for x in heads), initial=0))
    wide = vector(bias, ends[-1], "bias")
    biases = [wide[start:end].reshape(count, 1, -1) for start, end in itertools.pairwise(ends)]
    triples = zip(inputs, heads, biases, strict=True)
    return [x if source.rank == 4 else round_to(widen(x) + b, x.dtype) for source, x, b in triples]


@dialect.operator("MultiHeadAttention", outputs=("output", "present_key", "present_value", "qk"))
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    require_floats(query=query, key=key, value=value, bias=bias, attention_bias=attention_bias)
    query, key, value = _heads(query, key, value, bias, num_heads)
    fits = not unidirectional or may_equal(query.shape[2], key.shape[2]) or may_equal(query.shape[2], 1)
    require(fits, "if unidirectional, the query and the key must have one length", query=query, key=key)
    key, value = steps.cached(key, value, past_key, past_value)
    scores = steps.qk_scores(query, key, scale or None)
    scores = _masked(scores, key_padding_mask, mask_filter_value, attention_bias, unidirectional)
    y = _attended(scores, key, value, unidirectional)
    return round_to(y, query.dtype), key, value, round_to(scores, query.dtype)
