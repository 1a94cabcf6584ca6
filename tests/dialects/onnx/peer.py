"""Comparing whole sessions with ONNX Runtime's."""

import numpy as np
import onnxruntime

import nputwin


def peer_session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_equal_values(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_equal_values(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_as_onnxruntime(model, feeds, engine):
    """One session runs all the feeds. The arithmetic must be exact, so that results can be equal."""
    ours, theirs = nputwin.InferenceSession(model, engine=engine), peer_session(model)
    assert [x.type for x in ours.get_outputs()] == [x.type for x in theirs.get_outputs()]
    for feed in feeds:
        assert_equal_values(ours.run(None, feed), theirs.run(None, feed))
