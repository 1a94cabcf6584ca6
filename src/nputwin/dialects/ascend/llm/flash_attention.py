"""Flash attention, for a prompt and for one step of decoding."""

from nputwin.dialects.ascend.common import (
    FLOATS,
    dialect,
    require_absent,
    require_rank,
)
from nputwin.dialects.ascend.llm.heads import (
    MASKS,
    attend,
    key_heads_of,
    merge_heads,
    pages,
    real_cache,
    split_heads,
    without_padding,
)
from nputwin.dialects.ascend.llm.visibility import (
    Visible,
    checked_lengths,
    in_band,
    in_packed,
    in_padded,
    outside_cache,
)
from nputwin.formats import dtypes
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, round_to

_QUANTISED = "is refused: upstream only outlines quantised attention"


def _shift_and_mask(fourth: Tensor | None, fifth: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """Some exporters leave out the slot of `pse_shift`. A shift holds floats, so a mask in its place is unambiguous."""
    return (None, fourth) if fifth is None and fourth is not None and fourth.dtype in MASKS else (fourth, fifth)


@dialect.operator("NPUPromptFlashAttention")
def prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    deq_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    deq_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    *,
    num_heads: int,
    input_layout: str = "BSH",
    scale_value: float = 1.0,
    pre_tokens: int = 2147483647,
    next_tokens: int = 0,
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    inner_precise: int = 1,
) -> Tensor:
    """`softmax(scale_value * q @ k.T + pse_shift) @ v` in the layout BSH, BSND, BNSD, BNSD_BSND or TND.

    A nonzero mask hides. `sparse_mode` 0 is the mask within the band of `pre_tokens` and `next_tokens`, and without a
    mask hides nothing; 1 is the mask alone. 2 is causal from the top left, 3 is causal from the bottom right, and 4 is
    the band from there; these do not read the mask. A fourth input of bool, int8 or uint8, with no fifth, is the mask.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_prompt_flash_attention.md
    Inferred: consecutive heads share a key head. A query past its length, or with every key hidden, gives zeros.
    Refused: int8 inputs and outputs, a `sparse_mode` above 4, and TND with `pse_shift` or a mask that is read.
    """
    scales = {"deq_scale1": deq_scale1, "quant_scale1": quant_scale1, "deq_scale2": deq_scale2}
    require_absent(_QUANTISED, **scales, quant_scale2=quant_scale2, quant_offset2=quant_offset2)
    require_choice(("BSH", "BSND", "BNSD", "TND", "BNSD_BSND"), input_layout=input_layout)
    require_choice(range(5), sparse_mode=sparse_mode)
    require_dtype(FLOATS, query=query)
    require_dtype([query.dtype], key=key, value=value)
    layouts, key_heads = input_layout.split("_"), key_heads_of(num_heads, num_key_value_heads)
    q = split_heads("query", query, layouts[0], num_heads)
    k, v = (split_heads(name, x, layouts[0], key_heads) for name, x in (("key", key), ("value", value)))
    pse_shift, atten_mask = _shift_and_mask(pse_shift, atten_mask)
    mask = atten_mask if sparse_mode < 2 else None
    lengths = actual_seq_lengths, actual_seq_lengths_kv
    if input_layout == "TND":
        require_absent("is refused in the layout TND", pse_shift=pse_shift, atten_mask=mask)
        visible, from_start, from_end = in_packed(*lengths, q.shape[2], k.shape[2])
    else:
        visible, from_start, from_end = in_padded(*lengths, q.shape[0], q.shape[2], k.shape[2])
        v = v if actual_seq_lengths_kv is None else without_padding(v, visible.hidden[-1])
    if sparse_mode >= 2 or (sparse_mode == 0 and mask is not None):
        before, after = (None, 0) if sparse_mode in (2, 3) else (pre_tokens, next_tokens)
        visible = in_band(visible, from_end if sparse_mode >= 3 else from_start, before, after)
    if mask is not None and mask.rank in (2, 3):
        mask = mask[None, None] if mask.rank == 2 else mask[:, None]
    return merge_heads(round_to(attend(q, k, v, scale_value, pse_shift, mask, visible), query.dtype), layouts[-1])


