"""The cost of loading a model and running it once, at 2,000 nodes and at ten times as many.

`python -m benchmarks.scaling [FORM ...]` prints times and memory; the case `scaling` of `make bench` has the times.
"""

import multiprocessing
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import onnx.parser

import nputwin
from benchmarks.timing import US, Result

SMALL, LARGE = 2_000, 20_000
X = np.arange(1, 17, dtype=np.float32).reshape(2, 8)

Nodes = tuple[list[str], list[str]]
"""In ONNX's text form, reading `v0`, and the names of the outputs."""


def chain(count: int) -> Nodes:
    """Elementwise, so that nothing but the planner's own bound ends a fusion."""
    return [f"v{n + 1} = {('Add', 'Max')[n % 2]}(v{n}, v0)" for n in range(count)], [f"v{count}"]


def views(count: int) -> Nodes:
    kinds = ("Transpose(v{})", "Slice(v{}, last, far, first, last)")
    return [f"v{n + 1} = {kinds[n % 2].format(n)}" for n in range(count)], [f"v{count}"]


def layers(count: int) -> Nodes:
    """Residual blocks, each with weights of its own."""
    nodes, identity = [], ", ".join(map(str, np.eye(8).ravel()))
    for n in range(count // 4):
        nodes += [f"w{n} = Constant<value = float[8, 8] {{{identity}}}>()", f"p{n} = MatMul(v{n}, w{n})"]
        nodes += [f"s{n} = Softmax(p{n})", f"v{n + 1} = Add(v{n}, s{n})"]
    return nodes, [f"v{count // 4}"]


def outputs(count: int) -> Nodes:
    pairs = [(f"c{n} = Constant<value = float[1] {{{n}}}>()", f"y{n} = Add(v0, c{n})") for n in range(count // 2)]
    return [node for pair in pairs for node in pair], [f"y{n}" for n in range(count // 2)]


def fan(count: int) -> Nodes:
    """Two fans in a row. All the branches of one are alive at once, since each is read again after their maximum."""
    nodes, branches = [], range(count // 6)
    for v, result in (("v0", "v1"), ("v1", "v2")):
        nodes += [f"{v}c{n} = Constant<value = float[1] {{{n}}}>() {v}a{n} = Add({v}, {v}c{n})" for n in branches]
        nodes += [f"{v}top = Max({', '.join(f'{v}a{n}' for n in branches)})"]
        nodes += [f"{v}b{n} = Sub({v}a{n}, {v}top)" for n in branches]
        nodes += [f"{v}all = Concat<axis = 0>({', '.join(f'{v}b{n}' for n in branches)})"]
        nodes += [f"{result} = ReduceMax({v}all, first)"]
    return nodes, ["v2"]


def eager(count: int) -> Nodes:
    """Every other node has a shape that depends on data, and so ends a segment."""
    kinds = ("Compress<axis = 1>(v{}, keep)", "Neg(v{})")
    nodes = [f"v{n + 1} = {kinds[n % 2].format(n)}" for n in range(count)]
    return ["top = ReduceMax<keepdims = 0>(v0, first)", "keep = Cast<to = 9>(top)", *nodes], [f"v{count}"]


def loops(count: int) -> Nodes:
    """Each has a body of three nodes, and is planned on its own."""
    body = "<body = b (int64 i, bool go, float[n, 8] x) => (on, y) { on = Identity(go)  t = Neg(x)  y = Add(t, v0) }>"
    nodes = [f'v{n + 1} = Loop{body}(two, "", v{n})' for n in range(count // 4)]
    return ["two = Constant<value = int64 {2}>()", *nodes], [f"v{count // 4}"]


FORMS = {form.__name__: form for form in (chain, views, layers, outputs, fan, eager, loops)}


def model_of(form: str, count: int) -> bytes:
    nodes, names = FORMS[form](count)
    constants = "<int64[1] first = {0}, int64[1] last = {-1}, int64[1] far = {-99}>"
    graph = f"g (float[n, 8] v0) => ({', '.join(names)}) {constants} {{ {' '.join(nodes)} }}"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {graph}').SerializeToString()


class Cost(NamedTuple):
    load_seconds: float
    first_run_seconds: float
    megabytes: float


def peak_megabytes() -> float:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def _cost(small: bytes, model: bytes, threads: int) -> Cost:
    nputwin.InferenceSession(small, threads=threads).run(None, {"v0": X})  # pays for the imports and the kernels
    before, started = peak_megabytes(), time.process_time()
    session = nputwin.InferenceSession(model, threads=threads)
    loaded = time.process_time()
    session.run(None, {"v0": X})
    return Cost(loaded - started, time.process_time() - loaded, peak_megabytes() - before)


def cost(form: str, count: int, threads: int = 1) -> Cost:
    """Processor time, and the rise in peak resident memory, in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(_cost, model_of(form, 200), model_of(form, count), threads).result()


def scaling(threads: int) -> Iterator[Result]:
    for form in FORMS:
        small, large = (sum(cost(form, count, threads)[:2]) for count in (SMALL, LARGE))
        rounds = {US: [large], f"{LARGE // SMALL} × {SMALL:,} nodes": [small * LARGE / SMALL]}
        yield Result(f"{LARGE:,} nodes, {form}, load and first result", rounds, 1.5)


if __name__ == "__main__":
    print(f"| Form | Load (s) | First run (s) | Memory (MB) |\n{'|---' * 4}|")
    for name in sys.argv[1:] or FORMS:
        pairs = zip(cost(name, SMALL), cost(name, LARGE), strict=True)
        print(f"| {name} | {' | '.join(f'{small:.2f} → {large:.2f}' for small, large in pairs)} |", flush=True)
