"""The `npu_*` functions in autograd, in the exporters, and in transformers."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
import torch_npu
import transformers

import nputwin

CAUSAL = torch.ones(2048, 2048, dtype=torch.bool).triu(1)


def attention(q, k, v):
    return torch_npu.npu_fusion_attention(q, k, v, 4, "BNSD", atten_mask=CAUSAL.npu(), scale=0.25, sparse_mode=2)[0]


def rotated(x, cos, sin):
    return x * cos + torch.cat([-x[..., 8:], x[..., :8]], -1) * sin


X, KV, ROW = (2, 4, 32, 16), (2, 2, 32, 16), (1, 1, 32, 16)
TRAINED = {
    "attention": (
        attention,
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True),
        [X, KV, KV],
    ),
    "rms_norm": (lambda *x: torch_npu.npu_rms_norm(*x)[0], lambda x, w: F.rms_norm(x, [16], w, 1e-6), [X, [16]]),
    "rotary": (torch_npu.npu_rotary_mul, rotated, [X, ROW, ROW]),
    "swiglu": (torch_npu.npu_swiglu, lambda x: F.silu(x[..., :8]) * x[..., 8:], [X]),
    "gelu": (torch_npu.npu_gelu, F.gelu, [X]),
    "softmax": (
        lambda x: torch_npu.npu_scaled_masked_softmax(x, CAUSAL[None, None, :32, :32].npu(), 0.5),
        lambda x: (x / 2).masked_fill(CAUSAL[:32, :32], -torch.inf).softmax(-1),
        [(2, 4, 32, 32)],
    ),
}


@pytest.mark.filterwarnings("ignore::torch_npu.DeviceLimitWarning")
@pytest.mark.parametrize("name", TRAINED)
def test_gradients_are_pytorchs(name):
    ours, theirs, shapes = TRAINED[name]
    on_cpu = [torch.randn(shape, requires_grad=True) for shape in shapes]
    on_device = [x.detach().npu().requires_grad_() for x in on_cpu]
    expected, found = theirs(*on_cpu), ours(*on_device)
    expected.backward(seed := torch.randn_like(expected))
    found.backward(seed.npu())
    for a, b in [(found, expected), *((a.grad, b.grad) for a, b in zip(on_device, on_cpu, strict=True))]:
        torch.testing.assert_close(a.cpu(), b, atol=2e-5, rtol=2e-5)


def test_any_other_function_refuses_a_tensor_that_needs_a_gradient():
    x = torch.ones(2, 32, dtype=torch.float16, device="npu", requires_grad=True)
    with pytest.raises(NotImplementedError, match=r"npu_dynamic_quant.*'input'"):
        torch_npu.npu_dynamic_quant(x)
    with torch.no_grad():
        assert torch_npu.npu_dynamic_quant(x)[0].unique().tolist() == [127]


def test_a_cache_is_written_in_place_and_a_result_into_out():
    keys, values = (torch.zeros(2, 16, 1, 16, dtype=torch.float16, device="npu") for _ in range(2))
    token = torch.ones(1, 1, 16, dtype=torch.float16, device="npu")
    torch.ops.npu.npu_scatter_pa_kv_cache(token, 3 * token, keys, values, torch.tensor([16]).npu(), cache_mode="Norm")
    out = [torch.empty_like(token), torch.empty(1, device="npu")]
    paged = {"block_table": torch.tensor([[1, 0]]).int().npu(), "actual_seq_lengths_kv": [1], "block_size": 16}
    operands = token, keys.flatten(2), values.flatten(2)
    torch_npu.npu_fused_infer_attention_score.out(
        *operands, input_layout="TND", actual_seq_lengths=[1], **paged, out=out
    )
    assert out[0].unique().tolist() == [3]


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(32, 32)
        self.register_buffer("gamma", torch.rand(32))

    def forward(self, x):
        return torch_npu.npu_fast_gelu(torch_npu.npu_rms_norm(self.linear(x), self.gamma)[0])


def test_export_keeps_the_operators_and_a_dynamic_extent():
    block, x = Block().npu(), torch.randn(5, 32).npu()
    program = torch.export.export(block, (x[:3],), dynamic_shapes=({0: torch.export.Dim("rows")},))
    assert "npu.npu_rms_norm" in program.graph_module.code
    torch.testing.assert_close(program.module()(x).cpu(), block(x).cpu())


def test_an_onnx_export_has_torch_npus_nodes(tmp_path):
    block, x = Block().npu().eval(), torch.randn(3, 32).npu()
    torch.onnx.export(block, (x,), tmp_path / "m.onnx", input_names=["x"], opset_version=11, dynamo=False)
    nodes = [(node.domain, node.op_type) for node in onnx.load(tmp_path / "m.onnx").graph.node]
    assert nodes[-2:] == [("npu", "NPURmsNorm"), ("npu", "NPUFastGelu")]
    (found,) = nputwin.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.cpu()})
    np.testing.assert_allclose(found, block(x).detach().cpu(), atol=1e-5)


def test_a_padded_batch_generates_and_trains_with_flash_attention():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, num_key_value_heads=2, **sizes))
    tokens, mask, found = torch.randint(3, 100, (2, 9)), torch.arange(9) >= torch.tensor([[0], [3]]), {}
    for device, implementation in (("cpu", "eager"), ("npu", "flash_attention_2")):
        model.to(device).zero_grad()
        model.set_attn_implementation(implementation)
        inputs = {"input_ids": tokens.to(device), "attention_mask": mask.long().to(device)}
        labels = tokens.masked_fill(torch.arange(9) < 4, -100).to(device)
        with torch.autocast(device, torch.float16):
            model(**inputs, labels=labels).loss.backward()
            logits = model.generate(**inputs, max_new_tokens=2, output_logits=True, return_dict_in_generate=True).logits
        found[device] = [model.model.layers[0].self_attn.q_proj.weight.grad.cpu().clone(), logits[0].cpu()]
    for ours, theirs in zip(found["npu"], found["cpu"], strict=True):
        assert (ours - theirs).norm() < 0.01 * theirs.norm()
