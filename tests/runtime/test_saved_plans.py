"""Plans on disk: they spare the compiler, and whatever happens to their files or the model's, results are right."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import nputwin
from nputwin.dialects import custom
from nputwin.runtime.saved import plans
from tests.support import parse, refusal

TEXT = "(float[n, 40] x, int64[1] at) => (float[n, 40] y, float[1, 40] z) { y = MatMul(x, w) z = Gather(y, at) }"
FEED = {"x": np.ones((3, 40), np.float32), "at": np.array([1])}


def save(path, weight, **options):
    path.with_name("data").unlink(missing_ok=True)
    onnx.save(parse(TEXT, w=np.full((40, 40), weight, np.float32)), path, location="data", **options)


def assert_gives(session, weight, rows=3):
    y, _ = session.run(None, FEED | {"x": np.ones((rows, 40), np.float32)})
    assert y.shape == (rows, 40) and (y == 40 * weight).all()


@pytest.fixture(params=[False, True], ids=["one file", "external data"])
def model(request, tmp_path, monkeypatch):
    """A file whose plan has been saved."""
    monkeypatch.setenv("NPUTWIN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(custom, "DIALECTS", {})  # other tests' operators are part of a plan's name
    monkeypatch.setattr(plans, "SETTLED_SECONDS", -1)
    save(path := tmp_path / "m.onnx", 2, save_as_external_data=request.param)
    assert_gives(nputwin.InferenceSession(path), 2)
    return path


def plan_of(model):
    (path,) = model.parent.glob("cache/plans/*.plan")
    return path


def test_a_later_process_imports_neither_onnx_nor_the_compiler(model):
    script = f"""
