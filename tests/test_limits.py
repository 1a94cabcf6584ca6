"""Models that ask for too much are refused with the figures, before the work starts."""

import re
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nputwin
from nputwin.graph import limits
from tests.support import parse, refusal
from tests.tosa.writer import Block, single

X = np.ones((2, 3), np.float32)


@pytest.fixture(autouse=True)
def quickly():
    """Without its limit, each of these models would take minutes or all the memory."""
    start = time.process_time()
    yield
    assert time.process_time() - start < 20


def load(model, engine="reference"):
    return nputwin.InferenceSession(model, engine=engine)


def chain(step, count):
    """Nodes that each make `b` from `a`, from v0 to v{count}."""
    return " ".join(
        re.sub(r"\b([abt])\b", lambda x, n=n: {"a": f"v{n}", "b": f"v{n + 1}", "t": f"t{n}"}[x[1]], step)
        for n in range(count)
    )


def with_functions(graph, functions):
    header = '<domain: "test", opset_import: ["" : 18, "test" : 1]> '
    return parse(" ".join([graph, *(header + function for function in functions)]))


def nested(depth, level, innermost):
    """The text of a body whose level `n` holds level `n - 1`."""
    for n in range(1, depth + 1):
        innermost = level.replace("INNER", innermost).replace("#", str(n)).replace("@", str(n - 1))
    return innermost


IF = "y# = If<then_branch = g () => (y@) { INNER }, else_branch = g () => (z#) { z# = Neg(x) }>(c)"


@pytest.mark.parametrize(
    ("variable", "needed", "model"),
    [
        ("ELEMENTS", 6, parse("(float[2, 3] x) => (y) { y = Neg(x) }")),
        ("ELEMENTS", 6, parse("() => (w) { }", w=X)),
        ("ELEMENTS", 6, single("ABS", [X], "FP32", X.shape).serialise()),
        ("RANK", 2, parse("(float[2, 3] x) => (x) { }")),
        ("RANK", 3, parse("(float[2, 3] x) => (y) { y = Unsqueeze(x, axes) }", axes=[0])),
        ("NODES", 5, parse(f"(float v0) => (v5) {{ {chain('b = Neg(a)', 5)} }}")),
        ("NESTING", 3, parse(f"(float x, bool c) => (y3) {{ {nested(3, IF, 'y0 = Abs(x)')} }}")),
        (
            "CALL_DEPTH",
            2,
            with_functions(
                "(float x) => (y) { y = test.F(x) }", ["F (a) => (b) { b = test.G(a) }", "G (a) => (b) { b = Neg(a) }"]
            ),
        ),
        ("MEMORY_BYTES", 48, parse("() => (y) { y = Add(a, b) }", a=X, b=X)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_limit_admits_its_figure_and_refuses_one_more(variable, needed, model, monkeypatch):
    variable = f"NPUTWIN_MAX_{variable}"
    monkeypatch.setenv(variable, str(needed))
    load(model)
    monkeypatch.setenv(variable, str(needed - 1))
    with refusal(nputwin.LimitExceeded, f" {needed} ", f"the limit is {needed - 1} ({variable})"):
        load(model)


@pytest.mark.parametrize("text", ["0", "-1", "many", "1.5", "65"])
def test_a_wrong_setting_is_refused_by_name(text, monkeypatch):
    monkeypatch.setenv("NPUTWIN_MAX_RANK", text)
    with refusal(nputwin.InvalidInput, "NPUTWIN_MAX_RANK", "from 1 to 64", repr(text)):
        load(parse("(float[2] x) => (y) { y = Neg(x) }"))


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text("utf-8")
    stated = dict(re.findall(r"^\| `(\w+)` \| ([\d,]+)", page, re.MULTILINE))
    assert stated == {x.variable: f"{x.default:,}" for x in vars(limits).values() if isinstance(x, limits.Limit)}


@pytest.mark.parametrize("shape", [[2**32, 2**32], [2**62, 4], [0, 2**62, 2**62], [2**63 - 1] * 8])
def test_sizes_that_would_wrap_in_64_bits_are_refused(shape, engine):
    stored = parse("() => (w) { }", w=np.empty(0, np.float32))
    stored.graph.initializer[0].dims[:] = shape
    with refusal(nputwin.LimitExceeded, "tensor 'w'", str(shape)):
        load(stored)
    body = "{ e = Expand(x, s) y = ReduceSum(e) }"
    with refusal(nputwin.LimitExceeded, "node 'e' (Expand)", str(shape)):
        load(parse(f"(float[1] x) => (y) {body}", s=shape))
    session = load(parse(f"(float[1] x, int64[n] s) => (y) {body}"), engine)
    assert session.run(None, {"x": [1.0], "s": [2] * len(shape)})[0].item() == 2 ** len(shape)
    with refusal(nputwin.LimitExceeded, "node 'e' (Expand)", str(shape)):  # though a plan now exists
        session.run(None, {"x": [1.0], "s": shape})


def test_a_sparse_tensor_is_counted_at_its_dense_size():
    model = parse("() => (w) { }")
    parts = numpy_helper.from_array(X[0], "w"), numpy_helper.from_array(np.arange(3))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**44]))
    with refusal(nputwin.LimitExceeded, "sparse tensor 'w'", "70,368,744,177,", "bytes of memory"):
        load(model)


