"""Branches, loops and functions, against ONNX Runtime."""

import _thread
import io
import threading

import numpy as np
import onnx.parser
import pytest

import nputwin
from nputwin.dialects.onnx import dialect, functions
from nputwin.runtime.cpu.engine import CompiledEngine
from tests.dialects.onnx.peer import assert_as_onnxruntime
from tests.support import parse, refusal

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
W = np.float32([[1, 2, 0], [0, -1, 1], [1, 0, 1]])

BRANCHES = """(float[n, 3] x) => (y) {
    s = ReduceSum<keepdims = 0>(x)
    c = Greater(s, zero)
    y = If(c) <then_branch = g () => (float[n, 3] t) { t = MatMul(x, w) }, else_branch = g () => (float[n, 3] e) {
        m = ReduceMax<keepdims = 0>(x)
        d = Greater(m, zero)
        e = If(d) <then_branch = g () => (float[n, 3] a) { a = Neg(x) },
                   else_branch = g () => (float[n, 3] b) { b = Add(x, s) }>
    }>
}"""
RECURRENCE = """(float[n, 3] x, int64 count) => (y, all, again) {
    scale = Abs(x)
    y, all, again = Loop(count, "", x) <body = g (int64 i, bool c, float[n, 3] h)
        => (bool c2, float[n, 3] next, float[n, 3] next, float[2, 3] copy) {
        c2 = Identity(c)
        p = MatMul(h, w)
        f = Cast<to = 1>(i)
        q = Add(p, f)
        next = Sub(q, scale)
        copy = Identity(h)
    }>
}"""


@pytest.fixture
def plans(monkeypatch):
    made, prepare = [], CompiledEngine.prepare
    monkeypatch.setattr(CompiledEngine, "prepare", lambda self, graph: made.append(graph) or prepare(self, graph))
    return made


def test_nested_branches_read_the_values_around_them(engine):
    feeds = [{"x": x} for x in (X, -X, -abs(X) - 1, X[:1], X)]
    assert_as_onnxruntime(parse(BRANCHES, w=W, zero=np.float32(0)), feeds, engine)


def test_branches_on_data_are_not_planned_again_for_new_data(plans):
    session = nputwin.InferenceSession(parse(BRANCHES, w=W, zero=np.float32(0)))
    counts = []
    for scale in (1, 2, 3):
        for x in (X, -X, -abs(X) - 1):
            session.run(None, {"x": x * scale})
        counts.append(len(plans))
    assert counts[0] == counts[2]


@pytest.mark.parametrize("columns", ["1", "3", "m"])
def test_a_branch_on_shapes_is_fused_and_the_other_need_not_suit_them(columns):
    model = parse(
        f"""(float[n, {columns}] x) => (y) {{
            s = Shape<start = 1>(x)
            c = Equal(s, one)
            z = If(c) <then_branch = g () => (t) {{ t = Squeeze(x, one) }}, else_branch = g () => (e) {{ e = Abs(x) }}>
            y = Neg(z)
        }}""",
        one=np.int64([1]),
    )
    session, x = nputwin.InferenceSession(model), X[:, :1] if columns == "1" else X
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x[:, 0] if columns == "1" else -abs(x), strict=True)
    assert session.explain({"x": x}).startswith("1 step, all compiled")


def test_a_loop_carries_and_stacks_values(engine):
    feeds = [{"x": x, "count": np.array(count)} for x, count in ((X, 4), (X, 1), (X, 2))]
    assert_as_onnxruntime(parse(RECURRENCE, w=W), feeds, engine)


@pytest.mark.parametrize("count", [0, -1])
def test_a_loop_that_never_runs_gives_copies_and_empty_stacks(count, engine):
    y, stack, _ = nputwin.InferenceSession(parse(RECURRENCE, w=W), engine=engine).run(None, {"x": X, "count": count})
    assert np.array_equal(y, X) and not np.shares_memory(y, X)
    assert (stack.dtype, len(stack), stack.shape[2:]) == (np.float32, 0, (3,))


