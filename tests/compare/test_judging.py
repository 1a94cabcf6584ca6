"""Which node is named, and why. The device is NumPy, SciPy, PyTorch or ONNX Runtime."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import scipy.spatial
import scipy.special

from tests.compare import trials
from tests.support import parse
from tests.tosa.writer import Block

RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((2, 24, 64), np.float32), RANDOM.standard_normal((64, 40), np.float32) / 8
LAYER = parse("(float[2, 24, 64] x) => (y) { a = MatMul(x, w) b = Tanh(a) c = Add(a, b) y = Softmax(c) }", w=W)


def layer(dtype="float32", fault=lambda a: a):
    def held(x):
        return x.astype(dtype).astype(np.float32)

    with np.errstate(all="ignore"):
        a = held(fault(held(held(X) @ held(W))))
        c = held(a + (b := held(np.tanh(a))))
        tensors = {"x": X, "a": a, "b": b, "c": c, "y": scipy.special.softmax(c, -1)}
    return {name: held(x) if dtype is ml_dtypes.bfloat16 else x.astype(dtype) for name, x in tensors.items()}


def only(tensors, names):
    return {name: tensors[name] for name in names}


def changed(index, value):
    def fault(a):
        a[index] = value
        return a

    return fault


def verdicts(result):
    return {name: row["verdict"] for name, row in result["by_tensor"].items()}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("names", ["xabcy", "xby", "xy"])
def test_a_clean_dump_passes_in_the_precision_of_its_types(compare, dtype, names):
    result = compare(LAYER, **only(layer(dtype), names))
    assert verdicts(result) == dict.fromkeys(names[1:], "ok")
    assert {row["precision"] for row in result["rows"]} == {dtype}
    assert result["format_version"] == 1


def test_a_widened_dump_needs_as_and_the_verdict_says_so(compare):
    tensors = layer(ml_dtypes.bfloat16)
    assert compare(LAYER, **tensors)["causes"] == ["narrow_precision"]
    assert "pass --as bfloat16" in compare(LAYER, text=True, **tensors)[1]
    assert compare(LAYER, "--as", "bfloat16", **tensors)["first_fault"] is None


def test_a_node_that_is_dumped_wide_is_held_to_float32_among_narrow_ones(compare):
    model = parse("(float[2, 24, 64] x) => (y) { a = Abs(x) b = Sqrt(a) y = Neg(b) }")
    b = np.sqrt(abs(X)) * np.float32(1 + 1e-4)
    result = compare(model, x=X, a=abs(X), b=b, y=-b.astype(np.float16))
    assert verdicts(result) == {"a": "ok", "b": "fault", "y": "ok"}


def test_a_narrow_node_may_round_what_a_wide_one_gave_it(compare):
    model = parse("(float[2, 24, 64] x) => (y) { a = Add(x, k) y = Sin(a) }", k=np.float32(100))
    a = X + np.float32(100)
    assert verdicts(compare(model, x=X, a=a, y=np.sin(a.astype(np.float16)))) == {"a": "ok", "y": "ok"}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("cause", "fault"),
    [
        ("nan", changed((1, 3, 5), np.nan)),
        ("overflow", changed((1, 3, 5), np.inf)),
        ("tail_block", changed(np.s_[..., 32:], 0)),
        ("tail_block", changed(np.s_[:, 16:], 1)),
        ("swapped_axes", lambda a: a.swapaxes(1, 2).reshape(a.shape)),
        ("saturation", lambda a: np.clip(a, -2, 2)),
        ("underflow", lambda a: np.where(abs(a) < 0.1, 0, a)),
        ("narrow_precision", lambda a: (a.view(np.uint32) & 0xFFFF0000).view(np.float32)),
        ("scale", lambda a: a * 1.05),
        ("offset", lambda a: a + 0.25),
        (None, changed((1, 23, 39), 9)),
        (None, lambda a: np.roll(a, 1)),
    ],
)
def test_only_the_faulty_node_is_blamed_with_its_cause(compare, dtype, cause, fault):
    result = compare(LAYER, **layer(dtype, fault))
    assert verdicts(result) == {"a": "fault", "b": "ok", "c": "ok", "y": "ok"}
    assert result["causes"] == ([cause] if cause else [])
    assert float(result["by_tensor"]["c"]["accumulated"]["max_absolute"]) > 0.01


def test_the_metrics_are_those_of_their_definitions(compare):
    x = np.abs(RANDOM.standard_normal((3, 130, 90), np.float32)) + 1
    exact = np.sqrt(x.astype(float)).transpose(2, 0, 1)
    y = (exact * (1 + RANDOM.standard_normal(exact.shape) / 100)).astype(np.float32)
    model = parse("(float[3, 130, 90] x) => (y) { r = Sqrt(x) y = Transpose<perm = [2, 0, 1]>(r) }")
    row, errors = compare(model, x=x, y=y)["by_tensor"]["y"], abs(y - exact)
    expected = {
        "cosine": 1 - scipy.spatial.distance.cosine(exact.ravel(), y.ravel().astype(float)),
        "relative_l2": np.linalg.norm(errors) / np.linalg.norm(exact),
        "max_absolute": errors.max(),
        "max_relative": (errors / exact).max(),
        "max_ulps": (errors / np.spacing(exact.astype(np.float32))).max(),
    }
    for metrics in (row["own"], row["accumulated"]):
        assert metrics.pop("worst_index") == list(np.unravel_index(errors.argmax(), errors.shape))
        assert metrics == pytest.approx(expected, rel=1e-9)


def test_a_thin_dump_gives_the_span_and_clears_what_feeds_a_right_tensor(compare):
    tensors = layer()
    tensors["y"] = scipy.special.softmax(tensors["a"] - tensors["b"], -1)
    fault = compare(LAYER, **only(tensors, "xby"))["by_tensor"]["y"]["fault"]
    assert (fault["span"], fault["suspects"]) == (["a", "c", "y"], ["c", "y"])
    assert compare(LAYER, **only(tensors, "xaby"))["by_tensor"]["y"]["fault"]["span"] == ["c", "y"]


def test_a_span_that_rounding_swamps_is_inconclusive_and_not_ok(compare):
    model = parse("(float[2, 24, 64] x) => (y) { a = Add(x, big) y = Sub(a, big) }", big=np.float32(2000.5))
    x, big = X.astype(np.float16), np.float16(2000.5)
    assert verdicts(compare(model, x=x, y=x + big - big)) == {"y": "inconclusive"}
    assert "could not be judged" in compare(model, text=True, x=x, y=x + big - big)[1]


def test_the_range_of_float16_is_named_at_an_output_and_within_a_node(compare):
    square = parse("(float[2, 24, 64] x) => (y) { y = Mul(x, x) }")
    large, small = (X * 200).astype(np.float16), (X / 20_000).astype(np.float16)
    with np.errstate(all="ignore"):
        assert compare(square, x=large, y=large * large)["causes"] == ["overflow"]
        assert compare(square, x=large, y=np.minimum(large * large, 65504))["causes"] == ["saturation"]
        assert compare(square, x=small, y=small * small)["causes"] == ["underflow"]

        norm = parse("(float[2, 24, 64] x) => (y) { y = npu.NPURmsNorm(x, g) }", g=np.ones(64, np.float32))
        for cause, squares in (("overflow", large * large), ("saturation", np.minimum(large * large, 65504))):
            total = np.minimum(squares.astype(float).sum(-1, keepdims=True), squares.max())
            y = (large / np.sqrt(total / 64)).astype(np.float16)
            assert compare(norm, x=large, y=y)["causes"] == [cause]


def test_a_mask_may_be_the_end_of_the_range_but_the_nan_that_an_infinite_one_makes_is_a_fault(compare):
    model = parse("(float[2, 4] x, float[2, 4] m) => (y) { a = Mul(m, least) b = Add(x, a) y = Softmax(b) }",
                  least=np.finfo(np.float32).min)  # fmt: skip
    x, m = np.float16([[1, 2, 3, -40]] * 2), np.float16([[0, 0, 1, 1], [0, 0, 0, 1]])
    with np.errstate(all="ignore"):
        for least, first in ((-65504, None), (-np.inf, "a")):
            b = x + (a := m * np.float16(least))
            y = scipy.special.softmax(b.astype(float), -1).astype(np.float16)
            assert compare(model, x=x, m=m, a=a, b=b, y=y)["first_fault"] == first
    # The mask's size must not blind the comparison to the scores.
    y = scipy.special.softmax(np.where(m, -np.inf, x * 1.1), -1).astype(np.float16)
    assert compare(model, x=x, m=m, y=y)["first_fault"] == "y"


def test_truncating_to_float16_is_found_although_it_is_within_an_ulp(compare):
    x = abs(X).astype(np.float16) + np.float16(1)
    y = (np.sqrt(x.astype(np.float32)).view(np.uint32) & 0xFFFFE000).view(np.float32).astype(np.float16)
    result = compare(parse("(float16[2, 24, 64] x) => (y) { y = Sqrt(x) }"), x=x, y=y)
    assert result["causes"] == ["rounding_mode"] and result["by_tensor"]["y"]["own"]["max_ulps"] < 1


def test_a_quantiser_may_be_one_step_out_at_a_tie_and_nowhere_else(compare):
    parameters = {"s": np.float32(0.1), "z": np.int8(3)}
    model = parse("(float[6] x) => (y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }", **parameters)
    x = np.float32([0.25, 0.35, -0.45, 0.77, 0.19, 100])

    def first(codes, names):
        q = np.int8(codes)
        result = compare(model, x=x, **only({"q": q, "y": (q - np.float32(3)) * np.float32(0.1)}, names))
        return result["first_fault"], result["causes"]

    for names in ("q", "y"):
        assert first([5, 7, -1, 11, 5, 127], names) == first([6, 6, -2, 11, 5, 127], names) == (None, [])
        assert first([8, 7, -1, 11, 5, 127], names)[0] == first([5, 7, -1, 10, 5, 127], names)[0] == names
    assert first([5, 6, -2, 10, 4, 127], "qy") == ("q", ["rounding_mode"])


def test_a_near_tie_may_change_a_choice_in_a_span(compare):
    model = parse("(float[2, 3] x) => (y) { a = Mul(x, k) y = ArgMax<axis = 1, keepdims = 0>(a) }", k=np.float32(0.7))
    x = np.float16([[1.5, 1.501, 0], [1, 2, 0]])
    assert compare(model, x=x, y=np.int32([0, 1]))["first_fault"] is None
    assert compare(model, x=x, y=np.int32([0, 0]))["first_fault"] == "y"


def test_the_last_digit_of_an_int64_counts(compare):
    x = np.int64([2**60 + 1, 5])
    model = parse("(int64[2] x) => (y) { y = Neg(x) }")
    assert [compare(model, x=x, y=y)["first_fault"] for y in (-x, np.int64([-(2**60), -5]))] == [None, "y"]


def test_a_tensor_of_another_shape_is_a_fault_and_ours_takes_its_place(compare):
    tensors = layer()
    result = compare(LAYER, **tensors | {"a": tensors["a"].swapaxes(1, 2)})
    assert result["causes"] == ["shape", "swapped_axes"] and verdicts(result)["b"] == "ok"


def test_an_unknown_operator_takes_its_output_from_the_dump(compare):
    model = parse("(float[2, 24, 64] x) => (y) { a = test.Secret(x) b = Exp(a) y = Neg(b) }")
    a = np.cos(X)
    assert verdicts(compare(model, x=X, a=a, b=np.exp(a), y=np.exp(a))) == {"a": "unchecked", "b": "ok", "y": "fault"}
    assert verdicts(compare(model, x=X, b=a, y=-a)) == {"a": "unchecked", "b": "unchecked", "y": "ok"}
    status, _, errors = compare(model, text=True, x=X, y=a)
    assert status == 2 and "operator is unknown" in errors


def test_a_bad_index_from_the_device_blames_its_writer_and_ends_nothing(compare):
    model = parse("(int64[2] x) => (y) { i = Abs(x) g = Gather(w, i) y = Neg(g) }", w=W)
    result = compare(model, x=np.int64([1, -2]), i=np.int64([1, 999]), g=W[:2], y=-W[:2])
    assert verdicts(result) == {"i": "fault", "g": "unchecked", "y": "ok"}


def test_loops_and_shapes_from_data_are_judged_too(compare):
    model = parse("""(float[2, 24, 64] x) => (y, z) {
        y = Loop(n, "", x) <body = b(int64 i, bool go, float[2, 24, 64] v) => (bool on, float[2, 24, 64] u) {
            on = Identity(go) u = Sin(v) }>
        m = Greater(x, zero) z = NonZero(m) }""", n=np.int64(3), zero=np.float32(0))  # fmt: skip
    y, z = np.sin(np.sin(np.sin(X))), np.array(np.nonzero(X > 0))
    assert verdicts(compare(model, x=X, y=y, z=z)) == {"y": "ok", "z": "ok"}
    assert verdicts(compare(model, x=X, y=np.sin(y), z=z[::-1])) == {"y": "fault", "z": "fault"}


def test_an_input_that_the_device_got_wrong_is_the_first_fault(compare):
    model = parse("(float[2, 24, 64] x) => (y) { y = Neg(x) }")
    np.save("x.npy", X)
    assert verdicts(compare(model, "-i", "x=x.npy", x=X[:, ::-1], y=-X[:, ::-1])) == {"x": "fault", "y": "ok"}


def test_a_tosa_model_is_held_to_exact_integers(compare):
    block, x = Block(), RANDOM.integers(-9999, 9999, (4, 50)).astype(np.int32)
    halved = block.op("ARITHMETIC_RIGHT_SHIFT", [block.input(x), np.int32([[1]])], "INT32", x.shape, round=True)
    result = block.op("ABS", [halved], "INT32", x.shape)
    model = block.returning(result).serialise()
    for half, first, causes in (((x + 1) >> 1, None, []), (x >> 1, halved, ["rounding_mode"])):
        found = compare(model, **block.feed, **{halved: half, result: abs(half)})
        assert (found["first_fault"], found["causes"]) == (first, causes)


def test_only_the_live_tensors_are_held(compare):
    x, count = RANDOM.standard_normal(1 << 17, np.float32), 120
    nodes = " ".join(f"t{n + 1} = Neg(t{n})" for n in range(count))
    model = parse(f"(float[{x.size}] t0) => (t{count}) {{ {nodes} }}")
    np.savez("chain.npz", **{f"t{n}": x * (-1) ** n for n in range(count + 1)})
    compare(LAYER, **layer())  # so that imports are not counted
    tracemalloc.start()
    result = compare(model, "--against", "chain.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(verdicts(result).values()) == ["ok"] * count and peak < count * x.nbytes / 5


HIDDEN = pytest.mark.xfail(reason="truncating float16 by a few ulps can hide in a span", strict=False)


@pytest.mark.parametrize("seed", [0, 1, 2, 3, pytest.param(4, marks=HIDDEN), 5])
def test_a_sample_of_the_trials(seed):
    outcome = trials.with_fault(seed, trials.MODELS[seed % 2])
    assert outcome.passed, outcome.text


@pytest.mark.parametrize("name", trials.MODELS[:2])
@pytest.mark.parametrize("share", [0, 0.03])
def test_long_spans_of_real_models_raise_no_alarm(monkeypatch, name, share):
    monkeypatch.setitem(trials.FORMS, "npz", share)
    outcome = trials.without_fault(7, name, "float16", "npz")
    assert outcome.passed and ", 0 of " in outcome.text, outcome.text
