"""The short form of soak.py."""

import gc
import tracemalloc

import numpy as np
import pytest

import nputwin
from nputwin.runtime.cache import Cache
from tests.runtime.soak import SLACK_BLOCKS, WORKLOADS, blocks, readings
from tests.support import parse


@pytest.mark.cpu_only
@pytest.mark.parametrize("workload", WORKLOADS)
def test_runs_over_ever_new_shapes_leave_memory_flat(workload, monkeypatch):
    monkeypatch.setattr(Cache, "__init__", lambda cache, capacity=8: setattr(cache, "capacity", 8))
    runs = 600 if WORKLOADS[workload] >= 10_000 else 120
    _, middle, end = readings(workload, runs, blocks, 3)
    assert end - middle < SLACK_BLOCKS


@pytest.mark.parametrize("rows", ["n", "2"])
def test_a_dropped_session_frees_its_weights_without_the_collector(rows, engine):
    text = f"(float[{rows}, 1024] x) => (y) {{ a = MatMul(x, w) b = NonZero(a) y = Neg(b) }}"
    data, feed = (
        parse(text, w=np.ones((1024, 1024), np.float32)).SerializeToString(),
        {"x": np.ones((2, 1024), np.float32)},
    )
    nputwin.InferenceSession(data, engine=engine).run(None, feed)
    gc.disable()
    tracemalloc.start()
    try:
        nputwin.InferenceSession(data, engine=engine).run(None, feed)
        assert tracemalloc.get_traced_memory()[0] < len(data) / 8
    finally:
        tracemalloc.stop()
        gc.enable()
