import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import torch

import nputwin
from nputwin.jit.compiler import counts
from nputwin.runtime import program
from tests.support import assert_same_bits, parse, refusal

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def two_outputs(**options):
    text = "(float[n, 3] x, float[3] b) => (sum, flipped) { sum = Add(x, b) flipped = Transpose(x) }"
    return nputwin.InferenceSession(parse(text), **options)


def test_onnx_runtimes_calls_work_unchanged():
    model = parse("(float[n, 3] x, int64[?] i) => (float[?, 3] y) { y = Gather(x, i) }").SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, theirs = (
        module.InferenceSession(model, sess_options=options, providers=["CPUExecutionProvider"])
        for module in (nputwin, onnxruntime)
    )
    for ask in ("get_inputs", "get_outputs"):
        described = [[(x.name, x.shape, x.type) for x in getattr(session, ask)()] for session in (ours, theirs)]
        assert described[0] == described[1]
    feed = {"x": X, "i": [1, -2]}
    assert_same_bits(*(session.run(output_names=["y"], input_feed=feed)[0] for session in (ours, theirs)))


def test_the_caller_owns_every_output(engine):
    text = "(float[2, 3] x) => (x, same, a, b, w) { same = Identity(x) a = Neg(x) b = Flatten<axis = 0>(a) }"
    session = nputwin.InferenceSession(parse(text, w=X), engine=engine)
    first = session.run(["x", "same", "a", "a", "b", "w"], {"x": (x := X.copy())})
    for number, array in enumerate(first):
        assert_same_bits(abs(array).reshape(2, 3), X)
        array.fill(100 + number)
    assert_same_bits(x, X)
    assert_same_bits(session.run(["w"], {"x": x})[0], X)


def test_out_is_written_in_place_even_if_strided_or_an_input(engine):
    session, b = two_outputs(engine=engine), np.ones(3, np.float32)
    dense, strided = np.empty((2, 3), np.float32), np.empty((3, 4), np.float32)[:, ::2]
    results = session.run(None, {"x": X, "b": b}, out={"sum": dense, "flipped": strided})
    assert results[0] is dense and results[1] is strided
    assert_same_bits(dense, X + 1)
    assert_same_bits(strided, X.T)
    x = X.copy()
    assert_same_bits(session.run(None, {"x": x, "b": b}, out={"flipped": x.reshape(3, 2)})[0], X + 1)
    assert_same_bits(x.reshape(3, 2), X.T)


def test_any_layout_byte_order_or_dlpack_tensor_is_read_alike(engine):
    session = two_outputs(engine=engine)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3)
    for x in (np.asfortranarray(X), X.astype(">f4"), unaligned, torch.from_numpy(X).requires_grad_(), X.tolist()):
        assert_same_bits(session.run(["sum"], {"x": x, "b": np.broadcast_to(np.float32(1), 3)})[0], X + 1)


@pytest.mark.parametrize(
    ("names", "feed", "out", "fragments"),
    [
        (None, {"x": X}, None, ["input 'b'", "float32[3]", "missing"]),
        (None, {"x": X, "b": X[0], "c": X}, None, ["no input 'c'", "'x', 'b'"]),
        (None, {"x": X.T, "b": X[0]}, None, ["input 'x'", "float32[n, 3]", "float32[3, 2]"]),
        (None, {"x": X[0], "b": X[0]}, None, ["input 'x'", "float32[n, 3]", "float32[3]"]),
        (None, {"x": X.astype(float), "b": X[0]}, None, ["input 'x'", "float64[2, 3]"]),
        (None, {"x": None, "b": X[0]}, None, ["input 'x'", "NoneType"]),
        (None, [X], None, ["input_feed", "list"]),
        (["z"], {"x": X, "b": X[0]}, None, ["no output 'z'", "'sum', 'flipped'"]),
        ("sum", {"x": X, "b": X[0]}, None, ["output_names", "list"]),
        (None, {"x": X, "b": X[0]}, {"sum": np.empty(6, np.float32)}, ["out['sum']", "float32[2, 3]", "float32[6]"]),
        (None, {"x": X, "b": X[0]}, {"sum": np.broadcast_to(X, (2, 3))}, ["out['sum']", "writable"]),
        (["sum"], {"x": X, "b": X[0]}, {"flipped": X}, ["'flipped'", "not among"]),
    ],
)
def test_a_bad_call_names_the_argument(names, feed, out, fragments):
    with refusal(nputwin.InvalidInput, *fragments):
        two_outputs().run(names, feed, out=out)


