"""The older attention operators, which take additive masks and show their intermediate results."""

from nputwin.dialects.ascend.common import FLOATS, dialect, plus, require_rank, require_shape
from nputwin.dialects.ascend.quant.parameters import along
from nputwin.formats import dtypes
from nputwin.graph.dims import ceil_div, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_broadcast_to, require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import activations


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """For `[B, N, S, D]`: the result as `[B * S, N * D]`, and the softmax. Both are wide."""
    batch, heads, length, depth = q.shape
    require_shape((batch, heads, k.shape[2], depth), "the query's batch, heads and head size", key=k, value=v)
    scores = fn.matmul(widen(q), k.transpose(0, 1, 3, 2)) * scale
    require(
        may_broadcast_to(mask.shape, scores.shape), "the mask must broadcast to the scores", mask=mask, scores=scores
    )
    weights = activations.softmax(plus(scores, mask), -1)
    return fn.matmul(weights, v).transpose(0, 2, 1, 3).reshape(batch * length, heads * depth), weights


@dialect.operator("NPUFusedAttentionScore")
@dialect.operator("NPUFusedAttentionScoreFwd", outputs=("y", "softmax", "drop_mask"))
def fused_attention_score(
    query_layer: Tensor,
    key_layer: Tensor,
    value_layer: Tensor,
    attention_mask: Tensor,
    *,
    scale: float,
    keep_prob: float = 1.0,
    query_transpose: bool = False,
    key_transpose: bool = False,
    bmm_score_transpose_a: bool = False,
    bmm_score_transpose_b: bool = False,
    value_transpose: bool = False,
    dx_transpose: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """`softmax(scale * q @ k.T + mask) @ v` for `[B, N, S, D]`, as `[B * S, N * D]`.

    The `Fwd` form also gives the softmax, and a `drop_mask` of ones in its shape.

    Source: Ascend/op-plugin: op_plugin/ops/aclops/FusedAttentionScoreKernelNpu.cpp
    Inferred: the mask is added after scaling. `value_transpose` and `dx_transpose` concern only the gradient.
    Refused: the other transposes, and a `keep_prob` other than 1.
    """
    require_choice((1.0,), keep_prob=keep_prob)
    require_choice((False,), query_transpose=query_transpose, key_transpose=key_transpose)
    require_choice((False,), bmm_score_transpose_a=bmm_score_transpose_a, bmm_score_transpose_b=bmm_score_transpose_b)
    require_dtype(FLOATS, query_layer=query_layer, attention_mask=attention_mask)
    require_dtype([query_layer.dtype], key_layer=key_layer, value_layer=value_layer)
    require_rank(4, "[B, N, S, D]", query_layer=query_layer, key_layer=key_layer, value_layer=value_layer)
    y, weights = (
        round_to(x, query_layer.dtype) for x in _attend(query_layer, key_layer, value_layer, attention_mask, scale)
    )
    return y, weights, fn.full(weights.shape, 1, dtypes.uint8)


@dialect.operator("NPUMultiHeadAttention", outputs=("y", "dropout_mask", "q", "k", "v", "softmax", "probs", "context"))
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_weight: Tensor,
    key_weight: Tensor,
    value_weight: Tensor,
    attn_mask: Tensor,
    out_proj_weight: Tensor,
    query_bias: Tensor | None = None,
    key_bias: Tensor | None = None,
    value_bias: Tensor | None = None,
    out_proj_bias: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    *,
    attn_head_num: int,
    attn_dim_per_head: int,
    src_len: int,
    tgt_len: int,
    dropout_prob: float = 0.0,
    softmax_use_float: bool = False,
) -> tuple[Tensor, ...]:
    """Project `[B * S, E]` inputs by `x @ weight.T + bias`, attend with an additive mask and project again.

    The output q is already scaled by `attn_dim_per_head ** -0.5`.

    Source: Ascend/pytorch: test/custom_ops/test_npu_multi_head_attention.py
    Inferred: the output `dropout_mask` has a set bit for each score.
    Refused: a `dropout_prob` other than 0.
    """
    require_choice((0.0,), dropout_prob=dropout_prob)
    sizes = {
        "attn_head_num": attn_head_num,
        "attn_dim_per_head": attn_dim_per_head,
        "src_len": src_len,
        "tgt_len": tgt_len,
    }
    require(min(sizes.values()) >= 1, "the heads, their size and the lengths must be at least 1", **sizes)
    require_dtype(FLOATS, query=query, key=key, value=value, attn_mask=attn_mask)
    require_rank(2, "[B * S, E]", query=query, key=key, value=value)
    require(may_equal(query.shape[0] % tgt_len, 0), "tgt_len must divide query's rows", query=query, tgt_len=tgt_len)
    batch, width, dtype = query.shape[0] // tgt_len, attn_head_num * attn_dim_per_head, query.dtype

    def project(name: str, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        require_dtype(FLOATS, **{f"{name}_weight": weight, f"{name}_bias": bias})
        require_shape((width, x.shape[1]), "a row for each channel of the heads", **{f"{name}_weight": weight})
        y = fn.matmul(widen(x), weight.transpose(1, 0))
        return plus(y, None if bias is None else along(f"{name}_bias", bias, y))

    def heads(name: str, x: Tensor, weight: Tensor, bias: Tensor | None, length: int) -> Tensor:
        require_shape((batch * length, x.shape[1]), "a row for each step of each batch", **{name: x})
        return (
            project(name, x, weight, bias)
            .reshape(batch, length, attn_head_num, attn_dim_per_head)
            .transpose(0, 2, 1, 3)
        )

    q = heads("query", query, query_weight, query_bias, tgt_len) * attn_dim_per_head**-0.5
    k, v = heads("key", key, key_weight, key_bias, src_len), heads("value", value, value_weight, value_bias, src_len)
    context, weights = _attend(q, k, v, attn_mask, 1.0)
    y = project("out_proj", context, out_proj_weight, out_proj_bias)
    y, q, k, v, probs, context = (round_to(part, dtype) for part in (y, q, k, v, weights, context))
    kept = fn.full((ceil_div(weights.size, 8),), 255, dtypes.uint8)
    return y, kept, q, k, v, cast(weights, dtypes.float32) if softmax_use_float else probs, probs, context
