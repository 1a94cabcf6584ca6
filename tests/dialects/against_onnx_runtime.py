"""One node on one of our engines and on ONNX Runtime."""

import numpy as np

import nputwin
from tests.models.catalogue import onnx_runtime
from tests.support import one_node


def noise(*shape, dtype=np.float32, seed=0):
    """Normal for a float, and the whole range for an integer. The shape is part of the seed."""
    random = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return random.standard_normal(shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def model_of(op_type, inputs, stored=(), **options):
    """`inputs` is a list, with None for an absent one. Those at the `stored` positions are constants.

    ONNX Runtime's products of int8 weights saturate unless the weights are stored.
    """
    named = {f"x{number}": None if x is None else np.asarray(x) for number, x in enumerate(inputs)}
    return one_node(op_type, named, constants=[f"x{number}" for number in stored], **options)


def both(op_type, inputs, engine, **options):
    """Our outputs and theirs."""
    model, feed = model_of(op_type, inputs, **options)
    expected = onnx_runtime(model.SerializeToString(), threads=1).run(None, feed)
    return nputwin.InferenceSession(model, engine=engine).run(None, feed), expected


def assert_agrees(op_type, inputs, engine, codes_off=0, **options):
    """Floats agree as sums of some hundred terms do. Integers are equal, unless a few may be `codes_off`."""
    for ours, theirs in zip(*both(op_type, inputs, engine, **options), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            tolerance = 2e-3 if theirs.dtype == np.float16 else 2e-5
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max(initial=0))
        else:
            np.testing.assert_allclose(ours.astype(np.int64), theirs, rtol=0, atol=codes_off)
            assert (ours != theirs).sum() <= 0.05 * theirs.size


def run(op_type, inputs, engine="compiled", **options):
    model, feed = model_of(op_type, inputs, **options)
    return nputwin.InferenceSession(model, engine=engine).run(None, feed)
