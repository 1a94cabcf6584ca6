"""The same bits for any number of threads and any vector width, and runs that share the machine."""

import multiprocessing
import os
import platform
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import llama
import ml_dtypes
import numpy as np
import pytest

import nputwin
from nputwin.formats import dtypes
from nputwin.jit.llvm import compile_function
from nputwin.jit.scheduler import MOST_SHARES
from nputwin.jit.target import X86_LEVELS, Target, x86_level
from nputwin.kernels.family import Callee
from nputwin.kernels.gemm.micro import Multiply, register_block
from nputwin.runtime.cpu import engine as compiled
from tests.support import assert_same_bits, one_node, parse

CONFIG = llama.Config(layers=2, heads=4, key_value_heads=2, head_size=24, longest=256)
WEIGHTS = llama.random_weights(CONFIG, vocabulary=301, inner=530)
TOKENS = np.random.default_rng(0).integers(0, 301, (2, 75))
pytestmark = pytest.mark.cpu_only
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the levels are x86's")


def cases():
    for dtype in (np.float32, np.float16, ml_dtypes.bfloat16):
        yield llama.build(CONFIG, WEIGHTS, dtype), llama.first_feed(CONFIG, TOKENS, dtype)
    x = np.random.default_rng(0).standard_normal((90, 5002), np.float32)
    yield one_node("DequantSwigluQuant", {"x": x.astype(np.float16)}, 2, "npu", quant_mode="dynamic", dst_type=34)
    yield one_node("Sdot", {"x": x.ravel(), "y": x.T.ravel()}, domain="sip")
    codes, weights = (x[:, :45] * 40).astype(np.int8), (x[:45, :70] * 40).astype(np.int8)
    yield one_node("MatMulInteger", {"a": codes, "b": weights}, constants=["b"])
    yield one_node(
        "Conv", {"x": x[:, :500].reshape(2, 25, 30, 30), "w": x[:70, :225].reshape(70, 25, 3, 3)}, constants=["w"]
    )
    text = """(float[n, m] x) => (a, b, c, d, e) {
        a = Gelu(x)  t = Tanh(x)  b = ReduceMean(t)  s = Sin(x)  c = LogSoftmax<axis = 0>(s)  d = Pow(c, a)
        e = LayerNormalization(x, x) }"""
    yield parse(text, opset=20), {"x": x}


def all_results(**options):
    return [y for model, feed in cases() for y in nputwin.InferenceSession(model, **options).run(None, feed)]


@pytest.fixture(scope="module")
def on_one_thread():
    return all_results(threads=1)


@pytest.mark.parametrize("threads", [None, 2, 5, MOST_SHARES + 3])
def test_the_number_of_threads_changes_no_bit(threads, on_one_thread):
    for actual, expected in zip(all_results(threads=threads), on_one_thread, strict=True):
        assert_same_bits(actual, expected)


@on_x86
@pytest.mark.parametrize(("level", "vector_bytes"), [("x86-64-v2", 16), ("x86-64-v3", 32), ("x86-64-v4", 64)])
def test_code_for_each_vector_width_gives_the_same_bits(level, vector_bytes, on_one_thread, monkeypatch):
    if compiled.host_target().vector_bytes < vector_bytes:
        pytest.skip(f"this processor is older than {level}")
    monkeypatch.setenv("NPUTWIN_TARGET", level)
    assert compiled.host_target().vector_bytes == vector_bytes
    for actual, expected in zip(all_results(), on_one_thread, strict=True):
        assert_same_bits(actual, expected)