@pytest.mark.cpu_only
def test_a_loops_body_is_planned_once_and_explained(plans):
    session = nputwin.InferenceSession(parse(RECURRENCE, w=W))
    assert [x.shape for x in session.get_outputs()] == [["n", 3], [None, "n", 3], [None, "n", 3]]
    session.run(None, {"x": X, "count": 30})
    session.run(None, {"x": np.tile(X, (3, 1)), "count": 7})
    assert len(plans) == 1
    text = session.explain({"x": X, "count": 5})
    assert text.count("gemm") == 1 and " loop " in text


def test_the_float64_engine_stays_wide_through_a_loop():
    model = parse(
        """(float x) => (y) {
            z = Loop(count, "", x) <body = g (i, c, h) => (c, next) { next = Add(h, tiny) }>
            y = Sub(z, x)
        }""",
        count=np.int64(4),
        tiny=np.float32(2**-30),
    )
    assert nputwin.InferenceSession(model, engine="float64").run(None, {"x": np.float32(1)})[0] == 2**-28


def test_a_loop_ends_on_its_condition_while_a_carried_value_grows(engine):
    model = parse(
        """(float[n] x, bool go) => (y) {
            y = Loop("", go, x) <body = g (int64 i, bool c, float[] h) => (bool more, float[] next) {
                next = Concat<axis = 0>(h, x)
                size = Size(next)
                more = Less(size, ten)
            }>
        }""",
        ten=np.int64(10),
    )
    assert_as_onnxruntime(model, [{"x": X[0], "go": np.array(go)} for go in (True, False)], engine)


def test_a_loop_inside_a_branch_takes_a_replaced_default(engine):
    model = parse(
        """(float[2, 3] x, bool c, float[3, 3] w) => (y) {
            y = If(c) <else_branch = g () => (float[2, 3] e) { e = Neg(x) }, then_branch = g () => (float[2, 3] t) {
                t = Loop(two, "", x) <body = g (int64 i, bool k, float[2, 3] h) => (bool k2, float[2, 3] next) {
                    k2 = Identity(k)
                    next = MatMul(h, w)
                }>
            }>
        }""",
        w=W,
        two=np.int64(2),
    )
    feeds = [{"x": X, "c": np.array(c), **rest} for c in (True, False) for rest in ({}, {"w": W.T.copy()}, {})]
    assert_as_onnxruntime(model, feeds, engine)


def test_an_endless_loop_can_be_interrupted(engine):
    model = parse('(float[2, 3] x) => (y) { y = Loop("", "", x) <body = g (i, c, h) => (c, n) { n = Neg(h) }> }')
    session = nputwin.InferenceSession(model, engine=engine)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, _thread.interrupt_main).start()
        session.run(None, {"x": X})


SUMS = """body = g (float[2] s, float[2] a, float[2] b) => (float[2] t, float[2] u) { t = Add(s, a) u = Mul(t, b) },
    num_scan_inputs = 2"""


def test_scan_follows_each_axis_and_direction(engine):
    model = parse(f"""(float[2] s0, float[2, n] p, float[n, 2] q) => (last, y) {{
        last, y = Scan(s0, p, q) <{SUMS}, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1]>
    }}""")
    assert_as_onnxruntime(model, [{"s0": X[:, 0].copy(), "p": X, "q": X.T + 1}], engine)
    with refusal(nputwin.InvalidInput, "node 'last' (Scan)", "one length", "[3, 2]"):
        nputwin.InferenceSession(model, engine=engine).run(None, {"s0": X[:, 0], "p": X, "q": X.T[:2]})


def test_scan_at_opset_8_takes_a_batch_of_sequences_with_their_own_lengths(engine):
    model = parse(
        f"""(int64[2] lengths, float[2, 2] s0, float[2, 3, 2] p) => (last, y) {{
            last, y = Scan(lengths, s0, p, p) <{SUMS}, directions = [1, 0]>
        }}""",
        opset=8,
    )
    feed = {"lengths": np.int64([2, 3]), "s0": W[:2, :2].copy(), "p": np.arange(12, dtype=np.float32).reshape(2, 3, 2)}
    assert_as_onnxruntime(model, [feed], engine)


