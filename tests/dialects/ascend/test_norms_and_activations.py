"""The norms, activations and softmaxes, against PyTorch compositions of the vendor's formulas."""

import pytest
import torch
import torch.nn.functional as F

import nputwin
from nputwin import npu
from tests.dialects.ascend.oracles import assert_codes, assert_dynamic, assert_near, ints, randint, randn
from tests.support import refusal

pytestmark = pytest.mark.usefixtures("both_engines")
HALF = torch.float16


def residual(dtype=HALF):
    x1, x2, gamma = randn(2, 3, 40, dtype=dtype), randn(2, 3, 40, dtype=dtype, seed=1), randn(40, dtype=dtype)
    return x1, x2, gamma, F.rms_norm((x1 + x2).double(), [40], gamma.double(), 1e-6)


@pytest.mark.parametrize("dtype", [HALF, torch.bfloat16], ids=str)
def test_add_rms_norm_normalises_the_rounded_sum(dtype):
    x1, x2, gamma, expected = residual(dtype)
    y, rstd, x = npu.npu_add_rms_norm(x1, x2, gamma)
    assert torch.equal(x, x1 + x2)
    assert_near(y, expected, dtype)
    assert_near(rstd, (x.double().square().mean(-1, keepdim=True) + 1e-6).rsqrt())


@pytest.mark.parametrize("div_mode", [True, False])
def test_add_rms_norm_quant_gives_two_sets_of_codes(div_mode):
    x1, x2, gamma, normal = residual()
    beta, zero, scales = randn(40, dtype=HALF, seed=2), randint(-9, 9, 40, dtype=torch.int32), randn(40).abs() + 9
    given = 1 / scales if div_mode else scales
    y1, y2, x = npu.npu_add_rms_norm_quant(x1, x2, gamma, given, zero, beta, given * 4, div_mode=div_mode)
    assert_codes(y1, (normal + beta) * scales + zero)
    assert_codes(y2, (normal + beta) * scales * (0.25 if div_mode else 4))
    assert torch.equal(x, x1 + x2)


def test_add_rms_norm_dynamic_quant_computes_the_pairs_that_are_asked_for():
    x1, x2, gamma, normal = residual()
    first, second, beta = (randn(40, dtype=HALF, seed=seed) for seed in (2, 3, 4))
    quantise = npu.npu_add_rms_norm_dynamic_quant
    y1, y2, _, scale1, scale2 = quantise(x1, x2, gamma, smooth_scale1=first, smooth_scale2=second, beta=beta)
    assert_dynamic(y1, scale1, (normal + beta) * first)
    assert_dynamic(y2, scale2, (normal + beta) * second)
    y1, y2, _, scale1, scale2 = quantise(x1, x2, gamma, output_mask=[False, True], y_dtype=torch.quint4x2)
    assert_dynamic(y2, scale2, normal, 7)
    assert y1.shape == scale1.shape == ()


def test_deep_norm_takes_beta_first_and_gives_y_last():
    x, gx, beta, gamma = randn(3, 2, 9), randn(3, 2, 9, seed=1), randn(2, 9), randn(2, 9, seed=1)
    y, mean, rstd = torch.native_layer_norm(0.3 * x.double() + gx, [2, 9], gamma.double(), beta.double(), 1e-6)
    for actual, expected in zip(npu.npu_deep_norm(x, gx, beta, gamma), (mean, rstd, y), strict=True):
        assert_near(actual, expected)


@pytest.mark.parametrize(("shape", "affine"), [((2, 6, 3, 5), True), ((2, 12), False)])
def test_group_norm_silu(shape, affine):
    x, parameters = randn(*shape, dtype=HALF), [randn(shape[1], dtype=HALF, seed=seed) for seed in (1, 2)]
    wide = [p.double() if affine else None for p in parameters]
    y, mean, rstd = torch.native_group_norm(x.double(), *wide, *shape[:2], x[0, 0].numel(), 3, 1e-5)
    results = npu.npu_group_norm_silu(x, *(p if affine else None for p in parameters), 3)
    for actual, expected in zip(results, (F.silu(y), mean, rstd), strict=True):
        assert_near(actual, expected, HALF)


@pytest.mark.parametrize(("kind", "axes"), [(0, [1]), (1, [0, 1])])
def test_normalize_batch_counts_only_each_sequences_steps(kind, axes):
    x, lengths = randn(3, 4, 9), ints(9, 3, 5)
    statistics = [torch.std_mean(row[:, :n].double(), axes, keepdim=True) for row, n in zip(x, lengths, strict=True)]
    expected = torch.stack([(row - mean) / (std + 1e-5) for row, (std, mean) in zip(x, statistics, strict=True)])
    assert_near(npu.npu_normalize_batch(x, lengths, kind), expected)


