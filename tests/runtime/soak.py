"""Runs over ever new shapes, which must leave memory flat. `python -m tests.runtime.soak` makes 100,000 of them."""

import contextlib
import gc
import itertools
import sys
from functools import cache

import numpy as np

import nputwin
from tests.support import parse

WEIGHTS = np.random.default_rng(0).standard_normal((8, 8), np.float32)
PAIRS = np.random.default_rng(0).permutation(list(itertools.product(range(1, 401), repeat=2))).tolist()
"""Extents, in an order that reaches the largest sizes early."""


def attention():
    text = """(float[n, 8] x, float[m, 8] memory) => (y) {
        q = MatMul(x, w)  keys = Transpose(memory)  s = MatMul(q, keys)  p = Softmax(s)  y = MatMul(p, memory) }"""
    session = nputwin.InferenceSession(parse(text, w=WEIGHTS), threads=2)

    def run(n, m):
        (y,) = session.run(None, {"x": np.ones((n, 8), np.float32), "memory": np.full((m, 8), 3, np.float32)})
        assert y.shape == (n, 8) and abs(y[-1, -1] - 3) < 1e-4

    return run


def shapes_from_data():
    text = """(float[n] x, int64[2] shape, int64 trips) => (spread, last) {
        places = NonZero(x)  picked = Gather(x, places)  total = ReduceSum(picked)  spread = Expand(total, shape)
        last = Loop<body = step (int64 i, bool go, float[1, ?] v) => (on, longer) {
            on = Identity(go)  longer = Concat<axis = 1>(v, total) }>(trips, "", picked) }"""
    session = nputwin.InferenceSession(parse(text))

    def run(n, m):
        spread, last = session.run(None, {"x": np.repeat(np.float32([1, 0]), [n, m]), "shape": [m, n], "trips": 2})
        assert spread.shape == (m, n) and spread[-1, -1] == n and last.shape == (1, n + 2)

    return run


def refusals():
    session = nputwin.InferenceSession(
        parse("(float[n] x, float[m] z, int64[1] i) => (y) { s = Add(x, z) y = Gather(s, i) }")
    )

    def run(n, m):
        with contextlib.suppress(nputwin.InvalidInput):  # the shapes do not broadcast, or the index is out of range
            session.run(None, {"x": np.ones(n, np.float32), "z": np.ones(m if m % 2 else n, np.float32), "i": [n + m]})
            raise AssertionError("the run was not refused")

    return run


def new_plans():
    """Float scales are part of a plan, and here they give constants to fold and fixed extents to a later segment."""
    text = """(float[4] x, float[1] scale) => (y) {
        wide = Resize(x, "", scale)  places = NonZero(wide)  y = Gather(wide, places) }"""
    session = nputwin.InferenceSession(parse(text))

    def run(n, m):
        scale = np.float32([n + m / 512])
        assert session.run(None, {"x": np.ones(4, np.float32), "scale": scale})[0].shape == (1, int(4 * scale[0]))

    return run


def new_sessions():
    model = parse("(float[n, 8] x) => (y) { y = MatMul(x, w) }", w=WEIGHTS)

    def run(n, m):
        (y,) = nputwin.InferenceSession(model).run(None, {"x": np.eye(n, 8, dtype=np.float32)})
        assert np.array_equal(y[0], WEIGHTS[0])

    return run


WORKLOADS = {attention: 60_000, shapes_from_data: 25_000, refusals: 10_000, new_plans: 3_000, new_sessions: 2_000}
"""Each one's share of the long form."""
SLACK_BLOCKS = 1_000
"""Which plans happen to be kept makes a difference of some hundreds."""


def blocks():
    """Python's live objects, which show a leak even while it fits in pages that the process already has."""
    for module in [x for name, x in sys.modules.items() if name.startswith("nputwin.")]:
        for function in vars(module).values():  # these caches are bounded, but take thousands of runs to fill
            if isinstance(function, type(cache(id))) and function.cache_info().maxsize:
                function.cache_clear()
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return sys.getallocatedblocks()


def readings(workload, runs, measure, count):
    """`measure()` after each of `count` equal parts of the runs."""
    run, found = workload(), []
    for part in range(count):
        for n, m in PAIRS[part * runs // count : (part + 1) * runs // count]:
            run(n, m)
        gc.collect()
        found.append(measure())
    return found


def main():
    from benchmarks.scaling import peak_megabytes

    growing = False
    print("Peak resident megabytes and live blocks, halfway and at the end")
    for workload, runs in WORKLOADS.items():
        middle, end = readings(workload, runs, lambda: (peak_megabytes(), blocks()), 2)
        growing |= (grows := end[0] > middle[0] + 2 or end[1] > middle[1] + SLACK_BLOCKS)
        figures = f"{middle[0]:8.1f}{end[0]:8.1f}{middle[1]:12,}{end[1]:12,}"
        print(f"{workload.__name__:18}{runs:8,} runs{figures}", "GROWS" * grows, flush=True)
    sys.exit(growing)


if __name__ == "__main__":
    main()
