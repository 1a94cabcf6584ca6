"""Public models against ONNX Runtime. The tests' catalogue exports them the first time."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import nputwin
from benchmarks.timing import US, Result, interleave
from tests.models import catalogue


def models(threads: int) -> Iterator[Result]:
    for name in catalogue.NAMES:
        path, feed = catalogue.load(name)
        sessions = {
            US: nputwin.InferenceSession(path, threads=threads),
            "ONNX Runtime": catalogue.onnx_runtime(path, threads),
        }
        contestants = {runtime: partial(session.run, None, feed) for runtime, session in sessions.items()}
        ours, theirs = (contestant()[0] for contestant in contestants.values())
        # A quantiser's ties fall differently, and later layers magnify that.
        tolerance = 0.2 if "quantized" in name or "qdq" in name else 1e-3
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs), name
        yield Result(name, interleave(contestants, rounds=5, runs=1), 1.5)
