"""Running lowered models on ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime

import nputwin
from nputwin.dialects import custom
from nputwin.dialects.operator import Dialect, Operator
from nputwin.export import lower_model
from tests.support import one_node

_numbers = itertools.count()


def on_onnx_runtime(model):
    """Lower the model, check it, and return a function from a feed to ONNX Runtime's outputs."""
    plain = lower_model(model)
    assert {entry.domain for entry in plain.opset_import} == {""}
    onnx.checker.check_model(plain, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(plain.SerializeToString(), options)
    return lambda feed: session.run(None, feed)


def core_model(function, *arrays, opset=18, outputs=1, **options):
    """A model whose one node is lowered by `function`, with every extent dynamic."""
    name, dialect = f"Op{next(_numbers)}", custom.DIALECTS.setdefault("lowered", Dialect("custom", ("lowered",)))
    dialect.operators[name] = [Operator(dialect, name, lambda *inputs: function(*inputs))]
    return one_node(name, feed_of(arrays), outputs, "lowered", opset, **options)[0]


def feed_of(arrays):
    return {f"x{number}": np.asarray(x, order="C") for number, x in enumerate(arrays)}


def assert_alike(actual, expected, tolerance=0.0):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if tolerance and expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_lowers(function, *runs, tolerance=0.0, **options):
    """The model is written once, and must give the reference engine's outputs for each run's arrays."""
    model = core_model(function, *runs[0], **options)
    theirs, ours = on_onnx_runtime(model), nputwin.InferenceSession(model, engine="reference")
    for feed in map(feed_of, runs):
        for actual, expected in zip(theirs(feed), ours.run(None, feed), strict=True):
            assert_alike(actual, expected, tolerance)


def numbers(*shape, dtype=np.float32):
    return (np.random.default_rng(shape).standard_normal(shape) * 8).astype(np.float32).astype(dtype)
