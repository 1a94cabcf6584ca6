"""Both engines against ONNX Runtime. Set NPUTWIN_TEST_SEEDS to try more graphs."""

import os

import ml_dtypes
import numpy as np
import onnx.printer
import pytest

import nputwin
from tests.dialects.onnx.random_graphs import RandomGraph


@pytest.mark.parametrize("seed", range(int(os.environ.get("NPUTWIN_TEST_SEEDS", "52"))))
def test_a_random_graph_gives_onnxruntimes_outputs(seed, engine):
    graph = RandomGraph(seed)
    print(onnx.printer.to_text(graph.model))
    results = nputwin.InferenceSession(graph.model, engine=engine).run(None, graph.feed)
    for actual, (name, expected, is_exact) in zip(results, graph.outputs, strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        if expected.dtype.kind in "iub":
            np.testing.assert_array_equal(actual, expected, name)
        else:  # an approximation is within a rounding of a narrow type, or some of float32, which may stand in
            tolerance = 0 if is_exact else max(float(ml_dtypes.finfo(expected.dtype).eps), 2**-20)
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), tolerance, tolerance, err_msg=name)