def test_tensors_that_share_external_data_are_each_counted(tmp_path, monkeypatch):
    path = tmp_path / "m.onnx"
    onnx.save(model := parse("() => (w) { }", w=np.ones(100_000, np.uint8)), path, save_as_external_data=True)
    for number in range(20):
        model.graph.initializer.add().CopyFrom(model.graph.initializer[0])
        model.graph.initializer[-1].name = f"w{number}"
    path.write_bytes(model.SerializeToString())
    monkeypatch.setenv("NPUTWIN_MAX_MEMORY_BYTES", "1000000")
    with refusal(nputwin.LimitExceeded, "m.onnx", "tensor 'w9'", "1,100,000 bytes"):
        load(path)


def test_functions_that_each_call_the_next_twice_are_counted_and_not_written_out():
    functions = [f"F{n} (a) => (b) {{ t = test.F{n + 1}(a) b = test.F{n + 1}(t) }}" for n in range(60)]
    model = with_functions("(float x) => (y) { y = test.F0(x) }", [*functions, "F60 (a) => (b) { b = Neg(a) }"])
    with refusal(nputwin.LimitExceeded, f"{3 * 2**60 - 1:,} nodes"):
        load(model)


def test_a_graph_that_functions_pass_on_twice_is_counted_for_each_use():
    branches = "then_branch: graph = @body, else_branch: graph = @body"
    functions = [
        f"F{n} <body> (c) => (b) {{ b = test.F{n + 1}<body = g () => (t) {{ t = If<{branches}>(c) }}>(c) }}"
        for n in range(30)
    ]
    graph = "(bool c) => (y) { y = test.F0<body = g () => (t) { t = Not(c) }>(c) }"
    with refusal(nputwin.LimitExceeded, f"{2**32 - 1:,} nodes"):
        load(with_functions(graph, [*functions, f"F30 <body> (c) => (b) {{ b = If<{branches}>(c) }}"]))


def test_tosa_blocks_that_each_name_the_next_twice_are_counted_for_each_use():
    blocks = [Block(name) for name in ("main", *map(str, range(30)))]
    for block, inner in zip(blocks, [*blocks[1:], None], strict=True):
        flag = block.input(np.array(True))
        branches = inner and {"then_graph": inner.name, "else_graph": inner.name}
        block.returning(block.op("COND_IF", [flag, flag], "BOOL", (), **branches) if inner else flag)
    with refusal(nputwin.LimitExceeded, f"{2**30 - 1:,} nodes"):
        load(blocks[0].serialise(*blocks[1:]))


def test_an_error_deep_in_nested_branches_is_not_found_again_for_each_path():
    with refusal(nputwin.InvalidModel, "node 'y0' (Not)"):
        load(parse(f"(float x, bool c) => (y28) {{ {nested(28, IF, 'y0 = Not(x)')} }}"))


def test_types_in_nested_loops_are_not_revised_without_end():
    body = "g (i#, c#, s#) => (c#, t#) { INNER t# = Concat<axis = 0>(s#, y@) }"
    loops = nested(25, f"k# = Constant<value = float[1] {{1}}>() y# = Loop<body = {body}>(n, , k#)", "y0 = Neg(x)")
    with refusal(nputwin.LimitExceeded, "256 passes"):
        load(parse(f"(float[1] x, int64 n) => (y25) {{ {loops} }}"))


