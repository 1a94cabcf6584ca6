"""The two ends of the scale: a product that only arithmetic limits, and a model that is all overhead."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import onnx.parser

import nputwin
from benchmarks.peers import ONNX_RUNTIME, onnx_runtime
from benchmarks.timing import US, Result, count, interleave, rest
from nputwin.jit import peaks

HEADER = '<ir_version: 10, opset_import: ["" : 18]> graph '
ORDER = 2048


def against_a_limit(
    case: str, contestants: Mapping[str, Callable[[], object]], limit: str, work: int,
    rate: Callable[[], float], unit: str, share: float, runs: int,
) -> Result:  # fmt: skip
    """The share of the machine's `rate` that we reach. It is measured in every round, and the best of all counts."""
    rates, turns = [], []
    for _ in range(count(7)):
        rest()
        rates.append(rate())
        turns.append(interleave(contestants, rounds=1, runs=runs))
    times = {name: [turn[name][0] for turn in turns] for name in contestants}
    times[limit] = [work / max(rates)] * len(turns)
    note = f"the limit is {max(rates) / 1e9:.1f} G{unit}, and was {min(rates) / 1e9:.1f} in its worst round"
    aside = {name: None for name in contestants if name != US}
    return Result(case, times, 1 / share, is_share=True, aside=aside, note=note)


def gemm(threads: int) -> Iterator[Result]:
    a, b = np.random.default_rng(0).standard_normal((2, ORDER, ORDER), np.float32)
    matrix = f"float[{ORDER}, {ORDER}]"
    for kind, feed in (("by weights", {"a": a}), ("of two inputs", {"a": a, "b": b})):
        inputs = ", ".join(f"{matrix} {name}" for name in feed)
        model = onnx.parser.parse_model(HEADER + f"({inputs}) => ({matrix} y) {{ y = MatMul (a, b) }}")
        if "b" not in feed:
            model.graph.initializer.append(onnx.numpy_helper.from_array(b, "b"))
        contestants = {
            US: partial(nputwin.InferenceSession(model, threads=threads).run, None, feed),
            ONNX_RUNTIME: partial(onnx_runtime(model.SerializeToString(), threads).run, None, feed),
        }
        np.testing.assert_allclose(*(contestant()[0] for contestant in contestants.values()), atol=2e-3)
        case, rate = f"A float32 product {kind}, {ORDER}×{ORDER}×{ORDER}", partial(peaks.flops_per_second, threads)
        yield against_a_limit(case, contestants, "the FMA peak", 2 * ORDER**3, rate, "FLOP/s", 0.9, runs=1)


def one_node(threads: int) -> Iterator[Result]:
    model = onnx.parser.parse_model(HEADER + "(float[16] a, float[16] b) => (float[16] y) { y = Add (a, b) }")
    feed = dict(zip("ab", np.random.default_rng(0).random((2, 16), np.float32), strict=True))
    contestants = {
        US: partial(nputwin.InferenceSession(model, threads=threads).run, None, feed),
        ONNX_RUNTIME: partial(onnx_runtime(model.SerializeToString(), threads).run, None, feed),
    }
    for contestant in contestants.values():
        np.testing.assert_array_equal(contestant()[0], feed["a"] + feed["b"])
    yield Result("One run of a model of one node", interleave(contestants, runs=2000), 2, "µs")
