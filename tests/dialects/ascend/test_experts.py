"""Gating and routing, against PyTorch compositions and plain loops over the vendor's formulas."""

import pytest
import torch
import torch.nn.functional as F

import nputwin
from nputwin import npu
from tests.dialects.ascend.oracles import assert_codes, assert_dynamic, assert_near, ints, randint, randn
from tests.support import refusal

pytestmark = pytest.mark.usefixtures("both_engines")
X, CHOSEN = randn(5, 12), ints(4, 0, 2, 4, 0, 5, 4, 1, 0, 2).view(5, 2)


@pytest.mark.parametrize("k", [3, 17])
def test_softmax_gating_takes_the_lower_of_equal_experts(k):
    x, finished = randn(2, 3, 20).round(), randn(2, 3) > 0
    y, experts, places = npu.npu_moe_gating_top_k_softmax(x, finished, k)
    weights, order = x.double().softmax(-1).sort(descending=True, stable=True)
    assert_near(y, weights[..., :k])
    torch.testing.assert_close(experts, order[..., :k].masked_fill(finished[..., None], 20).int())
    torch.testing.assert_close(places, torch.arange(6 * k).view(k, 6).T.reshape(2, 3, k).int())


@pytest.mark.parametrize(("norm_type", "select_mode", "k_group"), [(0, 0, 4), (0, 0, 2), (1, 1, 2)])
def test_grouped_gating_ranks_with_the_bias_and_weighs_without_it(norm_type, select_mode, k_group):
    x, bias = randn(9, 16), randn(16) / 4
    p = x.double().sigmoid() if norm_type else x.double().softmax(-1)
    grouped = (p + bias).view(9, 4, 4)
    leaders = grouped.topk(1 + select_mode).values.sum(-1).topk(k_group).indices
    dropped = torch.ones(9, 4, dtype=torch.bool).scatter(1, leaders, False)
    best = grouped.masked_fill(dropped[..., None], -torch.inf).flatten(1).topk(3).indices
    weights = F.normalize(p.gather(1, best), 1) if norm_type else p.gather(1, best)
    options = {"group_select_mode": select_mode, "norm_type": norm_type, "routed_scaling_factor": 2.5}
    y, experts, out = npu.npu_moe_gating_top_k(x, 3, bias=bias, k_group=k_group, group_count=4, **options)
    torch.testing.assert_close(experts, best.int())
    assert_near(y, weights * 2.5)
    assert_near(out, p)


@pytest.mark.parametrize("active", [3, 99])
def test_init_routing_sorts_rows_by_expert(active):
    row_idx = torch.arange(10).view(2, 5).T.int()
    sorted_experts, order = CHOSEN.flatten().sort(stable=True)
    places = row_idx.flatten()[order]
    expanded, inverse, experts = npu.npu_moe_init_routing(X, row_idx, CHOSEN, active)
    assert torch.equal(expanded, X[places % 5][: active * 2])
    torch.testing.assert_close((inverse, experts), (places.argsort().int(), sorted_experts))
    torch.testing.assert_close(
        npu.npu_moe_compute_expert_tokens(experts, 7), experts.bincount(minlength=7).cumsum(0).int()
    )


@pytest.mark.parametrize("length", [0, 1, 2, 255, 256, 257, 65_535, 65_536, 70_001])
def test_expert_tokens_end_where_a_search_finds_them(length):
    experts = torch.randint(2, 40, (length,), generator=torch.Generator().manual_seed(length)).sort().values.int()
    expected = torch.searchsorted(experts, torch.arange(43), right=True, out_int32=True)
    torch.testing.assert_close(npu.npu_moe_compute_expert_tokens(experts, 43), expected)


def places_of(experts):
    return [place for expert in experts for place in range(10) if CHOSEN.flatten()[place] == expert]


@pytest.mark.parametrize(
    ("form", "tokens"), [(0, [1, 3, 3, 6]), (1, [1, 2, 0, 3]), (2, [[1, 1], [2, 2], [4, 3], [0, 0], [0, 0], [0, 0]])]
)
def test_init_routing_v2_keeps_only_the_active_experts(form, tokens):
    places, scale = places_of(range(1, 5)), randn(5)
    sources = torch.tensor(places) // 2
    expanded, row_idx, counted, scales = npu.npu_moe_init_routing_v2(
        X, CHOSEN, scale=scale, active_num=8, expert_num=6, active_expert_range=[1, 5], row_idx_type=form % 2,
        expert_tokens_num_flag=True, expert_tokens_num_type=form,
    )  # fmt: skip
    assert torch.equal(expanded, F.pad(X[sources], (0, 0, 0, 2))) and torch.equal(scales, F.pad(scale[sources], (0, 2)))
    inverse = [places.index(place) if place in places else -1 for place in range(10)]
    assert row_idx.tolist() == (places + places_of([5, 0]) if form % 2 else inverse)
    assert (counted.dtype, counted.tolist()) == (torch.int64, tokens)


