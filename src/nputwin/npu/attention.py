"""Attention."""

from typing import Any

from nputwin.npu.forwarding import forward
from nputwin.npu.kinds import Ints

__all__ = [
    "npu_fused_attention_score",
    "npu_fused_attention_score_fwd",
    "npu_incre_flash_attention",
    "npu_multi_head_attention",
    "npu_prompt_flash_attention",
]


def npu_prompt_flash_attention(
    query: Any,
    key: Any,
    value: Any,
    *,
    padding_mask: Any = None,
    atten_mask: Any = None,
    pse_shift: Any = None,
    actual_seq_lengths: Ints = None,
    deq_scale1: Any = None,
    quant_scale1: Any = None,
    deq_scale2: Any = None,
    quant_scale2: Any = None,
    quant_offset2: Any = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    actual_seq_lengths_kv: Ints = None,
    sparse_mode: int = 0,
) -> Any:
    """Attention over a prompt. By default it is neither scaled nor causal."""
    actual_seq_lengths, actual_seq_lengths_kv = map(_lengths, (actual_seq_lengths, actual_seq_lengths_kv))
    return forward(npu_prompt_flash_attention, "NPUPromptFlashAttention", locals(), padding_mask=None)


def npu_incre_flash_attention(
    query: Any,
    key: Any,
    value: Any,
    *,
    padding_mask: Any = None,
    atten_mask: Any = None,
    pse_shift: Any = None,
    actual_seq_lengths: Ints = None,
    antiquant_scale: Any = None,
    antiquant_offset: Any = None,
    block_table: Any = None,
    dequant_scale1: Any = None,
    quant_scale1: Any = None,
    dequant_scale2: Any = None,
    quant_scale2: Any = None,
    quant_offset2: Any = None,
    kv_padding_size: Any = None,
    num_heads: int = 1,
    scale_value: float = 1.0,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    block_size: int = 0,
    inner_precise: int = 1,
) -> Any:
    """Attention for one step, over a cache that may be paged and int8."""
    actual_seq_lengths = _lengths(actual_seq_lengths)
    return forward(npu_incre_flash_attention, "NPUIncreFlashAttention", locals(), padding_mask=None)


def _lengths(given: Any) -> Any:
    """torch_npu reads an empty list as no lengths."""
    return None if isinstance(given, list | tuple) and not given else given


def npu_fused_attention_score(
    query_layer: Any,
    key_layer: Any,
    value_layer: Any,
    attention_mask: Any,
    scale: float,
    keep_prob: float,
    query_transpose: bool = False,
    key_transpose: bool = False,
    bmm_score_transpose_a: bool = False,
    bmm_score_transpose_b: bool = False,
    value_transpose: bool = False,
    dx_transpose: bool = False,
) -> Any:
    """Attention over `[B, N, S, D]` with an additive mask, as `[B * S, N * D]`."""
    return forward(npu_fused_attention_score, "NPUFusedAttentionScore", locals())


def npu_fused_attention_score_fwd(
    query_layer: Any,
    key_layer: Any,
    value_layer: Any,
    attention_mask: Any,
    scale: float,
    keep_prob: float,
    query_transpose: bool = False,
    key_transpose: bool = False,
    bmm_score_transpose_a: bool = False,
    bmm_score_transpose_b: bool = False,
    value_transpose: bool = False,
    dx_transpose: bool = False,
) -> tuple[Any, ...]:
    """`npu_fused_attention_score`, then its softmax and a mask of ones."""
    return forward(npu_fused_attention_score_fwd, "NPUFusedAttentionScoreFwd", locals())


def npu_multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    query_weight: Any,
    key_weight: Any,
    value_weight: Any,
    attn_mask: Any,
    out_proj_weight: Any,
    query_bias: Any,
    key_bias: Any,
    value_bias: Any,
    out_proj_bias: Any,
    dropout_mask: Any,
    attn_head_num: int,
    attn_dim_per_head: int,
    src_len: int,
    tgt_len: int,
    dropout_prob: float,
    softmax_use_float: bool,
) -> tuple[Any, ...]:
    """Attention with its four projections: `(y, dropout_mask, q, k, v, softmax, probs, context)`."""
    return forward(npu_multi_head_attention, "NPUMultiHeadAttention", locals())
