"""The two attention operators that cover most modes: that of training, and that of serving."""

import math
from typing import NamedTuple

from nputwin.dialects.ascend.common import FLOATS, as_float, dialect, plus, require_absent, require_rank, require_shape
from nputwin.dialects.ascend.llm import heads
from nputwin.dialects.ascend.llm.visibility import Visible, checked_lengths, in_band, in_packed, in_padded, in_pages
from nputwin.dialects.ascend.quant.parameters import CUMULATIVE, row_groups
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library.attention import masked_softmax, weighted_values

_UNBOUNDED = 2147483647
_SERVING_LAYOUTS = "BSH BSND BNSD TND NTD BNSD_BSND BSH_BNSD BSND_BNSD BSH_NBSD BSND_NBSD BNSD_NBSD TND_NTD NTD_TND"
_STATISTICS_LANES = 8


class _Sparsity(NamedTuple):
    mode: int
    before: int
    after: int
    mask: Tensor | None

    def applied(
        self, shape: tuple[Dim, ...], visible: Visible, from_start: Tensor, from_end: Tensor
    ) -> tuple[Visible, Tensor | None]:
        """What each query sees, and the mask if it is read."""
        require_choice(range(5), sparse_mode=self.mode)
        mask = self.mask if self.mode < 2 else None
        if mask is not None and visible.first is not None:
            mask = _for_packed(mask, shape[-1], visible.first, from_start)
        elif mask is not None and mask.rank in (2, 3):
            is_of_keys = mask.rank == 2 and may_equal(shape[2], 1) and may_equal(mask.shape[0], shape[0])
            mask = mask[:, None, None] if is_of_keys else mask[None, None] if mask.rank == 2 else mask[:, None]
        if self.mode >= 2 or (self.mode == 0 and mask is not None):
            before, after = (None, 0) if self.mode in (2, 3) else (self.before, self.after)
            visible = in_band(visible, from_end if self.mode >= 3 else from_start, before, after)
        return visible, mask


def _for_packed(mask: Tensor, keys: Dim, first: Tensor, diagonal: Tensor) -> Tensor:
    """Every packed sequence reads the mask from its top left corner."""
    require_rank(2, "[Sq, Skv] for packed sequences", atten_mask=mask)
    columns = fn.clip(fn.arange(keys) - first, 0, mask.shape[1] - 1)
    return fn.gather(mask, diagonal - first, columns, wrap=False)[None, None]


