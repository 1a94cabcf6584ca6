"""Loops that stay in the plan, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import nputwin
from nputwin.jit.compiler import counts
from tests.support import one_node, parse, refusal

RANDOM = np.random.default_rng(0)


def assert_one_plan_agrees(model, feeds, threads=1):
    ours, theirs = (
        nputwin.InferenceSession(model, threads=threads),
        onnxruntime.InferenceSession(model.SerializeToString()),
    )
    for number, feed in enumerate(feeds):
        before = counts.total()
        for found, expected in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=True)
        assert not number or counts.total() == before
    assert "all compiled" in (text := ours.explain(feeds[0])) and " loop " in text


@pytest.mark.parametrize(("op_type", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize(("width", "threads", "lengths"), [(8, 1, (5, 2, 60_000)), (300, 3, (5, 40))])
def test_a_recurrent_layer_takes_any_length(op_type, gates, width, threads, lengths):
    x, w, r = (
        RANDOM.standard_normal(shape, np.float32) / 20
        for shape in [(1, 2, 4), (2, gates * width, 4), (2, gates * width, width)]
    )
    options = {"hidden_size": width, "direction": "bidirectional", "constants": "wr", "shapes": {"x": [None, 2, 4]}}
    model, _ = one_node(op_type, {"x": x, "w": w, "r": r}, 2, **options)
    assert_one_plan_agrees(model, [{"x": RANDOM.standard_normal((n, 2, 4), np.float32)} for n in lengths], threads)


def test_a_loop_ends_at_its_count_or_its_condition():
    body = "b (int64 i, bool c, float s) => (bool d, float t) { f = Cast<to = 1>(i) t = Add(s, f) d = Less(t, most) }"
    text = f"(int64 n, bool go, float x, float most) => (float y) {{ y = Loop<body = {body}>(n, go, x) }}"
    cases = [(5, True, 1e9), (100_000, True, 50), (2**62, True, 1000), (7, False, 1e9), (0, True, 1e9), (4, True, 1e9)]
    feeds = [
        {"n": np.array(n), "go": np.array(go), "x": np.ones((), "f"), "most": np.array(most, "f")}
        for n, go, most in cases
    ]
    assert_one_plan_agrees(parse(text), feeds)


def test_a_loop_stacks_rows_and_names_a_bad_index():
    body = "b (int64 i, bool c, float[3] s) => (d, t, r) { r = Gather(x, i) t = Max(s, r) d = Identity(c) }"
    text = (
        f"(int64 n, float[m, 3] x) => (float[3] y, float[?, 3] rows) {{ y, rows = Loop<body = {body}>(n, go, first) }}"
    )
    model, x = parse(text, go=True, first=np.zeros(3, "f")), RANDOM.standard_normal((9, 3), np.float32)
    assert_one_plan_agrees(model, [{"n": np.array(n), "x": x} for n in (4, 9, 5)])
    with refusal(nputwin.InvalidInput, "node 'r' (Gather)", "9"):
        nputwin.InferenceSession(model).run(None, {"n": np.array(12), "x": x})


def test_a_scan_runs_along_any_axis_in_either_direction():
    body = "b (float[3] s, float[3] e) => (float[3] t, float[3] r) { t = Add(s, e) r = Neg(t) }"
    how = "num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1]"
    text = f"(float[3, m] x) => (float[3] y, float[3, m] z) {{ y, z = Scan<body = {body}, {how}>(first, x) }}"
    assert_one_plan_agrees(
        parse(text, first=np.zeros(3, "f")), [{"x": RANDOM.random((3, n), np.float32)} for n in (4, 70)]
    )
