"""Whole models: dynamic extents, opsets, refusals and files."""

import json
import sys

import llama
import numpy as np
import onnx
import onnxruntime
import pytest

import nputwin
from nputwin.cli.app import main
from nputwin.export import files, lower_model, save_model
from nputwin.formats import dtypes
from nputwin.graph.dims import may_be_at_most, may_equal, symbol
from nputwin.graph.source import SourceGraph, SourceNode
from nputwin.graph.types import PartialType
from nputwin.lang import functions as fn
from nputwin.lang import static
from nputwin.lang.checks import require
from nputwin.lang.tensor import cast
from tests.export.support import assert_alike, assert_lowers, core_model, numbers, on_onnx_runtime
from tests.support import parse, refusal
from tests.tosa.test_files import X as TOSA_INPUT
from tests.tosa.test_files import increment

CONFIG = llama.Config(layers=2, heads=4, key_value_heads=2, head_size=8, longest=32)


@pytest.fixture(autouse=True)
def an_operator_that_needs_opset_18():
    nputwin.custom_op("test", "LowBits")(lambda x: x & 3)


def op_types(model):
    return [node.op_type for node in model.graph.node]


def assert_same_outputs(model, *feeds, tolerance=1e-6):
    theirs, ours = on_onnx_runtime(model), nputwin.InferenceSession(model, engine="reference")
    for feed in feeds:
        for actual, expected in zip(theirs(feed), ours.run(None, feed), strict=True):
            assert_alike(actual, expected, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 2e-2)])
def test_llama_at_several_shapes(dtype, tolerance):
    model = llama.build(CONFIG, llama.random_weights(CONFIG, 50, 24), dtype)
    feeds = []
    for batch, new, past in [(1, 5, 0), (3, 1, 7), (2, 4, 3), (1, 1, 0)]:
        feed = {f"past.{name}": numbers(batch, 2, past, 8, dtype=dtype) / 8 for name in llama.cache_names(CONFIG)}
        feeds.append(feed | {"input_ids": np.arange(batch * new).reshape(batch, new)})
    assert_same_outputs(model, *feeds, tolerance=tolerance)

    plain = lower_model(model)
    assert plain.opset_import[0].version == 18 and "If" not in op_types(plain)
    assert all(node in plain.graph.node for node in model.graph.node if not node.domain)
    assert (plain.graph.input, plain.graph.output) == (model.graph.input, model.graph.output)


def test_either_of_two_dynamic_extents_may_be_the_one_that_repeats():
    def mean_of_sum(x, y, z):
        total = x + y * z
        return fn.mean(total, 0), total.reshape(-1), fn.arange(total.shape[1])

    runs = [((3, 4), (3, 4), (4,)), ((1, 4), (3, 1), (1,)), ((3, 1), (1, 1), (4,)), ((1, 0), (2, 1), (1,))]
    assert_lowers(mean_of_sum, *([numbers(*shape) for shape in run] for run in runs), outputs=3, tolerance=1e-5)
    assert "If" not in op_types(lower_model(core_model(mean_of_sum, *(numbers(*x) for x in runs[0]), outputs=3)))


def test_a_lowering_that_branches_on_an_extent_gives_a_model_that_does():
    def branching(x, y):
        require(may_equal(x.shape[0], y.shape[0]), "x and y must have one length")
        if may_equal(x.shape[0], 2):
            return x * int(y.shape[0])
        return x - y if x.shape[0] > 5 or may_be_at_most(y.shape[0], 1) else x * y

    assert_lowers(branching, *([numbers(n), numbers(n) + 1] for n in (2, 1, 3, 6, 0)))


def test_a_shape_may_come_from_an_input():
    runs = [(numbers(12), np.int32(shape)) for shape in ([3, 4], [6, 2])]
    assert_lowers(lambda x, shape: x.reshape(*static.dims_of(shape)), *runs, shapes={"x1": [2]})


