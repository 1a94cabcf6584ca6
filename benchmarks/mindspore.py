"""`.ms` files, beside MindSpore Lite and beside the ONNX files that they came from. It needs `make mindspore`."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import nputwin
from benchmarks.timing import US, Result, count, interleave, seconds
from tests.mindspore import networks
from tests.mindspore.lite import Lite, tolerance_for
from tests.models.agreement import distance

LITE, FROM_ONNX = "MindSpore Lite", f"{US}, from ONNX"


def _race(case: str, lite: Lite, path: Path, threads: int, source: tuple | None = None) -> Iterator[Result]:
    session, random = nputwin.InferenceSession(path, threads=threads), np.random.default_rng(0)
    arrays = [x.astype(np.int32) if x.dtype == np.int64 else x for x in source[1].values()] if source else None
    arrays = arrays or [random.random(x.shape, np.float32) for x in session.get_inputs()]
    expected = lite.run(path, arrays, threads)
    feed = {x.name: array for x, array in zip(session.get_inputs(), arrays, strict=True)}
    ours = {US: partial(session.run, list(expected), feed)}
    assert distance(ours[US](), list(expected.values())) < tolerance_for(path)
    if source:
        ours[FROM_ONNX] = partial(nputwin.InferenceSession(source[0], threads=threads).run, None, source[1])
    times: dict[str, list[float]] = {name: [] for name in (*ours, LITE)}
    runs = max(round(0.05 / seconds(ours[US])), 3)
    for _ in range(count(5)):
        for name, (taken,) in interleave(ours, rounds=1, runs=runs).items():
            times[name].append(taken)
        times[LITE].append(lite.seconds(path, runs))  # it runs in another Python, and so times itself
    yield Result(case, times, 1.0, aside={FROM_ONNX: None} if source else {})
    if source:
        yield Result(f"{case}, beside its ONNX file", times, 1.1, aside={LITE: None})


def mindspore(threads: int) -> Iterator[Result]:
    with Lite() as lite, tempfile.TemporaryDirectory() as folder:
        for path in sorted(Path(os.environ.get("NPUTWIN_TEST_DATA", "absent"), "ms").glob("*.ms")):
            yield from _race(path.name, lite, path, threads)
        for name in ("resnet18", "mobilenet_v2", "detector", "minilm"):
            source, feed = networks.load(name)
            shapes = {key: list(x.shape) for key, x in feed.items()}
            path = lite.convert(source, Path(folder, f"{name}.ms"), input_shape=shapes, input_format="NCHW")
            yield from _race(path.name, lite, path, threads, (source, feed))
