"""Cases in ONNX's test-data layout."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import nputwin
from nputwin.compare.extract import save_case
from nputwin.compare.sources.dumps.dump import open_dump
from nputwin.dialects.readers import read_model
from nputwin.formats import dtypes
from tests.support import assert_same_bits, parse, refusal
from tests.tosa.writer import Block

X = np.float32([[1, -2, 3], [0.5, 0, -1]])
W = np.float32([[1, 2], [3, 4], [5, 6]])
TEXT = """(float[n, 3] x) => (y) { a = Abs(x)  ["../product"] "b/0" = Gemm<alpha = 2.0>(a, w)
    c = LeakyRelu<alpha = 0.25>("b/0")  y = Sub(c, shift) }"""
GRAPH = read_model(parse(TEXT, w=W, shift=np.float32(1)))


def tensors(folder, pattern):
    return {x.name: numpy_helper.to_array(x) for x in map(onnx.load_tensor, sorted(folder.glob(pattern)))}


def replay(folder, session=onnxruntime.InferenceSession):
    """Check that the case gives its own expected outputs, and return the model."""
    expected = tensors(folder, "test_data_set_0/output_*.pb")
    results = session(str(folder / "model.onnx")).run(None, tensors(folder, "test_data_set_0/input_*.pb"))
    for result, wanted in zip(results, expected.values(), strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-6, strict=True)
    return onnx.load(folder / "model.onnx")


def save_span(folder, nodes=GRAPH.nodes[1:3]):
    """With a device's float16 inputs and a float64 result, as a comparison has them."""
    inputs = {"x": X, "a": abs(X).astype(np.float16)}
    product = 2 * abs(X).astype(np.float64) @ W
    save_case(folder, GRAPH, nodes, inputs, {"b/0": product, "c": product}, {"c": np.float16(product + 1)})
    return product


def test_onnx_runtime_runs_a_span_with_only_its_own_nodes_and_weights(tmp_path):
    product = save_span(tmp_path)
    model = replay(tmp_path)
    onnx.checker.check_model(model, full_check=True)
    assert [node.name or node.op_type for node in model.graph.node] == ["../product", "LeakyRelu"]
    assert [[x.name for x in listed] for listed in (model.graph.input, model.graph.initializer)] == [["a"], ["w"]]
    assert_same_bits(tensors(tmp_path, "observed_1.pb")["c"], np.float16(product + 1))


def test_a_case_is_a_dump_of_its_own_model_with_the_observed_outputs(tmp_path):
    product = save_span(tmp_path)
    dump = open_dump(tmp_path, read_model(tmp_path / "model.onnx"))
    assert (dump.names, dump.unmatched) == (["a", "c"], [])
    assert_same_bits(dump.load("c", dtypes.float32, None), np.float16(product + 1))


def test_a_case_replaces_an_earlier_one_but_never_a_users_model(tmp_path):
    save_span(tmp_path)
    save_span(tmp_path, GRAPH.nodes[1:2])
    assert sorted(x.name for x in tmp_path.rglob("*.*")) == ["input_0.pb", "model.onnx", "output_0.pb"]
    onnx.save(parse(TEXT), tmp_path / "model.onnx")
    with refusal(nputwin.InvalidInput, "model.onnx", "another folder"):
        save_span(tmp_path)
    assert len(onnx.load(tmp_path / "model.onnx").graph.node) == 4


def test_a_missing_input_is_named_and_nothing_is_written(tmp_path):
    with refusal(nputwin.InvalidInput, "'c'"):
        save_case(tmp_path / "case", GRAPH, GRAPH.nodes[3:], {}, {"y": X}, {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("body", "opset", "expected"),
    [
        ("y = ReduceSum<axes: ints = [], keepdims = 0>(x)", 11, X.sum()),
        ("s = Shape(x) y = ConstantOfShape<value = float[1] {2.5}>(s)", 18, np.full((2, 3), 2.5, np.float32)),
        ('y = Einsum<equation = "ij->ji">(x)', 18, X.T),
        ('y = Clip(x, "", one)', 18, np.minimum(X, 1)),
        (
            "y = If<then_branch = t () => (p) <float two = {2}> { q = Add(x, one) p = Mul(q, two) },"
            " else_branch = e () => (r) { r = Neg(x) }>(yes)",
            18,
            (X + 1) * 2,
        ),
    ],
)
def test_every_kind_of_attribute_and_the_opset_are_kept(body, opset, expected, tmp_path):
    graph = read_model(parse(f"(float[n, 3] x) => (y) {{ {body} }}", opset, one=np.float32(1), yes=np.bool_(True)))
    save_case(tmp_path, graph, graph.nodes, {"x": X}, {"y": np.asarray(expected)}, {})
    assert replay(tmp_path).opset_import[0].version == opset


def test_a_vendors_operator_stays_as_the_vendor_knows_it_even_after_an_unknown_one(tmp_path):
    text = "(float[n, 3] x) => (y) { a = test.Unknown(x) y = npu.NPURmsNorm<epsilon = 0.5>(a, gamma) }"
    graph = read_model(parse(text, gamma=np.float32([1, 2, 3])))
    expected = X / np.sqrt((X * X).mean(-1, keepdims=True) + 0.5) * np.float32([1, 2, 3])
    save_case(tmp_path, graph, graph.nodes[1:], {"a": X}, {"y": expected}, {})
    (node,) = replay(tmp_path, nputwin.InferenceSession).graph.node
    assert (node.domain, node.op_type) == ("npu", "NPURmsNorm")


def test_a_tosa_node_is_written_in_standard_onnx(tmp_path):
    block = Block()
    first = block.op("ABS", [block.input(X)], "FP32", X.shape)
    second = block.op("ADD", [first, X], "FP32", X.shape)
    graph = read_model(block.returning(second).serialise())
    save_case(tmp_path, graph, graph.nodes[1:], {first: abs(X)}, {second: abs(X) + X}, {})
    assert [x.name for x in replay(tmp_path).graph.input] == [first]
