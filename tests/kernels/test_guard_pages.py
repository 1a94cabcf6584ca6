"""Each kernel family on odd shapes, between guard pages. `pytest --guard-pages` does the same for any other test."""

import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nputwin
from tests import guard_pages
from tests.dialects.onnx.peer import peer_session
from tests.support import parse

pytestmark = [pytest.mark.cpu_only, pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")]

EXTENTS = [1, 2, 3, 5, 7, 9, 15, 17, 31, 33, 65]
_numbers = np.random.default_rng(0)
CONSTANTS = {
    "w": _numbers.integers(-3, 4, (19, 21)).astype(np.float32),
    "w8": _numbers.integers(-3, 4, (19, 21)).astype(np.int8),
    "filters": _numbers.integers(-3, 4, (5, 3, 3, 3)).astype(np.float32),
    "depthwise": _numbers.integers(-3, 4, (3, 1, 3, 3)).astype(np.float32),
    "wide": _numbers.integers(-1, 2, (35, 32, 3, 3)).astype(np.int8),
    "long": _numbers.integers(-3, 4, (19, 300)).astype(np.float32),
    "last": np.int64([-1]),
    "one": np.int64([1]),
    "far": np.int64([-1000]),
}
GRAPHS = [
    "(float[a, b] x, float[b] z) => (y) { t = Add(x, z) y = Cast<to = 10>(t) }",
    "(int8[a, b, c] x) => (y) { y = Transpose<perm = [2, 0, 1]>(x) }",
    "(float[a, b] x) => (y) { t = Slice(x, last, far, one, last) y = Concat<axis = 1>(t, x) }",
    "(float[a, b] x, int64[c] i) => (y) { y = Gather<axis = 1>(x, i) }",
    "(float[a, b] x) => (y) { y = Softmax(x) }",
    "(float[a, b, c] x) => (y) { y = ReduceMax(x, one) }",
    "(float[a, 19] x) => (y) { y = MatMul(x, w) }",
    "(float[1, 19] x) => (y) { y = MatMul(x, long) }",
    "(int8[1, 32, a, b] x) => (y) { y = ConvInteger<pads = [1, 1, 1, 1]>(x, wide) }",
    "(int8[a, 19] x) => (y) { y = MatMulInteger(x, w8) }",
    "(float[a, b] x, float[c, b] z) => (y) { y = Gemm<transB = 1>(x, z) }",
    "(float[a] x, float[a] z) => (y) { y = MatMul(x, z) }",
    "(float[1, 3, a, b] x) => (y) { y = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, filters) }",
    "(float[1, 3, a, b] x) => (y) { y = Conv<pads = [1, 1, 1, 1], group = 3>(x, depthwise) }",
    "(float[1, c, a, b] x) => (y) { y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x) }",
    "(float[a, 7] q, float[7, b] k, float[b, c] v) => (y) { s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }",
    "(float[a, b] x) => (y) { y = CumSum(x, last) }",
    "(float[a, b] x) => (y, i) { y, i = TopK(x, one) }",
    '(float[a, b] x, int64[a, c] i, float[a, c] z) => (y) { y = ScatterElements<axis=1, reduction="add">(x, i, z) }',
]


def _input(declared, extents):
    shape = [extents.get(dim, dim) for dim in declared.shape]
    dtype = declared.type.removeprefix("tensor(").removesuffix(")").replace("float", "float32")
    return _numbers.integers(*((-extents["b"], extents["b"]) if dtype == "int64" else (-3, 4)), shape).astype(dtype)


@pytest.mark.parametrize("text", GRAPHS)
def test_kernels_stay_inside_their_buffers(text):
    model = parse(text, **{name: x for name, x in CONSTANTS.items() if f", {name}" in text})
    session, peer, chooser = nputwin.InferenceSession(model), peer_session(model), random.Random(text)
    for _ in range(8):
        extents = dict(zip("abc", chooser.choices(EXTENTS, k=3), strict=True))
        feed = {x.name: _input(x, extents) for x in session.get_inputs()}
        with guard_pages.in_force():
            results = session.run(None, feed)
        for actual, expected in zip(results, peer.run(None, feed), strict=True):  # only Softmax rounds
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


_STRAY = """
import resource, sys
import numpy as np
import nputwin
from tests import guard_pages
from tests.support import parse

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
guarded = guard_pages.guarded

def moved(data, at_end, writable=True):
    copy, address = guarded(data, at_end, writable)
    return copy, address + int(sys.argv[1]) * (not writable)

guard_pages.guarded = moved
with guard_pages.in_force():
    nputwin.InferenceSession(parse("(int8[37] x) => (y) { y = Neg(x) }")).run(None, {"x": np.zeros(37, np.int8)})
"""


@pytest.mark.parametrize("bytes_astray", [-1, 0, 1])
def test_reading_one_byte_before_or_after_a_buffer_ends_the_process(bytes_astray):
    status = subprocess.run([sys.executable, "-c", _STRAY, str(bytes_astray)], cwd=Path(__file__).parents[2]).returncode
    assert -status in ((signal.SIGSEGV, signal.SIGBUS) if bytes_astray else (0,))