@pytest.mark.parametrize(
    ("node", "fragments"),
    [
        ("If(c) <then_branch = g () => (x) {}, else_branch = g () => (c) {}>", ["(If)", "one type", "bool"]),
        ("If(c) <then_branch = g () => (x) {}, else_branch = g () => (x, x) {}>", ["(If)", "as many outputs"]),
        ("If(c) <then_branch = g () => (x) {}, else_branch = g () => (z) {}>", ["(If)", "'z'", "nothing writes"]),
        (
            "If(c) <then_branch = g () => (x) {}, else_branch = g () => (e) { e = Not(x) }>",
            ["(If)", "'e' (Not)", "bool"],
        ),
        ("If(c) <then_branch = g () => (x) {}, else_branch = g () => (e) { e = Neg(y) }>", ["cycle"]),
        ("If(c) <then_branch = g () => (x) {}, else_branch = 1>", ["'else_branch' must be"]),
        ("If(x) <then_branch = g () => (x) {}, else_branch = g () => (x) {}>", ["(If)", "must be bool"]),
        ('Loop("", c, x) <body = g (i, k) => (k, x) {}>', ["(Loop)", "3 inputs"]),
        ('Loop("", c, x) <body = g (i, k, h) => (k, i) {}>', ["(Loop)", "keep its type", "int64"]),
        ('Loop("", c, x) <body = g (i, k, int32 h) => (k, h) {}>', ["(Loop)", "'h'", "int32"]),
        ("Scan(x) <body = g (a) => (a) {}, num_scan_inputs = 2>", ["(Scan)", "num_scan_inputs"]),
        ("Scan(x) <body = g (a) => (a) {}, num_scan_inputs = 1, scan_input_axes = [2]>", ["(Scan)", "[-2, 1]"]),
    ],
)
def test_a_broken_body_is_refused_at_load(node, fragments):
    with refusal(nputwin.InvalidModel, *fragments):
        nputwin.InferenceSession(parse(f"(float[2, 3] x, bool c) => (y) {{ y = {node} }}"))


def test_an_error_in_an_iteration_names_the_loop_and_the_node(engine):
    model = parse('(float[3] x, int64 n) => (y) { y = Loop(n, "") <body = g (i, c) => (c, e) { e = Gather(x, i) }> }')
    session = nputwin.InferenceSession(model, engine=engine)
    assert session.run(None, {"x": X[0], "n": 3})[0].tolist() == X[0].tolist()
    with refusal(nputwin.InvalidInput, "node 'y' (Loop): node 'e' (Gather)", "3"):
        session.run(None, {"x": X[0], "n": 4})


def test_missing_operators_are_named_wherever_they_are():
    model = parse("""(float[2] x, bool c) => (y) {
        z = ai.onnx.ml.Scaler(x)
        y = If(c) <then_branch = g () => (z) {}, else_branch = g () => (e) { e = test.Unheard(x) }>
    }""")
    with refusal(nputwin.Unsupported, "ai.onnx.ml::Scaler is out of scope", "test::Unheard is not registered"):
        nputwin.InferenceSession(model)


def with_functions(graph, *functions):
    model = parse(graph)
    header = '<domain: "test", opset_import: ["" : 18, "test" : 1]>'
    model.functions.extend(onnx.parser.parse_function(f"{header} {text}") for text in functions)
    return model


def test_functions_nest_and_take_attributes_defaults_and_absent_inputs(engine):
    model = with_functions(
        """(float[2, 3] x, float top) => (a, b) {
            a = test.Outer<k = 3.0>(x, top)
            t = test.Outer(a)
            b = test.Scale(t)
        }""",
        "Outer <k> (x, most) => (y) { t = test.Scale<by: float = @k>(x) y = Clip(t, , most) }",
        "Scale <by: float = 0.5> (x) => (y) { t = Constant<value_float: float = @by>() y = Mul(x, t) }",
    )
    a, b = nputwin.InferenceSession(model, engine=engine).run(None, {"x": X, "top": np.float32(4)})
    assert a.tolist() == np.minimum(3 * X, 4).tolist() and b.tolist() == (a / 4).tolist()


