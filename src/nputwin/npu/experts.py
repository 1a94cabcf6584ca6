"""Gating and routing for mixtures of experts."""

from collections.abc import Sequence
from typing import Any

from nputwin.npu.forwarding import forward
from nputwin.npu.kinds import Ints, TypeCode

__all__ = [
    "npu_moe_compute_expert_tokens",
    "npu_moe_finalize_routing",
    "npu_moe_gating_top_k",
    "npu_moe_gating_top_k_softmax",
    "npu_moe_init_routing",
    "npu_moe_init_routing_v2",
    "npu_moe_token_permute",
    "npu_moe_token_unpermute",
]


def npu_moe_gating_top_k_softmax(x: Any, finished: Any = None, k: int = 1) -> tuple[Any, ...]:
    """`(y, expert_idx, row_idx)` for the k greatest of each row's softmax."""
    return forward(npu_moe_gating_top_k_softmax, "MoeGatingTopKSoftmax", locals())


def npu_moe_gating_top_k(
    x: Any,
    k: int,
    *,
    bias: Any = None,
    input_ids: Any = None,
    tid2eid: Any = None,
    k_group: int = 1,
    group_count: int = 1,
    group_select_mode: int = 0,
    renorm: int = 0,
    norm_type: int = 0,
    out_flag: bool = False,
    routed_scaling_factor: float = 1.0,
    eps: float = 1e-20,
) -> tuple[Any, ...]:
    """The weights and indices of the k best experts in the best groups, then every expert's softmax or sigmoid."""
    return forward(npu_moe_gating_top_k, "MoeGatingTopK", locals())


def npu_moe_init_routing(x: Any, row_idx: Any, expert_idx: Any, active_num: int) -> tuple[Any, ...]:
    """Tokens sorted by expert: `(expanded_x, expanded_row_idx, expanded_expert_idx)`."""
    return forward(npu_moe_init_routing, "MoeInitRouting", locals())


def npu_moe_init_routing_v2(
    x: Any,
    expert_idx: Any,
    *,
    scale: Any = None,
    offset: Any = None,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: Sequence[int] = (),
    row_idx_type: int = 0,
    x_dtype: TypeCode = None,
) -> tuple[Any, ...]:
    """Tokens sorted by expert, perhaps quantised: `(expanded_x, expanded_row_idx, tokens, expanded_scale)`."""
    return forward(npu_moe_init_routing_v2, "MoeInitRoutingV2", locals())


def npu_moe_compute_expert_tokens(sorted_expert_for_source_row: Any, num_expert: int) -> Any:
    """Where each expert's tokens end."""
    return forward(
        npu_moe_compute_expert_tokens,
        "NPUMoeComputeExpertTokens",
        locals(),
        sorted_expert_for_source_row="sorted_experts",
        num_expert="num_experts",
    )


def npu_moe_finalize_routing(
    expanded_permuted_rows: Any,
    skip1: Any,
    skip2: Any,
    bias: Any,
    scales: Any,
    expanded_src_to_dst_row: Any,
    export_for_source_row: Any,
    drop_pad_mode: int | None = 0,
    k: int | None = 1,
) -> Any:
    """The skips, plus the weighted sum of each token's results from its experts."""
    return forward(
        npu_moe_finalize_routing,
        "NPUMoeFinalizeRoutingV2",
        locals(),
        expanded_permuted_rows="rows",
        expanded_src_to_dst_row="src_to_dst",
        export_for_source_row="expert",
    )


def npu_moe_token_permute(
    tokens: Any,
    indices: Any,
    num_out_tokens: int | None = None,
    padded_mode: bool = False,
) -> tuple[Any, Any]:
    """A copy of each token for each of its experts, sorted by expert, and the row at which each copy lands."""
    return forward(npu_moe_token_permute, "MoeTokenPermute", locals())


def npu_moe_token_unpermute(
    permuted_tokens: Any,
    sorted_indices: Any,
    probs: Any = None,
    padded_mode: bool = False,
    restore_shape: Ints = None,
) -> Any:
    """Each token's rows, summed with the weights `probs`."""
    return forward(npu_moe_token_unpermute, "MoeTokenUnpermute", locals(), restore_shape=None)
