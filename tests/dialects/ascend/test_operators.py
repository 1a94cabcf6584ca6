"""Softmax, the norm, GELU and the rotary embedding, against PyTorch compositions of the vendor's formulas."""

import io

import numpy as np
import pytest
import torch

import nputwin
from nputwin import npu
from tests.support import assert_same_bits, from_torch, one_node, refusal, run_node

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def assert_rounds_to(actual, exact, dtype):
    """Half an ulp of the result's type, plus the error of a few float32 operations on values near 1."""
    assert actual.dtype == from_torch(exact.to(dtype)).dtype and actual.shape == exact.shape
    np.testing.assert_allclose(actual.astype(float), exact.numpy(), torch.finfo(dtype).eps / 2 + 2e-6, atol=5e-7)


def run(op_type, engine, outputs=1, **arguments):
    inputs = {name: from_torch(x) for name, x in arguments.items() if isinstance(x, torch.Tensor)}
    attributes = {name: x for name, x in arguments.items() if name not in inputs}
    return run_node(op_type, inputs, engine, outputs=outputs, domain="npu", **attributes)


def masked_softmax(x, mask, scale):
    return torch.softmax((x.double() * scale).masked_fill(mask, -10000), -1)


@pytest.mark.parametrize("mask_shape", [(2, 3, 5, 37), (1, 1, 5, 37), (2, 1, 1, 37), (37,)])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_softmax_replaces_hidden_scores_after_scaling(dtype, mask_shape, engine):
    x, mask = randn(2, 3, 5, 37, dtype=dtype) * 4, randn(*mask_shape) > 0
    (y,) = run("NPUScaledMaskedSoftmax", engine, x=x, mask=mask, scale=0.25)
    assert_rounds_to(y, masked_softmax(x, mask, 0.25), dtype)


def test_softmax_of_a_hidden_row_is_uniform_and_a_hidden_nan_vanishes(engine):
    x = torch.tensor([[1, 2, 3, 4], [torch.nan, 0, 0, torch.inf], [-1e5, -1e5, 0, 0]])
    mask = torch.tensor([[1, 1, 1, 1], [1, 0, 0, 1], [0, 0, 1, 1]]).bool()
    (y,) = run("NPUScaledMaskedSoftmax", engine, x=x, mask=mask)
    assert y.tolist() == [[0.25] * 4, [0, 0.5, 0.5, 0], [0, 0, 0.5, 0.5]]


@pytest.mark.parametrize(("flag", "is_causal"), [(1, True), (0, False), (2, False), (-1, False)])
def test_only_a_fixed_triu_mask_of_one_hides_the_upper_triangle(flag, is_causal, engine):
    x, mask = randn(2, 3, 7), randn(3, 7) > 0
    (y,) = run("NPUScaledMaskedSoftmax", engine, x=x, mask=mask, fixed_triu_mask=flag)
    assert_rounds_to(y, masked_softmax(x, torch.ones(3, 7).triu(1).bool() if is_causal else mask, 1), torch.float32)


@pytest.mark.parametrize("attribute", [{"scale": 2}, {"scale": [2.0]}, {"fixed_triu_mask": 1.0}, {"Scale": 2.0}])
def test_softmax_warns_of_an_attribute_that_it_ignores(attribute):
    x, mask = randn(3, 7), randn(3, 7) > 9
    with pytest.warns(UserWarning, match=f"node 'n'.*{next(iter(attribute))}.*ignored") as caught:
        (y,) = run("NPUScaledMaskedSoftmax", "compiled", x=x, mask=mask, **attribute)
    assert len(caught) == 1
    assert_rounds_to(y, masked_softmax(x, mask, 1), torch.float32)


@pytest.mark.parametrize("opset", [11, 14, 18])
def test_softmax_also_loads_in_the_default_domain(opset):
    x, mask = randn(3, 7), randn(7) > 0
    (y,) = run_node("NPUScaledMaskedSoftmax", {"x": x.numpy(), "mask": mask.numpy()}, opset=opset, scale=2.0)
    assert_rounds_to(y, masked_softmax(x, mask, 2), torch.float32)


class ExportedSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(context, x, mask):
        return masked_softmax(x, mask, 0.5).float()

    @staticmethod
    def symbolic(g, x, mask):
        return g.op("npu::NPUScaledMaskedSoftmax", x, mask, scale_f=0.5, fixed_triu_mask_i=0)


@pytest.mark.filterwarnings("ignore")
def test_a_file_from_pytorchs_exporter_runs():
    class Scores(torch.nn.Module):
        def forward(self, q, mask):
            return ExportedSoftmax.apply(q @ q.transpose(-1, -2), mask) @ q

    q, mask, file = randn(1, 2, 6, 4), randn(1, 1, 6, 6) > 0, io.BytesIO()
    torch.onnx.export(Scores(), (q, mask), file, input_names=["q", "mask"], opset_version=11, dynamo=False)
    (y,) = nputwin.InferenceSession(file.getvalue()).run(None, {"q": q, "mask": mask})
    np.testing.assert_allclose(y, Scores()(q, mask), atol=1e-5)


