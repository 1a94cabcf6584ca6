"""Sorting tokens by expert and back, and filtering the logits of the next."""

import math

from nputwin.dialects.ascend.common import FLOATS, INDICES, dialect, require_rank, require_shape
from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.dims import may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import activations


@dialect.operator("MoeTokenPermute", outputs=("permuted_tokens", "sorted_indices"))
def moe_token_permute(tokens: Tensor, indices: Tensor, *, num_out_tokens: int = 0) -> tuple[Tensor, Tensor]:
    """A copy of each token for each of its experts, sorted by expert, and the row at which each copy lands.

    A positive `num_out_tokens` keeps so many rows, and a negative one drops so many from the end.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_moe_token_permute_and_unpermute.py
    Refused: the function's `padded_mode`.
    """
    require_dtype(INDICES, indices=indices)
    require_rank(2, "[T, H]", tokens=tokens)
    fits = indices.rank in (1, 2) and may_equal(indices.shape[0], tokens.shape[0])
    require(fits, "indices must have the shape [T] or [T, K]", tokens=tokens, indices=indices)
    order, count = fn.argsort(indices.reshape(indices.size)), indices.size
    kept = dims.minimum(num_out_tokens, count) if num_out_tokens > 0 else dims.maximum(count + num_out_tokens, 0)
    sources = fn.narrow(order, 0, 0, kept) / (indices.shape[1] if indices.rank == 2 else 1)
    return fn.gather(tokens, sources), cast(fn.argsort(order), dtypes.int32)


@dialect.operator("MoeTokenUnpermute")
def moe_token_unpermute(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None = None) -> Tensor:
    """Each token's rows, found by `sorted_indices`, summed with the weights `probs`. A dropped row adds nothing.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_moe_token_permute_and_unpermute.py
    Refused: the function's `padded_mode`.
    """
    require_dtype(FLOATS, permuted_tokens=permuted_tokens, probs=probs)
    require_dtype(INDICES, sorted_indices=sorted_indices)
    require_rank(2, "[rows, H] and [T, K]", permuted_tokens=permuted_tokens, probs=probs)
    require_rank(1, "[T * K]", sorted_indices=sorted_indices)
    is_kept = sorted_indices < permuted_tokens.shape[0]
    rows = fn.where(is_kept[:, None], fn.gather(permuted_tokens, fn.where(is_kept, sorted_indices, 0), wrap=False), 0)
    if probs is None:
        return rows
    require_shape((probs.size,), "an entry for each of probs", sorted_indices=sorted_indices)
    weighted = widen(rows).reshape(*probs.shape, rows.shape[1]) * widen(probs)[..., None]
    return round_to(fn.reduce_sum(weighted, 1), permuted_tokens.dtype)


@dialect.operator("ApplyTopKTopP")
def apply_top_k_top_p(logits: Tensor, p: Tensor | None = None, k: Tensor | None = None) -> Tensor:
    """Minus infinity for logits below each row's k-th, and then for the least whose probabilities add up to `1 - p`.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_top_k_top_p.py
    """
    require_dtype(FLOATS, logits=logits, p=p)
    require_dtype(INDICES, k=k)
    require_rank(2, "[B, V]", logits=logits)
    require_shape(logits.shape[:1], "an entry for each row", p=p, k=k)
    (_, count), order = logits.shape, fn.argsort(logits)
    rising = fn.gather(widen(logits), *fn.indices_along(order, 1))
    if k is not None:
        least = fn.gather(rising, *fn.indices_along(fn.clip(count - cast(k, dtypes.int64), 0, count - 1)[:, None], 1))
        rising = fn.where(rising < least, -math.inf, rising)
    if p is not None:
        is_rare = fn.cumulative_sum(activations.softmax(rising, 1), 1) <= widen(1 - p)[:, None]
        rising = fn.where(is_rare & (fn.arange(count) < count - 1), -math.inf, rising)
    return cast(fn.scatter(rising, rising, *fn.indices_along(order, 1)), logits.dtype)
