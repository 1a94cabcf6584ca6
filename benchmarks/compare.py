"""Comparing ResNet-50 with a dump of all its tensors, and running models as float16, each against a strict run."""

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
    stepper, session = Stepper(read_model(path)), nputwin.InferenceSession(path, threads=threads, strict=True)
    tensors = feed | runtimes.on_onnx_runtime(path, stepper, feed).arrays

    def comparison(dump: Path) -> None:
        result = api.prepare(stepper, str(dump), {}, Precision()).run(dump.name)
        assert [row.verdict for row in result.rows] == ["ok"] * len(stepper.nodes)

    for dtype in ("float32", "float16"):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(dump := Path(folder, "dump.npz"), **{name: x.astype(dtype) for name, x in tensors.items()})
            contestants = {US: partial(comparison, dump), "one strict run": partial(session.run, None, feed)}
            yield Result(f"compare, ResNet-50, {dtype} dump", interleave(contestants, rounds=3, runs=1), 10)


def as_float16(threads: int) -> Iterator[Result]:
    for name in ("resnet50", "mobilenet_v2", "vit", "whisper_encoder"):
        path, feed = catalogue.load(name)
        options = {US: {"precision": "float16"}, "a strict float32 run": {"strict": True}}
        runs = {
            x: partial(nputwin.InferenceSession(path, threads=threads, **y).run, None, feed) for x, y in options.items()
        }
        ours, exact = (run()[0] for run in runs.values())
        assert 0 < np.linalg.norm(ours - exact) < 0.1 * np.linalg.norm(exact)
        yield Result(f"{name}, as float16", interleave(runs, rounds=3, runs=3), 1.3)
