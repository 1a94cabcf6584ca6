"""What is particular to the GPU. `pytest --device cuda` also runs every other test of the compiled engine there."""

import itertools
import sys

import llama
import ml_dtypes
import numpy as np
import pytest
import smollm2
import torch
from huggingface_hub import hf_hub_download

import nputwin
from nputwin.runtime.cuda import device
from tests.support import assert_same_bits, one_node, parse, refusal
from tests.test_real_models import minilm_feed

NEGATE = "(float[n, m] x) => (y) { y = Neg(x) }"


def has_gpu():
    try:
        return bool(device.current_gpu())
    except nputwin.Unsupported:
        return False


needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs an NVIDIA GPU and CuPy")
needs_torch_on_gpu = pytest.mark.skipif(not (has_gpu() and torch.cuda.is_available()), reason="needs PyTorch on a GPU")


def on_gpu(model):
    return nputwin.InferenceSession(model, device="cuda")


def test_without_cupy_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with refusal(nputwin.Unsupported, "CuPy", "extra `cuda`"):
        on_gpu(parse(NEGATE))


def test_a_wrong_device_is_refused():
    with refusal(nputwin.InvalidInput, "device", "'npu'"):
        nputwin.InferenceSession(parse(NEGATE), device="npu")
    with refusal(nputwin.InvalidInput, "float64", "'cpu'"):
        nputwin.InferenceSession(parse(NEGATE), engine="float64", device="cuda")


@needs_gpu
def test_tf32_is_neither_used_nor_allowed(monkeypatch):
    model = parse("(float[n, n] a, float[n, n] b) => (y) { y = MatMul(a, b) }")
    a = np.full((512, 512), 1 + 2**-20, np.float32)
    assert_same_bits(on_gpu(model).run(None, {"a": a, "b": np.eye(512, dtype=np.float32)})[0], a)
    monkeypatch.setenv("CUPY_TF32", "1")
    with refusal(nputwin.Unsupported, "CUPY_TF32"):
        on_gpu(model)


@needs_gpu
def test_running_out_of_memory_names_the_size():
    session = on_gpu(parse("(float[1] x, int64[2] s) => (y) { y = Expand(x, s) }"))
    with refusal(nputwin.LimitExceeded, "4,000,000,000,000 more bytes", "GPU"):
        session.run(None, {"x": [1.0], "s": [10**6, 10**6]})
    assert session.run(None, {"x": [1.0], "s": [1, 2]})[0].tolist() == [[1, 1]]


@needs_gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_decoder_agrees_with_the_cpu_and_repeats_its_bits(dtype):
    config = llama.Config(layers=2, heads=4, key_value_heads=2, head_size=32)
    model = llama.build(config, llama.random_weights(config, vocabulary=301, inner=512), dtype)
    feed = llama.first_feed(config, np.random.default_rng(0).integers(0, 301, (2, 200)), dtype)
    first, second, expected = (
        s.run(None, feed) for s in (on_gpu(model), on_gpu(model), nputwin.InferenceSession(model))
    )
    assert on_gpu(model).explain(feed).splitlines()[0].endswith("all compiled")
    for actual, again, on_cpu in zip(first, second, expected, strict=True):
        assert_same_bits(actual, again)
        tolerance = 32 * float(ml_dtypes.finfo(dtype).eps) * abs(on_cpu.astype(float)).max()
        np.testing.assert_allclose(actual.astype(float), on_cpu.astype(float), rtol=0, atol=tolerance)


@needs_gpu
@pytest.mark.parametrize("half", [1, 6, 96, 4096, 5000, 14336, 40_000])
def test_quantised_rows_of_any_length_have_the_cpus_bits(half):
    x = np.random.default_rng(half).standard_normal((37, 2 * half)).astype(np.float16)
    model, feed = one_node("DequantSwigluQuant", {"x": x}, 2, "npu", quant_mode="dynamic")
    for actual, expected in zip(
        on_gpu(model).run(None, feed), nputwin.InferenceSession(model).run(None, feed), strict=True
    ):
        assert_same_bits(actual, expected)


@needs_torch_on_gpu
@pytest.mark.parametrize(
    ("name", "dtype"), [("float", "float32"), ("bfloat16", "bfloat16"), ("float8e4m3fn", "float8_e4m3fn")]
)
def test_tensors_come_and_go_through_dlpack_without_leaving_the_device(name, dtype):
    session = on_gpu(parse(f"({name}[n, m] x) => (y) {{ y = Transpose(x) }}", opset=21))
    whole = torch.arange(-60, 60, device="cuda").reshape(10, 12).to(getattr(torch, dtype))
    for x in (whole, whole[:, 1:], whole.T, whole.reshape(-1)[1:21].reshape(4, 5)):
        (y,) = session.run(None, {"x": x})
        result = torch.from_dlpack(y)
        assert result.is_cuda and result.dtype == x.dtype and torch.equal(result.float(), x.T.float())
        np.testing.assert_array_equal(np.asarray(session.run(None, {"x": y})[0]).astype(float), x.float().cpu())


@needs_torch_on_gpu
def test_out_is_written_on_the_device_even_if_strided_or_an_input():
    session, x = on_gpu(parse(NEGATE)), torch.arange(32.0, device="cuda").reshape(4, 8)
    expected = -x
    for out in (torch.empty_like(x), torch.empty(8, 4, device="cuda").T, torch.empty(4, 8), x):
        session.run(None, {"x": x}, out={"y": out})
        assert torch.equal(out.cuda(), expected)


@needs_torch_on_gpu
def test_shapes_may_depend_on_data_that_is_on_the_device():
    session = on_gpu(parse("(float[n] x, int64[2] s) => (y) { i = NonZero(x)  g = Gather(x, i)  y = Reshape(g, s) }"))
    feed = {"x": torch.tensor([0.0, 2, 0, 3], device="cuda"), "s": torch.tensor([2, 1], device="cuda")}
    assert torch.from_dlpack(session.run(None, feed)[0]).tolist() == [[2], [3]]


@needs_torch_on_gpu
@pytest.mark.cpu_only
def test_a_cpu_session_refuses_a_tensor_on_the_gpu():
    with refusal(nputwin.InvalidInput, "input 'x'", "device='cuda'"):
        nputwin.InferenceSession(parse(NEGATE)).run(None, {"x": torch.ones(2, 2, device="cuda")})


@needs_gpu
@pytest.mark.cpu_only
def test_minilm_and_smollm2_agree_with_the_cpu():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sessions = on_gpu(path), nputwin.InferenceSession(path)
    for shape in [(1, 128), (3, 33)]:
        np.testing.assert_allclose(*(s.run(None, minilm_feed(*shape))[0] for s in sessions), rtol=0, atol=1e-4)
    config, model = smollm2.build("float32")
    streams = (
        smollm2.greedy(s, config, [49, 7245, 3957], "float32") for s in (on_gpu(model), nputwin.InferenceSession(model))
    )
    tokens, expected = (list(itertools.islice(stream, 24)) for stream in streams)
    assert tokens == expected and len(tokens) > 1