@pytest.mark.parametrize("opset", [11, 13, 17, 21])
def test_the_opset_stays_where_it_suffices(opset):
    model = parse("(float[n, 4] x, float[4] g) => (y) { a = npu.NPURmsNorm(x, g) y = Relu(a) }", opset)
    assert lower_model(model).opset_import[0].version == opset
    assert_same_outputs(model, {"x": numbers(3, 4), "g": numbers(4)})


def test_standard_nodes_keep_their_meaning_when_the_opset_is_raised():
    text = """(float[n, 3, 4] x, int32[n] i) => (y, z, j) {
        a = Softmax<axis = 1>(x)  b, c = Split<axis = 2>(a)  d = ReduceMean<axes = [1]>(b)
        y = Squeeze<axes = [1]>(d)  z = Unsqueeze<axes = [0]>(c)  j = test.LowBits(i) }"""
    model = parse(text, 11)
    assert lower_model(model).opset_import[0].version == 18
    assert_same_outputs(model, {"x": numbers(2, 3, 4), "i": np.int32([5, -2])})


def test_standard_nodes_stay_even_if_we_cannot_run_them_and_so_does_metadata():
    model = parse("(float[n, 2, 2] x) => (y) { d = Det(x) y = NPUFastGelu(d) }")
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    assert lower_model(model).metadata_props == model.metadata_props
    x = numbers(3, 2, 2) / 8
    determinants = np.linalg.det(x)
    assert_alike(on_onnx_runtime(model)({"x": x})[0], determinants / (1 + np.exp(-1.702 * determinants)), 1e-5)


def test_control_flow_and_sequences_stay_and_may_read_a_lowered_nodes_result():
    text = """(float[n] x, bool c) => (float[n] y, seq(float[n]) s) {
        a = npu.NPUFastGelu(x)
        b = If(c) <then_branch = t () => (float[n] p) { p = Neg(a) }, else_branch = e () => (float[n] q) { q = Abs(a) }>
        y = npu.NPUFastGelu(b)  s = SequenceConstruct(x) }"""
    theirs, ours = on_onnx_runtime(parse(text)), nputwin.InferenceSession(parse(text), engine="reference")
    for feed in ({"x": numbers(5), "c": np.array(c)} for c in (True, False)):
        assert_alike(theirs(feed)[0], ours.run(["y"], feed)[0], 1e-6)


@pytest.mark.parametrize("bits", ["Identity", "test.LowBits"])  # the second raises the opset
def test_nodes_inside_loops_and_branches_are_lowered(bits):
    text = """(float[n, 4] x, float[4] g, int64 count) => (float[n, 4] y) {
        y = Loop(count, "", x) <body = turn (int64 i, bool go, float[m, 4] a) => (bool again, float[m, 4] d) {
            again = Identity(go)  one = Constant<value = int64 {1}>()  j = BITS(i)  first = Less(j, one)
            b = npu.NPURmsNorm(a, g)
            d = If(first) <then_branch = t () => (float[m, 4] p) { p = npu.NPUFastGelu(b) },
                else_branch = e () => (float[m, 4] q) { r = ReduceMean<axes = [0]>(b)  q = Sub(b, r) }>
        }> }"""
    feeds = [{"x": numbers(n, 4), "g": numbers(4), "count": np.array(count)} for n, count in ((3, 3), (2, 1))]
    assert_same_outputs(parse(text.replace("BITS", bits), 13), *feeds, tolerance=1e-4)


def test_a_tosa_file(tmp_path):
    (tmp_path / "model.tosa").write_bytes(increment().serialise())
    plain = lower_model(tmp_path / "model.tosa")
    assert_alike(on_onnx_runtime(plain)({plain.graph.input[0].name: TOSA_INPUT})[0], TOSA_INPUT + 1)