@dialect.operator("NPUIncreFlashAttention")
def incre_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Tensor | None = None,
    dequant_scale1: Tensor | None = None,
    quant_scale1: Tensor | None = None,
    dequant_scale2: Tensor | None = None,
    quant_scale2: Tensor | None = None,
    quant_offset2: Tensor | None = None,
    antiquant_scale: Tensor | None = None,
    antiquant_offset: Tensor | None = None,
    block_table: Tensor | None = None,
    kv_padding_size: Tensor | None = None,
    *,
    num_heads: int,
    input_layout: str = "BSH",
    scale_value: float = 1.0,
    num_key_value_heads: int = 0,
    block_size: int = 0,
    inner_precise: int = 1,
) -> Tensor:
    """Attention for one query step, over the first `actual_seq_lengths` keys, or the last before `kv_padding_size`.

    With `block_table` the keys and values are pages. If they are int8, they stand for `(x + antiquant_offset) *
    antiquant_scale`. A fourth input of bool, int8 or uint8, with no fifth, is the mask.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_incre_flash_attention.md
    Inferred: the first half of the antiquant parameters is for keys, and their formula is `NPUAntiQuant`'s.
    Refused: an int8 query or output, and more than one tensor of keys or values.
    """
    scales = {"dequant_scale1": dequant_scale1, "quant_scale1": quant_scale1, "dequant_scale2": dequant_scale2}
    require_absent(_QUANTISED, **scales, quant_scale2=quant_scale2, quant_offset2=quant_offset2)
    require_choice(("BSH", "BSND", "BNSD"), input_layout=input_layout)
    require_dtype(FLOATS, query=query, antiquant_scale=antiquant_scale, antiquant_offset=antiquant_offset)
    require_dtype([query.dtype if antiquant_scale is None else dtypes.int8], key=key, value=value)
    key_heads = key_heads_of(num_heads, num_key_value_heads)
    q = split_heads("query", query, input_layout, num_heads)
    require(may_equal(q.shape[2], 1), "the query must have one step", query=query, input_layout=input_layout)
    layout = input_layout if block_table is None else "BSH" if key.rank == 3 else "BNSD"
    k, v = (split_heads(name, x, layout, key_heads) for name, x in (("key", key), ("value", value)))
    pse_shift, atten_mask = _shift_and_mask(pse_shift, atten_mask)
    hidden = []
    if actual_seq_lengths is None:
        require_absent("needs actual_seq_lengths", block_table=block_table)
    else:
        require_rank(2, "[B, pages]", block_table=block_table)
        extent = k.shape[2] if block_table is None else block_table.shape[1] * k.shape[2]
        lengths = checked_lengths("actual_seq_lengths", actual_seq_lengths, q.shape[0], extent)
        if block_table is not None:
            require_absent("is not for a paged cache", kv_padding_size=kv_padding_size)
            k, v = (pages(cache, block_table, lengths, q.shape[0], block_size) for cache in (k, v))
        hidden.append(outside_cache(extent, lengths, kv_padding_size))
    if antiquant_scale is None:
        require_absent("needs antiquant_scale", antiquant_offset=antiquant_offset)
    else:
        k, v = (real_cache(x, half, antiquant_scale, antiquant_offset) for half, x in enumerate((k, v)))
    v = without_padding(v, hidden[0]) if hidden else v
    if atten_mask is not None and atten_mask.rank in (2, 3):
        atten_mask = fn.unsqueeze(atten_mask, *range(1, 5 - atten_mask.rank))
    return merge_heads(
        round_to(attend(q, k, v, scale_value, pse_shift, atten_mask, Visible(hidden=tuple(hidden))), query.dtype),
        input_layout,
    )
