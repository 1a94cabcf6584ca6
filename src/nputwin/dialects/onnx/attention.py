"""The standard's attention, with its caches, masks and windows."""

import math

from nputwin.dialects.onnx.schema import dialect, dtype_of
from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.graph.dims import Dim, may_be_at_most
from nputwin.graph.source import SourceNode
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice
from nputwin.lang.tensor import Operand, Tensor, cast, round_to, wide_dtype, widen
from nputwin.library import attention as steps
from nputwin.library import spatial


def _padded(mask: Tensor, keys: Dim, dtype: DType) -> Tensor:
    padding = [*[(0, 0)] * (mask.rank - 1), (0, keys - mask.shape[-1])]
    if mask.dtype is dtypes.bool_:
        return spatial.pad(mask, padding, False)
    return spatial.pad(cast(mask, dtype), padding, -math.inf)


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
        query, key, value = (
            steps.split_heads(q, q_num_heads),
            steps.split_heads(k, kv_num_heads),
            steps.split_heads(v, kv_num_heads),
        )
    else:
        fits = node.version < 25 or not (q_num_heads or kv_num_heads)
        require(fits, "q_num_heads and kv_num_heads are for inputs of rank 3", q=q)
    key, value = steps.cached(key, value, past_key, past_value)

    keys, values = key, value
    if attn_mask is not None and attn_mask.rank and may_be_at_most(attn_mask.shape[-1], key.shape[2]):
        covered = attn_mask.shape[-1]  # the keys past a short mask are hidden
        if any(node.outputs[3:]):
            attn_mask = _padded(attn_mask, key.shape[2], wide_dtype(q.dtype))
        else:
            steps.require_paired(key, value)
            keys, values = fn.narrow(key, 2, 0, covered), fn.narrow(value, 2, 0, covered)
    raw = steps.qk_scores(query, keys, scale)
    soft = steps.soft_cap(raw, softcap)
    scores = steps.add_mask(soft, attn_mask)
    offset: Operand = 0 if past_key is None else past_key.shape[2]
    if nonpad_kv_seqlen is not None:
        lengths = steps.per_sequence(nonpad_kv_seqlen, query, "nonpad_kv_seqlen")
        scores, offset = steps.add_mask(scores, fn.arange(keys.shape[2]) < lengths), lengths - query.shape[2]
    ahead = 0 if is_causal else right_window_size
    scores, last = (
        steps.within_window(scores, offset, left_window_size, ahead),
        steps.last_in_window(scores, offset, ahead),
    )

    last = offset + query.shape[2] - 1 if last is None and isinstance(offset, Tensor) else last
    precision = dtype_of(softmax_precision) if softmax_precision else scores.dtype
    require_choice(dtypes.FLOATS, softmax_precision=precision)
    weights = cast(cast(steps.masked_softmax(widen(cast(scores, precision))), precision), scores.dtype)
    y = round_to(steps.weighted_values(weights, keys, values, last), q.dtype)
    shown = (raw, soft, scores, weights)[qk_matmul_output_mode]
    return steps.merge_heads(y) if q.rank == 3 else y, key, value, round_to(shown, q.dtype)