def test_a_source_graph_of_another_dialect():
    vector = PartialType(dtypes.float32, (symbol("n"),))
    graph = SourceGraph(
        {"x": vector, "y": vector}, {"z": PartialType()}, [SourceNode("sip", "Sdot", ("x", "y"), ("z",))]
    )
    assert on_onnx_runtime(graph)({"x": np.float32([1, 2]), "y": np.float32([3, 4])}) == [11]


def test_every_node_that_onnx_cannot_hold_is_named():
    nputwin.custom_op("test", "InNumPy", infer=lambda x: (x.dtype, x.shape))(lambda x: np.sort(x))
    model = parse("(float[n] x) => (y) { [one] a = test.InNumPy(x) [two] y = test.InNumPy(a) }")
    with refusal(nputwin.Unsupported, "'one' (test::InNumPy)", "'two'", "Python function"):
        lower_model(model)
    with refusal(nputwin.Unsupported, "node 'n'", "no element type hifloat8"):
        lower_model(core_model(lambda x: cast(x, dtypes.hifloat8), numbers(2)))
    with refusal(nputwin.Unsupported, "node 'n'", "x0.shape[0] as a number"):
        lower_model(core_model(lambda x: x * int(x.shape[0]), numbers(2)))
    with refusal(nputwin.Unsupported, "node 'n'", "data of 'x0'"):
        lower_model(core_model(lambda x: x * static.scalar_of(x), numbers(1)))
    with refusal(nputwin.Unsupported, "NPUFastGelu", "rank of 'x'"):
        lower_model(parse("(float[] x) => (y) { y = NPUFastGelu(x) }"))
    with refusal(nputwin.Unsupported, "test::Unheard is not registered"):
        lower_model(parse("(float[n] x) => (y) { y = test.Unheard(x) }"))


def test_large_weights_go_to_a_second_file_and_come_back_from_it(tmp_path, monkeypatch):
    weights, x = numbers(40, 40), numbers(2, 40)
    model = parse("(float[n, 40] x) => (y) { a = MatMul(x, w) y = NPUFastGelu(a) }", w=weights)
    monkeypatch.setattr(files, "_MOST_WEIGHT_BYTES", 1000)
    written = save_model(lower_model(model), tmp_path / "plain.onnx")
    assert written == sorted(tmp_path.iterdir()) == [tmp_path / "plain.onnx", tmp_path / "plain.onnx.data"]
    assert written[0].stat().st_size < weights.nbytes
    expected = nputwin.InferenceSession(model, engine="reference").run(None, {"x": x})[0]
    assert_alike(onnxruntime.InferenceSession(written[0]).run(None, {"x": x})[0], expected, 1e-4)
    assert_alike(on_onnx_runtime(written[0])({"x": x})[0], expected, 1e-4)


def test_the_command_writes_a_whole_file_or_nothing(tmp_path, monkeypatch, capsys):
    def command(text, *arguments):
        onnx.save(parse(text), "m.onnx")
        monkeypatch.setattr(sys, "argv", ["nputwin", "lower", "m.onnx", *arguments])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    good = "(float[n] x) => (y) { y = npu.NPUFastGelu(x) }"
    status, out, _ = command(good, "-o", "plain.onnx", "--json")
    before = (tmp_path / "plain.onnx").read_bytes()
    assert (status, json.loads(out)) == (0, {"files": ["plain.onnx"], "opset": 18, "nodes": 4})
    for text, target, cause in [
        ("(float[n] x) => (y) { y = test.Unheard(x) }", "plain.onnx", "m.onnx: test::Unheard"),
        ("(float[] x) => (y) { y = Relu(x) }", "plain.onnx", "checker"),
        (good, "missing/plain.onnx", "missing/plain.onnx: the model cannot be written"),
        (good, ".", "cannot be written"),
    ]:
        status, _, error = command(text, "-o", target)
        assert status == 2 and cause in error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "plain.onnx"]
    assert (tmp_path / "plain.onnx").read_bytes() == before