@pytest.mark.parametrize(
    ("target", "register", "absent"),
    [
        (x86_level("x86-64-v2"), "%xmm", "%[yz]mm"),
        (x86_level("x86-64-v4"), "%zmm", r"call\w*\s+\w"),
        (Target("aarch64-unknown-linux-gnu", "generic", ()), r"fmla\s+v\d+\.4s", r"\bbl\s"),
    ],
    ids=["sse", "avx512", "neon"],
)
def test_each_target_gets_its_own_registers(target, register, absent, monkeypatch):
    routines = set()

    def collect(plan, engine, bodies):
        for launch in (step.launch for step in plan.steps):
            routines.update([launch.routine, *(w.routine for w in launch.tiling.words if isinstance(w, Callee))])
        raise nputwin.Unsupported("this machine cannot run it")

    monkeypatch.setattr(compiled, "host_target", lambda: target)
    monkeypatch.setattr(compiled, "start_compiling", lambda routine, target: "")
    monkeypatch.setattr(compiled, "LinkedPlan", collect)
    with pytest.raises(nputwin.Unsupported):
        nputwin.InferenceSession(llama.build(CONFIG, WEIGHTS, np.float16)).run(
            None, llama.first_feed(CONFIG, TOKENS, "f2")
        )
    assembly = "".join(compile_function(routine.emit(target), assembly=True).decode() for routine in routines)
    assert re.search(register, assembly) and not re.search(absent, assembly)


@pytest.mark.parametrize(
    ("triple", "features", "instructions"),
    [
        ("x86_64", X86_LEVELS["x86-64-v4"], ["vpmaddwd.*%zmm", "vpmaddubsw.*%zmm"]),
        ("x86_64", (*X86_LEVELS["x86-64-v4"], "avx512vnni"), ["vpdpwssd.*%zmm", "vpdpbusd.*%zmm"]),
        ("x86_64", (*X86_LEVELS["x86-64-v3"], "avxvnni"), ["vpdpwssd.*%ymm", "vpdpbusd.*%ymm"]),
        ("aarch64", (), ["smlal"]),
        ("aarch64", ("dotprod",), ["smlal", "sdot"]),
    ],
)
def test_each_target_gets_its_own_integer_product(triple, features, instructions):
    target = Target(f"{triple}-unknown-linux-gnu", "generic", features)
    for instruction, dtype, layout in zip(
        instructions, (dtypes.int16, target.byte_input), ("int16x2", "int8x4"), strict=False
    ):
        function = Multiply(dtypes.int32, dtype, dtypes.int32, True, layout, register_block(target, dtypes.int32)).emit(
            target
        )
        assert re.search(instruction, compile_function(function, assembly=True).decode())


def test_threads_that_share_a_session_get_the_bits_that_one_gets():
    session = nputwin.InferenceSession(llama.build(CONFIG, WEIGHTS, np.float32), threads=3)

    def logits(length):
        return session.run(["logits"], llama.first_feed(CONFIG, TOKENS[:, :length], np.float32))[0]

    lengths = [1 + 7 * number % 75 for number in range(64)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(logits, lengths))
    for length, actual in zip(lengths, together, strict=True):
        assert_same_bits(actual, logits(length))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_workers_of_its_own():
    session = nputwin.InferenceSession(llama.build(CONFIG, WEIGHTS, np.float32), threads=2)
    feed = llama.first_feed(CONFIG, TOKENS, np.float32)
    (expected,) = session.run(["logits"], feed)

    def child():
        assert_same_bits(session.run(["logits"], feed)[0], expected)
        assert any(thread.name.startswith("nputwin") for thread in threading.enumerate())

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def interrupt_a_run_of_hours():
    text = "(float[1] x, int64[2] s) => (y) { wide = Expand(x, s)  e = Add(wide, x)  y = ReduceSum(e, last) }"
    session = nputwin.InferenceSession(parse(text, last=[1]), threads=2)
    assert session.run(None, {"x": [1.0], "s": [2, 1 << 22]})[0].tolist() == [[1 << 23]] * 2
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        session.run(None, {"x": [1.0], "s": [1 << 22, 1 << 22]})
    assert session.run(None, {"x": [1.0], "s": [2, 1 << 22]})[0].tolist() == [[1 << 23]] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_ctrl_c_ends_a_long_run_and_the_session_still_works():
    process = multiprocessing.get_context("fork").Process(target=interrupt_a_run_of_hours, daemon=True)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0
