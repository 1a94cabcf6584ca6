"""One session among threads and processes, and Ctrl-C at any moment. test_determinism.py has the steady cases."""

import gc
import inspect
import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import nputwin
from nputwin.jit import compiler
from nputwin.runtime import program
from tests.support import assert_same_bits, parse, refusal

pytestmark = [pytest.mark.cpu_only, pytest.mark.filterwarnings("ignore:.*fork")]
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((600, 64), np.float32), RANDOM.standard_normal((64, 64), np.float32) / 8
MODEL = parse(
    """(float[n, 64] x, int64 trips) => (float[n, 64] mixed, float[?, 64] kept, float[?, 64] last) {
        turned = Transpose(w)  scores = MatMul(x, turned)  mixed = Softmax(scores)
        column = Gather<axis = 1>(x, first)  keep = Greater(column, least)  kept = Compress<axis = 0>(mixed, keep)
        last = Loop<body = step (int64 i, bool go, float[?, 64] v) => (bool on, float[?, 64] next) {
            on = Identity(go)  next = MatMul(v, w) }>(trips, "", kept) }""",
    w=W,
    first=0,
    least=np.float32(-1),
).SerializeToString()


def results(session, rows=600):
    names = [None, ["last"], ["mixed", "kept"]][rows % 3]
    return session.run(names, {"x": X[:rows], "trips": np.array(2)})


def assert_all_same(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_same_bits(*pair)


@pytest.fixture(scope="module")
def expected():
    found = results(nputwin.InferenceSession(MODEL, threads=1))
    for ours, theirs in zip(found, results(onnxruntime.InferenceSession(MODEL)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    return found


def test_eight_threads_that_make_a_sessions_first_plans_get_the_bits_that_one_gets(engine):
    """They ask for more shapes than a session remembers, so that they also forget some together."""
    most_rows = 300 if engine == "compiled" else 60  # the reference plans each shape anew
    alone, shared = (nputwin.InferenceSession(MODEL, engine=engine, threads=count) for count in (1, 3))
    together, interval = threading.Barrier(8), sys.getswitchinterval()
    shares = [[*range(1, 4), *range(4 + thread, most_rows, 8)] for thread in range(8)]

    def work(share):
        together.wait(60)
        return [results(shared, rows) for rows in share]

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(work, shares))
    finally:
        sys.setswitchinterval(interval)
    for rows, actual in zip(itertools.chain(*shares), itertools.chain(*found), strict=True):
        assert_all_same(actual, results(alone, rows))


def succeeds_in_a_fork(function):
    process = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    process.start()
    process.join(60)
    process.kill()
    return process.exitcode == 0


@needs_fork
def test_a_child_forked_while_another_thread_plans_can_use_the_session(expected, monkeypatch):
    session, lower = nputwin.InferenceSession(MODEL, threads=2), program.lower_segment
    planning, forked = threading.Event(), threading.Event()

    def lower_slowly(*arguments):
        if not planning.is_set():
            planning.set()
            forked.wait(120)
        return lower(*arguments)

    monkeypatch.setattr(program, "lower_segment", lower_slowly)
    with ThreadPoolExecutor(1) as pool:
        parents = pool.submit(results, session)
        assert planning.wait(60)
        succeeded = succeeds_in_a_fork(lambda: assert_all_same(results(session), expected))
        forked.set()
    assert succeeded
    assert_all_same(parents.result(), expected)


@needs_fork
def test_children_forked_while_another_thread_runs_can_use_the_session(expected):
    session, enough = nputwin.InferenceSession(MODEL, threads=2), threading.Event()

    def check():
        assert_all_same(results(session), expected)

    def keep_running():
        while not enough.is_set():
            check()

    check()
    with ThreadPoolExecutor(1) as pool:
        parents = pool.submit(keep_running)
        succeeded = all(succeeds_in_a_fork(check) for _ in range(5))
        enough.set()
    parents.result()
    assert succeeded


def test_a_spawned_process_hands_back_results_and_errors():
    x = X[0]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(nputwin.sip.sdot, x, x).result() == nputwin.sip.sdot(x, x)
        with refusal(nputwin.InvalidInput, "no such.onnx"):
            pool.submit(nputwin.InferenceSession, "no such.onnx").result()


def test_a_process_ends_quietly_while_its_workers_spin_and_a_daemon_runs():
    script = """if True:
        import threading, numpy as np, nputwin
        x = np.ones(1 << 22, np.float32)
        threading.Thread(target=lambda: [nputwin.sip.sdot(x, x) for _ in range(10**9)], daemon=True).start()
        print(int(nputwin.sip.sdot(x, x)))"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "4194304\n", "")


def calls_until_interrupted(function, moment):
    """Raise KeyboardInterrupt as Python's handler would, on entering the function call numbered `moment`."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        if event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR and (calls := calls + 1) == moment:
            raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls


def test_ctrl_c_during_the_first_run_leaves_a_session_that_works(expected):
    results(nputwin.InferenceSession(MODEL, threads=2))  # a process's first plan takes more calls than later ones
    session = nputwin.InferenceSession(MODEL, threads=2)
    total = calls_until_interrupted(lambda: results(session), None)
    for moment in np.linspace(1, 0.8 * total, 25, dtype=int).tolist():
        session = nputwin.InferenceSession(MODEL, threads=2)
        with pytest.raises(KeyboardInterrupt):
            calls_until_interrupted(lambda session=session: results(session), moment)
        assert_all_same(results(session), expected)


def test_a_kernel_whose_linking_was_interrupted_can_be_linked_again(monkeypatch):
    """Python raises KeyboardInterrupt as a native call returns, and so after the link has been made."""
    link, session = (
        compiler.link,
        nputwin.InferenceSession(parse("(int16[n] x) => (y) { a = Abs(x)  y = BitwiseXor(a, x) }")),
    )

    def interrupted(*arguments):
        link(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(compiler, "link", interrupted)
        session.run(None, {"x": [5, -5]})
    assert session.run(None, {"x": [5, -5]})[0].tolist() == [0, 5 ^ -5]


@pytest.mark.parametrize("seconds", [5e-3, 1e-4, 2.51e-4])
def test_planning_leaves_the_switch_interval_and_the_collector_as_they_were(seconds):
    usual = sys.getswitchinterval()
    try:
        sys.setswitchinterval(seconds)
        before = sys.getswitchinterval()
        for _ in range(3):
            nputwin.InferenceSession(parse("(float[2] x) => (y) { y = Neg(x) }")).run(None, {"x": [1.0, 2.0]})
        assert (sys.getswitchinterval(), gc.isenabled()) == (before, True)
    finally:
        sys.setswitchinterval(usual)
