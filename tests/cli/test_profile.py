"""Counts are worked out from the shapes. Times are only checked for what must hold between them."""

import json
import math

import numpy as np
import onnx
import pytest

from nputwin.jit import peaks
from nputwin.jit.target import host_target
from tests.cli.test_commands import cli  # noqa: F401
from tests.support import parse

pytestmark = pytest.mark.usefixtures("known_peaks")

PADDED = {"float32[1, 11, 11, 8]": {("a",)}, "float32[1, 13, 13, 4]": {("y",)}}


@pytest.fixture
def known_peaks(monkeypatch):
    monkeypatch.setattr("nputwin.cli.profile.peaks", KnownPeaks)


class KnownPeaks:
    flops_per_second = staticmethod(lambda threads: 50e9 * threads)
    read_bytes_per_second = staticmethod(lambda threads: 10e9)


@pytest.fixture
def bench(cli):  # noqa: F811
    def run(model, *arguments):
        onnx.save(model, "m.onnx")
        return cli("bench", "m.onnx", "--runs", "3", *arguments)

    return run


@pytest.fixture
def steps_of(bench):
    def run(model, *arguments):
        status, output, errors = bench(model, "--profile", "--json", *arguments)
        assert status == 0, errors
        return json.loads(output)["profile"]["steps"]

    return run


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    ("text", "weights", "flops", "size_bytes"),
    [
        ("(float[n, 24] x) => (y) { p = MatMul(x, w) y = Add(p, b) }", {"w": noise(24, 40), "b": noise(40)},
         2 * 7 * 24 * 40, 4 * (7 * 24 + 24 * 40 + 40 + 7 * 40)),
        ("(float[3, n, 24] x, float[3, 24, 5] w) => (y) { y = MatMul(x, w) }", {},
         2 * 3 * 7 * 24 * 5, 4 * 3 * (7 * 24 + 24 * 5 + 7 * 5)),
        ("(float16[n, 24] x, float16[24] b) => (y) { s = Add(x, b) y = Mul(s, x) }", {}, 0, 2 * (2 * 7 * 24 + 24)),
        ("(float[n, 24] x) => (y) { y = ReduceSum(x, a) }", {"a": [1]}, 0, 4 * (7 * 24 + 7)),
        ("(int64[n] i) => (y) { y = Gather(w, i) }", {"w": noise(1000, 24)}, 0, 8 * 7 + 2 * 4 * 7 * 24),
        ("(float[n, 24] x) => (y) { s = Slice(x, a, b, c) y = Neg(s) }", {"a": [2], "b": [6], "c": [1]},
         0, 2 * 4 * 7 * 4),
        ("(float[2, 64, 16] q, float[2, 16, 96] k, float[2, 96, 8] v, float[n] unused) => (y)"
         "{ s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v) }", {},
         2 * 2 * 64 * 96 * (16 + 8), 4 * 2 * (64 * 16 + 16 * 96 + 96 * 8 + 64 * 8)),
    ],
    ids=["weights", "packed at each run", "broadcast", "reduction", "look-up", "slice", "attention"],
)  # fmt: skip
def test_a_step_counts_its_products_and_each_element_once(steps_of, text, weights, flops, size_bytes):
    (step,) = steps_of(parse(text, **weights), "--dim", "n=7")
    assert (step["flops"], step["bytes"], step["calls"]) == (flops, size_bytes, 1)


def test_a_convolution_counts_every_tap_but_no_pixel_twice(steps_of):
    model = parse("(float[1, 8, 11, 11] x) => (y) { y = Conv<strides = [2, 2]>(x, w) }", w=noise(16, 8, 3, 3))
    (product,) = (step for step in steps_of(model) if step["flops"])
    assert product["flops"] == 2 * 16 * 5 * 5 * 8 * 3 * 3
    assert product["bytes"] == 4 * (8 * 11 * 11 + 16 * 8 * 3 * 3 + 16 * 5 * 5)


def test_padding_goes_under_the_name_of_the_node_that_needs_it(steps_of):
    text = "(float[1, 8, 9, 9] x) => (y) { a = Conv<pads = [1, 1, 1, 1]>(x, v) y = Conv<pads = [2, 2, 2, 2]>(a, w) }"
    steps = steps_of(parse(text, v=noise(4, 8, 3, 3), w=noise(2, 4, 5, 5)))
    names = {
        result: {tuple(x["nodes"]) for x in steps if x["result"] == result and not x["flops"]} for result in PADDED
    }
    assert names == PADDED


def test_copies_go_under_the_name_of_the_concatenation(steps_of):
    text = "(float[4, 8] a, float[4, 8] b, float[8, 8] w) => (y) { c = Concat<axis = 0>(a, b) y = MatMul(c, w) }"
    assert {tuple(step["nodes"]) for step in steps_of(parse(text)) if not step["flops"]} == {("c",)}