@pytest.mark.parametrize(
    "body",
    [
        "all = Range(zero, many, one) s = ReduceMax(all)",
        "all = Expand(one, shape) sums = CumSum(all, zero) s = ReduceMax(sums)",
        "v0 = Identity(shape) " + chain("b = Concat<axis = 0>(a, a)", 40) + " s = ReduceMax(v40)",
        "s = Expand(one, shape)",
    ],
    ids=["range", "sum", "doubling", "long"],
)
def test_a_shape_that_takes_long_to_compute_is_left_to_a_run_which_refuses_it(body, monkeypatch):
    constants = {"zero": 0, "one": 1, "many": 2**36, "shape": [2**36]}
    session = load(parse(f"(float[1] x) => (y) {{ {body} y = Expand(x, s) }}", **constants))
    assert session.get_outputs()[0].shape is None
    monkeypatch.setenv("NPUTWIN_MAX_MEMORY_BYTES", str(1 << 26))
    with refusal(nputwin.LimitExceeded, "the limit is"):
        session.run(None, {"x": [1.0]})


def test_a_shape_past_the_limit_on_work_is_still_computed_by_a_run(engine, monkeypatch):
    monkeypatch.setenv("NPUTWIN_MAX_SHAPE_WORK", "500")
    model = parse(
        "(float[1] x) => (y) { p = MatMul(m, m) s = ReduceMax(p) t = Reshape(s, one) y = Expand(x, t) }",
        m=np.ones((9, 9), np.int64),
        one=[1],
    )
    session = load(model, engine)
    assert session.get_outputs()[0].shape is None
    assert session.run(None, {"x": [1.0]})[0].shape == (9,)
    with refusal(nputwin.LimitExceeded, "node 'y' (Expand)", "40 extents", "NPUTWIN_MAX_SHAPE_WORK"):
        load(parse("(float[1] x) => (y) { y = Expand(x, s) }", s=[1] * 40))


@pytest.mark.parametrize("extent", ["3", "n"])
def test_an_extent_that_is_squared_again_and_again_wraps_as_int64(extent, engine):
    body = f"v0 = Shape(x) {chain('t = Mul(a, a) b = Add(t, a)', 40)} s = Mod(v40, five) y = ConstantOfShape(s)"
    expected = np.array([3])
    for _ in range(40):
        expected = expected * expected + expected
    (y,) = load(parse(f"(float[{extent}] x) => (y) {{ {body} }}", five=[5]), engine).run(None, {"x": X[0]})
    assert y.shape == tuple(expected % 5)


def test_a_symbolic_extent_cannot_double_in_length_without_end():
    body = chain('t = Einsum<equation = "ij,kj->ikj">(a, a) b = Flatten<axis = 2>(t)', 40)
    with refusal(nputwin.LimitExceeded, "formula for an extent"):
        load(parse(f"(float[n, 1] v0) => (v40) {{ {body} }}"), "compiled").run(None, {"v0": np.ones((0, 1), "f4")})


def test_constants_that_double_are_not_folded_until_memory_ends():
    session = load(parse(f"() => (v42) {{ {chain('b = Concat<axis = 0>(a, a)', 42)} }}", v0=np.int8([1])), "compiled")
    with refusal(nputwin.LimitExceeded, "bytes of memory"):
        session.run(None, {})


def test_a_result_larger_than_memory_is_refused_with_both_figures(engine, monkeypatch):
    monkeypatch.setenv("NPUTWIN_MAX_MEMORY_BYTES", "1000000")
    session = load(parse("(float[n, 1] a, float[m] b) => (y) { y = Add(a, b) }"), engine)
    with refusal(nputwin.LimitExceeded, "needs 4,0", "the limit is 1,000,000"):
        session.run(None, {"a": np.ones((1000, 1), np.float32), "b": np.ones(1000, np.float32)})


def test_no_reader_can_unpickle():
    for path in Path(nputwin.__file__).parent.rglob("*.py"):
        assert not re.search(
            r"import (pickle|marshal|shelve)|from pickle import (?!UnpicklingError\n)|allow_pickle=(?!False)"
            r"|torch\.load\((?!.*weights_only=True)",
            path.read_text("utf-8"),
        ), path


@pytest.mark.parametrize("limit", [np.nan, np.inf])
def test_a_range_of_no_finite_length_is_refused(limit):
    model = parse("() => (y) { y = Range(one, limit, one) }", one=np.float32(1), limit=np.float32(limit))
    with pytest.raises(nputwin.InvalidModel, match="must be finite"):
        nputwin.InferenceSession(model).run(None, {})
