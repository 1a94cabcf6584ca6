"""ONNX's own node tests, for every case whose operators are all defined."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

import nputwin
from nputwin.dialects.onnx import dialect

EXCLUDED = {
    r"training_dropout(_default)?(_mask)?$": "training is out of scope",
    r"logsoftmax_small_log_probability.*_expanded": "the expanded graph loses the digits that the expected values keep",
    r"attention_4d_causal_fp16_expanded": "the expected values sum float16 in float16, and we sum it in float32",
}


def is_covered(case):
    graph = case.model.graph
    are_tensors = all(x.type.HasField("tensor_type") for x in (*graph.input, *graph.output))
    are_defined = all(node.op_type in dialect.operators and not node.domain for node in graph.node)
    return are_tensors and are_defined and not any(re.search(pattern, case.name) for pattern in EXCLUDED)


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = list(filter(is_covered, collect_testcases(None)))


def as_array(item):
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_outputs_match_the_standards(case, engine):
    session = nputwin.InferenceSession(case.model, engine=engine)
    for inputs, outputs in case.data_sets:
        feed = {info.name: as_array(x) for info, x in zip(case.model.graph.input, inputs, strict=True)}
        for actual, expected in zip(session.run(None, feed), map(as_array, outputs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind in "biuO":
                np.testing.assert_array_equal(actual, expected)
            else:  # ONNX's runner allows bfloat16 two ulps
                rtol = max(case.rtol, 2**-6 if expected.dtype.name == "bfloat16" else 0)
                np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, case.atol)
