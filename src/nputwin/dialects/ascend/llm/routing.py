"""Sorting tokens by expert, and merging the experts' results."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from nputwin.dialects.ascend.common import FLOATS, INDICES, dialect, plus, require_absent, require_rank, require_shape
from nputwin.dialects.ascend.quant.parameters import COUNTS, CUMULATIVE, quantise, quantise_rows, running_total
from nputwin.formats import dtypes
from nputwin.graph import dims
from nputwin.graph.dims import Undecided, may_be_at_most, may_equal
from nputwin.lang import functions as fn
from nputwin.lang.checks import require, require_choice, require_dtype
from nputwin.lang.tensor import Tensor, cast, round_to, widen
from nputwin.library import spatial

_NO_EXPERT = dtypes.int32.limits[1]
"""Sorts after every expert."""
_MOST_UNROLLED = 10


def _flat(indices: Tensor) -> Tensor:
    return cast(indices, dtypes.int64).reshape(indices.size)


def _undo(order: Tensor, values: Tensor) -> Tensor:
    """The int32 vector that has `values[i]` at `order[i]`."""
    return fn.scatter(fn.full(order.shape, 0, dtypes.int32), cast(values, dtypes.int32), order, wrap=False)


def _require_tokens(x: Tensor, expert_idx: Tensor) -> None:
    require_dtype((*FLOATS, dtypes.int8), x=x)
    require_dtype(INDICES, expert_idx=expert_idx)
    fits = x.rank == expert_idx.rank == 2 and may_equal(x.shape[0], expert_idx.shape[0])
    require(fits, "x must be [R, H] and expert_idx [R, K]", x=x, expert_idx=expert_idx)


@dialect.operator("NPUMoeComputeExpertTokens")
def compute_expert_tokens(sorted_experts: Tensor, *, num_experts: int) -> Tensor:
    """For each expert, how many entries are that expert or an earlier one.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_moe_compute_tokens.py
    """
    require_dtype(INDICES, sorted_experts=sorted_experts)
    require_rank(1, "[N]", sorted_experts=sorted_experts)
    require(num_experts >= 1, "num_experts must be at least 1", num_experts=num_experts)
    experts, length = fn.arange(num_experts), sorted_experts.shape[0]
    counts = fn.full(experts.shape, 0, dtypes.int64)
    # A binary search, which finds a count's bits from the top. Lengths of as many bytes share a plan.
    bits = sum(8 for byte in range(4) if may_be_at_most(256**byte, length))
    for bit in reversed(range(bits)):
        tried = fn.minimum(counts + 2**bit, length)
        last = cast(fn.gather(sorted_experts, tried - 1, wrap=False), dtypes.int64)
        counts = fn.where(last <= experts, tried, counts)
    return cast(counts, dtypes.int32)


@dialect.operator(
    "MoeInitRouting", "NPUMoeInitRouting", outputs=("expanded_x", "expanded_row_idx", "expanded_expert_idx")
)
def init_routing(x: Tensor, row_idx: Tensor, expert_idx: Tensor, *, active_num: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sort `row_idx` by expert, giving r. Then `expanded_x[i] = x[r[i] % R]` and `expanded_row_idx[r[i]] = i`.

    `expanded_x` has `min(R, active_num) * K` rows.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_moe_init_routing.md
    Inferred: the sort is stable.
    """
    _require_tokens(x, expert_idx)
    require_dtype(INDICES, row_idx=row_idx)
    require_shape(expert_idx.shape, "expert_idx's shape", row_idx=row_idx)
    require(active_num >= 0, "active_num must not be negative", active_num=active_num)
    (rows, k), experts = expert_idx.shape, _flat(expert_idx)
    order = fn.argsort(experts)
    places = fn.gather(_flat(row_idx), order)
    places = fn.checked(places, (places >= 0) & (places < rows * k), "row_idx must be from 0 to R * K - 1")
    active = fn.narrow(places, 0, 0, dims.minimum(rows, active_num) * k)
    expanded = fn.gather(x, active - active / rows * rows)
    return expanded, _undo(places, fn.arange(rows * k)), cast(fn.gather(experts, order), dtypes.int32)