def test_init_routing_v2_quantises():
    places, table = torch.tensor(places_of(range(6))), randn(6, 12)
    rows, route = X[places // 2].double(), npu.npu_moe_init_routing_v2
    y, *_ = route(X, CHOSEN, scale=torch.tensor([70.0]), offset=torch.tensor([3.5]), quant_mode=0)
    assert_codes(y, rows * 70 + 3.5)
    for scale, factor in ((None, 1), (table[:1], table[0]), (table, table[CHOSEN.flatten()[places]])):
        y, _, _, steps = route(X, CHOSEN, scale=scale, quant_mode=1, expert_num=6)
        assert_dynamic(y, steps, rows * factor)


def test_init_routing_v2_cuts_and_pads_each_expert_to_its_capacity():
    expected, inverse, table = torch.zeros(6, 2, 12), [-1] * 10, randn(6, 12)
    for expert in range(6):
        for seat, place in enumerate(places_of([expert])[:2]):
            expected[expert, seat], inverse[place] = X[place // 2], expert * 2 + seat
    options = {"drop_pad_mode": 1, "expert_capacity": 2, "expert_num": 6, "expert_tokens_num_flag": True}
    expanded, row_idx, tokens, _ = npu.npu_moe_init_routing_v2(X, CHOSEN, expert_tokens_num_type=1, **options)
    assert torch.equal(expanded, expected) and (row_idx.tolist(), tokens.tolist()) == (inverse, [3, 1, 2, 0, 3, 1])
    y, _, _, steps = npu.npu_moe_init_routing_v2(X, CHOSEN, scale=table, quant_mode=1, **options)
    assert_dynamic(y, steps.view(6, 2), expected.double() * table[:, None])


@pytest.mark.parametrize("mode", range(4))
def test_finalize_routing_sums_each_tokens_experts(mode):
    rows, skips, bias, scales = randn(10, 12), randn(2, 5, 12), randn(6, 12), randn(5, 2)
    places, expected = randint(-(mode % 2), 10, 10, dtype=torch.int32), skips.double().sum(0)
    places[3] = -(mode % 2)
    for i in range(5):
        for k in range(2):
            place = places[i * 2 + k if mode >= 2 else k * 5 + i]
            expected[i] += scales[i, k] * ((rows[place].double() if place >= 0 else 0) + bias[CHOSEN[i, k]])
    given = rows.view(5, 2, 12) if mode % 2 else rows
    assert_near(npu.npu_moe_finalize_routing(given, *skips, bias, scales, places, CHOSEN, mode), expected)


def test_finalize_routing_without_scales_only_moves_rows():
    places = ints(3, 0, 4, 1, 2)
    assert torch.equal(npu.npu_moe_finalize_routing(X, None, None, None, None, places, None), X[places])


def test_the_operators_make_a_layer_of_experts():
    router, weights = randn(12, 6), randn(6, 12, 12)
    scales, experts, _ = npu.npu_moe_gating_top_k_softmax(X @ router, k=2)
    rows, places, ends, _ = npu.npu_moe_init_routing_v2(X, experts, expert_num=6, expert_tokens_num_flag=True)
    (results,) = npu.npu_grouped_matmul([rows], [weights], group_list=ends, split_item=2, group_type=0)
    y = npu.npu_moe_finalize_routing(results, None, None, None, scales, places, None, 2)
    top = (X @ router).double().softmax(-1).topk(2)
    assert_near(y, torch.einsum("rk,rh,rkhn->rn", top.values, X.double(), weights[top.indices].double()))


@pytest.mark.parametrize(
    ("call", "fragments"),
    [
        (lambda: npu.npu_moe_gating_top_k_softmax(X, k=13), ["k must be from 1", "13"]),
        (lambda: npu.npu_moe_gating_top_k(X, 2, renorm=1), ["renorm must be 0"]),
        (lambda: npu.npu_moe_gating_top_k(X, 2, group_count=5), ["group_count must divide"]),
        (lambda: npu.npu_moe_gating_top_k(X, 2, input_ids=CHOSEN), ["input_ids is not supported"]),
        (lambda: npu.npu_moe_init_routing(X, CHOSEN + 5, CHOSEN, 5), ["row_idx must be from 0"]),
        (lambda: npu.npu_moe_init_routing_v2(X, CHOSEN, expert_num=5), ["expert_idx must be from 0"]),
        (lambda: npu.npu_moe_init_routing_v2(X, CHOSEN, quant_mode=2), ["quant_mode must be -1, 0 or 1"]),
        (lambda: npu.npu_moe_init_routing_v2(X, CHOSEN, drop_pad_mode=1), ["expert_num"]),
        (lambda: npu.npu_moe_finalize_routing(X, *[None] * 4, ints(0, -1), None), ["src_to_dst must name"]),
        (lambda: npu.npu_moe_finalize_routing(X, None, None, X, None, ints(0), None), ["needs the input expert"]),
    ],
)
def test_a_broken_rule_is_named(call, fragments):
    with refusal(nputwin.Error, *fragments):
        call()
