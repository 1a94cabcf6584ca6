"""Plans on disk: they spare the compiler, and whatever happens to their files or the model's, results are right."""

import os
import subprocess
import sys

import numpy as np
import onnx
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
