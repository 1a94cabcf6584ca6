"""Quantised and grouped products, against PyTorch compositions of the vendor's formulas."""

import pytest
import torch
import torch.nn.functional as F

import nputwin
from nputwin import npu
from tests.dialects.ascend.oracles import assert_codes, assert_dynamic, assert_near, ints, packed, randint, randn
from tests.support import refusal

pytestmark = pytest.mark.usefixtures("both_engines")
HALF = torch.float16
X, CODES, W, W4 = (
    randn(7, 24, dtype=HALF),
    randint(-128, 128, 7, 24),
    randint(-128, 128, 24, 16),
    randint(-8, 8, 24, 16),
)
SUMS, BIAS, TOKENS = CODES.double() @ W.double(), randint(-999, 999, 16, dtype=torch.int32), randn(7).abs()
SCALE = (randn(16) / 300).half().float()  # exact in the 19 bits of a packed scale


@pytest.mark.parametrize(("shape", "group"), [((1,), 0), ((16,), 0), ((1, 16), 0), ((3, 16), 10)])
def test_weight_quant_matmul_adds_the_offset_then_scales(shape, group):
    scale, offset, bias = randn(*shape, dtype=HALF), randn(*shape, dtype=HALF, seed=1), randn(16, dtype=HALF)
    wide_scale, wide_offset = (p.repeat_interleave(group, 0)[:24] if group else p for p in (scale, offset))
    y = npu.npu_weight_quant_batchmatmul(X, packed(W4) if group else W4, scale, offset, None, None, bias, group)
    assert_near(y, X.double() @ ((W4.double() + wide_offset) * wide_scale) + bias, HALF)


def test_weight_quant_matmul_requantises_with_a_float_or_a_packed_scale():
    scale, offset = (randn(16) * 50).half().float(), randn(16, seed=1).round()
    exact = X.double() @ (W.double() * SCALE) * scale + offset
    assert_codes(npu.npu_weight_quant_batchmatmul(X, W, SCALE, None, scale, offset), exact)
    assert_codes(npu.npu_weight_quant_batchmatmul(X, W, SCALE, None, npu.npu_trans_quant_param(scale, offset)), exact)


def test_quant_matmul_gives_int8_by_default():
    offset = (randn(16) * 30).round()
    exact = (SUMS + BIAS) * SCALE + offset
    assert_codes(npu.npu_quant_matmul(CODES, W, SCALE, offset=offset, bias=BIAS), exact)
    assert_codes(npu.npu_quant_matmul(CODES, W, npu.npu_trans_quant_param(SCALE, offset), bias=BIAS), exact)


def test_quant_matmul_adds_a_float_bias_last_and_broadcasts_batches():
    x, bias, scale = randint(-128, 128, 2, 7, 24), randn(2, 1, 16), SCALE.bfloat16()
    y = npu.npu_quant_matmul(x, W, scale, pertoken_scale=TOKENS, bias=bias, output_dtype=torch.bfloat16)
    assert_near(y, x.double() @ W.double() * scale * TOKENS[:, None] + bias, torch.bfloat16)


def test_quant_matmul_is_exact_in_int32_and_reads_packed_int4():
    assert torch.equal(npu.npu_quant_matmul(CODES, W, SCALE, bias=BIAS, output_dtype=torch.int32), (SUMS + BIAS).int())
    y = npu.npu_quant_matmul(packed(CODES >> 4), packed(W4), SCALE[:1], output_dtype=HALF)
    assert_near(y, (CODES >> 4).double() @ W4.double() * SCALE[0], HALF)


def test_an_int4_weight_that_was_packed_before_it_was_transposed_is_packed_along_k():
    weight, ones = packed(W4.T.contiguous()).T, torch.ones(16, dtype=HALF)
    y = npu.npu_quant_matmul(packed(CODES >> 4), weight, SCALE[:1], output_dtype=HALF)
    assert_near(y, (CODES >> 4).double() @ W4.double() * SCALE[0], HALF)
    assert_near(npu.npu_weight_quant_batchmatmul(X, weight, ones), X.double() @ W4.double(), HALF)
    (y,) = npu.npu_grouped_matmul([X], [weight], antiquant_scale=[ones], group_type=-1)
    assert_near(y, X.double() @ W4.double(), HALF)


