"""Recurrent layers and loops, whose steps run in native code."""

import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np

import nputwin
from benchmarks.peers import ONNX_RUNTIME, onnx_runtime
from benchmarks.timing import US, Result, interleave, seconds
from tests.models.agreement import distance
from tests.support import parse


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32) / 10


def _against_onnx_runtime(case: str, model: bytes, feed: dict[str, np.ndarray], threads: int) -> Result:
    sessions = {US: nputwin.InferenceSession(model, threads=threads), ONNX_RUNTIME: onnx_runtime(model, threads)}
    contestants = {name: partial(session.run, None, feed) for name, session in sessions.items()}
    assert distance(contestants[US](), contestants[ONNX_RUNTIME]()) < 1e-4
    return Result(case, interleave(contestants, rounds=3, runs=1, warms=False), 1.5)


def loops(threads: int) -> Iterator[Result]:
    for layer, gates in (("LSTM", 4), ("GRU", 3)):
        text = f"(float[steps, 1, 64] x) => (y) {{ y = {layer}<hidden_size = 128>(x, w, r) }}"
        model = parse(text, w=_noise(1, gates * 128, 64), r=_noise(1, gates * 128, 128)).SerializeToString()
        session = nputwin.InferenceSession(model, threads=threads)
        session.run(None, {"x": _noise(1000, 1, 64)})
        times: dict[str, list[float]] = {US: [], "the same length again": []}
        for lengths in np.random.default_rng(0).permutation(np.arange(900, 945)).reshape(9, 5):
            runs = [partial(session.run, None, {"x": _noise(length, 1, 64)}) for length in lengths]
            pairs = [(seconds(run), seconds(run)) for run in runs]
            for series, measured in zip(times.values(), zip(*pairs, strict=True), strict=True):
                series.append(statistics.median(measured))
        yield Result(f"{layer}, a new length near 920", times, 1.2)
        yield _against_onnx_runtime(f"{layer}, 60,000 steps", model, {"x": _noise(60_000, 1, 64)}, threads)
    body = "b(int64 i, bool go, float[8] v) => (bool on, float[8] u) { on = Identity(go)  t = Tanh(v)  u = Add(t, x) }"
    model = parse(f'(float[8] x, int64 n) => (y) {{ y = Loop<body = {body}>(n, "", x) }}').SerializeToString()
    yield _against_onnx_runtime("A Loop of 100,000 small steps", model, {"x": _noise(8), "n": np.array(10**5)}, threads)
