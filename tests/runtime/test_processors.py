"""How many threads a session takes, and what they cost when there is nothing to do."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import nputwin
from nputwin.jit import pool, quota
from nputwin.jit.quota import processor_quota
from tests.support import assert_same_bits, parse

pytestmark = pytest.mark.cpu_only
X = np.random.default_rng(0).standard_normal(1 << 21, np.float32)


def negate(threads):
    session = nputwin.InferenceSession(parse("(float[n] x) => (y) { y = Neg(x) }"), threads=threads)
    assert_same_bits(session.run(None, {"x": X})[0], -X)


def workers():
    return {thread for thread in threading.enumerate() if thread.name.startswith("nputwin")}


def version_1(quota):
    return {"cpu/cpu.cfs_quota_us": f"{quota}\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "1000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/a/b:c\n", {"a/cpu.max": "150000 50000\n", "a/b/cpu.max": "100000 100000\n"}, 3),
        ("0::/a/b\n", {"a/cpu.max": "400000 100000\n", "a/b/cpu.max": "600000 100000\n"}, 4),
        ("5:cpuset:/\n4:cpu,cpuacct:/docker/f00\n0::/\n", version_1(500000), 5),
        ("4:cpu,cpuacct:/\n", version_1(-1), 64),
        (None, {}, 64),
    ],
)
def test_a_containers_quota_bounds_the_default_threads(membership, files, expected, tmp_path, monkeypatch):
    """The files are as the kernel's cgroup-v2.rst and sched-bwc.rst describe them."""
    for name, text in {**files, "../../../proc/self/cgroup": membership}.items():
        if text is not None:
            path = (tmp_path / "sys/fs/cgroup" / name).resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
    monkeypatch.setattr(quota, "processor_quota", partial(processor_quota, tmp_path))
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)  # as on macOS and Windows
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    assert quota.available_threads() == expected


def test_idle_workers_sleep():
    negate(threads=4)
    assert len(workers()) >= 3

    def is_quiet():
        before = time.process_time()
        time.sleep(0.2)
        return time.process_time() - before < 0.002

    assert any(is_quiet() for _ in range(100))


def test_threads_that_start_together_share_one_set_of_workers(monkeypatch):
    together, make = threading.Barrier(4), pool.Pool

    def make_together():
        together.wait(60)
        return make()

    monkeypatch.setattr(pool, "_pools", [])
    monkeypatch.setattr(pool, "Pool", make_together)
    before = workers()
    with ThreadPoolExecutor(4) as callers:
        list(callers.map(negate, [3] * 4))
    assert len(workers() - before) == 2


def test_a_run_needs_no_worker_if_the_system_allows_none(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(pool, "_pools", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    negate(threads=4)