def test_all_reduce_in_a_world_of_one_is_a_product():
    x3, bias, weights = randn(1, 7, 16, dtype=HALF), randn(16, dtype=HALF), randn(24, 16, dtype=HALF)
    y = npu.npu_mm_all_reduce_base(X[None], weights, "world", bias=bias, x3=x3)
    assert_near(y, X.double() @ weights.double() + bias + x3, HALF)
    y = npu.npu_mm_all_reduce_base(X, W, "world", antiquant_scale=SCALE.half(), antiquant_offset=bias)
    assert_near(y, X.double() @ ((W.double() + bias) * SCALE), HALF)
    y = npu.npu_mm_all_reduce_base(CODES[None], W, "", bias=BIAS, x3=x3, dequant_scale=SCALE, pertoken_scale=TOKENS)
    assert_near(y, (SUMS + BIAS) * SCALE * TOKENS[:, None] + x3, HALF)


EXPERTS, OWNERS, ENDS = randint(-128, 128, 3, 24, 16), [0, 0, 0, 0, 0, 2, 2], torch.tensor([5, 5, 7])
BY_ROWS = {"split_item": 2, "group_type": 0}


def by_rows(x, weights, owners=OWNERS):
    return torch.einsum("mk,mkn->mn", x.double(), weights[owners].double())


@pytest.mark.parametrize("counts", [(5, 0, 2), (0, 0, 7), (1, 1, 5), (0, 1, 0), (0, 0, 0), (40, 3, 21)], ids=str)
def test_each_group_of_rows_has_its_own_weights_and_bias(counts):
    x, weights, bias = randn(sum(counts), 24, dtype=HALF), randn(3, 24, 16, dtype=HALF), randn(3, 16, dtype=HALF)
    owners = torch.arange(3).repeat_interleave(torch.tensor(counts))
    (y,) = npu.npu_grouped_matmul([x], [weights], bias=[bias], group_list=torch.tensor(counts).cumsum(0), **BY_ROWS)
    assert_near(y, by_rows(x, weights, owners) + bias[owners], HALF)


@pytest.mark.parametrize(
    ("act_type", "activation"),
    [(0, lambda x: x), (1, F.relu), (2, lambda x: F.gelu(x, approximate="tanh")),
     (4, lambda x: x * torch.sigmoid(1.702 * x)), (5, F.silu)],
)  # fmt: skip
def test_a_quantised_grouped_product_takes_pairs_and_an_activation(act_type, activation):
    scale, bias, owners = randn(3, 16) / 2e4, randint(-999, 999, 3, 16, dtype=torch.int32), [2, 2, 2, 2, 0, 0]
    (y,) = npu.npu_grouped_matmul(
        [CODES], [EXPERTS], bias=[bias], scale=[scale], per_token_scale=[TOKENS], act_type=act_type, output_dtype=HALF,
        group_list=torch.tensor([[2, 4], [0, 2], [1, 0]]), group_list_type=2, **BY_ROWS,
    )  # fmt: skip
    exact = (by_rows(CODES[:6], EXPERTS, owners) + bias[owners]) * scale[owners] * TOKENS[:6, None]
    assert_near(y, F.pad(activation(exact), (0, 0, 0, 1)), HALF)


def test_a_quantised_grouped_product_gives_int8_or_int32():
    scale, options = SCALE.expand(3, 16), {"group_list": torch.tensor([5, 0, 2]), "group_list_type": 1, **BY_ROWS}
    (y,) = npu.npu_grouped_matmul([CODES], [EXPERTS], scale=[npu.npu_trans_quant_param(scale)], **options)
    assert_codes(y, by_rows(CODES, EXPERTS) * SCALE)
    (y,) = npu.npu_grouped_matmul([CODES], [EXPERTS], output_dtype=torch.int32, **options)
    assert torch.equal(y, by_rows(CODES, EXPERTS).int())


@pytest.mark.parametrize("parts", [1, 4])
def test_a_grouped_product_dequantises_its_weights(parts):
    codes, scale, offset = EXPERTS >> 4, randn(3, parts, 16, dtype=HALF), randn(3, parts, 16, dtype=HALF, seed=1)
    weights = ((codes.double().unflatten(1, (parts, -1)) + offset[:, :, None]) * scale[:, :, None]).flatten(1, 2)
    options = {"antiquant_scale": [scale.squeeze(1)], "antiquant_offset": [offset.squeeze(1)], **BY_ROWS}
    (y,) = npu.npu_grouped_matmul([X], [codes if parts == 1 else packed(codes)], group_list=ENDS, **options)
    assert_near(y, by_rows(X, weights), HALF)


