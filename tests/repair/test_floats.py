"""`nputwin repair`, checked on fresh samples by ONNX's reference evaluator, which really computes in float16."""

import json
from functools import partial

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import nputwin
from tests.repair.commands import repair_in
from tests.support import parse

RANDOM = np.random.default_rng(0)
TEXT = """(float[n, 32] x) => (float[n, 32] y) {
    [first] a = MatMul(x, w)  [relu] b = Relu(a)  [large] c = MatMul(b, large)  [square] d = Mul(c, c)
    [mean] e = ReduceMean(d, last)  [root] f = Sqrt(e)  [norm] g = Div(c, f)
    [lift] h = Add(g, offset)  [drop] i = Sub(h, offset)  [last] y = MatMul(i, w) }"""


def sample():
    return {"x": RANDOM.standard_normal((5, 32), np.float32)}


@pytest.fixture
def repair(tmp_path):
    w, large = (RANDOM.standard_normal((32, 32), np.float32) * size for size in (0.2, 2e4))
    onnx.save(parse(TEXT, w=w, large=large, last=[-1], offset=np.float32(3000)), tmp_path / "m.onnx")
    (tmp_path / "samples").mkdir()
    for number in range(8):
        np.savez(tmp_path / f"samples/{number}.npz", **sample())

    return partial(repair_in, tmp_path, "--as", "float16")


def test_an_overflow_and_a_cancellation_are_mended_and_the_products_stay_narrow(repair, tmp_path):
    done = repair("--max-error", "0.01", "--json", "--keep-dtype", "keep.cfg")
    assert done.returncode == 0, done.stderr
    found, fixed = json.loads(done.stdout), onnx.load(tmp_path / "fixed.onnx")
    assert (found["narrow_share"], list(found["rescaled"])) == (1, ["large"])
    assert {"square", "lift", "drop"} <= set((tmp_path / "keep.cfg").read_text().split()) and "relu" not in done.stdout
    onnx.checker.check_model(fixed, full_check=True)
    for feed in (sample() for _ in range(5)):
        (ours,), (exact,) = (ReferenceEvaluator(x).run(None, feed) for x in (fixed, str(tmp_path / "m.onnx")))
        assert ours.dtype == np.float32 and 0 < np.linalg.norm(ours - exact) < 0.01 * np.linalg.norm(exact)


def test_nodes_without_names_are_listed_as_atc_names_them_and_the_list_can_be_run(repair, tmp_path):
    model, feed = onnx.load(tmp_path / "m.onnx"), sample()
    for node in model.graph.node:
        node.ClearField("name")
    onnx.save(model, tmp_path / "m.onnx")
    assert repair("--max-error", "0.01", "--keep-dtype", "keep.cfg").returncode == 0
    names = (tmp_path / "keep.cfg").read_text().split()
    assert {"MatMul_2", "Mul_3", "Add_7", "Sub_8"} <= set(names) and "Relu_1" not in names
    (ours,) = nputwin.InferenceSession(model, precision="float16", keep=names).run(None, feed)
    (exact,) = ReferenceEvaluator(model).run(None, feed)
    assert 0 < np.linalg.norm(ours - exact) < 0.01 * np.linalg.norm(exact)


def test_a_bound_that_cannot_be_met_writes_no_model(repair, tmp_path):
    (tmp_path / "metric.py").write_text(
        "def error(expected, found, sample):\n    return 1 + abs(found['y'] - expected['y']).max()"
    )
    done = repair("--max-error", "0.5", "--metric", "metric.py")
    assert (done.returncode, (tmp_path / "fixed.onnx").exists()) == (1, False) and "above 0.5" in done.stderr


def test_a_metric_that_fails_is_named(repair, tmp_path):
    (tmp_path / "metric.py").write_text("def error(expected, found, sample):\n    return found['z']")
    done = repair("--max-error", "0.5", "--metric", "metric.py")
    assert done.returncode == 2 and "metric.py: the metric failed: KeyError" in done.stderr


COUNTING = """
import os, pathlib, numpy as np
def error(expected, found, sample):
    with open("calls", "a") as file:
        file.write(".")
    if pathlib.Path("kills").exists() and os.path.getsize("calls") > 30:
        os._exit(9)
    return np.linalg.norm(found["y"] - expected["y"]) / np.linalg.norm(expected["y"])
"""


def test_a_killed_search_goes_on_where_it_was(repair, tmp_path):
    (tmp_path / "metric.py").write_text(COUNTING)

    def run():
        (tmp_path / "calls").write_text("")
        done = repair("--max-error", "0.01", "--metric", "metric.py", "--json")
        return done, (tmp_path / "calls").stat().st_size

    whole, calls = run()
    (tmp_path / "fixed.onnx").unlink()
    (tmp_path / "kills").touch()
    assert run()[0].returncode == 9 and not (tmp_path / "fixed.onnx").exists()
    (tmp_path / "kills").unlink()
    with (tmp_path / ".fixed.onnx.trials").open("a") as journal:
        journal.write('\n["cut sh')
    resumed, fewer = run()
    assert resumed.stdout == whole.stdout and fewer <= calls - 24
    assert not (tmp_path / ".fixed.onnx.trials").exists()


def test_a_cluster_finds_the_same(repair):
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        done = repair("--max-error", "0.01", "--json", "--scheduler", cluster.scheduler_address)
    assert (done.returncode, done.stdout) == (0, repair("--max-error", "0.01", "--json").stdout), done.stderr
