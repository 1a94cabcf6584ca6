"""`nputwin repair --against`, on what ONNX Runtime's quantiser writes, checked in ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import nputwin
from tests.models.conversions import Samples
from tests.repair.commands import repair_in
from tests.support import parse

CNN = """(float[1, 8, 8, 8] x) => (float[1, 16] y) {
    [first] a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)  [relu] b = Relu(a)
    [pool] c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
    [uneven] d = Conv(c, w2)  [even] e = Conv(d, w3)  [skip] f = Add(e, c)
    [flat] g = Flatten(f)  [last] y = MatMul(g, w4) }"""
MLP = """(float[4, 16] x) => (float[4, 16] y) {
    [first] a = MatMul(x, w1)  [relu] b = Relu(a)  [uneven] c = MatMul(b, w2)  [even] d = MatMul(c, w3)
    [last] y = MatMul(d, w4) }"""


def lay_out(folder, text, shapes):
    """One output channel of `uneven` is huge and unused, so one scale for its weights or its result loses the rest."""
    random = np.random.default_rng(0)
    weights = {name: (random.standard_normal(shape) / 4).astype(np.float32) for name, shape in shapes.items()}
    outputs, inputs = (0, 1) if text is CNN else (1, 0)
    np.moveaxis(weights["w2"], outputs, 0)[0] *= 60
    np.moveaxis(weights["w3"], inputs, 0)[0] = 0
    onnx.save(model := parse(text, **weights), folder / "m.onnx")
    shape = [x.dim_value for x in model.graph.input[0].type.tensor_type.shape.dim]
    feeds = [{"x": random.uniform(-1, 1, shape).astype(np.float32)} for _ in range(12)]
    (folder / "samples").mkdir()
    for number, feed in enumerate(feeds):
        np.savez(folder / f"samples/{number}.npz", **feed)
    return feeds


@pytest.fixture
def cnn(tmp_path):
    return lay_out(
        tmp_path, CNN, {"w1": (8, 8, 3, 3), "b1": 8, "w2": (8, 8, 1, 1), "w3": (8, 8, 1, 1), "w4": (128, 16)}
    )


@pytest.fixture
def mlp(tmp_path):
    return lay_out(tmp_path, MLP, dict.fromkeys(("w1", "w2", "w3", "w4"), (16, 16)))


def in_onnx_runtime(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def worst_error(folder, name, feeds, load=in_onnx_runtime):
    exact, other = in_onnx_runtime(folder / "m.onnx"), load(folder / name)
    pairs = ([x.run(None, feed)[0] for x in (other, exact)] for feed in feeds)
    return max(np.linalg.norm(found - expected) / np.linalg.norm(expected) for found, expected in pairs)


def repaired(folder, bound, *options):
    done = repair_in(folder, "--against", "int8.onnx", "--max-error", bound, "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def quantise(folder, feeds, form, name="int8.onnx", **options):
    options |= {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
    options |= {"weight_type": quantization.QuantType.QUInt8}  # signed ones saturate in its kernels without VNNI
    quantization.quantize_static(folder / "m.onnx", folder / name, Samples(feeds), **options)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_the_layers_around_a_lopsided_tensor_return_to_float(tmp_path, cnn, form):
    quantise(tmp_path, cnn, form)
    found = repaired(tmp_path, 0.04, "--html", "report.html")
    kept = [x["node"] for x in found["kept"]]
    assert sorted(kept) == ["even", "uneven"] and len(found["ranking"]) == 5
    assert worst_error(tmp_path, "fixed.onnx", cnn) <= 0.04 < worst_error(tmp_path, "int8.onnx", cnn)
    assert "from its activations" in next(x["reason"] for x in found["kept"] if x["node"] == "even")
    assert "meets the bound of 0.04" in (tmp_path / "report.html").read_text()

    quantise(tmp_path, cnn, form, "excluded.onnx", nodes_to_exclude=kept)
    errors = [worst_error(tmp_path, name, cnn) for name in ("fixed.onnx", "excluded.onnx")]
    assert errors[0] == pytest.approx(errors[1], 0.05)


def test_a_model_that_is_good_enough_stays_as_it_computes(tmp_path, cnn):
    quantise(tmp_path, cnn, "QDQ")
    assert repaired(tmp_path, 10)["kept"] == []
    first, second = (in_onnx_runtime(tmp_path / name).run(None, cnn[0])[0] for name in ("fixed.onnx", "int8.onnx"))
    np.testing.assert_array_equal(first, second)


def test_dynamic_quantisation_tells_weights_from_activations(tmp_path, mlp):
    quantization.quantize_dynamic(
        tmp_path / "m.onnx", tmp_path / "int8.onnx", weight_type=quantization.QuantType.QUInt8
    )
    causes = {x["node"]: x["reason"].partition("from its ")[2] for x in repaired(tmp_path, 0.04)["kept"]}
    assert causes == {"uneven": "weights", "even": "activations"}
    assert worst_error(tmp_path, "fixed.onnx", mlp) <= 0.04


def test_huaweis_form_is_paired_by_the_names_of_nodes(tmp_path, mlp):
    model, nodes = onnx.load(tmp_path / "m.onnx"), []
    weights = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    stored, x = {}, np.concatenate([feed["x"] for feed in mlp])
    for node in model.graph.node:
        source, target = (name if name in "xy" else f"other_{name}" for name in (node.input[0], node.output[0]))
        if node.op_type == "Relu":
            nodes.append(onnx.helper.make_node("Relu", [source], [target], node.name))
            x = np.maximum(x, 0)
            continue
        w, name = weights[node.input[1]], node.name
        scale, steps = 127 / abs(x).max(), abs(w).max(0) / 127
        stored[f"{name}.w"] = np.rint(w / steps).astype(np.int8)
        stored[f"{name}.s"] = (steps / scale).astype(np.float32).view(np.uint32).astype(np.uint64)
        nodes += [
            onnx.helper.make_node("AscendQuant", [source], [f"{name}.q"], scale=float(scale), offset=0.0),
            onnx.helper.make_node("MatMul", [f"{name}.q", f"{name}.w"], [f"{name}.sums"], name),
            onnx.helper.make_node("AscendDequant", [f"{name}.sums", f"{name}.s"], [target]),
        ]
        x = x @ w
    constants = [onnx.numpy_helper.from_array(array, name) for name, array in stored.items()]
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "int8", model.graph.input, model.graph.output, constants))
    onnx.save(model, tmp_path / "int8.onnx")
    ((name, reason),) = ((x["node"], x["reason"]) for x in repaired(tmp_path, 0.05)["kept"])
    assert name == "even" and reason.endswith("from its activations")
    assert sum(node.op_type == "AscendDequant" for node in onnx.load(tmp_path / "fixed.onnx").graph.node) == 3
    assert worst_error(tmp_path, "fixed.onnx", mlp, nputwin.InferenceSession) <= 0.05


def test_a_model_that_is_not_quantised_is_refused(tmp_path, mlp):
    done = repair_in(tmp_path, "--against", "m.onnx", "--max-error", 0.1)
    assert done.returncode == 2 and "no quantised layer" in done.stderr
