"""Rotary embedding and grouped-query attention, as exports of Llama and its kin carry them."""

import math

from nputwin.dialects.microsoft import dialect
from nputwin.dialects.microsoft.common import given, refuse, require_floats, vector
from nputwin.dialects.onnx import norms
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_be_at_most, may_equal
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_match, require, require_choice, require_dtype
from nputwin.lang.static import scalar_of
from nputwin.lang.tensor import Tensor, round_to
from nputwin.lang.trace import SHARES_CACHES
from nputwin.library import attention as steps
from nputwin.library import spatial


def _rotated(heads: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, width: int = 0) -> Tensor:
    """With no `width`, as much of a head turns as the caches cover."""
    fits = cos.rank == 2 and may_match(cos.shape, sin.shape)
    require(fits, "cos_cache and sin_cache must be matrices of one shape", cos_cache=cos, sin_cache=sin)
    width = width or 2 * int(cos.shape[1])
    cos, sin, positions = cos[:, : width // 2], sin[:, : width // 2], positions.broadcast_to(heads.shape[::2])
    return norms.rotary_embedding(heads, cos, sin, positions, interleaved=interleaved, rotary_embedding_dim=width)


@dialect.operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: bool = False,
    is_packed_batching: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    refuse(is_packed_batching=is_packed_batching, **{"a scale other than 1": scale != 1})
    require_floats(x=x, cos_cache=cos_cache, sin_cache=sin_cache)
    require_dtype([dtypes.int64], position_ids=position_ids)
    require(
        x.rank in (3, 4) and cos_cache.rank == 2, "x must have rank 3 or 4, and a cache 2", x=x, cos_cache=cos_cache
    )
    require(num_heads or not rotary_embedding_dim or x.rank == 4, "rotary_embedding_dim needs num_heads")
    heads = x if x.rank == 4 else steps.split_heads(x, num_heads or int(x.shape[2] // (2 * cos_cache.shape[1])))
    if position_ids.rank < 2:  # the first position alone
        position_ids = position_ids.reshape() + fn.arange(heads.shape[2])
    y = _rotated(heads, position_ids, cos_cache, sin_cache, interleaved, rotary_embedding_dim or int(heads.shape[3]))
    return y if x.rank == 4 else steps.merge_heads(y)


def _appended(past: Tensor | None, new: Tensor, start: Tensor, capacity: Dim) -> Tensor:
    """A cache that holds each sequence's first `start` places of `past`, then `new`, then zeros."""
    length, places = new.shape[2], fn.arange(capacity)[:, None]
    fits = past is None or (
        past.rank == 4 and may_match((*past.shape[:2], past.shape[3]), (*new.shape[:2], new.shape[3]))
    )
    require(fits, "a cache must be [batch, kv_num_heads, length, head size]", past=past, new=new)
    if SHARES_CACHES.get() and past is not None and may_be_at_most(capacity, past.shape[2]):
        rows = (start[..., 0] + fn.arange(length)).broadcast_to(new.shape[:3])
        return fn.scatter(past, new, *fn.indices_along(rows, 2), wrap=False)
    source = (places - start)[..., 0]
    taken = fn.gather(
        new, *fn.indices_along(fn.clip(source, 0, length - 1).broadcast_to((*new.shape[:2], capacity)), 2)
    )
    cache = fn.where(places < start + length, taken, 0)
    if past is None:
        return cache
    return fn.where(places < start, spatial.pad(past, [(0, 0), (0, 0), (0, capacity - past.shape[2]), (0, 0)]), cache)


@dialect.operator("GroupQueryAttention", outputs=("output", "present_key", "present_value", "output_qk"))
def group_query_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    seqlens_k: Tensor | None = None,
    total_sequence_length: Tensor | None = None,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: bool = True,
    do_rotary: bool = False,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    sliding_window_cache: bool = False,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    node: SourceNode,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    refuse(k_scale=k_scale, v_scale=v_scale, q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse(query_seqlens=query_seqlens, sliding_window_cache=sliding_window_cache)
    require_floats(query=query, key=key, value=value, past_key=past_key, past_value=past_value, head_sink=head_sink)
    require_choice((1, 2) if any(node.outputs[3:]) else (0,), qk_output=qk_output)
    fits = local_window_size == -1 or (causal and local_window_size > 0)
    require(fits, "local_window_size must be -1, or positive if causal", local_window_size=local_window_size)
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    if key is None and value is None:
        packed, end = steps.split_heads(query, num_heads + 2 * kv_num_heads), num_heads + kv_num_heads
        query, key, value = packed[:, :num_heads], packed[:, num_heads:end], packed[:, end:]
    else:
        query = steps.split_heads(query, num_heads)
        key, value = (steps.split_heads(x, kv_num_heads) for x in given(key=key, value=value))
    length = query.shape[2]
    require(may_equal(key.shape[2], length), "the query and the key must have one length", query=query, key=key)

    last, total_tensor = given(seqlens_k=seqlens_k, total_sequence_length=total_sequence_length)
    require_dtype([dtypes.int32], seqlens_k=last, total_sequence_length=total_tensor)
    total, held = scalar_of(total_tensor), 0 if past_key is None or past_key.rank != 4 else past_key.shape[2]
    require(may_be_at_most(length, total), "total_sequence_length must cover the query", query=query, total=total)
    ends = steps.per_sequence(last, query, "seqlens_k") + 1
    inside = (ends >= 1) & (ends <= total) & (ends <= held + length)
    ends = fn.checked(ends, inside, "seqlens_k must be less than total_sequence_length, and than the cache and the key")
    start = fn.maximum(ends - length, 0)  # a first prompt may be padded on the right
    if do_rotary:
        positions = start[:, 0, 0] + fn.arange(length) if position_ids is None else position_ids
        cos, sin = given(cos_cache=cos_cache, sin_cache=sin_cache)
        query, key = (_rotated(x, positions, cos, sin, rotary_interleaved) for x in (query, key))
    capacity = held if may_be_at_most(total, held) else total
    key, value = _appended(past_key, key, start, capacity), _appended(past_value, value, start, capacity)

    keys, values = (fn.narrow(cache, 2, 0, total) for cache in (key, value))
    scores = steps.add_mask(steps.soft_cap(steps.qk_scores(query, keys, scale or None), softcap), attention_bias)
    scores = steps.add_mask(scores, fn.arange(total) < ends)
    scores = steps.within_window(scores, start, local_window_size - 1, 0 if causal else -1)
    sink = fn.full((), 0, scores.dtype) if smooth_softmax == 1 else None
    sink = sink if head_sink is None else vector(head_sink, num_heads, "head_sink")[:, None, None]
    weights = steps.masked_softmax(scores, sink)
    y = steps.merge_heads(
        steps.weighted_values(weights, keys, values, steps.last_in_window(scores, start, 0) if causal else None)
    )
    shown = weights if qk_output == 2 else fn.where(fn.equal(scores, -math.inf), 0, scores)
    return round_to(y, query.dtype), key, value, round_to(shown, query.dtype)
