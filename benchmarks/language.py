"""SmolLM2-135M with `npu::` operators in float16, against its lowered form on ONNX Runtime and against memory."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import onnx

import nputwin
from benchmarks.limits import against_a_limit
from benchmarks.peers import ONNX_RUNTIME, onnx_runtime
from benchmarks.timing import US, Result, interleave
from nputwin.jit import peaks
from tests.models import catalogue
from tests.models.agreement import distance

PROMPT = 256


def weight_bytes() -> int:
    """What every token reads: the norms and matrices, the embedding once as the output's, and no table of angles."""
    weights = [x for x in onnx.load(catalogue.smollm2_file()).graph.initializer if not x.name.startswith("constant")]
    return sum(len(x.raw_data) for x in weights)


def smollm2(threads: int, parts: Sequence[str] = ("prompt", "decoding")) -> Iterator[Result]:
    ours = nputwin.InferenceSession(catalogue.smollm2_file(), threads=threads)
    sessions = {US: ours, ONNX_RUNTIME: onnx_runtime(catalogue.smollm2_file(lowered=True), threads)}
    prompt = catalogue.smollm2_feed(PROMPT, 0)
    logits, *cache = ours.run(None, prompt)
    step = dict(zip(prompt, [logits.argmax(-1)[:, None].astype(np.int64), *cache], strict=True))
    for part in parts:
        feed = {"prompt": prompt, "decoding": step}[part]
        contestants = {runtime: partial(session.run, None, feed) for runtime, session in sessions.items()}
        # ONNX Runtime keeps float32 between some nodes where we round to float16, through thirty layers.
        assert distance(*(contestant() for contestant in contestants.values())) < 0.03
        if part == "prompt":
            times = interleave(contestants, rounds=7, runs=1, warms=False)
            yield Result(f"SmolLM2-135M, float16, a prompt of {PROMPT} tokens", times, 1 / 1.5)
        else:
            read_bytes = weight_bytes() + sum(x.nbytes for x in cache)
            case, rate = f"SmolLM2-135M, float16, a token after {PROMPT}", partial(peaks.read_bytes_per_second, threads)
            yield against_a_limit(case, contestants, "reading weights and cache", read_bytes, rate, "B/s", 0.7, runs=5)
