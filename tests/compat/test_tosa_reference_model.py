"""The stand-in against Arm's own binding, which answers in the environment of tosa-tools."""

import contextlib
import inspect
import pickle
import weakref

import numpy as np
import pytest

from nputwin.compat import tosa_reference_model as stand_in
from tests.tosa import arm
from tests.tosa.writer import Block, single

BIG = np.array([2**31 - 1, 1], np.int32)
ONE = np.ones(1, np.int32)


def call_of(block, **options):
    return block.serialise(), list(block.feed.values()), options


def identity(element, array, shape=(2, 2)):
    block = Block()
    block.feed[name := block.tensor(element, shape)] = array
    return call_of(block.returning(block.op("IDENTITY", [name], element, shape)))


def constant(element, shape, data):
    block = Block()
    return call_of(block.returning(*block.add("CONST", [], [block.tensor(element, shape, data=data)])))


def convolution_with_a_zero_point_for_each_channel():
    x, weights = (np.random.default_rng(0).integers(-128, 128, (n, 2, 2, 3), np.int8) for n in (1, 12))
    operands = [x, weights, np.zeros(12, np.int32), np.array([5], np.int8), np.array([-3], np.int8)]
    window = {"pad": [0] * 4, "stride": [1, 1], "dilation": [1, 1], "acc_type": "INT32"}
    block = single("CONV2D", operands, "INT32", [1, 1, 1, 12], **window)
    block.tensors[block.operators[-1]["inputs"][-1]]["data"] = np.arange(-3, 9, dtype=np.int8).tobytes()
    return call_of(block)


def reshape_by_a_shape_that_stores_more_than_its_rank():
    block = single("RESHAPE", [BIG, [1, 2, 7]], "INT32", [1, 2])
    block.shapes[0]["rank"] = 2
    return call_of(block)


CALLS = {
    **{
        f"{element} as {dtype}": identity(element, np.array([0, 60, 3, 77], dtype))
        for element, dtypes in {
            "BOOL": "? u1",
            "INT8": "i1 u1 i4",
            "INT32": "i4 f4 i1 i8",
            "FP16": "f2",
            "BF16": "u2 f4",
            "FP8E4M3": "u1",
            "FP8E5M2": "u1",
            "FP32": "f4 f8",
        }.items()
        for dtype in dtypes.split()
    },
    "bytes": identity("INT16", np.arange(8, dtype=np.uint8)),
    "transposed": identity("INT16", np.arange(4, dtype=np.int16).reshape(2, 2).T),
    "scalar": identity("FP32", np.array(3, np.float32), ()),
    "not an array": identity("FP32", [3.0], [1]),
    "no inputs": (identity("INT32", BIG)[0], [], {}),
    "not a graph": (b"some other kind of file", [], {}),
    "unknown level": call_of(single("ABS", [BIG], "INT32", [2]), tosa_level="FOUR"),
    "unknown option": call_of(single("ABS", [BIG], "INT32", [2]), colour=True),
    "overflow": call_of(single("ADD", [BIG, BIG], "INT32", [2])),
    "overflow of a scalar": call_of(single("ADD", [np.array(2**31 - 1, np.int32)] * 2, "INT32", [])),
    "wrong type": call_of(single("ADD", [BIG.astype(np.int8)] * 2, "INT8", [2])),
    "wrong shape": call_of(single("ADD", [BIG, np.ones(3, np.int32)], "INT32", [2])),
    "wrong zero point": call_of(single("NEGATE", [BIG, ONE, ONE], "INT32", [2])),
    "short sum": call_of(single("REDUCE_SUM", [np.float32([[1, 2, 4], [8, 16, 32]])], "FP32", [1, 2], axis=0)),
    "long constant": constant("INT16", [3], bytes(range(40))),
    "long zero point": convolution_with_a_zero_point_for_each_channel(),
    "long shape": reshape_by_a_shape_that_stores_more_than_its_rank(),
    "long limits": call_of(
        single(
            "CLAMP",
            [np.arange(4, dtype=np.int8)],
            "INT8",
            [4],
            min_val=bytes([1, 0] * 8),
            max_val=bytes([2, 9] * 8),
            nan_mode="PROPAGATE",
        )
    ),
}


def outcome(module, graph, inputs, options):
    try:
        outputs, status = module.run(graph, inputs, **options)
    except Exception as error:
        return type(error).__name__
    is_valid = status == module.GraphStatus.TOSA_VALID
    return str(status), int(status), status == 0, [(x.dtype, x.shape, is_valid and x.tobytes()) for x in outputs]


@pytest.fixture(scope="module")
def arms_outcomes(tmp_path_factory):
    path = tmp_path_factory.mktemp("arm") / "calls"
    path.write_bytes(pickle.dumps(CALLS))
    script = f"""
import pathlib, pickle, sys, tosa_reference_model
{inspect.getsource(outcome)}
path = pathlib.Path(sys.argv[1])
calls = pickle.loads(path.read_bytes())
path.write_bytes(pickle.dumps({{name: outcome(tosa_reference_model, *call) for name, call in calls.items()}}))
"""
    arm.call(arm.ENVIRONMENT / "bin/python", "-c", script, path, check=True)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("name", CALLS)
def test_a_call_ends_as_in_arms_binding(name, arms_outcomes):
    with pytest.warns(match="only its first elements") if name == "short sum" else contextlib.nullcontext():
        assert outcome(stand_in, *CALLS[name]) == arms_outcomes[name]


def test_the_reason_for_a_refusal_or_a_status_is_given(tmp_path):
    with pytest.raises(ValueError, match=r"Invalid TOSA graph: .*tosa::ADD.*INT8"):
        stand_in.run(*CALLS["wrong type"][:2])
    with pytest.raises(ValueError, match=r"Invalid inputs: 't0' is INT32\[2, 2\].* 16 bytes.* int64\[4\]"):
        stand_in.run(*CALLS["INT32 as i8"][:2])
    stand_in.run(*CALLS["overflow"][:2], debug_filename=tmp_path / "log")
    assert "the sum must fit int32" in (tmp_path / "log").read_text("utf-8")


def test_a_constant_that_is_too_short_is_refused():
    with pytest.raises(ValueError, match="takes 16 bytes, but 8 are stored"):
        stand_in.run(*constant("INT32", [4], bytes(8))[:2])


@pytest.mark.parametrize("limit", [("_MAX_KEPT_GRAPHS", 2), ("_MAX_KEPT_BYTES", 25_000)])
def test_the_latest_graphs_are_kept_by_their_content(limit, monkeypatch):
    loaded, load = [], stand_in.Evaluation

    def counted(*arguments, **options):
        loaded.append(weakref.ref(evaluation := load(*arguments, **options)))
        return evaluation

    monkeypatch.setattr(stand_in, "Evaluation", counted)
    monkeypatch.setattr(stand_in, "_kept", {})
    monkeypatch.setattr(stand_in, *limit)
    for value in (1, 2, 1, 3, 1):
        (y,), _ = stand_in.run(*constant("INT8", [10_000], bytes([value]) * 10_000)[:2])
        assert set(y) == {value}
        y[:] = 0  # A result belongs to the caller.
    assert [reference() is not None for reference in loaded] == [True, False, True]
