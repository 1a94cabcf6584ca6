"""Choosing the experts of each token."""

import math

from nputwin.dialects.ascend.common import FLOATS, dialect, plus, require_rank, require_shape
from nputwin.formats import dtypes
from nputwin.graph.dims import may_be_at_most, may_equal, product
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import activations


def _best(scores: Tensor, k: int) -> Tensor:
    return fn.argsort(scores, descending=True, count=k)


def _picked(values: Tensor, places: Tensor) -> Tensor:
    return fn.gather(values, *fn.indices_along(places, -1))


@dialect.operator("MoeGatingTopKSoftmax", "NPUMoeGatingTopKSoftmax", outputs=("y", "expert_idx", "row_idx"))
def gating_top_k_softmax(x: Tensor, finished: Tensor | None = None, *, k: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """The k greatest of each row's softmax, not renormalised, and their experts.

    `row_idx[i, j]` is `j * R + i` for R rows. A finished row gets the number of experts in place of each expert.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_moe_gating_top_k_softmax.md
    """
    require_dtype(FLOATS, x=x)
    require_dtype([dtypes.bool_], finished=finished)
    require(x.rank >= 2, "x must have at least two axes", x=x)
    *rows, width = x.shape
    require(k >= 1 and may_be_at_most(k, width), "k must be from 1 to the number of experts", k=k, x=x)
    require_shape(rows, "x's leading extents", finished=finished)
    weights = activations.softmax(widen(x), -1)
    experts = _best(weights, k)
    y = round_to(_picked(weights, experts), x.dtype)
    experts = experts if finished is None else fn.where(finished[..., None], width, experts)
    places = fn.arange(k) * product(rows) + fn.arange(product(rows)).reshape(*rows, 1)
    return y, cast(experts, dtypes.int32), cast(places, dtypes.int32)


@dialect.operator("MoeGatingTopK", "NPUMoeGatingTopK", outputs=("y", "expert_idx", "out"))
def gating_top_k(
    x: Tensor,
    bias: Tensor | None = None,
    *,
    k: int,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Tensor, Tensor, Tensor]:
    """The k best experts by `p + bias` in the `k_group` best groups, for p the softmax (`norm_type` 0) or sigmoid.

    A group scores its maximum, or the sum of its best two in `group_select_mode` 1. y is their p, for sigmoid over its
    sum plus `eps`, times the factor.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_moe_gating_top_k.md
    Inferred: the third output is p, whatever `out_flag` says.
    Refused: `renorm` 1, and the function's `input_ids` and `tid2eid`.
    """
    require_dtype(FLOATS, x=x, bias=bias)
    require_choice((0,), renorm=renorm)
    require_choice((0, 1), group_select_mode=group_select_mode, norm_type=norm_type)
    require_rank(2, "[R, E]", x=x)
    rows, width = x.shape
    require_shape([width], "the shape [E]", bias=bias)
    fits = 1 <= k_group <= group_count and may_equal(width % group_count, 0)
    rule = "group_count must divide the experts, and k_group must be from 1 to group_count"
    require(fits, rule, x=x, k_group=k_group, group_count=group_count)
    size = width // group_count
    fits = k >= 1 and may_be_at_most(k, size * k_group)
    require(fits, "k must be from 1 to the number of experts in k_group groups", x=x, k=k, k_group=k_group)
    weights = activations.sigmoid(widen(x)) if norm_type else activations.softmax(widen(x), -1)
    scores = plus(weights, bias)
    if k_group < group_count:
        grouped = scores.reshape(rows, group_count, size)
        require(may_be_at_most(1 + group_select_mode, size), "group_select_mode 1 needs two experts in a group", x=x)
        if group_select_mode:
            leaders = _best(fn.reduce_sum(_picked(grouped, _best(grouped, 2)), -1), k_group)
        else:
            leaders = _best(fn.reduce_max(grouped, -1), k_group)
        kept = fn.reduce("or", fn.equal(leaders[:, None], fn.arange(group_count)[:, None]), -1, keepdims=True)
        scores = fn.where(kept, grouped, -math.inf).reshape(rows, width)
    experts = _best(scores, k)
    y = _picked(weights, experts)
    y = y / (fn.reduce_sum(y, -1, keepdims=True) + eps) if norm_type else y
    return round_to(y * routed_scaling_factor, x.dtype), cast(experts, dtypes.int32), cast(weights, dtypes.float32)
