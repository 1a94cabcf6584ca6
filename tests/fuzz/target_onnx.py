"""The standard's own test cases, which have every ONNX operator."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from tests.fuzz.onnx_models import case, example

__all__ = ["SHARE", "case", "seeds"]

SHARE = 4


def _fed(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def seeds():
    with warnings.catch_warnings(action="ignore"):
        tests = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
    examples = [
        example(
            test.model,
            {x.name: _fed(value) for x, value in zip(test.model.graph.input, test.data_sets[0][0], strict=False)},
        )
        for test in tests
        if len(test.model.graph.node) <= 12  # the longer ones are functions written out
    ]
    return list(filter(None, examples))