@pytest.mark.parametrize("gamma_shape", [(37,), (5, 37)])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_rms_norm_rounds_once_and_keeps_rstd_in_float32(dtype, gamma_shape, engine):
    x, gamma = randn(3, 5, 37, dtype=dtype), randn(*gamma_shape, dtype=dtype)
    y, rstd = run("NPURmsNorm", engine, 2, x=x, gamma=gamma, epsilon=0.125)
    assert_rounds_to(y, torch.nn.functional.rms_norm(x.double(), gamma_shape, gamma.double(), 0.125), dtype)
    mean_square = x.double().square().mean(tuple(range(-gamma.ndim, 0)), keepdim=True)
    assert_rounds_to(rstd, (mean_square + 0.125).rsqrt(), torch.float32)


@pytest.mark.parametrize("mode", ["half", "interleave"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_rotary_mul_turns_each_pair(dtype, mode, engine):
    x, r1, r2 = randn(2, 3, 5, 38, dtype=dtype), randn(1, 1, 5, 38, dtype=dtype), randn(2, 1, 5, 38, dtype=dtype)
    if mode == "half":
        turned = torch.cat([-x[..., 19:], x[..., :19]], -1)
    else:
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    (y,) = run("NPURotaryMul", engine, x=x, r1=r1, r2=r2, rotary_mode=mode)
    assert_rounds_to(y, x.double() * r1 + turned.double() * r2, dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_fast_gelu_is_x_times_a_sigmoid(dtype, engine):
    x = torch.cat([randn(100) * 3, torch.tensor([0, -200, 200, 6e4, -6e4])]).to(dtype)
    assert_rounds_to(run("NPUFastGelu", engine, x=x)[0], x.double() * torch.sigmoid(1.702 * x.double()), dtype)


@pytest.mark.parametrize(
    ("op_type", "shapes", "fragments"),
    [
        ("NPURmsNorm", [(2, 576), (512,)], ["gamma's shape", "'a'", "float32[2, 576]", "'b'", "float32[512]"]),
        ("NPURotaryMul", [(2, 7), (7,), (7,)], ["even", "float32[2, 7]"]),
        ("NPURotaryMul", [(2, 8), (1,), (8,)], ["r1", "span", "float32[1]"]),
        ("NPUScaledMaskedSoftmax", [(2, 8), (2, 8)], ["mask must be bool"]),
    ],
)
def test_a_broken_rule_is_refused_at_load_or_else_in_the_run(op_type, shapes, fragments):
    inputs = {name: np.ones(shape, np.float32) for name, shape in zip("abc", shapes, strict=False)}
    with refusal(nputwin.InvalidModel, f"node 'n' (npu::{op_type})", *fragments):
        nputwin.InferenceSession(
            one_node(op_type, inputs, domain="npu", shapes=dict(zip("abc", shapes, strict=False)))[0]
        )
    with refusal(nputwin.Error, f"node 'n' (npu::{op_type})", *fragments):
        run_node(op_type, inputs, domain="npu")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_functions_return_the_kind_that_they_were_given(dtype):
    x, gamma, mask = randn(3, 8, dtype=dtype), randn(8, dtype=dtype), randn(3, 8) > 0
    calls = [
        (
            lambda x, g, m: npu.npu_scaled_masked_softmax(x, m, 2),
            run("NPUScaledMaskedSoftmax", "compiled", x=x, m=mask, scale=2.0),
        ),
        (lambda x, g, m: npu.npu_rms_norm(x, g)[0], run("NPURmsNorm", "compiled", x=x, g=gamma)),
        (lambda x, g, m: npu.npu_rotary_mul(x, g, x), run("NPURotaryMul", "compiled", x=x, g=gamma, h=x)),
        (lambda x, g, m: npu.npu_fast_gelu(x), run("NPUFastGelu", "compiled", x=x)),
    ]
    for function, (expected,) in calls:
        assert_same_bits(from_torch(function(x, gamma, mask)), expected)
        assert_same_bits(function(*map(from_torch, (x, gamma, mask))), expected)


def test_the_functions_name_a_bad_argument():
    x = np.ones((2, 4), np.float32)
    with refusal(nputwin.InvalidInput, "npu_scaled_masked_softmax", "mask must broadcast", "bool[3]"):
        npu.npu_scaled_masked_softmax(x, np.ones(3, bool))
    with refusal(nputwin.InvalidInput, "scale", "'big'"):
        npu.npu_scaled_masked_softmax(x, x > 0, "big")
    with refusal(nputwin.InvalidInput, "gamma", "required"):
        npu.npu_rms_norm(x, None)