def test_an_error_in_a_function_names_the_call_and_the_node():
    with refusal(nputwin.InvalidModel, "node 'y/product' (MatMul)", "'x'", "float32[2, 3]"):
        model = with_functions(
            "(float[2, 3] x) => (y) { y = test.F(x) }", "F (a) => (b) { [product] b = MatMul(a, a) }"
        )
        nputwin.InferenceSession(model)
    with refusal(nputwin.InvalidModel, "node 'y' (test::F)", "calls itself"):
        nputwin.InferenceSession(with_functions("(float x) => (y) { y = test.F(x) }", "F (a) => (b) { b = test.F(a) }"))
    with refusal(nputwin.LimitExceeded, "101 levels deep", "the limit is 100"):
        chain = (f"F{depth} (a) => (b) {{ b = test.F{depth + 1}(a) }}" for depth in range(101))
        nputwin.InferenceSession(with_functions("(float x) => (y) { y = test.F0(x) }", *chain))


def test_an_operator_that_runs_as_its_standard_function_is_compiled_and_named_in_errors():
    assert dialect.operators["NegativeLogLikelihoodLoss"][-1].function.__module__ == functions.__name__
    text = '(float[n, 3] x, int64[n] t) => (y) { [loss] y = NegativeLogLikelihoodLoss<reduction = "sum">(x, t) }'
    session, feed = nputwin.InferenceSession(parse(text)), {"x": X, "t": np.int64([0, 2])}
    assert_as_onnxruntime(parse(text), [feed], "compiled")
    assert session.explain(feed).splitlines()[0].endswith("all compiled")
    with refusal(nputwin.InvalidInput, "node 'loss/", "index 3"):
        session.run(None, {"x": X, "t": [0, 3]})
    with refusal(nputwin.InvalidModel, "node 'loss' (NegativeLogLikelihoodLoss)", "'t'", "int64[n, 2]"):
        nputwin.InferenceSession(parse(text.replace("int64[n]", "int64[n, 2]")))


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_torch_module_keeps_its_loops_branches_and_lists(engine):
    import torch

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.Linear(3, 3)

        def forward(self, x):
            state, kept = torch.zeros_like(x[0]), []
            for step in range(x.size(0)):
                state = torch.tanh(self.cell(state + x[step]))
                while bool(state.abs().max() > 0.4):
                    state = state / 2
                if bool(state.sum() > 0):
                    state = -state
                kept.append(state)
            return torch.stack(kept)

    torch.manual_seed(0)
    module, file = Decoder(), io.BytesIO()
    options = {"input_names": ["x"], "dynamic_axes": {"x": [0, 1]}, "dynamo": False}
    torch.onnx.export(torch.jit.script(module), (torch.ones(2, 2, 3),), file, **options)
    session = nputwin.InferenceSession(file.getvalue(), engine=engine)
    for x in (torch.randn(6, 2, 3), torch.randn(1, 5, 3)):
        np.testing.assert_allclose(session.run(None, {"x": x})[0], module(x).detach(), atol=1e-6)


def test_a_graph_that_must_be_inlined_but_needs_a_run_is_refused():
    model = parse("""(float[1, 1, 2, 2] x) => (y) {
        y = ai.onnx.preview.FlexAttention(x, x, x) <score_mod = g (s) => (t) {
            list = SequenceConstruct(s)
            t = ConcatFromSequence<axis = 0>(list)
        }>
    }""")
    with refusal(nputwin.Unsupported, "node 'y' (ai.onnx.preview::FlexAttention)", "sequences"):
        nputwin.InferenceSession(model).run(None, {"x": np.ones((1, 1, 2, 2), np.float32)})