@dialect.operator(
    "MoeInitRoutingV2", "NPUMoeInitRoutingV2", outputs=("expanded_x", "expanded_row_idx", "tokens", "expanded_scale")
)
def init_routing_v2(
    x: Tensor,
    expert_idx: Tensor,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    active_num: int = -1,
    expert_capacity: int = -1,
    expert_num: int = -1,
    drop_pad_mode: int = 0,
    expert_tokens_num_type: int = 0,
    expert_tokens_num_flag: bool = False,
    quant_mode: int = -1,
    active_expert_range: Sequence[int] = (),
    row_idx_type: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sort the places `i * K + k` by expert, copy row i of x to each, and quantise in `quant_mode` 0 or 1.

    `expanded_row_idx` gives each place's new row or -1 (`row_idx_type` 0), or each new row's place, with those of other
    experts last (1). `drop_pad_mode` 1 cuts or pads each expert to its capacity.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_moe_init_routing_v2.md
    Inferred: what the device leaves unwritten is 0, or -1 for an index; without its flag, `tokens` is empty.
    Refused: a `quant_mode` above 1.
    """
    _require_tokens(x, expert_idx)
    require_choice((-1, 0, 1), quant_mode=quant_mode)
    require_choice((0, 1), drop_pad_mode=drop_pad_mode, row_idx_type=row_idx_type)
    require_choice(range(3), expert_tokens_num_type=expert_tokens_num_type)
    require(active_num >= -1, "active_num must be at least -1", active_num=active_num)
    needs_number = drop_pad_mode or (
        expert_tokens_num_flag and (expert_tokens_num_type == 2 or not active_expert_range)
    )
    require(expert_num >= 1 or not needs_number, "this mode needs an expert_num of at least 1", expert_num=expert_num)
    limit = expert_num if expert_num >= 1 else _NO_EXPERT
    bounds = tuple(active_expert_range) or (0, limit)
    fits = len(bounds) == 2 and 0 <= bounds[0] < bounds[1] <= limit
    require(fits, "active_expert_range must be a start and a later end within the experts", active_expert_range=bounds)
    (start, end), total, experts = bounds, expert_idx.size, _flat(expert_idx)
    experts = fn.checked(experts, (experts >= 0) & (experts < limit), "expert_idx must be from 0 to expert_num - 1")
    keys = fn.where((experts >= start) & (experts < end), experts - start, _NO_EXPERT)
    order, rank = fn.argsort(fn.where(experts >= start, experts, _NO_EXPERT)), fn.arange(total)
    sorted_keys = fn.gather(keys, order)

    def counts() -> Tensor:
        return fn.reduce_sum(cast(fn.equal(keys, fn.arange(end - start)[:, None]), dtypes.int64), -1)

    if drop_pad_mode:
        fits = expert_capacity >= 1 and bounds == (0, expert_num) and not row_idx_type and may_be_at_most(1, total)
        rule = "drop_pad_mode 1 needs tokens, an expert_capacity of at least 1, all experts and row_idx_type 0"
        require(fits, rule, expert_capacity=expert_capacity, active_expert_range=bounds, row_idx_type=row_idx_type)
        sizes, seats = counts(), fn.arange(expert_capacity)
        starts = running_total(sizes) - sizes
        filled, owners = seats < sizes[:, None], fn.arange(expert_num)[:, None]
        places = fn.gather(order, fn.minimum(starts[:, None] + seats, total - 1))
        seat = rank - fn.gather(starts, sorted_keys)
        row_idx = _undo(order, fn.where(seat < expert_capacity, sorted_keys * expert_capacity + seat, -1))
    else:
        active = sorted_keys < _NO_EXPERT
        row_idx = cast(order, dtypes.int32) if row_idx_type else _undo(order, fn.where(active, rank, -1))
        length = dims.minimum(total, active_num) if active_num > 0 else total
        filled, places, owners = (
            fn.narrow(part, 0, 0, length) for part in (active, order, fn.where(active, sorted_keys, 0))
        )
    sources = places / dims.maximum(expert_idx.shape[1], 1)
    expanded, scales = _expand(x, sources, filled, owners, end - start, scale, offset, quant_mode)
    form = COUNTS if drop_pad_mode else expert_tokens_num_type
    tokens = _histogram(counts(), form, start, expert_num) if expert_tokens_num_flag else fn.full((0,), 0, dtypes.int64)
    return expanded, row_idx, tokens, scales.reshape(scales.size)


def _expand(
    x: Tensor, sources: Tensor, filled: Tensor, owners: Tensor, experts: int,
    scale: Tensor | None, offset: Tensor | None, quant_mode: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The rows `sources` of x, zeros where not `filled`, and their scales. `owners` are their experts."""
    require_dtype([dtypes.float32], scale=scale, offset=offset)
    rows, no_scales = fn.gather(x, sources), fn.full(sources.shape, 0, dtypes.float32)
    if quant_mode != 0:
        require_absent("is only for static quantisation", offset=offset)
    if quant_mode == -1:
        require_shape(x.shape[:1], "the shape [R]", scale=scale)
        scales = no_scales if scale is None else fn.where(filled, fn.gather(scale, sources), 0)
        return fn.where(filled[..., None], rows, 0), scales
    require_dtype(FLOATS, x=x)
    rows = widen(rows)
    if quant_mode == 0:
        require(scale is not None and offset is not None, "static quantisation needs scale and offset", x=x)
        assert scale is not None
        require_shape([1], "the shape [1]", scale=scale, offset=offset)
        return quantise(fn.where(filled[..., None], plus(rows * scale, offset), 0), dtypes.int8, "rint"), no_scales
    if scale is not None:
        per_expert = scale.rank == 2 and may_equal(scale.shape[0], experts)
        shape = (experts if per_expert else 1, x.shape[1])
        require_shape(shape, "a row of H entries, or one for each active expert", scale=scale)
        if per_expert:
            return quantise_rows(fn.where(filled[..., None], rows * fn.gather(scale, owners), 0), dtypes.int8)
    # Every copy of a row gets the same codes.
    codes, scales = quantise_rows(widen(x) if scale is None else widen(x) * scale, dtypes.int8)
    return fn.where(filled[..., None], fn.gather(codes, sources), 0), fn.where(filled, fn.gather(scales, sources), 0)


def _histogram(counts: Tensor, form: int, start: int, expert_num: int) -> Tensor:
    if form in (CUMULATIVE, COUNTS):
        return counts if form == COUNTS else running_total(counts)
    used_first = fn.argsort(cast(fn.equal(counts, 0), dtypes.int32))
    sizes = fn.gather(counts, used_first)
    pairs = fn.concat([fn.where(sizes > 0, used_first + start, 0)[:, None], sizes[:, None]], 1)
    return spatial.pad(pairs, [(0, expert_num - counts.shape[0]), (0, 0)])


@dialect.operator("NPUMoeFinalizeRouting")
def finalize_routing(
    rows: Tensor,
    skip1: Tensor | None = None,
    skip2: Tensor | None = None,
    bias: Tensor | None = None,
    scales: Tensor | None = None,
    src_to_dst: Tensor | None = None,
    expert: Tensor | None = None,
) -> Tensor:
    """`out[i] = skip1[i] + skip2[i] + sum over k of scales[i, k] * (rows[src_to_dst[k * R + i]] + bias[expert[i, k]])`.

    Source: Ascend/op-plugin: docs/zh/custom_APIs/torch_npu/torch_npu-npu_moe_finalize_routing.md
    """
    require(src_to_dst is not None, "src_to_dst is required", rows=rows)
    assert src_to_dst is not None
    return finalize_routing_v2(rows, src_to_dst, skip1, skip2, bias, scales, expert)


@dialect.operator("NPUMoeFinalizeRoutingV2")
def finalize_routing_v2(
    rows: Tensor,
    src_to_dst: Tensor,
    skip1: Tensor | None = None,
    skip2: Tensor | None = None,
    bias: Tensor | None = None,
    scales: Tensor | None = None,
    expert: Tensor | None = None,
    *,
    drop_pad_mode: int = 0,
) -> Tensor:
    """As `NPUMoeFinalizeRouting`, with K = 1 if there are no scales. Modes 2 and 3 read `src_to_dst[i * K + k]`.

    In modes 1 and 3 `rows` is `[E, C, H]`, and the index -1 stands for a row of zeros, to which the bias is still
    added.

    Source: Ascend/op-plugin: test/test_custom_ops/test_npu_moe_finalize_routing_v2.py
    Inferred: a bias of one row, which the exporter writes for an absent one, serves every expert.
    """
    require_choice(range(4), drop_pad_mode=drop_pad_mode)
    require_dtype(FLOATS, rows=rows, skip1=skip1, skip2=skip2, bias=bias, scales=scales)
    require_dtype(INDICES, src_to_dst=src_to_dst, expert=expert)
    drops = drop_pad_mode % 2 == 1
    require_rank(2 + drops, "[E, C, H]" if drops else "[R * K, H]", rows=rows)
    require_rank(2, "[R, K]", scales=scales)
    count, k = (src_to_dst.size, 1) if scales is None else scales.shape
    width, length = rows.shape[-1], dims.product(rows.shape[:-1])
    require_shape([count * k], "the shape [R * K]", src_to_dst=src_to_dst)
    require_shape((count, width), "the shape [R, H]", skip1=skip1, skip2=skip2)
    places = _flat(src_to_dst)
    places = places.reshape(count, k) if drop_pad_mode >= 2 else places.reshape(k, count).transpose(1, 0)
    rule = "src_to_dst must name one of the rows" + ", or be -1" * drops
    places = fn.checked(places, (places >= -int(drops)) & (places < length), rule)
    owners = None
    if bias is not None:
        fits = bias.rank == 2 and may_equal(bias.shape[1], width)
        require(fits, "bias must have the shape [E, H]", bias=bias, rows=rows)
        if dims.may_differ(bias.shape[0], 1):
            require(expert is not None, "a bias for each expert needs the input expert", bias=bias)
            assert expert is not None
            require_shape((count, k), "the shape [R, K]", expert=expert)
            owners = expert

    def terms(choices: int | slice) -> Tensor:
        chosen = widen(fn.gather(rows.reshape(length, width), fn.maximum(places[:, choices], 0)))
        chosen = fn.where(places[:, choices, None] < 0, 0, chosen) if drops else chosen
        chosen = plus(
            chosen, bias if bias is None or owners is None else fn.gather(bias, owners[:, choices], wrap=False)
        )
        return chosen if scales is None else chosen * widen(scales)[:, choices, None]

    # A few choices are written out, so that each row is read along its length and nothing is stored between.
    try:
        choices = int(k)
    except Undecided:  # at load, and for an export
        choices = 0
    is_few = 1 <= choices <= _MOST_UNROLLED
    total = reduce(add, map(terms, range(choices))) if is_few else fn.reduce_sum(terms(slice(None)), 1)
    return round_to(plus(total, skip1, skip2), rows.dtype)