def _attend(
    scores: Tensor, k: Tensor, v: Tensor, visible: Visible, sink: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, each row's greatest score, and the sum of its exponentials after that is subtracted."""
    require_dtype(FLOATS, sink=sink)
    require_shape(scores.shape[1:2], "an entry for each head", sink=sink)
    sink = None if sink is None else widen(sink)[:, None, None]
    y, top = weighted_values(masked_softmax(scores, sink), k, v, visible.last), fn.reduce_max(scores, -1, keepdims=True)
    top = top if sink is None else fn.maximum(top, sink)
    total = fn.reduce_sum(fn.exp(scores - fn.where(fn.equal(top, -math.inf), 0, top)), -1, keepdims=True)
    return y, top, total if sink is None else total + fn.exp(sink - top)


@dialect.operator("FlashAttentionScore", outputs=("y", "softmax_max", "softmax_sum"))
def flash_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_qlen: Tensor | None = None,
    actual_seq_kvlen: Tensor | None = None,
    sink: Tensor | None = None,
    *,
    head_num: int,
    input_layout: str,
    scale: float = 1.0,
    pre_tockens: int = _UNBOUNDED,
    next_tockens: int = _UNBOUNDED,
    sparse_mode: int = 0,
    softmax_layout: str = "",
) -> tuple[Tensor, ...]:
    """`softmax(scale * (q @ k.T + pse)) @ v` in the layout BSH, SBH, BSND, BNSD or TND, for training.

    The mask and `sparse_mode` are those of `NPUPromptFlashAttention`, but with no mask nothing is hidden in any mode.
    `sink` is each head's score for a key with no value. Each row's greatest score and sum are repeated 8 times.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_fusion_attention.md
    Refused: dropout, a `sparse_mode` above 4, and `pse` with TND or in its compressed forms.
    """
    layout = input_layout.upper()
    require_choice(("BSH", "SBH", "BSND", "BNSD", "TND"), input_layout=layout)
    require_choice(("", "TND"), softmax_layout=softmax_layout)
    require_dtype(FLOATS, query=query, key=key, value=value, pse=pse)
    q = heads.split_heads("query", query, layout, heads.key_heads_of(head_num, 0))
    require(key.rank == len(layout), f"key must have the layout {layout}", key=key)
    count = int(key.shape[2] // q.shape[3] if "H" in layout else key.shape[layout.index("N")])
    k, v = (
        heads.split_heads(n, x, layout, heads.key_heads_of(head_num, count))
        for n, x in (("key", key), ("value", value))
    )
    if layout == "TND":
        require_absent("is refused in the layout TND", pse=pse)
        reach = in_packed(actual_seq_qlen, actual_seq_kvlen, q.shape[2], k.shape[2])
    else:
        reach = in_padded(None, None, q.shape[0], q.shape[2], k.shape[2])
    sparsity, shape = (
        _Sparsity(0 if atten_mask is None else sparse_mode, pre_tockens, next_tockens, atten_mask),
        (*q.shape[:3], k.shape[2]),
    )
    visible, mask = sparsity.applied(shape, *reach)
    if pse is not None:
        require_rank(4, "[B or 1, N, Sq or 1, Skv]", pse=pse)
        pse = (widen(pse) * scale).broadcast_to((*pse.shape[:2], *shape[2:]))
    y, *statistics = _attend(heads.visible_scores(q, k, v, scale, pse, mask, visible), k, v, visible, sink)
    if actual_seq_qlen is not None and layout == "TND":
        statistics = [
            heads.merge_heads(x, "TND") if softmax_layout else _by_sequence(x, actual_seq_qlen) for x in statistics
        ]
    repeated = (cast(x, dtypes.float32).broadcast_to((*x.shape[:-1], _STATISTICS_LANES)) for x in statistics)
    return heads.merge_heads(round_to(y, query.dtype), layout), *repeated


def _by_sequence(x: Tensor, ends: Tensor) -> Tensor:
    """The shape `[T, N, 1]`, in which each sequence's elements lie head by head."""
    _, count, length, _ = x.shape
    rows = row_groups(ends, (length,), CUMULATIVE, "actual_seq_qlen", whole=True)
    start, size = fn.gather(rows.ends - rows.counts, rows.runs), fn.maximum(fn.gather(rows.counts, rows.runs), 1)
    place = (fn.arange(length)[:, None] - start) * count + fn.arange(count)
    return fn.gather(x[0], place / size, start + place - place / size * size)


def _cache_heads(name: str, cache: Tensor, count: int) -> Tensor:
    """Pages as `[P, N, S, D]`, from that, from `[P, S, N * D]`, or from the device's `[P, N, D / 16, S, 16]`."""
    if cache.rank == 5:
        cache = cache.transpose(0, 1, 3, 2, 4).reshape(
            *cache.shape[:2], cache.shape[3], cache.shape[2] * cache.shape[4]
        )
    return heads.split_heads(name, cache, "BSH" if cache.rank == 3 else "BNSD", count)


def _real(name: str, cache: Tensor, scale: Tensor | None, offset: Tensor | None) -> Tensor:
    require_dtype(FLOATS if scale is None else [dtypes.int8], **{name: cache})
    if scale is None:
        require_absent(f"needs {name}_antiquant_scale", **{f"{name}_antiquant_offset": offset})
        return cache
    _, count, _, depth = cache.shape
    fits = may_equal(scale.size, 1) or may_equal(scale.size, count * depth)
    require(fits, f"{name}_antiquant_scale must have one entry, or N * D", scale=scale, N=count, D=depth)
    require_shape(scale.shape, "its scale's shape", **{f"{name}_antiquant_offset": offset})
    shape = () if may_equal(scale.size, 1) else (count, 1, depth)
    return plus(as_float(cache), None if offset is None else offset.reshape(*shape)) * widen(scale.reshape(*shape))


@dialect.operator("FusedInferAttentionScore", outputs=("y", "softmax_lse"))
def fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    pse_shift: Tensor | None = None,
    atten_mask: Tensor | None = None,
    actual_seq_lengths: Tensor | None = None,
    actual_seq_lengths_kv: Tensor | None = None,
    block_table: Tensor | None = None,
    key_antiquant_scale: Tensor | None = None,
    key_antiquant_offset: Tensor | None = None,
    value_antiquant_scale: Tensor | None = None,
    value_antiquant_offset: Tensor | None = None,
    query_rope: Tensor | None = None,
    key_rope: Tensor | None = None,
    learnable_sink: Tensor | None = None,
    *,
    num_heads: int = 1,
    scale: float = 1.0,
    pre_tokens: int = _UNBOUNDED,
    next_tokens: int = _UNBOUNDED,
    input_layout: str = "BSH",
    num_key_value_heads: int = 0,
    sparse_mode: int = 0,
    block_size: int = 0,
    softmax_lse_flag: bool = False,
) -> tuple[Tensor, Tensor]:
    """`NPUPromptFlashAttention` for serving: the keys may be pages, and int8 with a scale for each channel.

    In a packed layout the lengths are cumulative, except those of paged keys. `query_rope` and `key_rope` are further
    channels of the query and the key. The second output is the logarithm of each row's sum of exponentials, or 0.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_fused_infer_attention_score.md
    Inferred: a row with every key hidden gives zeros, and infinity in the second output.
    Refused: an int8 query or output, scales for each token, a shared prefix, left padding and a `sparse_mode` above 4.
    """
    require_choice(_SERVING_LAYOUTS.split(), input_layout=input_layout)
    require_dtype(FLOATS, query=query, query_rope=query_rope, key_rope=key_rope)
    require((query_rope is None) == (key_rope is None), "query_rope and key_rope must be given together")
    layouts, count = input_layout.split("_"), heads.key_heads_of(num_heads, num_key_value_heads)
    is_packed, q = "T" in layouts[0], heads.split_heads("query", query, layouts[0], num_heads)
    if is_packed:
        require_absent("is refused for packed sequences", pse_shift=pse_shift)
    if block_table is not None:
        require_rank(2, "[B, pages]", block_table=block_table)
        is_known = actual_seq_lengths_kv is not None and (actual_seq_lengths is not None or not is_packed)
        require(is_known, "block_table needs actual_seq_lengths_kv, and packed queries need actual_seq_lengths")
        assert actual_seq_lengths_kv is not None
        batch = actual_seq_lengths.size if is_packed and actual_seq_lengths is not None else q.shape[0]
        block_size = block_size or int(_cache_heads("key", key, count).shape[2])
        extent = block_table.shape[1] * block_size
        lengths = checked_lengths("actual_seq_lengths_kv", actual_seq_lengths_kv, batch, extent)

    def by_head(name: str, x: Tensor) -> Tensor:
        if block_table is None:
            return heads.split_heads(name, x, layouts[0], count)
        if x.rank != 5:
            return heads.pages(_cache_heads(name, x, count), block_table, lengths, batch, block_size)
        # The pages are read first, since putting a fractal cache in order would copy all of it.
        blocks = heads.pages(
            x.reshape(x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]), block_table, lengths, batch, block_size
        )
        return _cache_heads(name, blocks.reshape(batch, *x.shape[1:3], *blocks.shape[2:]), count)

    k = _real("key", by_head("key", key), key_antiquant_scale, key_antiquant_offset)
    v = _real("value", by_head("value", value), value_antiquant_scale, value_antiquant_offset)
    if query_rope is not None and key_rope is not None:
        q = fn.concat([widen(q), widen(heads.split_heads("query_rope", query_rope, layouts[0], num_heads))], 3)
        k = fn.concat([widen(k), widen(by_head("key_rope", key_rope))], 3)
    if not is_packed:
        reach = in_padded(actual_seq_lengths, actual_seq_lengths_kv, q.shape[0], q.shape[2], k.shape[2])
        v = v if actual_seq_lengths_kv is None else heads.without_padding(v, reach[0].hidden[-1])
    elif block_table is None:
        reach = in_packed(actual_seq_lengths, actual_seq_lengths_kv, q.shape[2], k.shape[2])
    else:
        assert actual_seq_lengths is not None
        v = heads.without_padding(v, fn.arange(extent) >= lengths)
        k, v = (x.transpose(1, 0, 2, 3).reshape(1, count, batch * extent, x.shape[3]) for x in (k, v))
        reach = in_pages(actual_seq_lengths, lengths[:, 0, 0, 0].broadcast_to((batch,)), q.shape[2], extent)
    sparsity = _Sparsity(sparse_mode, pre_tokens, next_tokens, atten_mask)
    visible, mask = sparsity.applied((*q.shape[:3], k.shape[2]), *reach)
    y, top, total = _attend(
        heads.visible_scores(q, k, v, scale, pse_shift, mask, visible), k, v, visible, learnable_sink
    )
    lse = cast(fn.where(fn.equal(total, 0), math.inf, top + fn.log(total)), dtypes.float32)
    lse = (
        (heads.merge_heads(lse, "TND") if is_packed else lse) if softmax_lse_flag else fn.full((1,), 0, dtypes.float32)
    )
    return heads.merge_heads(round_to(y, query.dtype), layouts[-1]), lse


@dialect.operator("AttentionUpdate", outputs=("y", "lse"))
def attention_update(lse: Tensor, local_out: Tensor) -> tuple[Tensor, Tensor]:
    """Join attention over P parts of the keys, from each part's `lse` `[P, R]` and result `[P, R, D]`.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_attention_update.py
    Inferred: an infinite `lse` marks a part with no key.
    """
    require_dtype([dtypes.float32], lse=lse)
    require_dtype(FLOATS, local_out=local_out)
    require_rank(3, "[P, R, D]", local_out=local_out)
    require_shape(local_out.shape[:2], "the shape [P, R]", lse=lse)
    lse = fn.where(fn.equal(lse, math.inf), -math.inf, lse)
    top = fn.reduce_max(lse, 0)
    weights = fn.exp(lse - fn.where(fn.equal(top, -math.inf), 0, top))
    total = fn.reduce_sum(weights, 0)
    y = fn.reduce_sum(widen(local_out) * (weights / fn.where(fn.equal(total, 0), 1, total))[..., None], 0)
    return round_to(y, local_out.dtype), top + fn.log(total)
