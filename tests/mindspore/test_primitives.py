"""Each primitive against what MindSpore Lite 2.0.0 gave for it, and files that are refused."""

import copy

import numpy as np
import pytest

import nputwin
from nputwin.dialects.mindspore.schema import PRIMITIVES
from tests.mindspore.cases import CASES, RECORDED
from tests.mindspore.writer import serialise
from tests.support import refusal

EXPECTED = dict(np.load(RECORDED))
LITE_IS_WRONG = {
    "Activation-16": "its int8 sigmoid wraps at the top",
    "Conv2DFusion-1": "it misplaces uneven padding",
    "Cos-1": "its cosine has three digits",
    "DivFusion-1": "it drops the activation when it broadcasts",
    "SubFusion-1": "it drops the activation when it broadcasts",
    "ExpFusion-2": "it ignores the base",
    "LogicalAnd-2": "it gives -1 for true",
    "Mod-2": "its remainder of integers has the divisor's sign, and that of floats the dividend's",
    "Rank-1": "it gives a float",
    "StridedSlice-2": "it ignores an ellipsis beside a new axis",
    "StridedSlice-3": "it drops a negative step",
}
"""Where version 2.0.0 departs from its own primitives' definitions, which we follow."""


@pytest.mark.parametrize("name", sorted({key.partition(".")[0] for key in EXPECTED} - LITE_IS_WRONG.keys()))
@pytest.mark.parametrize("engine", ["reference", "compiled"])
def test_a_primitive_agrees_with_mindspore_lite(name, engine):
    """Its quantised kernels round in their own ways, so codes may be one step apart."""
    root, feed = CASES[name]
    session = nputwin.InferenceSession(serialise(root), engine=engine)
    for output, found in zip(session.get_outputs(), session.run(None, feed), strict=True):
        expected = EXPECTED[f"{name}.{output.name}"]
        slack = 2e-4 if expected.dtype.kind == "f" else int(expected.dtype.itemsize == 1 and expected.dtype != bool)
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(found.astype(float), expected, rtol=2e-4, atol=slack)


def test_an_encrypted_file_is_refused_as_such(tmp_path):
    (path := tmp_path / "m.ms").write_bytes(b"\xd8\x5e\x3a\x7f" + bytes(60))
    with refusal(nputwin.Unsupported, "m.ms", "encrypted with AES-GCM"):
        nputwin.InferenceSession(path)


def test_a_training_graph_is_refused_as_such():
    root = copy.deepcopy(CASES["AddFusion-1"][0])
    root["nodes"][0]["primitive"] = {"value_type": PRIMITIVES.index("AddGrad")}
    with refusal(nputwin.Unsupported, "training graph", "AddGrad"):
        nputwin.InferenceSession(serialise(root))
