"""Comparing ResNet-50 with a dump of all its tensors, against one run of the float64 engine."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import nputwin
from benchmarks.timing import US, Result, interleave
from nputwin.compare import api
from nputwin.compare.interpreter import Stepper
from nputwin.compare.sources import runtimes
from nputwin.dialects.readers import read_model
from nputwin.formats.precision import Precision
from tests.models import catalogue


def compare(threads: int) -> Iterator[Result]:
    """Neither time includes loading the model. The comparison's includes reading the dump."""
    path, feed = catalogue.load("resnet50")
    stepper, session = Stepper(read_model(path)), nputwin.InferenceSession(path, engine="float64")
    tensors = feed | runtimes.on_onnx_runtime(path, stepper, feed).arrays

    def comparison(dump: Path) -> None:
        result = api.prepare(stepper, str(dump), {}, Precision()).run(dump.name)
        assert [row.verdict for row in result.rows] == ["ok"] * len(stepper.nodes)

    for dtype in ("float32", "float16"):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(dump := Path(folder, "dump.npz"), **{name: x.astype(dtype) for name, x in tensors.items()})
            contestants = {US: partial(comparison, dump), "one float64 run": partial(session.run, None, feed)}
            yield Result(f"compare, ResNet-50, {dtype} dump", interleave(contestants, rounds=3, runs=1), 3)
