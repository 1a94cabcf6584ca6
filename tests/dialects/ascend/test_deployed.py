"""Models in the form that Huawei's quantisation tools write, against PyTorch on the values that the codes stand for."""

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper

import nputwin
from tests.dialects.ascend.oracles import assert_near, randint, randn
from tests.models import catalogue
from tests.support import parse, refusal, run_node


def packed(scale):
    return np.asarray(scale, np.float32).view(np.uint32).astype(np.uint64)


def run(model, engine="compiled", **feed):
    return [torch.tensor(y) for y in nputwin.InferenceSession(model, engine=engine).run(None, feed)]


@pytest.mark.parametrize(
    ("mode", "rounded", "dst_type", "bits"),
    [("Round", torch.round, "INT8", 8), ("Floor", torch.floor, "INT4  ", 4), ("Ceil", torch.ceil, "INT16", 16),
     ("Trunc", torch.trunc, "INT8", 8)],
)  # fmt: skip
def test_ascend_quant_rounds_and_saturates(mode, rounded, dst_type, bits, engine):
    x, twice = torch.cat([torch.arange(-40, 40) / 16, torch.tensor([-1e6, 1e6])]), mode == "Trunc"
    options = {"scale": 2.0, "offset": -3.0, "round_mode": mode, "dst_type": dst_type, "sqrt_mode": twice}
    (y,) = run_node("AscendQuant", {"x": x.numpy()}, engine, opset=11, quant_bit=8, **options)
    assert y.dtype.name == f"int{bits}"
    assert (
        y.astype(int).tolist()
        == rounded(x * (4 if twice else 2) - 3).clamp(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1).tolist()
    )


@pytest.mark.parametrize(("dtype", "twice"), [(torch.float32, False), (torch.float16, True)], ids=str)
def test_the_ways_back_scale_once_or_twice(dtype, twice, engine):
    options, codes = {"dtype": int(dtype == torch.float16), "sqrt_mode": twice}, randint(-128, 128, 3, 5)
    (y,) = run_node("AscendAntiQuant", {"x": codes.numpy()}, engine, scale=0.375, offset=7.0, **options)
    assert_near(torch.tensor(y), (codes.double() - 7) * 0.375 ** (1 + twice), dtype)
    scale = randn(5, dtype=dtype)
    inputs = {"x": codes.int().numpy(), "scale": scale.numpy() if twice else packed(scale) | np.uint64(1 << 46)}
    (y,) = run_node("AscendDequant", inputs, engine, relu_flag=twice, **options)
    exact = codes.double() * scale.double() ** (1 + twice)
    assert_near(torch.tensor(y), exact.relu() if twice else exact, dtype)


def codes_less_offset(x, scale, offset):
    return ((x * scale + offset).round().clamp(-128, 127) - offset).double()


def test_a_small_network_subtracts_each_offset_and_pads_with_real_zeros(engine):
    # Every extent is 4, so that a scale along the wrong axis would pass every check of shapes.
    w1, w2, w3 = randint(-128, 128, 4, 2, 3, 3), randint(-128, 128, 4, 64), randint(-128, 128, 4, 4)
    b1, b2, b3 = randint(-999, 999, 3, 4, dtype=torch.int32)
    s1, s2, s3 = randint(1, 64, 3, 4).float() / 2**18
    weights = {"w1": w1, "w2": w2, "w3": w3, "b1": b1, "b2": b2, "b3": b3}
    model = parse(
        """(float[n, 4, 7, 7] x) => (float[n, 4] y) {
            q1 = AscendQuant <scale = 32.0, offset = -20.0> (x)
            c1 = Conv <pads = [1, 1, 1, 1], strides = [2, 2], group = 2, kernel_shape = [3, 3]> (q1, w1, b1)
            d1 = AscendDequant <relu_flag = 1> (c1, s1)
            q2 = AscendQuant <scale = 16.0, offset = -128.0> (d1)
            flat = Flatten (q2)
            c2 = Gemm <transB = 1, alpha = 1.0, beta = 1.0> (flat, w2, b2)
            d2 = AscendDequant (c2, s2)
            q3 = AscendQuant <scale = 16.0, offset = 5.0> (d2)
            c3 = MatMul (q3, w3)
            a3 = Add (b3, c3)
            y = AscendDequant (a3, s3)
        }""",
        opset=11, s1=packed(s1), s2=packed(s2), s3=packed(s3), **weights,
    )  # fmt: skip
    x = randn(4, 4, 7, 7)
    y = F.conv2d(codes_less_offset(x, 32, -20), w1.double(), b1.double(), 2, 1, groups=2) * s1[:, None, None]
    y = F.linear(codes_less_offset(y.relu().float(), 16, -128).flatten(1), w2.double(), b2.double()) * s2
    y = (codes_less_offset(y.float(), 16, 5) @ w3.double() + b3) * s3
    assert torch.equal(run(model, engine, x=x)[0], y.float())