def test_gelu_and_mish_hold_at_large_inputs():
    x = torch.cat([randn(60) * 3, torch.tensor([0, -200, 200, 6e4, -6e4])]).to(HALF)
    pairs = [(npu.npu_gelu(x, approximate=form), F.gelu(x.double(), approximate=form)) for form in ("none", "tanh")]
    for actual, expected in [*pairs, (npu.npu_mish(x), F.mish(x.double()))]:
        torch.testing.assert_close(actual.double(), expected, rtol=2**-11 + 1e-6, atol=5e-7)


@pytest.mark.parametrize(("dim", "approximate", "left"), [(-1, 1, False), (0, 0, True)])
def test_gated_units_activate_the_right_half(dim, approximate, left):
    x = randn(4, 3, 10)
    first, second = x.double().chunk(2, dim)
    gate = F.gelu(first if left else second, approximate=["none", "tanh"][approximate])
    y, gelu = npu.npu_geglu(x, dim, approximate, left)
    assert_near(y, gate * (second if left else first))
    assert_near(gelu, gate)
    assert_near(npu.npu_swiglu(x, dim), F.silu(first) * second)


def test_rotary_mul_takes_a_matrix():
    x, cos, sin, rotate = randn(2, 3, 8), randn(3, 8), randn(3, 8, seed=1), randn(8, 8)
    assert_near(npu.npu_rotary_mul(x, cos, sin, rotate=rotate), x.double() * cos + x.double() @ rotate.double() * sin)


@pytest.mark.parametrize(
    ("shape", "mask_shape", "bias_shape"),
    [((6, 2, 4, 5), (3, 4, 5), (2, 4, 5)), ((2, 3, 2, 4, 5), (1, 3, 1, 4, 5), (1, 1, 2, 4, 5)),
     ((6, 2, 4, 5), (3, 1, 4, 5), (1, 2, 4, 5)), ((6, 2, 4, 5), None, (2, 4, 5))],
)  # fmt: skip
def test_relative_position_softmax_unfolds_the_windows(shape, mask_shape, bias_shape):
    x, mask, bias = randn(2, 3, 2, 4, 5), randn(3, 1, 4, 5), randn(2, 4, 5)
    given = mask_shape and mask.reshape(mask_shape)
    y = npu.npu_masked_softmax_with_rel_pos_bias(x.reshape(shape), given, bias.reshape(bias_shape), 0.5)
    assert_near(y, (x.double() * 0.5 + (mask if mask_shape else 0) + bias).softmax(-1).reshape(shape))


def test_dropout_with_add_softmax_drops_nothing():
    x, x1 = randn(3, 5, 4), randn(3, 5, 4, seed=1)
    mask, softmax, out = npu.npu_dropout_with_add_softmax(x, x1, 0.5, 0.3, 1)
    assert_near(softmax, (x1 + 0.5 * x.double()).softmax(1))
    assert torch.equal(out, softmax) and torch.equal(mask, torch.ones_like(x, dtype=torch.uint8))


def test_cross_entropy_takes_soft_labels():
    x, labels = randn(5, 11) * 9, randn(5, 11, seed=1).softmax(1)
    expected = F.cross_entropy(x.double(), labels.double(), reduction="none")
    assert_near(npu.npu_softmax_cross_entropy_with_logits(x, labels), expected)


X, ROW = randn(2, 6), randn(6)


@pytest.mark.parametrize(
    ("call", "fragments"),
    [
        (lambda: npu.npu_add_rms_norm(X, X[:1], ROW), ["x2 must have x1's shape", "float32[1, 6]"]),
        (lambda: npu.npu_add_rms_norm_quant(X, X, ROW, ROW, None, axis=0), ["axis must be -1"]),
        (lambda: npu.npu_add_rms_norm_dynamic_quant(X, X, ROW, smooth_scale2=ROW), ["smooth_scale2", "not computed"]),
        (lambda: npu.npu_add_rms_norm_dynamic_quant(X, X, ROW, output_mask=[0, 0]), ["output_mask"]),
        (lambda: npu.npu_deep_norm(X, X, ROW[:3], ROW), ["beta must have gamma's shape"]),
        (lambda: npu.npu_group_norm_silu(X, None, None, 4), ["group must divide", "4"]),
        (lambda: npu.npu_normalize_batch(X[None], ints(7)), ["seq_len must be from 1"]),
        (lambda: npu.npu_gelu(X, approximate="erf"), ["approximate", "'erf'"]),
        (lambda: npu.npu_swiglu(X[:, :5]), ["even", "float32[2, 5]"]),
        (lambda: npu.npu_geglu(X, 2), ["dim must be in [-2, 1]"]),
        (lambda: npu.npu_masked_softmax_with_rel_pos_bias(randn(4, 1, 2, 6), randn(3, 2, 6), X[None]), ["windows"]),
    ],
)
def test_a_broken_rule_is_named(call, fragments):
    with refusal(nputwin.Error, *fragments):
        call()
