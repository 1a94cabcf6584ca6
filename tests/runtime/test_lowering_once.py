"""The lowering at load serves the runs that it holds for, and no others."""

import numpy as np
import onnxruntime
import pytest

import nputwin
from nputwin.runtime import program
from tests.support import parse, refusal

pytestmark = pytest.mark.cpu_only


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def agrees(text, *feeds):
    model = parse(text)
    ours, theirs = nputwin.InferenceSession(model), onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        np.testing.assert_allclose(ours.run(None, feed)[0], theirs.run(None, feed)[0], rtol=1e-6, strict=True)
    return ours


def test_named_and_unnamed_extents_need_no_second_lowering(monkeypatch):
    monkeypatch.delattr(program, "lower_segment")
    text = "(float[n, ?] a, float[n, 1] b) => (float[n, ?] y) { t = Mul(a, b) y = Softmax(t) }"
    agrees(text, *({"a": numbers(n, m), "b": numbers(n, 1) / 9} for n, m in [(3, 2), (1, 1), (5, 20)]))


@pytest.mark.parametrize("order", [1, -1])
def test_axes_that_share_a_name_may_differ_in_a_run(order):
    feeds = [{"a": numbers(n, 2), "b": numbers(m, 2)} for n, m in [(3, 3), (3, 1), (1, 4)]]
    session = agrees("(float[n, 2] a, float[n, 2] b) => (float[m, 2] y) { y = Add(a, b) }", *feeds[::order])
    with refusal(nputwin.InvalidInput, "node 'y' (Add)", "float32[3, 2]", "float32[2, 2]"):
        session.run(None, {"a": numbers(3, 2), "b": numbers(2, 2)})


def test_what_was_assumed_at_load_is_checked_in_the_run():
    text = "(float[1, 1, n] x) => (float[1, 1, m] y) { y = MaxPool<kernel_shape = [3]>(x) }"
    with refusal(nputwin.InvalidInput, "node 'y' (MaxPool)"):
        agrees(text, {"x": numbers(1, 1, 5)}).run(None, {"x": numbers(1, 1, 1)})


def test_a_limit_is_still_held_against_the_first_run(monkeypatch):
    monkeypatch.setenv("NPUTWIN_MAX_ELEMENTS", "1000")
    session = nputwin.InferenceSession(parse("(float[n, 1] a, float[1, m] b) => (y) { y = Add(a, b) }"))
    with refusal(nputwin.LimitExceeded, "node 'y' (Add)", "1,000"):
        session.run(None, {"a": numbers(40, 1), "b": numbers(1, 40)})
