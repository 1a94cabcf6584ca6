import os
import signal
import tempfile

import numpy as np
import pytest

import nputwin

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would report to Microsoft

os.environ["NPUTWIN_VERIFY"] = "1"  # the graph is checked after each stage of a pipeline

# Tests compile into a cache of their own, which parallel workers inherit and share.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="nputwin-tests-")
    os.environ["NPUTWIN_CACHE_DIR"] = _cache.name


@pytest.fixture(params=["compiled", "reference"])
def engine(request):
    return request.param


def pytest_addoption(parser):
    parser.addoption("--device", choices=("cpu", "cuda"), default="cpu", help="where the compiled engine runs")
    parser.addoption("--guard-pages", action="store_true", help="run kernels between inaccessible pages")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: tests how the CPU's kernels are chosen, ordered or threaded")
    config.addinivalue_line("markers", "plants_a_bug: expects an InternalError")
    if config.getoption("--device") == "cuda":
        from nputwin.runtime import runner
        from nputwin.runtime.cuda.engine import CudaEngine

        runner.CompiledEngine = lambda threads, strict, runs_once: CudaEngine(strict)
    if config.getoption("--guard-pages"):
        from tests import guard_pages

        guard_pages.in_force().start()


def pytest_runtest_setup(item):
    if item.config.getoption("--device") == "cuda" and item.get_closest_marker("cpu_only"):
        pytest.skip("concerns the CPU alone")


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_interrupts():
    """A shell starts a background job with the signal ignored, and the tests of endless runs would then never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def same_numbers_in_any_order(request):
    """Wind a module's generators back after each test, so that no test's data depends on which ran before it."""
    generators = [x.bit_generator for x in vars(request.module).values() if isinstance(x, np.random.Generator)]
    states = [generator.state for generator in generators]
    yield
    for generator, state in zip(generators, states, strict=True):
        generator.state = state


@pytest.fixture(autouse=True)
def no_internal_error(request, monkeypatch):
    """A test that expects just any `nputwin.Error` must not pass on a bug of ours."""
    made = []
    monkeypatch.setattr(nputwin.InternalError, "__init__", lambda error, *arguments: made.append(arguments))
    yield
    assert not made or request.node.get_closest_marker("plants_a_bug"), made
