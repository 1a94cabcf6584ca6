"""Language models with 4-bit weights, whose caches are updated in place.

ONNX Runtime at accuracy level 4 quantises the activations to int8. At level 1, and nputwin always, they stay float32.
"""

import multiprocessing
import resource
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import nputwin
from benchmarks.limits import against_a_limit
from benchmarks.peers import ONNX_RUNTIME, onnx_runtime
from benchmarks.timing import US, Result, interleave
from nputwin.jit import peaks
from tests.models import decoders
from tests.models.agreement import distance

FASTEST, EQUAL = f"{ONNX_RUNTIME}, int8 activations", f"{ONNX_RUNTIME}, float32 activations"
PROMPT = 256


def _ours(path: Path, threads: int) -> Callable[[dict[str, Any]], Callable[[], Any]]:
    session = nputwin.InferenceSession(path, threads=threads)
    return lambda feed: partial(session.run, None, feed, out=decoders.caches_of(feed))


def _theirs(path: Path, threads: int) -> Callable[[dict[str, Any]], Callable[[], Any]]:
    """With its past and present in one buffer, as ONNX Runtime GenAI runs it."""
    session = onnx_runtime(path, threads)

    def bound(feed: dict[str, Any]) -> Callable[[], Any]:
        binding = session.io_binding()
        binding.bind_output("logits")
        for name, x in feed.items():
            binding.bind_cpu_input(name, x)
        for name, x in decoders.caches_of(feed).items():
            binding.bind_output(name, "cpu", 0, x.dtype.type, x.shape, x.ctypes.data)
        return lambda: (session.run_with_iobinding(binding), feed) and [binding.get_outputs()[0].numpy()]

    return bound


def _race(title: str, files: Callable[[int], Path], threads: int, prompt: int) -> Iterator[Result]:
    runtimes = {US: _ours(files(4), threads), FASTEST: _theirs(files(4), threads), EQUAL: _theirs(files(1), threads)}
    for case, new, past in (("a token", 1, prompt), (f"a prompt of {prompt} tokens", prompt, 0)):
        contestants = {name: run(decoders.feed(files(4), new, past, 512)) for name, run in runtimes.items()}
        assert distance(contestants[US]()[:1], contestants[EQUAL]()) < 1e-3
        times = interleave(contestants, rounds=5 if new == 1 else 3, runs=3 if new == 1 else 1, warms=new == 1)
        if new == 1:
            yield Result(f"{title}, {case}", times, 1.0, aside={EQUAL: None})
        yield Result(f"{title}, {case}, at equal precision", times, 0.5 if new == 1 else 0.9, aside={FASTEST: None})


def smollm2_int4(threads: int) -> Iterator[Result]:
    yield from _race("SmolLM2-135M, int4", decoders.smollm2, threads, PROMPT)
    run = _ours(decoders.smollm2(4), threads)
    small, large = (run(decoders.feed(decoders.smollm2(4), 1, PROMPT, capacity)) for capacity in (512, 32_768))
    yield Result("SmolLM2-135M, int4, a token at a capacity of 32,768", interleave({US: large, "512": small}), 1.1)


def decoder_int8(threads: int) -> Iterator[Result]:
    path = decoders.seeded(layers=4, bits=8)
    contestants = {US: _ours(path, threads)(decoders.feed(path, 1, 16, 512))}
    rate = partial(peaks.read_bytes_per_second, threads)
    case = "A seeded decoder of 0.9 billion int8 weights, a token"
    yield against_a_limit(case, contestants, "reading the weights", decoders.size_bytes(path), rate, "B/s", 0.8, runs=3)


def _peak_bytes(path: Path, threads: int) -> int:
    _ours(path, threads)(decoders.feed(path, 1, 16, 32))()
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def decoder_7b(threads: int) -> Iterator[Result]:
    path = decoders.seeded()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        sizes = {
            US: [float(process.submit(_peak_bytes, path, threads).result())],
            "its file": [decoders.size_bytes(path)],
        }
    yield Result("A seeded decoder of 6.6 billion int4 weights, memory", sizes, 1.25, unit="MB")
    yield from _race("The same", lambda level: decoders.seeded(level=level), threads, 16)
