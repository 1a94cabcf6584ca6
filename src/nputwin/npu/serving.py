"""Attention for training and for serving, over keys that may be packed or paged."""

from typing import Any

import numpy as np

from nputwin.errors import InvalidInput
from nputwin.npu.calling import call, like, overwrite
from nputwin.npu.forwarding import forward
from nputwin.npu.kinds import Ints, Tensors, TypeCode, Written
from nputwin.runtime.arrays import as_array

__all__ = [
    "_npu_flash_attention_unpad",
    "_npu_flash_attention_unpad_v2",
    "_npu_paged_attention",
    "npu_attention_update",
    "npu_fused_infer_attention_score",
    "npu_fused_infer_attention_score_v2",
    "npu_fusion_attention",
]

_UNBOUNDED = 2147483647


def _lengths(given: Any) -> Any:
    """torch_npu reads an empty list as no lengths. An entry may be a tensor of one element."""
    return [int(entry) for entry in given] or None if isinstance(given, list | tuple) else given


def _used_pages(table: Any, lengths: Any, block_size: int) -> Any:
    """A server's table has room for its longest context, and for more sequences than a call has."""
    if table is None or lengths is None or block_size < 1 or np.ndim(table) != 2 or np.ndim(lengths) != 1:
        return table
    return table[: len(lengths) if len(lengths) > 1 else None, : max(-(-int(max(lengths, default=0)) // block_size), 1)]


def npu_fusion_attention(
    query: Any,
    key: Any,
    value: Any,
    head_num: int,
    input_layout: str,
    pse: Any = None,
    padding_mask: Any = None,
    atten_mask: Any = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _UNBOUNDED,
    next_tockens: int = _UNBOUNDED,
    inner_precise: int = 0,
    prefix: Ints = None,
    actual_seq_qlen: Ints = None,
    actual_seq_kvlen: Ints = None,
    sparse_mode: int = 0,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Any = None,
    dropout_mask: Any = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Any, Any, Any, Any, int, int, int]:
    """Attention, each row's greatest score and sum, an empty tensor, and three numbers that describe dropout."""
    actual_seq_qlen, actual_seq_kvlen, prefix = map(_lengths, (actual_seq_qlen, actual_seq_kvlen, prefix))
    ignored = dict.fromkeys(("padding_mask", "inner_precise", "gen_mask_parallel", "sync", "seed", "offset"))
    y, top, total = forward(npu_fusion_attention, "FlashAttentionScore", locals(), **ignored)
    return y, top, total, y.reshape(-1)[:0] * 0, 0, 0, 0


def npu_fused_infer_attention_score(
    query: Any,
    key: Any,
    value: Any,
    *,
    pse_shift: Any = None,
    atten_mask: Any = None,
    actual_seq_lengths: Ints = None,
    actual_seq_lengths_kv: Ints = None,
    dequant_scale1: Any = None,
    quant_scale1: Any = None,
    dequant_scale2: Any = None,
    quant_scale2: Any = None,
    quant_offset2: Any = None,
    antiquant_scale: Any = None,
    antiquant_offset: Any = None,
    key_antiquant_scale: Any = None,
    key_antiquant_offset: Any = None,
    value_antiquant_scale: Any = None,
    value_antiquant_offset: Any = None,
    block_table: Any = None,
    query_padding_size: Any = None,
    kv_padding_size: Any = None,
    key_shared_prefix: Any = None,
    value_shared_prefix: Any = None,
    actual_shared_prefix_len: Ints = None,
    query_rope: Any = None,
    key_rope: Any = None,
    key_rope_antiquant_scale: Any = None,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = _UNBOUNDED,
    next_tokens: int = _UNBOUNDED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 0,
    block_size: int = 0,
    antiquant_mode: int = 0,
    key_antiquant_mode: int = 0,
    value_antiquant_mode: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Any, Any]:
    """Attention for serving, and the logarithm of each row's sum of exponentials if `softmax_lse_flag` is set."""
    actual_seq_lengths, actual_seq_lengths_kv = map(_lengths, (actual_seq_lengths, actual_seq_lengths_kv))
    block_table = _used_pages(block_table, actual_seq_lengths_kv, block_size)
    if antiquant_scale is not None and key_antiquant_scale is None and len(antiquant_scale) == 2:
        (key_antiquant_scale, value_antiquant_scale), antiquant_scale = antiquant_scale, None
        if antiquant_offset is not None and len(antiquant_offset) == 2:
            (key_antiquant_offset, value_antiquant_offset), antiquant_offset = antiquant_offset, None
    return forward(npu_fused_infer_attention_score, "FusedInferAttentionScore", locals(), inner_precise=None)


def npu_fused_infer_attention_score_v2(
    query: Any,
    key: Any,
    value: Any,
    *,
    query_rope: Any = None,
    key_rope: Any = None,
    pse_shift: Any = None,
    atten_mask: Any = None,
    actual_seq_qlen: Ints = None,
    actual_seq_kvlen: Ints = None,
    block_table: Any = None,
    dequant_scale_query: Any = None,
    dequant_scale_key: Any = None,
    dequant_offset_key: Any = None,
    dequant_scale_value: Any = None,
    dequant_offset_value: Any = None,
    dequant_scale_key_rope: Any = None,
    quant_scale_out: Any = None,
    quant_offset_out: Any = None,
    quant_scale_p: Any = None,
    learnable_sink: Any = None,
    num_query_heads: int = 1,
    num_key_value_heads: int = 0,
    softmax_scale: float = 1.0,
    pre_tokens: int = _UNBOUNDED,
    next_tokens: int = _UNBOUNDED,
    input_layout: str = "BSH",
    sparse_mode: int = 0,
    block_size: int = 0,
    query_quant_mode: int = 0,
    key_quant_mode: int = 0,
    value_quant_mode: int = 0,
    inner_precise: int = 0,
    return_softmax_lse: bool = False,
    query_dtype: TypeCode = None,
    key_dtype: TypeCode = None,
    value_dtype: TypeCode = None,
    query_rope_dtype: TypeCode = None,
    key_rope_dtype: TypeCode = None,
    key_shared_prefix_dtype: TypeCode = None,
    value_shared_prefix_dtype: TypeCode = None,
    dequant_scale_query_dtype: TypeCode = None,
    dequant_scale_key_dtype: TypeCode = None,
    dequant_scale_value_dtype: TypeCode = None,
    dequant_scale_key_rope_dtype: TypeCode = None,
    out_dtype: TypeCode = None,
) -> tuple[Any, Any]:
    """`npu_fused_infer_attention_score` under other names, with a sink for each head."""
    actual_seq_qlen, actual_seq_kvlen = map(_lengths, (actual_seq_qlen, actual_seq_kvlen))
    block_table = _used_pages(block_table, actual_seq_kvlen, block_size)
    return forward(
        npu_fused_infer_attention_score_v2,
        "FusedInferAttentionScore",
        locals(),
        actual_seq_qlen="actual_seq_lengths",
        actual_seq_kvlen="actual_seq_lengths_kv",
        dequant_scale_key="key_antiquant_scale",
        dequant_offset_key="key_antiquant_offset",
        dequant_scale_value="value_antiquant_scale",
        dequant_offset_value="value_antiquant_offset",
        num_query_heads="num_heads",
        softmax_scale="scale",
        return_softmax_lse="softmax_lse_flag",
        inner_precise=None,
    )


def _npu_paged_attention(
    query: Any,
    key_cache: Any,
    value_cache: Any,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Any,
    context_lens: Any,
    out: Written,
    *,
    workspace: Any = None,
) -> None:
    """One step for each sequence: `query` is `[B, N, D]`, and a cache `[P, S, N, D]`."""
    if np.ndim(query) != 3 or np.ndim(key_cache) != 4 or np.ndim(value_cache) != 4:
        raise InvalidInput("_npu_paged_attention: query must be [B, N, D], and each cache [P, S, N, D]")
    key, value = (as_array(x, "a cache").reshape(*np.shape(x)[:2], -1) for x in (key_cache, value_cache))
    query, block_size = as_array(query, "query")[:, :, None], key.shape[1]
    arguments = {
        "query": query,
        "key_cache": key,
        "value_cache": value,
        "pse_shift": None,
        "mask": None,
        "lengths": None,
    }
    arguments |= {"context_lens": context_lens, "block_table": _used_pages(block_table, context_lens, block_size)}
    options = {"num_heads": int(num_heads), "num_key_value_heads": int(num_kv_heads), "scale": float(scale_value)}
    (y,) = call("_npu_paged_attention", "FusedInferAttentionScore", arguments, 1, input_layout="BNSD", **options)
    overwrite("out", out, y)


def _npu_flash_attention_unpad(
    query: Any,
    key: Any,
    value: Any,
    seq_len: Any,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    out: Written,
) -> None:
    """Attention within each of the sequences that are laid end to end, with nothing hidden."""
    ends, heads = (
        np.cumsum(as_array(seq_len, "seq_len")),
        (num_heads, num_kv_heads or num_heads, num_kv_heads or num_heads),
    )
    arguments: dict[str, Any] = {
        name: x.reshape(len(x), count, -1) if np.ndim(x) == 2 and count > 0 and x.shape[1] % count == 0 else x
        for name, x, count in zip(("query", "key", "value"), (query, key, value), heads, strict=True)
    }
    arguments |= {"pse_shift": None, "mask": None, "seq_len": ends, "the keys' seq_len": ends}
    options = {"num_heads": int(num_heads), "num_key_value_heads": int(num_kv_heads), "scale": float(scale_value)}
    (y,) = call("_npu_flash_attention_unpad", "FusedInferAttentionScore", arguments, 1, input_layout="TND", **options)
    overwrite("out", out, y)


def _npu_flash_attention_unpad_v2(
    query: Any,
    key: Any,
    value: Any,
    seq_len: Any,
    scale_value: float,
    num_heads: int,
    num_kv_heads: int,
    *,
    kernel_type: int | None = 0,
    out: Written,
) -> None:
    """`_npu_flash_attention_unpad`. Sums are float32 whatever `kernel_type` is."""
    _npu_flash_attention_unpad(query, key, value, seq_len, scale_value, num_heads, num_kv_heads, out)


def npu_attention_update(lse: Tensors, local_out: Tensors, update_type: int) -> tuple[Any, Any]:
    """Attention over all keys from that over each part of them, and its `lse` if `update_type` is 1."""
    parts = {name: [as_array(x, name) for x in items] for name, items in (("lse", lse), ("local_out", local_out))}
    if update_type not in (0, 1) or any(len({(x.shape, x.dtype) for x in items}) != 1 for items in parts.values()):
        raise InvalidInput(
            "npu_attention_update: update_type must be 0 or 1, and each list must hold tensors of one type"
        )
    y, joined = call("npu_attention_update", "AttentionUpdate", {name: np.stack(x) for name, x in parts.items()}, 2)
    return like(lse[0], y), like(lse[0], joined if update_type else joined[:0])
