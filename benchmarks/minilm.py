"""all-MiniLM-L6-v2: a steady run, the first result of a new process, and a sequence length not seen before."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download

import nputwin
import nputwin.dialects.onnx.reader  # imported now, so that start-up times leave imports aside
from benchmarks.peers import onnx_runtime
from benchmarks.timing import US, Result, interleave, seconds
from nputwin.jit.compiler import counts


def model_path() -> str:
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def feed_of(batch: int, length: int) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 30_000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def minilm(threads: int) -> Iterator[Result]:
    ours, theirs = nputwin.InferenceSession(model_path(), threads=threads), onnx_runtime(model_path(), threads)
    feed = feed_of(1, 128)
    contestants = {US: lambda: ours.run(None, feed)[0], "ONNX Runtime": lambda: theirs.run(None, feed)[0]}
    np.testing.assert_allclose(*(contestant() for contestant in contestants.values()), atol=1e-4)
    yield Result("MiniLM 1×128", interleave(contestants, rounds=15), 1.2)


def new_length(threads: int) -> Iterator[Result]:
    """Lengths around 128, each run for the first time and then again. Only the first run binds the plan."""
    session = nputwin.InferenceSession(model_path(), threads=threads)
    session.run(None, feed_of(1, 128))
    before, times = counts.copy(), {US: [], "the same length again": []}
    for lengths in np.random.default_rng(0).permutation([n for n in range(105, 151) if n != 128]).reshape(9, 5):
        runs = [lambda feed=feed_of(1, length): session.run(None, feed) for length in lengths]  # noqa: B008
        pairs = [(seconds(run), seconds(run)) for run in runs]
        for series, measured in zip(times.values(), zip(*pairs, strict=True), strict=True):
            series.append(statistics.median(measured))
    assert counts == before, "a new length compiled or loaded a kernel"
    yield Result("MiniLM, a new length near 128", times, 1.1)


def start_up(threads: int) -> Iterator[Result]:
    path = model_path()

    def first_result(runtime: str, cache: str) -> float:
        command = [sys.executable, "-m", __name__, runtime, path, str(threads)]
        return float(subprocess.check_output(command, env=os.environ | {"NPUTWIN_CACHE_DIR": cache}))

    cold, warm, theirs = [], [], []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(first_result(US, cache))
            theirs.append(first_result("peer", cache))
            warm.append(first_result(US, cache))
    yield Result("MiniLM, load and first result, warm cache", {US: warm, "ONNX Runtime": theirs}, 4)
    yield Result("MiniLM, load and first result, empty cache", {US: cold, "ONNX Runtime": theirs}, 30)


if __name__ == "__main__":
    runtime, path, count = sys.argv[1:]
    load = (lambda p, n: nputwin.InferenceSession(p, threads=n)) if runtime == US else onnx_runtime
    print(seconds(lambda: load(path, int(count)).run(None, feed_of(1, 128))))