@pytest.mark.parametrize("options", [{"engine": "fast"}, {"threads": 0}, {"threads": 2.0}, {"plugins": "one.py"}])
def test_a_bad_option_is_named(options):
    with refusal(nputwin.InvalidInput, *options):
        two_outputs(**options)


def test_extents_that_conflict_only_in_a_run_name_the_node_with_their_numbers(engine):
    session = nputwin.InferenceSession(parse("(float[n] a, float[n] b) => (y) { y = Add(a, b) }"), engine=engine)
    assert session.run(None, {"a": X[0], "b": X[1]})[0].tolist() == [3, 5, 7]
    assert session.run(None, {"a": X[0], "b": X[1, :1]})[0].tolist() == [3, 4, 5]
    with refusal(nputwin.InvalidInput, "node 'y' (Add)", "broadcast", "'a'  float32[3]", "'b'  float32[2]"):
        session.run(None, {"a": X[0], "b": X[1, :2]})


def test_an_initializer_that_is_an_input_is_a_default(engine):
    session = nputwin.InferenceSession(
        parse("(float[3] x, float[3] w) => (y) { y = Mul(x, w) }", w=X[1]), engine=engine
    )
    assert [x.name for x in session.get_inputs()] == ["x"]
    assert session.run(None, {"x": X[0]})[0].tolist() == [0, 4, 10]
    assert session.run(None, {"x": X[0], "w": X[0]})[0].tolist() == [0, 1, 4]


def test_shapes_may_depend_on_inputs_and_on_computed_data(engine):
    text = """(float[n] x, int64[2] shape) => (picked, ones, folded) {
        places = NonZero(x)  picked = Gather(x, places)  folded = Reshape(x, shape)
        top = ReduceMax(x)  count = Cast<to = 7>(top)  ones = Expand(one, count) }"""
    session = nputwin.InferenceSession(parse(text, one=np.float32(1)), engine=engine)
    for x, shape in [
        ([0, 2, 0, 3], [2, 2]),
        ([1, 0, 0, 0], [-1, 1]),
        ([0, 0, 0, 0, 0, 0], [2, 3]),
        ([5, 1, 1, 1], [1, 4]),
    ]:
        x = np.float32(x)
        expected = [x[None, x != 0], np.ones(int(x.max()), np.float32), x.reshape(shape)]
        for actual, wanted in zip(session.run(None, {"x": x, "shape": shape}), expected, strict=True):
            assert_same_bits(actual, wanted)


@pytest.mark.cpu_only
def test_new_extents_neither_lower_nor_compile_anything(monkeypatch):
    text = """(float[b, n, 8] x) => (y) {
        lead = Shape<end = 2>(x)  shape = Concat<axis = 0>(lead, split)  heads = Reshape(x, shape)
        keys = Transpose<perm = [0, 1, 3, 2]>(heads)  scores = MatMul(heads, keys)  y = Softmax(scores) }"""
    session = nputwin.InferenceSession(parse(text, split=[2, 4]))
    session.run(None, {"x": np.ones((1, 1, 8), np.float32)})
    before = counts.copy()
    monkeypatch.setattr(program, "lower_segment", None)
    for shape in [(1, 2, 8), (3, 700, 8), (0, 5, 8)]:
        assert_same_bits(
            session.run(None, {"x": np.ones(shape, np.float32)})[0], np.full((*shape[:2], 2, 2), 0.5, "f4")
        )
    assert counts == before