def test_a_product_of_two_activations_subtracts_both_offsets(engine):
    model = parse(
        """(float[3, 3, 3] a, float[3, 3, 3] b) => (float[3, 3, 3] y) {
            qa = AscendQuant <scale = 32.0, offset = -20.0> (a)
            qb = AscendQuant <scale = 8.0, offset = 90.0> (b)
            turned = Transpose <perm = [0, 2, 1]> (qb)
            sums = MatMul (qa, turned)
            y = AscendDequant (sums, scale)
        }""",
        scale=packed([1, 2, 4]),
    )
    a, b = randn(2, 3, 3, 3)
    expected = codes_less_offset(a, 32, -20) @ codes_less_offset(b, 8, 90).mT * torch.tensor([1, 2, 4])
    assert torch.equal(run(model, engine, a=a, b=b)[0], expected.float())


@pytest.mark.parametrize(
    ("quant", "layer", "scale", "fragment"),
    [
        ("offset = 0.5", "MatMul", 1, "whole number"),
        ('offset = 0.0, dst_type = "INT16"', "MatMul", 1, "x must be int8 or int4"),
        ('offset = 0.0, round_mode = "Hybrid"', "MatMul", 1, "'Hybrid'"),
        ("offset = 0.0", "Gemm <alpha = 2.0>", 1, "alpha must be 1.0"),
        ("offset = 0.0", "MatMul", 1 << 32, "no bit set above"),
    ],
)
def test_what_upstream_does_not_define_is_refused(quant, layer, scale, fragment):
    nodes = f"q = AscendQuant <scale = 1.0, {quant}> (x)  sums = {layer} (q, w)  y = AscendDequant (sums, s)"
    model = parse(f"(float[2, 2] x) => (float[2, 2] y) {{ {nodes} }}", w=np.ones((2, 2), np.int8), s=np.uint64([scale]))
    with refusal(nputwin.Error, fragment):
        run(model, x=randn(2, 2))


def test_integer_attributes_and_a_scalar_bias_are_read_as_msmodelslim_means_them(engine):
    nodes = "q = AscendQuant <scale = 4, offset = -10> (x)  sums = Conv (q, w, b)  y = AscendDequant (sums, s)"
    w, x = randint(-128, 128, 1, 2, 1, 1), randn(1, 2, 3, 3) * 20
    model = parse(f"(float[1, 2, 3, 3] x) => (y) {{ {nodes} }}", w=w, b=np.int32(7), s=packed([0.5]))
    expected = (F.conv2d(codes_less_offset(x, 4, -10), w.double()) + 7) / 2
    assert torch.equal(run(model, engine, x=x)[0], expected.float())


def test_a_channel_axis_is_never_guessed():
    with refusal(nputwin.Error, "channel axis is unknown"):
        run_node("AscendDequant", {"x": np.ones((2, 2, 2), np.int32), "scale": packed([1, 2])})


def deploy(model, feed):
    """Quantise every Conv and Gemm as AMCT does: asymmetric inputs, and symmetric weights for each channel."""
    layers = [node for node in model.graph.node if node.op_type in ("Conv", "Gemm")]
    probe, read = onnx.ModelProto.FromString(model.SerializeToString()), sorted({node.input[0] for node in layers})
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, read))
    seen = dict(zip(read, catalogue.onnx_runtime(probe.SerializeToString(), 1).run(read, feed), strict=True))
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes, constants = [node for node in model.graph.node if node not in layers], {}
    for layer in layers:
        (x, w, bias), (y,) = layer.input, layer.output
        low, weights = min(seen[x].min(), 0), stored[w]
        step, steps = (seen[x].max() - low) / 255, abs(weights).reshape(len(weights), -1).max(1).clip(1e-4) / 127
        constants[f"{y}.w"] = np.rint(weights.T / steps).T.astype(np.int8)
        constants[f"{y}.b"] = np.rint(stored[bias] / (step * steps).astype(float)).astype(np.int32)
        constants[f"{y}.s"] = packed(step * steps)
        integer = helper.make_node(layer.op_type, [f"{y}.q", f"{y}.w", f"{y}.b"], [f"{y}.sums"])
        integer.attribute.extend(layer.attribute)
        quant = helper.make_node(
            "AscendQuant", [x], [f"{y}.q"], scale=float(1 / step), offset=-128.0 - round(low / step)
        )
        nodes += [quant, integer, helper.make_node("AscendDequant", [f"{y}.sums", f"{y}.s"], [y])]
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "deployed", model.graph.input, model.graph.output, tensors)
    return helper.make_model(graph, opset_imports=model.opset_import)


def test_resnet18_in_huaweis_form_keeps_its_class():
    path, feed = catalogue.load("resnet18")
    (expected,) = catalogue.onnx_runtime(path, 1).run(None, feed)
    (logits,) = run(deploy(onnx.load(path), catalogue.image_feed(4, seed=1)), **feed)
    assert logits.argmax() == expected.argmax()
    assert np.corrcoef(logits[0], expected[0])[0, 1] > 0.99