@pytest.mark.parametrize("split_item", [0, 3])
@pytest.mark.parametrize(("is_cut", "group_list"), [(True, None), (True, [5, 5, 7]), (False, [5, 5, 7]), (False, ENDS)])
def test_lists_of_weights_give_a_result_each_or_one_for_all(is_cut, group_list, split_item):
    weights, bias = randn(3, 24, 16, dtype=HALF), randn(3, 16, dtype=HALF)
    x = list(X.split([5, 0, 2])) if is_cut else [X]
    results = npu.npu_grouped_matmul(x, list(weights), bias=list(bias), group_list=group_list, split_item=split_item)
    assert [len(y) for y in results] == ([7] if split_item else [5, 0, 2])
    assert_near(torch.cat(results), by_rows(X, weights) + bias[OWNERS], HALF)


def test_groups_along_k_give_a_product_each():
    weights = randn(24, 16, dtype=HALF)
    (y,) = npu.npu_grouped_matmul([X], [weights], group_list=torch.tensor([9, 9, 24]), split_item=2, group_type=2)
    pairs = zip(X.double().split([9, 0, 15], 1), weights.double().split([9, 0, 15]), strict=True)
    assert_near(y, torch.stack([a @ b for a, b in pairs]), HALF)


def test_grouped_matmul_swiglu_quant_activates_the_left_half():
    scale = randn(3, 16) / 2e4
    y, steps, offsets = npu.npu_grouped_matmul_swiglu_quant(CODES, EXPERTS, ENDS, scale, TOKENS)
    left, right = (by_rows(CODES, EXPERTS) * scale[OWNERS] * TOKENS[:, None]).chunk(2, -1)
    assert_dynamic(y, steps, F.silu(left) * right)
    assert offsets.tolist() == [0] * 7


def grouped(**options):
    return npu.npu_grouped_matmul([CODES], [EXPERTS], **{"group_list": ENDS, "output_dtype": 3, **BY_ROWS, **options})


@pytest.mark.parametrize(
    ("call", "fragments"),
    [
        (lambda: npu.npu_weight_quant_batchmatmul(X, W, SCALE, antiquant_group_size=8), ["antiquant_scale must have"]),
        (lambda: npu.npu_quant_matmul(CODES, W[:8], SCALE), ["columns", "rows"]),
        (lambda: npu.npu_quant_matmul(CODES, W, SCALE, group_sizes=[0, 0, 32]), ["group_sizes is only for FP8"]),
        (
            lambda: npu.npu_quant_matmul(CODES, W, npu.npu_trans_quant_param(SCALE, SCALE + 1), offset=SCALE),
            ["not both"],
        ),
        (lambda: npu.npu_mm_all_reduce_base(CODES, W, "", comm_quant_scale_1=SCALE), ["comm_quant_scale_1 is refused"]),
        (lambda: npu.npu_mm_all_reduce_base(CODES, W, "", reduce_op="max"), ["reduce_op", "'max'"]),
        (lambda: npu.npu_grouped_matmul(X, [W]), ["x must be a list"]),
        (lambda: npu.npu_grouped_matmul([X], [W, W], group_list=[3, 6]), ["[3, 3] rows"]),
        (lambda: npu.npu_grouped_matmul_swiglu_quant(CODES, EXPERTS, ENDS, X, X, bias=BIAS), ["bias is not supported"]),
        (lambda: grouped(act_type=3), ["act_type must be 0, 1, 2, 4 or 5"]),
        (lambda: grouped(offset=[SCALE]), ["offset is refused"]),
        (lambda: grouped(output_dtype=None), ["needs scale"]),
        (lambda: grouped(group_list=ints(5, 7)), ["an entry for each matrix"]),
        (lambda: grouped(group_list=ints(5, 3, 7)), ["group_list must never fall"]),
        (lambda: grouped(group_list=ints(5, 3, 7), group_list_type=1), ["add up to at most"]),
    ],
)
def test_a_broken_rule_is_named(call, fragments):
    with refusal(nputwin.Error, *fragments):
        call()
