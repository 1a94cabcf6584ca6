"""The short form of soak.py."""

import pytest

from nputwin.runtime import program, runner
from tests.runtime.soak import SLACK_BLOCKS, WORKLOADS, blocks, readings


@pytest.mark.cpu_only
@pytest.mark.parametrize("workload", WORKLOADS)
def test_runs_over_ever_new_shapes_leave_memory_flat(workload, monkeypatch):
    for module, bound in ((program, "_MOST_SHAPES"), (program, "_MOST_SEGMENTS"), (runner, "_MOST_SIGNATURES")):
        monkeypatch.setattr(module, bound, 8)
    runs = 600 if WORKLOADS[workload] >= 10_000 else 120
    _, middle, end = readings(workload, runs, blocks, 3)
    assert end - middle < SLACK_BLOCKS