def test_a_run_too_large_for_the_machine_is_refused_at_once():
    session = nputwin.InferenceSession(parse("(float[1] x, int64[2] s) => (y) { y = Expand(x, s) }"))
    with refusal(nputwin.LimitExceeded, "bytes"):
        session.run(None, {"x": [1.0], "s": [1 << 22, 1 << 22]})


def test_integer_division_by_zero_is_an_error(engine):
    session = nputwin.InferenceSession(parse("(int32[n] a, int32[n] b) => (y) { y = Div(a, b) }"), engine=engine)
    assert session.run(None, {"a": [-7, -(2**31)], "b": [2, -1]})[0].tolist() == [-3, -(2**31)]
    with refusal(nputwin.InvalidInput, "node 'y' (Div)", "zero"):
        session.run(None, {"a": [1, 2], "b": [1, 0]})


def test_float64_drops_float_roundings_and_keeps_quantisers():
    text = """(bfloat16[2] x) => (third, coarse) {
        third = Div(x, three)  narrow = Cast<to = 17>(third)  coarse = Cast<to = 16>(narrow) }"""
    model = parse(text, opset=21, three=np.array(3, ml_dtypes.bfloat16))
    third, coarse = nputwin.InferenceSession(model, engine="float64").run(None, {"x": [1, 2]})
    assert_same_bits(third, np.array([1, 2]) / 3)
    assert_same_bits(coarse, third.astype(ml_dtypes.float8_e4m3fn).astype(np.float64))


def test_a_repeated_run_still_follows_names_order_and_layout(engine):
    model = parse("(float[n] a, float[n] b, int64[1] i) => (y, z) { y = Sub (a, b) z = Gather (a, i) }")
    session, a, b = nputwin.InferenceSession(model, engine=engine), np.float32([5, 7, 9]), np.float32([1, 2, 3])
    for _ in range(2):
        assert [x.tolist() for x in session.run(None, {"a": a, "b": b, "i": np.int64([1])})] == [[4, 5, 6], [7]]
        assert [x.tolist() for x in session.run(["z", "y"], {"i": np.int64([2]), "b": a, "a": b[::-1]})] == [
            [1],
            [-2, -5, -8],
        ]
        assert session.run(["y", "y"], {"a": a.astype(">f4"), "b": b, "i": np.int64([0])})[1].tolist() == [4, 5, 6]
    with refusal(nputwin.InvalidInput, "Gather", "index 3"):
        session.run(None, {"a": a, "b": b, "i": np.int64([3])})


@pytest.mark.cpu_only
@pytest.mark.parametrize("length", [20_001, 300_000, 1 << 21])
def test_a_large_result_is_reused_only_after_its_last_view_is_gone(length):
    session, x = nputwin.InferenceSession(parse("(float[n] x) => (y) { y = Neg (x) }")), np.ones(length, np.float32)
    first = session.run(None, {"x": x})[0]
    address, tail = first.ctypes.data, first[-5:].view(np.int32)
    del first
    second = session.run(None, {"x": 2 * x})[0]
    assert second.ctypes.data != address and (tail.view(np.float32) == -1).all()
    del tail
    assert session.run(None, {"x": x})[0].ctypes.data == address


@pytest.mark.parametrize("length", [5, 7, 3])
def test_an_axis_that_is_named_like_a_sum_is_not_that_sum(length, engine):
    model = parse(
        """(float[past] x, float[sequence] y, float[c] mask) => (p, q) {
            w = Concat<axis = 0>(x, y) p = Shape(w) q = Shape(mask) }"""
    )
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + sequence"
    feed = {name: np.ones(n, np.float32) for name, n in (("x", 2), ("y", 3), ("mask", length))}
    assert [x.item() for x in nputwin.InferenceSession(model, engine=engine).run(None, feed)] == [5, length]
