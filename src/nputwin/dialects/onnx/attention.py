"""Attention, in steps that ONNX Runtime's variants share. Heads are `[batch, heads, length, width]`."""

import math

from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.formats import dtypes
from nputwin.graph.dims import may_be_at_most, may_equal
from nputwin.graph.source import SourceNode
from nputwin.ops import functions as fn
from nputwin.ops import spatial
from nputwin.ops.checks import may_broadcast_to, may_match, require, require_choice
from nputwin.ops.tensor import Operand, Tensor, cast, round_to, widen


def split_heads(x: Tensor, count: int) -> Tensor:
    fits = x.rank == 3 and count >= 1 and may_equal(x.shape[2] % count, 0)
    require(fits, "the tensor must be [batch, length, hidden], and the heads must divide hidden", tensor=x, heads=count)
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).transpose(0, 2, 1, 3)


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, width = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * width)


def cached(key: Tensor, value: Tensor, past_key: Tensor | None, past_value: Tensor | None) -> tuple[Tensor, Tensor]:
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    if past_key is None or past_value is None:
        return key, value
    return fn.concat([past_key, key], 2), fn.concat([past_value, value], 2)


def _grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """Neighbouring heads of a share one of b. They become rows of one product, so b is never repeated."""
    batch, heads, rows, depth = a.shape
    product = fn.matmul(a.reshape(batch, b.shape[1], heads // b.shape[1] * rows, depth), b)
    return product.reshape(batch, heads, rows, b.shape[3])


def scores_of(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    fits = query.rank == key.rank == 4 and may_match(query.shape[::3], key.shape[::3])
    require(fits, "the query and the key must have one batch size and one head size", query=query, key=key)
    fits = may_be_at_most(1, key.shape[1]) and may_equal(query.shape[1] % key.shape[1], 0)
    require(fits, "the key's heads must divide the query's", query=query, key=key)
    scores = _grouped_product(query, key.transpose(0, 1, 3, 2))
    return scores * (1 / math.sqrt(int(query.shape[3])) if scale is None else scale)


def capped(scores: Tensor, softcap: float) -> Tensor:
    return fn.tanh(scores / softcap) * softcap if softcap > 0 else scores


def with_bias(scores: Tensor, bias: Tensor | None) -> Tensor:
    """Add a mask of numbers, or keep the scores where a mask of bools is true."""
    if bias is None:
        return scores
    rule = "a mask or a bias must broadcast to [batch, heads, queries, keys]"
    require(may_broadcast_to(bias.shape, scores.shape), rule, mask=bias, scores=scores)
    return fn.where(bias, scores, -math.inf) if bias.dtype is dtypes.bool_ else scores + cast(bias, scores.dtype)


def within_window(scores: Tensor, offset: Operand, left: int, right: int) -> Tensor:
    """Query i sees the keys from `offset + i - left` to `offset + i + right`. A negative size is no bound."""
    ahead = fn.arange(scores.shape[3]) - (fn.arange(scores.shape[2])[:, None] + offset)
    scores = scores if left < 0 else with_bias(scores, ahead >= -left)
    return scores if right < 0 else with_bias(scores, ahead <= right)


def per_sequence(numbers: Tensor, like: Tensor, name: str) -> Tensor:
    """One integer for each sequence of the batch, ready to broadcast to heads or scores."""
    fits = numbers.dtype.is_integer and may_equal(numbers.size, like.shape[0])
    require(fits, f"{name} must have an integer for each of {like.shape[0]} sequences", **{name: numbers})
    return cast(numbers, dtypes.int64).reshape(like.shape[0], 1, 1, 1)


def weights_of(scores: Tensor, sink: Tensor | None = None) -> Tensor:
    """Softmax over the keys, but zeros for a query that sees none. `sink` is the score of a key with no value."""
    top = fn.reduce_max(scores, -1, keepdims=True)
    top = fn.where(fn.equal(top, -math.inf), 0, top) if sink is None else fn.maximum(top, sink)
    weights = fn.exp(scores - top)
    total = fn.reduce_sum(weights, -1, keepdims=True)
    return weights / (fn.where(fn.equal(total, 0), 1, total) if sink is None else total + fn.exp(sink - top))


def attended(weights: Tensor, key: Tensor, value: Tensor) -> Tensor:
    fits = value.rank == 4 and may_match(key.shape[:3], value.shape[:3])
    require(fits, "the key and the value must agree in batch size, heads and length", key=key, value=value)
    return _grouped_product(weights, cast(value, weights.dtype))


@dialect.operator("Attention", outputs=("y", "present_key", "present_value", "qk_matmul_output"))
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: bool = False,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    node: SourceNode,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_choice(range(4), qk_matmul_output_mode=qk_matmul_output_mode)
    sizes = {"left_window_size": left_window_size, "right_window_size": right_window_size}
    require(min(sizes.values()) >= -1, "a window's size must be at least -1", **sizes)
    require(q.rank == k.rank == v.rank in (3, 4), "q, k and v must all have rank 3, or all rank 4", q=q, k=k, v=v)
    require(past_key is None or nonpad_kv_seqlen is None, "nonpad_kv_seqlen cannot go with past_key")
    query, key, value = q, k, v
    if q.rank == 3:
        query, key, value = split_heads(q, q_num_heads), split_heads(k, kv_num_heads), split_heads(v, kv_num_heads)
    else:
        fits = node.version < 25 or not (q_num_heads or kv_num_heads)
        require(fits, "q_num_heads and kv_num_heads are for inputs of rank 3", q=q)
    key, value = cached(key, value, past_key, past_value)

    raw = scores_of(query, key, scale)
    scores = soft = capped(raw, softcap)
    if attn_mask is not None and attn_mask.rank and may_be_at_most(attn_mask.shape[-1], key.shape[2]):
        attn_mask = attn_mask if attn_mask.dtype is dtypes.bool_ else cast(attn_mask, scores.dtype)
        padding = [*[(0, 0)] * (attn_mask.rank - 1), (0, key.shape[2] - attn_mask.shape[-1])]
        attn_mask = spatial.pad(attn_mask, padding, False if attn_mask.dtype is dtypes.bool_ else -math.inf)
    scores = with_bias(scores, attn_mask)
    offset: Operand = 0 if past_key is None else past_key.shape[2]
    if nonpad_kv_seqlen is not None:
        lengths = per_sequence(nonpad_kv_seqlen, query, "nonpad_kv_seqlen")
        scores, offset = with_bias(scores, fn.arange(key.shape[2]) < lengths), lengths - query.shape[2]
    scores = within_window(scores, offset, left_window_size, 0 if is_causal else right_window_size)

    precision = dtype_of(softmax_precision) if softmax_precision else scores.dtype
    require_choice(dtypes.FLOATS, softmax_precision=precision)
    weights = cast(cast(weights_of(widen(cast(scores, precision))), precision), scores.dtype)
    y = round_to(attended(weights, key, value), q.dtype)
    shown = (raw, soft, scores, weights)[qk_matmul_output_mode]
    return merge_heads(y) if q.rank == 3 else y, key, value, round_to(shown, q.dtype)
