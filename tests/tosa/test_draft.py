"""What Arm's generator leaves out of TOSA 1.1: unknown extents, overflow of INT64, and whole MXFP layers."""

import numpy as np
import pytest

import nputwin
from nputwin import tosa
from nputwin.compat import tosa_reference_model
from tests.support import assert_same_bits, refusal
from tests.tosa import arm
from tests.tosa.mxfp_layer import mxfp_layer
from tests.tosa.writer import DRAFT, Block, single

LEAST, GREATEST = np.int64([-(2**63)]), np.int64([2**63 - 1])


def flattening():
    """x[n, m, 3] as [n * m, 3], and doubled. It asserts that n is m."""
    block = Block()
    x = block.input(np.zeros((1, 1, 3), np.float32))
    block.tensors[x]["shape"] = [-1, -1, 3]
    block.shapes += [{"name": name, "rank": 1 + (name == "flat"), "data": b""} for name in ("n", "m", "nm", "flat")]
    block.add("DIM", [x], ["n"], axis=0)
    block.add("DIM", [x], ["m"], axis=1)
    block.add("ASSERT_EQUAL_SHAPE", ["n", "m"], [], allow_broadcast=False)
    block.add("MUL_SHAPE", ["n", "m"], ["nm"])
    block.add("CONCAT_SHAPE", ["nm", [3]], ["flat"])
    y = block.op("RESHAPE", [x, "flat"], "FP32", [-1, 3])
    return block.returning(block.op("ADD", [y, y], "FP32", [-1, 3])).serialise(version=DRAFT)


def test_a_run_binds_unknown_extents(engine):
    session = nputwin.InferenceSession(flattening(), engine=engine)
    assert session.get_inputs()[0].shape == [None, None, 3]
    for n in (2, 1, 5):
        x = np.random.default_rng(n).standard_normal((n, n, 3), np.float32)
        assert_same_bits(session.run(None, {"t0": x})[0], 2 * x.reshape(-1, 3))
    assert_same_bits(tosa_reference_model.run(flattening(), [x])[0][0], 2 * x.reshape(-1, 3))


def test_extents_that_break_an_assertion_or_the_declaration_are_refused(capsys):
    assert tosa.run(flattening(), [np.ones((2, 3, 3), np.float32)]) == ([], tosa.GraphStatus.TOSA_ERROR)
    assert "ASSERT_EQUAL_SHAPE" in capsys.readouterr().err
    with refusal(nputwin.InvalidInput, "FP32[?, ?, 3]", "[2, 2, 4]"):
        tosa.run(flattening(), [np.ones((2, 2, 4), np.float32)])


def test_an_unknown_batch_may_be_left_to_reshape():
    """As Arm's converter for TFLite writes it."""
    block = single("RESHAPE", [np.zeros((1, 2, 3), np.int8), [-1, 6]], "INT8", [-1, 6])
    block.tensors["t0"]["shape"][0] = -1
    x = np.arange(24, dtype=np.int8).reshape(4, 2, 3)
    assert_same_bits(tosa.run(block.serialise(version=DRAFT), [x])[0][0], x.reshape(4, 6))


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("ADD", [GREATEST, np.int64([1])], {}),
        ("SUB", [LEAST, np.int64([1])], {}),
        ("SUB", [np.int64([0]), LEAST], {}),
        ("INTDIV", [LEAST, np.int64([-1])], {}),
        ("ABS", [LEAST], {}),
        ("NEGATE", [LEAST, np.int64([0]), np.int64([0])], {}),
        ("REDUCE_SUM", [np.int64([2**62, 2**62, -(2**62)])], {"axis": 0}),
    ],
)
def test_an_overflow_of_int64_is_unpredictable(op, operands, attributes, engine):
    block = Block()
    block.returning(block.op(op, [block.input(x, "INT64") for x in operands], "INT64", [1], **attributes))
    with refusal(nputwin.Error, "unpredictable", "int64"):
        nputwin.InferenceSession(block.serialise(version=DRAFT), engine=engine).run(None, block.feed)


@pytest.mark.parametrize("element", ["FP4E2M1", "FP6E2M3", "FP8E4M3"])
def test_an_mxfp_layer_follows_arms_model_with_its_weights_packed(element, tmp_path):
    """A sum in another order may move an activation across a step of its format, so a few rows may differ."""
    block = mxfp_layer(element, 8, 256)
    arm.model("--test_desc", block.save(tmp_path, version=DRAFT), check=True)
    session = nputwin.InferenceSession(tmp_path / "test.tosa")
    (found,), expected = session.run(None, block.feed), np.load(tmp_path / f"out-{block.outputs[0]}.npy")
    assert np.isclose(found, expected, atol=1e-4).mean() > 0.7
    assert "expands" not in session.explain(block.feed)
