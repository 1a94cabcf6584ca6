"""all-MiniLM-L6-v2: a steady run, and sequence lengths not seen before."""

import statistics
import time
from collections.abc import Iterator

import numpy as np
from huggingface_hub import hf_hub_download

import nputwin
from benchmarks.peers import ONNX_RUNTIME, onnx_runtime
from benchmarks.timing import US, Result, count, interleave, rest, seconds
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


def new_lengths(threads: int) -> Iterator[Result]:
    """The total for every length up to 201, shuffled, in sessions that have seen only 128. They take turns by tens."""
    lengths = np.random.default_rng(0).permutation([n for n in range(1, 202) if n != 128])
    totals = {US: [], ONNX_RUNTIME: []}
    for _ in range(count(3)):
        sessions = nputwin.InferenceSession(model_path(), threads=threads), onnx_runtime(model_path(), threads)
        for session, series in zip(sessions, totals.values(), strict=True):
            session.run(None, feed_of(1, 128))
            series.append(0.0)
        for turn in lengths.reshape(-1, 10)[: count(20)]:
            feeds, outputs = [feed_of(1, length) for length in turn], []
            for session, series in zip(sessions, totals.values(), strict=True):
                rest()
                started = time.perf_counter()
                outputs.append([session.run(None, feed)[0] for feed in feeds])
                series[-1] += time.perf_counter() - started
            np.testing.assert_allclose(*(np.concatenate(arrays, 1) for arrays in outputs), atol=1e-4)
    yield Result("MiniLM, 200 requests of new lengths", totals, 1.5)
