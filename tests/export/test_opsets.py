"""`lower --opset`: ONNX's own node tests keep their results at an older opset, or are refused."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.loader import load_model_tests

import nputwin
from nputwin.export import lower_model
from tests.support import parse, refusal

CHANGED = (
    "averagepool_2d_dil", "dequantizelinear", "gelu", "greater_equal", "gridsample", "group_normalization",
    "hardmax", "hardswish", "layer_normalization_3d", "logsoftmax_axis", "max_int", "pow_types", "quantizelinear",
    "reduce_l2", "reduce_max", "reduce_sum", "reshape", "resize_upsample_s", "roialign", "scatter_elements", "shape",
    "softmax", "split", "squeeze", "tril", "unsqueeze", "wrap_pad",
)  # fmt: skip
"""Operators that came, or changed their form or meaning, after opset 11."""


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def with_small_integers_stored(case):
    """Exporters write axes and shapes as constants, and older opsets take many only so."""
    model, (inputs, outputs), feed = onnx.ModelProto(), case.data_sets[0], {}
    model.CopyFrom(case.model)
    inputs, outputs = (
        [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in part]
        for part in (inputs, outputs)
    )
    for position, (declared, x) in enumerate(zip(list(model.graph.input), inputs, strict=True)):
        if position and (np.asarray(x).dtype == np.int64 or declared.name == "scales"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(x), declared.name))
            model.graph.input.remove(declared)
        else:
            feed[declared.name] = np.asarray(x)
    return model, feed, outputs


@pytest.mark.parametrize("opset", [11, 16])
@pytest.mark.parametrize("family", CHANGED)
def test_a_node_keeps_its_results(cases, family, opset):
    written = 0
    for case in cases:
        if case.name.startswith(f"test_{family}") and "expanded" not in case.name and "sequence" not in case.name:
            model, feed, expected = with_small_integers_stored(case)
            try:
                older = lower_model(model, opset)
            except nputwin.Unsupported:
                continue
            onnx.checker.check_model(older, full_check=True)
            assert [x.version for x in older.opset_import] == [opset]
            for found, wanted in zip(
                nputwin.InferenceSession(older, engine="reference").run(None, feed), expected, strict=True
            ):
                np.testing.assert_allclose(found, wanted, 1e-3, 2e-4, err_msg=case.name, strict=True)
            written += 1
    assert written


def test_a_branch_is_taken_down_too():
    text = """(float[n, 4] x, bool b) => (float[n, 4] y) { y = If(b) <
        then_branch = t () => (float[n, 4] a) { a = Gelu(x) },
        else_branch = e () => (float[n, 4] c) { c = Softmax<axis = 0>(x) }> }"""
    model, x = parse(text, opset=20), np.float32(np.arange(12).reshape(3, 4) / 5 - 1)
    sessions = [onnxruntime.InferenceSession(m.SerializeToString()) for m in (model, lower_model(model, 11))]
    for feed in ({"x": x, "b": np.array(b)} for b in (True, False)):
        np.testing.assert_allclose(*(session.run(None, feed)[0] for session in sessions), atol=1e-6)


def test_what_the_opset_cannot_hold_is_named():
    model = parse("(int32[4] x) => (int32[4] y) { [bits] y = BitwiseAnd(x, x) }")
    with refusal(nputwin.Unsupported, "'bits' (BitwiseAnd): it needs opset 18"):
        lower_model(model, 13)
    with refusal(nputwin.InvalidInput, "from 11 to"):
        lower_model(model, 10)