def test_rates_are_the_counts_over_the_time_and_the_nearer_peak_is_named(steps_of):
    text = "(float[256, 256] x, float[9] z) => (y, v) { y = MatMul(x, w) v = Neg(z) }"
    steps = {step["nodes"][0]: step for step in steps_of(parse(text, w=noise(256, 256)), "--threads", "2")}
    product, negation = steps["y"], steps["v"]
    assert (product["bound"], negation["bound"]) == ("arithmetic", "memory")
    assert product["gflop_per_s"] == pytest.approx(2 * 256**3 / product["ms"] / 1e6)
    assert product["share_of_peak"] == pytest.approx(product["gflop_per_s"] / 100)
    assert negation["share_of_peak"] == pytest.approx(2 * 4 * 9 / negation["ms"] / 1e6 / 10)


def test_steps_outside_kernels_are_timed_under_their_names(steps_of):
    text = "(float[5] x) => (y) { m = Mod<fmod = 1>(x, h) i = NonZero(m) y = Neg(i) }"
    steps = steps_of(parse(text, h=np.float32(0.5)))
    assert [(step["nodes"], step["compiled"]) for step in steps] == [(["m"], False), (["i"], False), (["y"], True)]
    assert all(step["ms"] > 0 for step in steps)


def test_a_loop_is_one_row(steps_of):
    body = "body (int64 i, bool go, float[6] a) => (bool go, float[6] b) { b = Mul(a, a) }"
    steps = steps_of(parse(f'(float[6] x) => (y) {{ y = Loop<body = {body}>(n, "", x) }}', n=4))
    (step,) = (step for step in steps if step["kernel"] == "loop")
    assert (step["nodes"], step["calls"], step["compiled"]) == (["y"], 1, True)


def test_a_model_with_nothing_to_do_has_a_profile(bench):
    for text in ("(float[0, 3] x) => (y) { y = Softmax(x) }", "(float[3] x) => (x) { y = Neg(x) }"):
        status, output, _ = bench(parse(text), "--profile")
        assert status == 0 and "outside steps" in output


def test_names_stay_text_in_the_table_and_the_trace(bench, tmp_path):
    model = parse("(float[4, 8] x) => (y) { p = MatMul(x, w) y = Softmax(p) }", w=noise(8, 8))
    model.graph.node[0].name = name = '[bold]"</script>\x1b[2J\n层'
    status, output, _ = bench(model, "--trace", "t.json")
    assert status == 0 and '[bold]"</script>\\x1b[2J\\n层' in output and "\x1b" not in output
    whole, first, second = events = json.loads((tmp_path / "t.json").read_bytes())["traceEvents"]
    assert [(x["name"], x["cat"]) for x in events] == [("run", "run"), (name, "gemm"), ("y", "row")]
    assert {(x["ph"], x["pid"], x["tid"]) for x in events} == {("X", 1, 1)} and first["args"]["flops"] == 2 * 4 * 8 * 8
    moments = [whole["ts"], *(x["ts"] + x["dur"] * is_end for x in (first, second) for is_end in (0, 1)), whole["dur"]]
    assert moments == sorted(set(moments))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--profile", "--engine", "reference"], "compiled engine on the cpu, not of 'reference'"),
        (["--trace", "t.json", "--device", "cuda"], "on 'cuda'"),
        (["--trace", "missing/t.json"], "missing/t.json: the trace cannot be written"),
        (["--trace", "."], "the trace cannot be written"),
    ],
)
def test_a_profile_that_cannot_be_made_leaves_nothing(bench, tmp_path, arguments, words):
    status, output, errors = bench(parse("(float[3] x) => (y) { y = Neg(x) }"), *arguments)
    assert (status, output) == (2, "") and words in errors
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "x.npy"}


def test_the_peaks_routines_do_all_the_work_that_is_counted():
    step, chains = np.arange(host_target().vector_bytes // 4, dtype=np.float32), peaks.chains(host_target())
    expected = sum(number + 100 * x * x for number in range(chains) for x in step.tolist())
    assert peaks.callable_for(peaks.MultiplyAdds())(step.ctypes.data, 100) == expected
    words = np.random.default_rng(0).integers(0, 1 << 40, 3 * 64)
    assert peaks.callable_for(peaks.Reads(3, True))(words.ctypes.data, 64) == words.sum()


def test_the_peaks_are_those_of_some_processor():
    assert 7 < math.log10(peaks.flops_per_second(1)) < 12
    assert 7 < math.log10(peaks.read_bytes_per_second(1)) < 12
