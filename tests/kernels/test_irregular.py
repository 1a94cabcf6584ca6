"""Seeded layers of unusual shapes, and long selections, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import nputwin
from tests.support import assert_same_bits, one_node, parse


def both(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return zip(nputwin.InferenceSession(model).run(None, feed), theirs.run(None, feed), strict=True)


@pytest.mark.parametrize("seed", range(10))
def test_a_transposed_convolution(seed):
    random = np.random.default_rng(seed)
    rank, groups, strides = 1 + seed % 2, 1 + seed % 3, random.integers(2, 5, 2).tolist()
    kernel = [2 * n for n in strides] if seed < 4 else random.integers(1, 6, 2).tolist()
    x, w = (
        random.standard_normal(shape, np.float32)
        for shape in [(2, 5 * groups, 7, 6)[: 2 + rank], (5 * groups, 3, *kernel[:rank])]
    )
    options = {
        "strides": strides[:rank],
        "group": groups,
        "pads": [1, 0, 2, 1][: 2 * rank],
        "output_padding": [1] * rank,
    }
    for ours, theirs in both(*one_node("ConvTranspose", {"x": x, "w": w}, constants="w", **options)):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("depth", "outputs", "groups", "dilation"),
    [(3, 20, 1, 1), (16, 48, 1, 1), (8, 24, 3, 1), (40, 100, 1, 7), (1, 40, 40, 1)],
)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_convolution_of_bytes_is_exact(depth, outputs, groups, dilation, dtype):
    random = np.random.default_rng(depth)
    x, w = (random.integers(0, 256, shape, np.uint8) for shape in [(2, depth * groups, 6, 11), (outputs, depth, 3, 3)])
    inputs, options = (
        {"x": x.view(dtype), "w": w.view(np.int8), "z": np.array(77, dtype)},
        {"group": groups, "pads": [dilation] * 4},
    )
    for ours, theirs in both(
        *one_node("ConvInteger", inputs, constants="wz", dilations=[dilation] * 2, shapes={"x": x.shape}, **options)
    ):
        assert_same_bits(ours, theirs)


def test_a_quantised_activation_is_looked_up_with_the_same_bits():
    steps = "a = DequantizeLinear(x, s, z) b = Sigmoid(a) c = QuantizeLinear(b, t, z) d = DequantizeLinear(c, t, z)"
    text = f"(uint8[n] x) => (uint8[n] y) {{ {steps} e = Mul(a, d) y = QuantizeLinear(e, s, z) }}"
    model = parse(text, s=np.float32(0.05), t=np.float32(0.01), z=np.uint8(100))
    for ours, theirs in both(model, {"x": np.arange(1000).astype(np.uint8)}):
        assert_same_bits(ours, theirs)


@pytest.mark.parametrize(("count", "largest"), [(9, 1), (300, 0), (3000, 1)])
def test_a_long_top_k_keeps_equals_in_order(count, largest):
    inputs = {"x": np.random.default_rng(0).integers(-200, 200, (3, 3000)).astype(np.float32), "k": np.array([count])}
    for ours, theirs in both(*one_node("TopK", inputs, 2, constants="k", largest=largest, shapes={"x": [3, 3000]})):
        assert_same_bits(ours, theirs)


@pytest.mark.parametrize("most", [1, 40, 5000])
def test_suppression_of_many_boxes(most):
    random = np.random.default_rng(0)
    inputs = {
        "b": random.random((2, 500, 4), np.float32),
        "s": random.random((2, 3, 500), np.float32),
        "k": np.array([most]),
    }
    inputs |= {"overlap": np.float32([0.3]), "least": np.float32([0.2])}
    for ours, theirs in both(*one_node("NonMaxSuppression", inputs)):
        assert_same_bits(ours, theirs)


def test_a_group_norm_as_pytorch_writes_it_between_convolutions():
    steps = "a = Conv(x, w) g = Reshape(a, groups) n = InstanceNormalization(g, s, b) t = Shape(a) r = Reshape(n, t)"
    random, text = (
        np.random.default_rng(0),
        f"(float[n, 24, h, v] x) => (float[n, 24, h, v] y) {{ {steps} y = Conv(r, w) }}",
    )
    w, s, b, x = (random.standard_normal(shape, np.float32) for shape in [(24, 24, 1, 1), 3, 3, (2, 24, 9, 7)])
    for ours, theirs in both(parse(text, w=w, s=s, b=b, groups=[0, 3, -1]), {"x": x}):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
