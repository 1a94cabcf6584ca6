"""ONNX's own backend test runner, over its node tests and simple models."""

import re
import warnings

import numpy as np
import onnx.backend.test
import pytest
from onnx import helper

import nputwin
from nputwin import onnx_backend
from nputwin.dialects.registry import find
from nputwin.graph.source import SourceNode
from tests.support import parse, refusal

OUT_OF_SCOPE = {
    r"ai_onnx_ml_": "the domain ai.onnx.ml",
    r"adagrad|adam|momentum|gradient_of|training_dropout(_default)?(_mask)?$": "training",
}
EXCLUDED = {
    r"logsoftmax_small_log_probability_.*_expanded(_ver18)?$": (
        "the graph rounds its sum to 1, as a device would, and the expected values keep the digits that this loses"
    ),
    r"bernoulli": "the expected values are one draw of another generator",
    r"loop16_seq_none": "the runner cannot compare a sequence that holds a scalar; test_containers.py runs the case",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the expected values count ceil_mode's overhang as padding, unlike ONNX Runtime and PyTorch"
    ),
    r"attention_4d_causal_fp16_expanded": (
        "the expected values round to float16 inside Softmax, and we round once; 2 of 192 differ by over the tolerance"
    ),
}

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    _suites = onnx.backend.test.BackendTest(onnx_backend, __name__).test_cases
CASES = {
    name.removesuffix("_cpu"): case
    for kind in ("Node", "Simple")
    for name, case in vars(_suites[f"OnnxBackend{kind}ModelTest"]).items()
    if name.endswith("_cpu")
}


def matching(patterns):
    return [name for name in CASES if any(re.search(pattern, name) for pattern in patterns)]


@pytest.mark.parametrize("name", sorted(CASES.keys() - matching(OUT_OF_SCOPE | EXCLUDED)))
def test_outputs_match_the_standards(name, engine):
    CASES[name](None, engine=engine)


@pytest.mark.parametrize("name", [name for name in matching(EXCLUDED) if "bernoulli" not in name])
def test_no_case_is_excluded_that_would_pass(name):
    with pytest.raises((AssertionError, TypeError)):
        CASES[name](None, engine="reference")


def test_every_operator_is_defined_at_every_opset_from_7():
    missing = [
        (schema.name, schema.since_version)
        for schema in onnx.defs.get_all_schemas_with_history()
        if not schema.domain and not schema.deprecated
        if not find(SourceNode("", schema.name, (), (), version=max(schema.since_version, 7)))
    ]
    assert not missing


@pytest.mark.parametrize("name", matching(OUT_OF_SCOPE))
def test_what_is_out_of_scope_is_refused_as_such(name):
    with refusal(nputwin.Unsupported, "out of scope"):
        CASES[name](None)


def test_inputs_come_by_position_or_name_and_outputs_are_read_either_way():
    prepared = onnx_backend.prepare(parse("(float[2] a, float[2] b) => (y) { y = Sub(a, b) }"))
    a, b = np.float32([5, 7]), np.float32([1, 2])
    assert prepared.run([a, b])[0].tolist() == prepared.run({"b": b, "a": a})["y"].tolist() == [4, 5]
    with refusal(nputwin.InvalidInput, "3 inputs", "['a', 'b']"):
        prepared.run([a, b, b])
    with refusal(nputwin.Unsupported, "'CUDA'"):
        onnx_backend.prepare(parse("(float[2] a) => (y) { y = Neg(a) }"), "CUDA")


def test_a_single_node_runs_at_the_opset_given():
    x = np.float32([[1, 2]])
    assert onnx_backend.run_node(helper.make_node("Mul", ["x", "x"], ["y"]), [x, x])[0].tolist() == [[1, 4]]
    squeeze = helper.make_node("Squeeze", ["x"], ["y"], axes=[0])
    assert onnx_backend.run_node(squeeze, [x], opset_version=11).y.tolist() == [1, 2]
