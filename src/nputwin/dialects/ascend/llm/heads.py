"""The steps that Ascend's attention operators share. Inside them, heads are `[B, N, S, D]`.

A layout spells its axes: B batch, S sequence, N heads, D a head's size, H for N * D, and T for packed sequences.
"""

import math

from nputwin.dialects.ascend.common import FLOATS, INDICES, as_float, plus, require_shape
from nputwin.dialects.ascend.llm.visibility import Visible
from nputwin.formats import dtypes
from nputwin.graph.dims import Dim, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import may_broadcast_to, require, require_dtype
from nputwin.lang.tensor import Tensor, cast, widen
from nputwin.library.attention import add_mask, keep_keys_between, masked_softmax, qk_scores, weighted_values

MASKS = (dtypes.bool_, dtypes.int8, dtypes.uint8)


def _four_axes(layout: str) -> str:
    return "B" * ("T" in layout) + layout.replace("H", "ND").replace("T", "S")


def split_heads(name: str, x: Tensor, layout: str, heads: int) -> Tensor:
    fits = x.rank == len(layout) and (
        may_equal(x.shape[2] % heads, 0) if "H" in layout else may_equal(x.shape[layout.index("N")], heads)
    )
    shape = ", ".join(layout).replace("H", "N * D")
    require(fits, f"in the layout {layout}, {name} must be [{shape}]", **{name: x}, N=heads)
    if "H" in layout:
        x = x.reshape(*x.shape[:2], heads, x.shape[2] // heads)
    return (x[None] if "T" in layout else x).transpose(*map(_four_axes(layout).index, "BNSD"))


def merge_heads(y: Tensor, layout: str) -> Tensor:
    y = y.transpose(*map("BNSD".index, _four_axes(layout)))
    return y.reshape(*y.shape[:2], y.shape[2] * y.shape[3]) if "H" in layout else y[0] if "T" in layout else y


def key_heads_of(num_heads: int, num_key_value_heads: int) -> int:
    heads = num_key_value_heads or num_heads
    fits = num_heads >= 1 and heads >= 1 and num_heads % heads == 0
    rule = "num_heads must be positive, and num_key_value_heads must be 0 or divide it"
    require(fits, rule, num_heads=num_heads, num_key_value_heads=num_key_value_heads)
    return heads


def _for_scores(name: str, x: Tensor, shape: tuple[Dim, ...]) -> Tensor:
    """A mask or a shift of rank 4, cut to the scores where it is padded."""
    fits = x.rank == 4 and may_broadcast_to(x.shape[:2], shape[:2]) and all(map(may_be_at_most, shape[2:], x.shape[2:]))
    require(fits, f"{name} must cover the scores [B, N, Sq, Skv]", **{name: x}, scores=list(shape))
    return fn.narrow(fn.narrow(x, 2, 0, shape[2]), 3, 0, shape[3]).broadcast_to(shape)


def visible_scores(
    q: Tensor, k: Tensor, v: Tensor, scale: float, shift: Tensor | None, mask: Tensor | None, visible: Visible
) -> Tensor:
    """In the wide type, with minus infinity for each hidden key."""
    (batch, _, _, depth), (_, key_heads, keys, _) = q.shape, k.shape
    require_shape((batch, key_heads, keys, depth), "the query's batch and head size", key=k)
    require_shape((batch, key_heads, keys, v.shape[3]), "the key's batch and length", value=v)
    require_dtype(FLOATS, pse_shift=shift)
    require_dtype(MASKS, atten_mask=mask)
    scores = qk_scores(widen(q), k, scale)
    scores = plus(scores, None if shift is None else _for_scores("pse_shift", shift, scores.shape))
    if mask is not None:
        scores = add_mask(scores, fn.equal(_for_scores("atten_mask", mask, scores.shape), 0))
    for hidden in visible.hidden:
        scores = fn.where(hidden, -math.inf, scores)
    return keep_keys_between(scores, visible.first, visible.last)


def attend(
    q: Tensor, k: Tensor, v: Tensor, scale: float, shift: Tensor | None, mask: Tensor | None, visible: Visible
) -> Tensor:
    """In the wide type. A row in which every key is hidden gives zeros."""
    return weighted_values(masked_softmax(visible_scores(q, k, v, scale, shift, mask, visible)), k, v, visible.last)


def without_padding(v: Tensor, padding: Tensor) -> Tensor:
    """A cache may hold NaN past its length, which a weight of zero would not remove."""
    return fn.where(padding.transpose(0, 1, 3, 2), 0, v)


def pages(cache: Tensor, table: Tensor, lengths: Tensor, batch: Dim, block_size: int) -> Tensor:
    """Each batch's pages of `[pages, N, block_size, D]` in order, as `[B, N, S, D]`."""
    require_dtype(INDICES, block_table=table)
    require_shape((batch, table.shape[1]), "a row for each batch", block_table=table)
    _, heads, size, depth = cache.shape
    require(may_equal(size, block_size), "block_size must be the length of a page", block_size=block_size, page=size)
    # Entries past a sequence's end may hold anything.
    used = fn.where(fn.arange(table.shape[1]) * block_size < lengths[:, 0, 0], cast(table, dtypes.int64), 0)
    used = fn.checked(used, (used >= 0) & (used < cache.shape[0]), "block_table must name pages of the cache")
    return fn.gather(cache, used).transpose(0, 2, 1, 3, 4).reshape(batch, heads, table.shape[1] * size, depth)


def real_cache(cache: Tensor, half: int, scale: Tensor, offset: Tensor | None) -> Tensor:
    _, heads, _, depth = cache.shape
    per_tensor = may_equal(scale.size, 2) and scale.rank == 1
    fits = scale.rank >= 1 and may_equal(scale.shape[0], 2) and (per_tensor or may_equal(scale.size, 2 * heads * depth))
    require(fits, "antiquant_scale must be [2], or [2, ...] with N * D entries in each half", antiquant_scale=scale)
    require_shape(scale.shape, "antiquant_scale's shape", antiquant_offset=offset)
    shape = () if per_tensor else (heads, 1, depth)
    shift = None if offset is None else offset[half].reshape(*shape)
    return plus(as_float(cache), shift) * widen(scale[half].reshape(*shape))
