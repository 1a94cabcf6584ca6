"""The ONNX models that our own tests run: vendors' operators, functions, branches, loops and sequences.

This module is also the pytest plug-in that records them, once, under build/.
"""

import os
import pickle
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest

import nputwin
from tests.fuzz.onnx_models import case, example

__all__ = ["SHARE", "case", "seeds"]

SHARE = 3
_ROOT = Path(__file__).parents[2]
_FILE = _ROOT / "build/fuzz-examples.pickle"
_TESTS = ["ascend", "microsoft", "onnx/test_control.py", "onnx/test_containers.py", "onnx/test_quantising.py"]
_MOST_OF_A_KIND = 6
_recorded = defaultdict(list)


def seeds():
    if not _FILE.exists():
        tests = [f"tests/dialects/{name}" for name in _TESTS]
        command = [sys.executable, "-m", "pytest", "-q", "-p", __name__, "-k", "reference", *tests]
        subprocess.run(command, cwd=_ROOT, env=os.environ | {"PYTHONHASHSEED": "0"}, check=True)
    return pickle.loads(_FILE.read_bytes())


@pytest.fixture(autouse=True)
def _record(monkeypatch):
    load, run = nputwin.InferenceSession.__init__, nputwin.InferenceSession.run

    def loading(session, model, *arguments, **options):
        load(session, model, *arguments, **options)
        session.model = model

    def running(session, names, feed, *arguments, **options):
        results, model = run(session, names, feed, *arguments, **options), session.model
        if isinstance(model, onnx.ModelProto) and (found := example(model, dict(feed))):
            kind = tuple(
                (x.op_type, np.count_nonzero(x.input), *(y.name for y in x.attribute)) for x in model.graph.node
            )
            _recorded[kind].append(found)
        return results

    monkeypatch.setattr(nputwin.InferenceSession, "__init__", loading)
    monkeypatch.setattr(nputwin.InferenceSession, "run", running)


def pytest_sessionfinish(exitstatus):
    if not exitstatus:
        _FILE.parent.mkdir(exist_ok=True)
        _FILE.write_bytes(
            pickle.dumps([x for alike in _recorded.values() for x in alike[:: -(-len(alike) // _MOST_OF_A_KIND)]])
        )