import sys, numpy as np, nputwin
y, _ = nputwin.InferenceSession({str(model)!r}).run(None, dict(x=np.ones((7, 40), "f"), at=np.array([0])))
print(y.sum(), *(x for x in ("onnx", "ml_dtypes", "nputwin.planner", "nputwin.lowering") if x in sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["22400.0"]


def test_a_session_from_a_saved_plan_is_like_any_other(model):
    fresh, session = nputwin.InferenceSession(model, threads=3), nputwin.InferenceSession(model)
    assert (session.get_inputs(), session.get_outputs()) == (fresh.get_inputs(), fresh.get_outputs())
    assert_gives(session, 2)
    with refusal(nputwin.InvalidInput, "m.onnx", "'x' must be float32[n, 40]"):
        session.run(None, FEED | {"x": np.ones((3, 41), np.float32)})
    assert session._loaded is None
    with refusal(nputwin.InvalidInput, "m.onnx", "node 'z' (Gather)", "9"):
        session.run(None, FEED | {"at": np.array([9])})
    assert_gives(session, 2, rows=2)


def test_a_damaged_or_foreign_plan_is_passed_over(model):
    whole = (path := plan_of(model)).read_bytes()
    onnx.save(parse(TEXT, w=np.full((40, 40), 5, np.float32)), other := model.with_name("other.onnx"))
    assert_gives(nputwin.InferenceSession(other), 5)
    damaged = [whole[: len(whole) * n // 8] for n in range(8)]
    damaged += [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(0, len(whole), len(whole) // 40)]
    damaged += [x.read_bytes() for x in path.parent.glob("*.plan") if x != path]
    for data in damaged:
        path.write_bytes(data)
        assert_gives(nputwin.InferenceSession(model), 2)


def test_a_model_overwritten_with_the_same_size_and_date_gets_no_stale_plan(model):
    old, is_external = nputwin.InferenceSession(model), model.with_name("data").exists()
    dates = {x: (x.stat().st_atime_ns, x.stat().st_mtime_ns) for x in model.parent.iterdir() if x.is_file()}
    save(model, 3, save_as_external_data=is_external)
    for path, times in dates.items():
        os.utime(path, ns=times)
    assert_gives(nputwin.InferenceSession(model), 3)
    assert old._loaded is None and "gemm" in old.explain(FEED)  # which reads the model as it was
    assert_gives(old, 2)


def test_processes_that_write_at_once_leave_a_sound_plan(model):
    plan_of(model).unlink()
    script = f"""
import numpy as np, nputwin, nputwin.runtime.saved.plans as plans
plans.SETTLED_SECONDS = -1
y, _ = nputwin.InferenceSession({str(model)!r}).run(None, dict(x=np.ones((7, 40), "f"), at=np.array([0])))
assert (y == 80).all()"""
    assert [x.wait() for x in [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]] == [0, 0, 0]
    assert_gives(session := nputwin.InferenceSession(model), 2)
    assert session._loaded is None and plan_of(model)


def test_the_oldest_plans_make_room(model, monkeypatch):
    monkeypatch.setenv("NPUTWIN_MAX_SAVED_PLAN_BYTES", str(most := 3 * plan_of(model).stat().st_size))
    for weight in range(3, 9):
        save(model, weight)
        assert_gives(nputwin.InferenceSession(model), weight)
    assert 0 < sum(x.stat().st_size for x in model.parent.glob("cache/plans/*")) <= most


X = np.float32([[3, -1, 2], [-5, 4, -6]])
BOXES = np.float32([[[0, 0, 2, 2], [0, 0, 2, 2.1], [5, 5, 6, 6]]])
ROUTES = {
    "a shape from data": (
        """(float[n, 3] x) => (float[m] y, int64[2, m] at)
        { r = Relu(x) at = NonZero(r) t = Transpose(at) y = GatherND(x, t) }""",
        [{"x": X}, {"x": -X[:1]}, {"x": np.tile(X, (5, 1))}],
    ),
    "a shape from an input": (
        "(float[n, 3] x, int64[2] to) => (float[a, b] y) { r = Neg(x) y = Reshape(r, to) }",
        [{"x": X, "to": np.array(to)} for to in ([3, 2], [2, 3], [6, 1])],
    ),
    "an input of any rank": ("(float[] x) => (float[] y) { y = Neg(x) }", [{"x": X}, {"x": X[:1]}]),
    "a step in NumPy": (
        "(float[n, 3] x) => (double[n, 3] y) { d = Cast<to = 11>(x) y = Sin(d) }",
        [{"x": X}, {"x": X[:1]}],
    ),
    "suppression": (
        """(float[1, n, 4] boxes, float[1, 1, n] s) => (int64[m, 3] y) <int64[1] most = {9}, float[1] overlap = {0.5}>
        { scores = Abs(s) y = NonMaxSuppression(boxes, scores, most, overlap) }""",
        [
            {"boxes": BOXES, "s": X[None, :1]},
            {"boxes": BOXES, "s": X[None, 1:]},
            {"boxes": BOXES[:, 1:], "s": X[None, :1, 1:]},
        ],
    ),
}


def saved(text, feed, folder):
    onnx.save(parse(text), path := folder / "route.onnx")
    nputwin.InferenceSession(path).run(None, feed)
    return path


@pytest.mark.parametrize(("text", "feeds"), ROUTES.values(), ids=ROUTES)
def test_a_run_of_several_steps_is_saved_too(text, feeds, model):
    session = nputwin.InferenceSession(path := saved(text, feeds[0], model.parent))
    for feed in feeds * 2:
        for ours, theirs in zip(
            session.run(None, feed), onnxruntime.InferenceSession(path).run(None, feed), strict=True
        ):
            np.testing.assert_allclose(ours, theirs, rtol=1e-14, strict=True)
        assert session._loaded is None


def test_what_a_saved_run_did_not_foresee_is_left_to_the_model(model):
    text = "(float[] x, bool[k] keep) => (float[] y) { c = Compress<axis = 0>(x, keep) y = Neg(c) }"
    path = saved(text, {"x": X, "keep": np.array([True, True])}, model.parent)
    with refusal(nputwin.InvalidInput, "route.onnx", "node 'c' (Compress)", "past the 2"):
        nputwin.InferenceSession(path).run(None, {"x": X, "keep": np.array([True] * 3)})
    (y,) = nputwin.InferenceSession(path).run(None, {"x": X[0], "keep": np.array([False, True])})
    assert y.tolist() == [1]


def test_a_seeded_stream_goes_on_when_a_run_needs_the_model(model):
    path = saved(
        "(float[] x) => (float[] y) { r = RandomUniformLike<seed = 1.0>(x) y = Add(r, x) }", {"x": X}, model.parent
    )
    sessions = [nputwin.InferenceSession(x) for x in (path, path.read_bytes())]
    for x in (X, X[0], X):
        np.testing.assert_array_equal(*(session.run(None, {"x": x})[0] for session in sessions))


def test_a_plan_that_has_served_is_not_replaced_by_a_later_one(model):
    path = saved(ROUTES["an input of any rank"][0], {"x": X}, model.parent)
    for _ in range(2):
        session = nputwin.InferenceSession(path)
        assert session.run(None, {"x": X})[0].tolist() == (-X).tolist() and session._loaded is None
        assert session.run(None, {"x": X[0]})[0].tolist() == (-X[0]).tolist() and session._loaded
