"""Healthy runtimes are not accused, and nothing passes without evidence."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import nputwin
from tests.compare.device_files import atc_operator, atc_output, write_atc_graph, write_kernel
from tests.support import one_node, parse


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def given(feed):
    np.savez("inputs.npz", **feed)
    return "-i", "inputs.npz"


NORM = {"s": abs(normal(8)) + 0.5, "b": normal(8) / 30, "m": 2 + normal(8) / 10, "v": abs(normal(8)) + 0.3}
HEALTHY = {
    "norm": one_node("BatchNormalization", {"x": normal(1, 8, 40, 40) + 2, **NORM}, constants=NORM),
    "average": one_node("AveragePool", {"x": normal(1, 16, 48, 48)}, kernel_shape=[3, 3]),
    "resize": one_node(
        "Resize",
        {"x": normal(1, 2, 37, 41), "roi": np.float32([]), "s": np.float32([1, 1, 2.7, 3.1])},
        constants=["roi", "s"],
        mode="linear",
        coordinate_transformation_mode="align_corners",
    ),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_onnx_runtimes_way_to_compute_an_operator_passes(compare, name):
    model, feed = HEALTHY[name]
    assert [x["verdict"] for x in compare(model, *given(feed), "--against", "onnxruntime")["rows"]] == ["ok"]


def test_winograd_passes_and_a_small_fault_in_it_does_not(compare):
    model = parse(
        "(float[1, 64, 40, 40] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }", w=normal(64, 64, 3, 3) / 24
    )
    (y,) = nputwin.InferenceSession(model).run(None, {"x": (x := normal(1, 64, 40, 40))})
    assert compare(model, x=x, y=y)["first_fault"] is None
    y[:, 21] += 0.002
    assert compare(model, x=x, y=y)["causes"] == ["one_channel", "bias"]


def test_a_wrong_zero_point_is_named(compare):
    model = parse("(float[40, 9] x) => (y) { y = QuantizeLinear(x, s, z) }", s=np.float32(0.05), z=np.int8(3))
    codes = np.rint((x := normal(40, 9)) / np.float32(0.05)).astype(np.int8)
    assert compare(model, x=x, y=codes)["causes"] == ["zero_point"]


def test_a_second_model_whose_output_is_an_accumulator_is_at_fault(compare):
    start = "(float[4, 6] x) => (y) { h = Relu(x) "
    weights = {"w": np.ones((6, 5), np.int8), "s": np.float32(0.1), "z": np.int8(0)}
    onnx.save(parse(start + "q = QuantizeLinear(h, s, z)  y = MatMulInteger(q, w) }", **weights), "int8.onnx")
    model = parse(start + "[fc] y = MatMul(h, w) }", w=np.ones((6, 5), np.float32))
    assert compare(model, *given({"x": normal(4, 6)}), "--against", "int8.onnx")["first_fault"] == "fc"


def test_an_overflow_in_a_branch_is_predicted(compare):
    model = parse("""(float[3] x, bool c) => (y) { [choice] y = If(c) <
        then_branch = a() => (float[3] r) { s = Mul(x, x)  r = Sqrt(s) },
        else_branch = b() => (float[3] q) { q = Abs(x) }> }""")
    for condition, fault in ((True, "choice"), (False, None)):
        feed = {"x": np.float32([1, 300, 2]), "c": np.array(condition)}
        assert compare(model, *given(feed), "--as", "float16")["first_fault"] == fault


def test_a_mask_that_becomes_infinite_breaks_nothing(compare):
    text = "(float[5, 5] x) => (y) { m = Where(seen, zero, least)  s = Add(x, m)  y = Softmax(s) }"
    model = parse(text, seen=np.tri(5, dtype=bool), zero=np.float32(0), least=np.finfo(np.float32).min)
    assert compare(model, *given({"x": normal(5, 5)}), "--as", "float16")["first_fault"] is None


def test_a_folded_constant_that_bears_a_nodes_label_is_not_its_output(compare):
    model, x = parse("(float[4, 8] x) => (y) { [gain] y = Mul(x, w) }", w=np.float32(4)), normal(4, 8).astype("f2")
    labelled = atc_output(x.shape, origin=("gain", 0))
    operators = [
        atc_operator("x", "Data", [atc_output(x.shape)]),
        atc_operator("folded", "Const", [labelled], sources=[]),
        atc_operator("gain", "Mul", [labelled], ["x:0", "folded:0"]),
    ]
    (folder := Path("dump")).mkdir()
    write_kernel(folder, "Mul", "gain", 1, [(x * 4, "ND")], [(x, "ND"), (np.full_like(x, 4), "ND")])
    result = compare(model, "--against", "dump", "--atc-graph", str(write_atc_graph(Path("graph.json"), operators)))
    assert result["by_tensor"]["y"]["verdict"] == "ok"


def test_as_settles_a_raw_file_whose_type_and_batch_are_open(compare):
    (folder := Path("dump")).mkdir()
    (x := normal(4, 8).astype("f2")).tofile(folder / "x.bin")
    abs(x).tofile(folder / "y.bin")
    result = compare(parse("(float[n, 8] x) => (y) { y = Abs(x) }"), "--against", "dump", "--as", "float16")
    assert (result["by_tensor"]["y"]["shape"], result["first_fault"]) == ([4, 8], None)


def test_a_sum_of_equal_terms_may_drift(compare):
    x, w = np.full((1, 2000), 0.1, np.float32), np.tile(np.linspace(1, 2, 64, dtype=np.float32), (2000, 1))
    y = np.cumsum(x.T * w, axis=0)[-1:]
    assert compare(parse("(float[1, 2000] x) => (y) { y = MatMul(x, w) }", w=w), x=x, y=y)["first_fault"] is None


def test_a_long_span_that_amplifies_rounding_is_inconclusive_and_hides_no_large_fault(compare):
    """Each layer's mean adds up the errors that all rows share, since the rows are the same."""
    layers = (f"m{n} = MatMul(even, x{n}) d{n} = Mul(m{n}, gain) x{n + 1} = Sin(d{n})" for n in range(12))
    even, x = np.full((1024, 1024), 1 / 1024, np.float32), np.tile(np.linspace(0.1, 1, 8, dtype=np.float32), (1024, 1))
    model = parse(f"(float[1024, 8] x0) => (x12) {{ {' '.join(layers)} }}", even=even, gain=np.float32(2.9))
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x0": x})
    assert compare(model, x0=x, x12=y)["by_tensor"]["x12"]["verdict"] == "inconclusive"
    assert compare(model, x0=x, x12=y + 1)["first_fault"] == "x12"


def test_partial_sums_may_be_far_larger_than_the_result(compare):
    half = np.random.default_rng(0).uniform(1, 2, (64, 1500)).astype(np.float32)
    x, w = np.concatenate([half, half[:, ::-1]], 1), np.repeat(np.float32([[1], [-1]]), 1500, 0)
    y, model = np.cumsum(x * w.T, axis=1)[:, -1:], parse("(float[64, 3000] x) => (y) { y = MatMul(x, w) }", w=w)
    assert compare(model, x=x, y=y)["first_fault"] is None
    assert compare(model, x=x, y=y + 0.2)["first_fault"] == "y"
