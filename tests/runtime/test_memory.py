"""The short form of soak.py. It counts Python's blocks, which unlike resident memory do not depend on the allocator."""

import sys

import pytest

from nputwin.graph import dims
from nputwin.runtime import program, runner
from tests.runtime.soak import WORKLOADS, readings


def blocks():
    for function in vars(dims).values():  # these caches are bounded, but take thousands of runs to fill
        if hasattr(function, "cache_clear"):
            function.cache_clear()
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    return sys.getallocatedblocks()


@pytest.mark.cpu_only
@pytest.mark.parametrize("workload", WORKLOADS)
def test_runs_over_ever_new_shapes_leave_memory_flat(workload, monkeypatch):
    for module, bound in ((program, "_MOST_SHAPES"), (program, "_MOST_SEGMENTS"), (runner, "_MOST_SIGNATURES")):
        monkeypatch.setattr(module, bound, 8)
    runs = 600 if WORKLOADS[workload] >= 10_000 else 120
    _, middle, end = readings(workload, runs, blocks, 3)
    assert end - middle < 1_000  # which plans are kept makes a difference of some hundreds
